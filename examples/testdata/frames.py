"""Compares the outputs of the frames example with NumPy's, for a number of frames."""

import glob
import sys

import numpy as np
import pandas as pd
import tifffile

closed = np.stack([tifffile.imread(path) for path in glob.glob("out/closed/frame/*.tif")])
dark = tifffile.imread("out/dark/dark.tif")
np.testing.assert_array_equal(dark, closed.mean(axis=0))

listed = pd.read_csv("out/frames.csv")
assert len(listed) == int(sys.argv[1])
frames = np.stack([np.floor(tifffile.imread(f"out/{path}") - dark + 0.5).clip(0).astype("uint16") for path in listed["frame"]])
np.testing.assert_array_equal(np.load("out/corrected/histogram.npy"), np.bincount(frames.clip(max=4095).ravel(), minlength=4096))
level = 10 * np.percentile(frames, 99, method="inverted_cdf")
np.testing.assert_array_equal(np.load("out/threshold/level.npy"), [level])

figures, spots = [], []
for job, (path, sample, clean) in enumerate(zip(listed["frame"], listed["sample"], frames, strict=True)):
    label = path.split("/")[-1].removesuffix(".tif")
    given = [job, label, f"out/corrected/clean/{label}.tif", sample]
    np.testing.assert_array_equal(tifffile.imread(given[2]), clean)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(clean, 1), (3, 3))
    found = [(x, y) for y, x in np.argwhere(clean > level) if (around[y, x] >= clean[y, x]).sum() == 1]
    figures.append([*given, clean.sum(), clean.max(), len(found)])
    spots += [[*given, x, y, clean[y, x]] for x, y in found]
assert len(spots) > 5 * len(frames)

figures = pd.DataFrame(figures, columns=["job", "label", "clean", "sample", "total", "peak", "count"])
spots = pd.DataFrame(spots, columns=["job", "label", "clean", "sample", "x", "y", "height"])
samples = figures.groupby("sample", sort=False, as_index=False).agg(sum_count=("count", "sum"), mean_total=("total", "mean"), max_peak=("peak", "max"))
for name, want in {"figures": figures, "spots": spots, "samples": samples}.items():
    got = pd.read_csv(f"out/spots/{name}.csv", dtype={"label": str}, float_precision="round_trip")
    pd.testing.assert_frame_equal(got, want, check_dtype=False, check_exact=True)
