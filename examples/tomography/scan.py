"""Writes scan.h5, as a beamline would have it for a few balls on a turning stage."""

import h5py
import numpy as np

ANGLES, ROWS, COLUMNS = 180, 32, 128
# The place along each axis of the volume, the radius, and what the ball adds to the absorption per voxel.
BALLS = [(0, 0, 0, 50, 0.01), (4, -15, 20, 12, 0.02), (-6, 25, -10, 8, -0.01)]

random = np.random.default_rng(1)
theta = np.arange(ANGLES) * 180 / ANGLES
turn = np.radians(theta)[:, None, None]
row, column = np.arange(ROWS)[:, None] - (ROWS - 1) / 2, np.arange(COLUMNS) - (COLUMNS - 1) / 2
absorbed = np.zeros((ANGLES, ROWS, COLUMNS))
for z, y, x, radius, absorption in BALLS:
    across = column - x * np.cos(turn) - y * np.sin(turn)
    absorbed += 2 * absorption * np.sqrt(np.maximum(radius**2 - across**2 - (row - z) ** 2, 0))

offset, beam = random.uniform(90, 110, (ROWS, COLUMNS)), random.uniform(20000, 30000, (ROWS, COLUMNS))
lights = {"data": beam * np.exp(-absorbed), "data_white": np.stack([beam] * 20), "data_dark": np.zeros((10, ROWS, COLUMNS))}
with h5py.File("scan.h5", "w") as file:
    file["exchange/theta"] = theta
    for name, light in lights.items():
        counts = random.poisson(offset + light).astype(np.uint16)
        file.create_dataset(f"exchange/{name}", data=counts, chunks=(1, ROWS, COLUMNS), compression="gzip")
