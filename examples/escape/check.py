"""Usage: check.py TABLE FOLDER. Repeats a run of 100 seeds in NumPy, and compares the results."""

import sys
from pathlib import Path

import numpy as np

SEEDS, LIMIT = 100, 64

walkers = np.genfromtxt(sys.argv[1], delimiter=",", names=True)
drift, noise, barrier = (walkers[name].astype("f4")[:, None] for name in ("drift", "noise", "barrier"))

seeds = np.arange(1, SEEDS + 1, dtype="u8") << np.uint64(32)
z = seeds + np.arange(1, LIMIT + 1, dtype="u8")[:, None] * np.uint64(0x9E3779B97F4A7C15)
z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
kicks = ((z ^ z >> np.uint64(31)) >> np.uint64(40)).astype("f4") * np.float32(2**-24) - np.float32(0.5)

x = np.zeros((len(walkers), SEEDS), "f4")
steps = np.zeros(x.shape, "u1")
walking = np.ones(x.shape, bool)
for kick in kicks:
    walking &= x < barrier
    steps += walking
    x += drift + noise * kick

folder = Path(sys.argv[2])
times = np.genfromtxt(folder / "times.csv", delimiter=",", names=True)
np.testing.assert_allclose(times["drift"], walkers["drift"])
np.testing.assert_allclose(times["mean_time"], steps.mean(axis=1), rtol=1e-13)
np.testing.assert_allclose(times["var_time"], steps.var(axis=1), rtol=1e-13)
np.testing.assert_array_equal(np.load(folder / "histogram.npy"), np.bincount(steps.ravel(), minlength=LIMIT + 1)[1:])
