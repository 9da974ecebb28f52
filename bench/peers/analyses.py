"""Times the examples `frames` and `escape` as whole commands: with submit, and by hand with Dask."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

# For each example, the commands that make its data, and those that are timed.
PREPARE = {
    "frames": [
        "submit run examples/frames/camera.yaml size=1024 lit=0 --each shot=1001..1032 --out closed",
        "submit run examples/frames/camera.yaml size=1024 --each shot=1..300 --out sample",
    ],
    "escape": [f"{sys.executable} examples/escape/draw.py 50000 walkers.csv"],
}
ANALYSE = {
    "frames": [
        "submit run examples/frames/dark.yaml --each 'frame=closed/frame/*.tif' --out ours/dark",
        "submit run examples/frames/job.yaml --each 'frame=sample/frame/*.tif' dark=ours/dark/dark.tif --out ours/results",
    ],
    "escape": ["submit run examples/escape/job.yaml --rows walkers.csv --grid seed=1..100 --out ours/results"],
}
TABLES = {
    "frames": {"figures": ["total", "peak", "count"], "spots": ["x", "y", "height"]},
    "escape": {"times": ["mean_time", "var_time"]},
}


def timed(commands: list[str]) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(["sh", "-ec", "\n".join(commands)], check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - start, done.stdout


def compare(example: str) -> None:
    for table, columns in TABLES[example].items():
        ours, theirs = (np.genfromtxt(f"{folder}/{table}.csv", delimiter=",", names=True) for folder in ("ours/results", "theirs"))
        for column in columns:
            np.testing.assert_allclose(ours[column], theirs[column], rtol=1e-12)


def main() -> None:
    parser = argparse.ArgumentParser(prog="run analyses", description=__doc__)
    parser.add_argument("example", choices=ANALYSE)
    parser.add_argument("--workers", type=int, default=2, help="Dask's worker processes")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.chdir(os.environ["PEERS_TMP"])
    os.environ["CLFLEET_HOME"] = str(Path("home").resolve())
    Path("examples").symlink_to(EXAMPLES)
    timed(PREPARE[args.example])

    runs: dict[str, list[float]] = {"submit": [], "dask": [], "dask_once_started": []}
    for _ in range(args.repeats + 1):  # the first fills the compilers' caches
        for folder in ("ours", "theirs"):
            shutil.rmtree(folder, ignore_errors=True)
        timed(["submit delete --ended", "sync"])
        runs["submit"].append(timed(ANALYSE[args.example])[0])
        seconds, printed = timed([f"{sys.executable} -m by_hand {args.example} {args.workers}"])
        runs["dask"].append(seconds)
        runs["dask_once_started"].append(float(printed))
        compare(args.example)
    print(json.dumps({"example": args.example} | {f"{name}_s": round(median(times[1:]), 2) for name, times in runs.items()}))


if __name__ == "__main__":
    main()
