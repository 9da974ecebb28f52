"""Times a stencil from Zarr to Zarr, as whole commands, with clfleet and with Dask, and prints a Markdown table.

It needs `submit` on the PATH, and NumPy, zarr, Dask and PyOpenCL. --dask=processes also needs distributed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import zarr

HERE = Path(__file__).resolve().parent
CORES = len(os.sched_getaffinity(0))
JOB = {
    "source": str(HERE / "stencil.cl"),
    "inputs": {"volume": "float[d, h, w]"},
    "buffers": {"smooth": "float[d, h, w]"},
    "tiles": {"d": 1, "h": 1, "w": 1},
    "steps": [{"kernel": "blur(volume, smooth, d, h, w)", "global": "w, h, d"}],
    "outputs": ["smooth.zarr"],
}

Box = tuple[slice, ...]


def chunks_of(array: zarr.Array) -> Iterator[Box]:
    return itertools.product(*([slice(i, i + step) for i in range(0, size, step)] for size, step in zip(array.shape, array.chunks)))


def write_volume(path: Path, shape: list[int], chunk: int) -> None:
    """Writes counts with a detector's noise, as floats."""
    volume = zarr.create_array(path, shape=shape, chunks=[chunk] * 3, dtype="f4")
    noise = np.random.default_rng(0).poisson(1000, volume.chunks).astype("f4")

    def write(box: Box) -> None:
        own = noise[tuple(slice(size - side.start) for side, size in zip(box, shape))]
        volume[box] = own + sum(side.start for side in box) % 97

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(write, chunks_of(volume)))


def check(ours: Path, theirs: Path) -> None:
    """Sums of such counts are exact, so any compiler gives the same bits."""
    a, b = zarr.open_array(ours, mode="r"), zarr.open_array(theirs, mode="r")
    with ThreadPoolExecutor(CORES) as pool:
        if a.shape != b.shape or not all(pool.map(lambda box: np.array_equal(a[box], b[box]), chunks_of(a))):
            raise ValueError("clfleet and Dask give different values")


def best(command: list[str | Path], out: Path, options: argparse.Namespace) -> float:
    """The seconds of the fastest run. The first may compile, so there are two at least."""
    took: list[float] = []
    while len(took) < 2 or (len(took) < options.runs and sum(took) < options.seconds):
        shutil.rmtree(out, ignore_errors=True)
        os.sync()  # so that no run pays for an earlier one's writes
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        took.append(time.perf_counter() - start)
        if done.returncode:
            raise ChildProcessError(done.stderr + done.stdout)
    print("seconds:", *(f"{each:.2f}" for each in took), file=sys.stderr)
    return min(took)


def compare(folder: Path, options: argparse.Namespace) -> None:
    source, job, mebibytes = folder / "volume.zarr", folder / "job.yaml", 4 * np.prod(options.shape) / 2**20
    write_volume(source, options.shape, options.chunk)
    job.write_text(json.dumps(JOB))
    print(f"{CORES} cores; {mebibytes:,.0f} MiB of floats, {options.shape}, in chunks of {options.chunk}³\n")
    print("| Command | Seconds | MiB/s | Written, MiB | clfleet against it |\n| --- | --- | --- | --- | --- |")

    def show(name: str, seconds: float, out: Path) -> None:
        written = sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 2**20
        print(f"| {name} | {seconds:.2f} | {mebibytes / seconds:,.0f} | {written:,.0f} | {seconds / ours:.2f}× |", flush=True)

    out, home = folder / "out", folder / "home"
    ours = best(["submit", "run", job, f"volume={source}", f"--out={out}", f"--home={home}", *options.submit], out, options)
    show("clfleet", ours, out / "smooth.zarr")
    for scheduler in options.dask:
        theirs = folder / "dask.zarr"
        seconds = best([sys.executable, HERE / "with_dask.py", scheduler, source, theirs], theirs, options)
        check(out / "smooth.zarr", theirs)
        show(f"Dask, {scheduler}", seconds, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[512, 512, 512])
    parser.add_argument("--chunk", type=int, default=128, help="the side of a chunk")
    parser.add_argument("--dask", nargs="*", choices=("threads", "processes"), default=["threads", "processes"], help="its schedulers")
    parser.add_argument("--submit", action="append", default=[], help="a further option of submit run, as in --submit=--in-place")
    parser.add_argument("--runs", type=int, default=4, help="of each command; the fastest counts")
    parser.add_argument("--seconds", type=float, default=20, help="start no further run of a command that has taken so long")
    # It must be on a disk: in a temporary folder a sync may cost nothing.
    parser.add_argument("--folder", type=Path, default=os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", help="for all files")
    options = parser.parse_args()
    for elsewhere in ("NATS_URL", "CLFLEET_SERVER", "CLFLEET_JOIN"):
        os.environ.pop(elsewhere, None)
    options.folder.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="volumes", dir=options.folder)).resolve()
    try:
        compare(folder, options)
    finally:
        for _ in range(3):  # a broker outlasts its last client, and may put a file back
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
