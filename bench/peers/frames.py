"""The workloads whose inputs or outputs are files."""

from __future__ import annotations

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from peer_direct import Peer

PICTURES = 8


def fresh(folder: Path) -> Path:
    """An empty output folder beside the inputs, on a disk with nothing left to write."""
    out = folder.with_name("peer-out")
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    os.sync()
    return out


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def frames(peer: Peer, folder: Path, counting: bool) -> dict[str, float]:
    """One task a frame, all submitted at once. Only paths and counts travel."""
    out = fresh(folder)
    start = time.perf_counter()
    paths = sorted(folder.glob("*.npy"))
    tasks = [(str(path),) if counting else (str(path), str(out / path.name)) for path in paths]
    results = list(peer.collect(peer.submit("count" if counting else "frame", tasks)))
    if counting:
        with open(out / "counts.npy", "wb") as file:
            np.save(file, np.frombuffer(b"".join(results), np.int32))
            os.fsync(file.fileno())
    sync(out)
    took = time.perf_counter() - start
    size = 0
    for path, result in zip(paths, results, strict=True):
        x = np.load(path, mmap_mode="r")
        size += x.nbytes
        if counting:
            right = np.frombuffer(result, np.int32)[0] == np.count_nonzero(x > 0.5)
        else:
            right = np.array_equal(np.load(out / path.name, mmap_mode="r"), 2 * x + 1)
        if not right:
            raise RuntimeError("wrong result")
    shutil.rmtree(out)
    return {"MiB/s": size / (1 << 20) / took}


def pictures(folder: Path) -> dict[str, float]:
    """Pillow at its fastest level that compresses, on all cores. The pictures are already in memory."""
    paths = sorted(folder.glob("*.png"))
    arrays = [np.asarray(Image.open(path)) for path in paths[:PICTURES]]
    out = fresh(folder)

    def save(index: int) -> None:
        Image.fromarray(arrays[index % len(arrays)]).save(out / paths[index].name, compress_level=1)

    start = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(save, range(len(paths) // 2)))
    os.sync()
    took = time.perf_counter() - start
    sizes = {"KiB": (out / paths[0].name).stat().st_size / 1024, "clfleet_KiB": paths[0].stat().st_size / 1024}
    shutil.rmtree(out)
    return {"pictures/s": len(paths) // 2 / took} | sizes
