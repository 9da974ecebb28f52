"""The rows of the comparison: what each gives to clfleet, and what does the same by hand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from handwritten import Host
from scan import Scan, as_npy, as_tiff

Job = dict[str, object]
Work = Callable[[], np.ndarray]


@dataclass
class Row:
    title: str
    amount: float
    unit: str
    job: Job  # with one output
    input: str
    maps: list[np.ndarray] | Path  # the input's value in each call, or its files in the only one
    by_hand: Work
    tuned: Work | None = None
    shared: dict[str, np.ndarray] = field(default_factory=dict)


def correcting(scan: Scan, output: str) -> Job:
    frame = f"{scan.pixel_type}[h, w]"
    return {
        "code": scan.code,
        "inputs": {"frame": frame},
        "buffers": {"clean": frame, "bright": "uint[1]"},
        "steps": [{"kernel": "correct(frame, clean, bright)", "global": "h * w"}],
        "outputs": [output],
    }


def counting(title: str, scan: Scan, files: Path, by_hand: Work, tuned: Work | None = None) -> Row:
    return Row(f"{title} to counts", scan.mib, "MiB/s", correcting(scan, "bright"), "frame", files, by_hand, tuned)


def reducing(pixel_type: str, reduction: str) -> Job:
    return {"inputs": {"frame": f"{pixel_type}[h, w]"}, "outputs": [f"summary = {reduction}(frame)"]}


def raw(scan: Scan, host: Host, folder: Path) -> Row:
    paths = scan.write_files(folder / "*.npy", as_npy)
    return counting("Raw frames", scan, folder / "*.npy", lambda: host.count_npy(paths))


def mean(scan: Scan, host: Host, folder: Path) -> Row:
    paths, job = scan.write_files(folder / "*.npy", as_npy), reducing(scan.pixel_type, "mean")
    return Row("Their mean", scan.mib, "MiB/s", job, "frame", folder / "*.npy", lambda: host.mean(paths), lambda: host.mean_tuned(paths))


def variance(scan: Scan, host: Host, folder: Path) -> Row:
    path, mib, job = folder / "floats.npy", 4 * scan.count * scan.pixels / 2**20, reducing("float", "var")
    scan.write_floats(path)
    return Row("The variance of floats", mib, "MiB/s", job, "frame", path, lambda: host.variance(path), lambda: host.variance_tuned(path))


def tiff(scan: Scan, host: Host, folder: Path) -> Row:
    paths = scan.write_files(folder / "*.tif", as_tiff)
    return counting("Deflate TIFFs", scan, folder / "*.tif", lambda: host.count_tiff(paths), lambda: host.count_tiff_tuned(paths))


def gzip(scan: Scan, host: Host, folder: Path) -> Row:
    path = folder / "scan.h5"
    scan.write_gzip(path)
    return counting("gzip HDF5", scan, path, lambda: host.count_gzip(path), lambda: host.count_gzip_tuned(path))


def bitshuffle(scan: Scan, host: Host, folder: Path) -> Row:
    path = folder / "scan.h5"
    scan.write_bitshuffle(path)
    return counting("Bitshuffle-LZ4 HDF5", scan, path, lambda: host.count_bitshuffle(path))


def memory(scan: Scan, host: Host, _: Path) -> Row:
    stack = np.stack([scan.frame(i) for i in range(max(1, scan.count // 2))])
    mib = 2 * stack.nbytes / 2**20
    return Row("An array in memory, in and out", mib, "MiB/s", correcting(scan, "clean"), "frame", [stack], lambda: host.clean(stack))


def generations(scan: Scan, host: Host, _: Path) -> Row:
    times = np.linspace(0, 10, 500, dtype=np.float32)
    candidates = np.random.default_rng(0).random((200, 64, 4), np.float32)
    job: Job = {
        "code": scan.code,
        "inputs": {"p": "float[4]", "t": "float[500]"},
        "buffers": {"cost": "float[1]"},
        "steps": [{"kernel": "score(p, t, cost)", "global": 1}],
        "outputs": ["cost"],
    }
    by_hand = partial(host.score, candidates, times)
    return Row("Generations of 64 jobs", len(candidates), "a second", job, "p", list(candidates), by_hand, shared={"t": times})


def stencil(scan: Scan, host: Host, _: Path) -> Row:
    """Has more plates and more passes as the scan has more frames: 32 and 2,048 for 256."""
    plates, passes = np.random.default_rng(0).random((max(2, scan.count // 8), 512, 512), np.float32), 8 * scan.count
    one_pass = [{"kernel": "relax(plate, next, 512)", "global": "510, 510"}, {"swap": "plate, next"}]
    job: Job = {
        "code": scan.code,
        "inputs": {"plate": "float[512, 512]"},
        "buffers": {"next": "float[512, 512]"},
        "steps": [{"for": f"i in range({passes})", "steps": one_pass}],
        "outputs": ["plate"],
    }
    return Row("A stencil's passes", len(plates) * passes, "a second", job, "plate", [plates], lambda: host.relax(plates, passes))


ROWS = {make.__name__: make for make in (raw, mean, variance, tiff, gzip, bitshuffle, memory, generations, stencil)}
