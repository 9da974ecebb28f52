"""Compares the outputs of the frames example with NumPy's, for a number of frames."""

import glob
import sys

import numpy as np
import pandas as pd
import tifffile

closed = np.stack([tifffile.imread(path) for path in glob.glob("out/closed/frame/*.tif")])
dark = tifffile.imread("out/dark/dark.tif")
np.testing.assert_array_equal(dark, closed.mean(axis=0))

paths = sorted(glob.glob("out/sample/frame/*.tif"))
assert len(paths) == int(sys.argv[1])
figures, spots = [], []
for job, path in enumerate(paths):
    label = path.split("/")[-1].removesuffix(".tif")
    clean = np.floor(tifffile.imread(path) - dark + 0.5).clip(0).astype("uint16")
    np.testing.assert_array_equal(tifffile.imread(f"out/results/clean/{label}.tif"), clean)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(clean, 1), (3, 3))
    found = [(x, y) for y, x in np.argwhere(clean > 500) if (around[y, x] >= clean[y, x]).sum() == 1]
    figures.append([job, label, path, clean.sum(), clean.max(), len(found)])
    spots += [[job, label, path, x, y, clean[y, x]] for x, y in found]

assert len(spots) > 5 * len(paths)
for name, rows, columns in [("figures", figures, ["total", "peak", "count"]), ("spots", spots, ["x", "y", "height"])]:
    want = pd.DataFrame(rows, columns=["job", "label", "frame", *columns])
    got = pd.read_csv(f"out/results/{name}.csv", dtype={"label": str})
    pd.testing.assert_frame_equal(got, want, check_dtype=False, check_exact=True)
