"""The examples `frames` and `escape`, written by hand with Dask and PyOpenCL.

Usage: by_hand EXAMPLE WORKERS. It prints the seconds from a started cluster to synced files.
"""

from __future__ import annotations

import os
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pyopencl as cl
import tifffile
from distributed import Client

import peer_dask

SEEDS, LIMIT, THRESHOLD = 100, 64, 500
OUT = Path("theirs")

# One launch does all seeds of many rows. The histogram is made of the times afterwards.
WALKS = """
kernel void walks(global const float *rows, int limit, global float *times) {
  size_t seed = get_global_id(0), row = get_global_id(1);
  float x = 0;
  int steps = 0;
  while (x < rows[3 * row + 2] && steps < limit) {
    float kick = (int)(random_at(seed + 1 << 32, steps) >> 40) * 0x1p-24f - 0.5f;
    x += rows[3 * row] + rows[3 * row + 1] * kick;
    steps++;
  }
  times[row * get_global_size(0) + seed] = steps;
}
"""


class Device:
    """A worker's queue and kernels."""

    def __init__(self, source: str) -> None:
        self.context = cl.create_some_context(interactive=False)
        self.queue = cl.CommandQueue(self.context)
        program = cl.Program(self.context, source).build("-w -I examples/montecarlo")
        self.kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}

    def wrap(self, array: np.ndarray) -> cl.Buffer:
        """On a CPU device this copies nothing. The buffer must be kept for as long as it is in use."""
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def launch(self, name: str, size: tuple[int, ...], *args: cl.Buffer | int) -> None:
        self.kernels[name](self.queue, size, None, *(np.int32(a) if isinstance(a, int) else a for a in args))

    def read(self, buffer: cl.Buffer, array: np.ndarray) -> np.ndarray:
        cl.enqueue_copy(self.queue, array, buffer)
        return array


@cache
def device(file: str, more: str = "") -> Device:
    return Device(Path(file).read_text() + more)


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def write_table(name: str, header: str, rows: np.ndarray, number: str) -> None:
    np.savetxt(OUT / name, rows, fmt=number, delimiter=",", header=header, comments="")
    sync(OUT / name)


def walk(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    d = device("examples/escape/walk.cl", WALKS)
    times = np.empty((len(rows), SEEDS), "f4")
    rows_buffer, times_buffer = d.wrap(rows.astype("f4")), d.wrap(times)
    d.launch("walks", (SEEDS, len(rows)), rows_buffer, LIMIT, times_buffer)
    d.read(times_buffer, times)
    moments = np.column_stack([rows, times.mean(axis=1, dtype="f8"), times.var(axis=1, dtype="f8")])
    return moments, np.bincount(times.ravel().astype(np.intp), minlength=LIMIT + 1)[1:]


def escape(client: Client, tasks: int) -> None:
    rows = np.loadtxt("walkers.csv", delimiter=",", skiprows=1)
    moments, counts = zip(*client.gather(client.map(walk, np.array_split(rows, tasks))), strict=True)
    write_table("times.csv", "drift,noise,barrier,mean_time,var_time", np.concatenate(moments), "%.17g")
    np.save(OUT / "histogram.npy", sum(counts))
    sync(OUT / "histogram.npy")


def add_frames(paths: list[Path]) -> np.ndarray:
    total = tifffile.imread(paths[0]).astype("u4")
    for path in paths[1:]:
        total += tifffile.imread(path)
    return total


def correct(d: Device, job: int, path: Path, dark: cl.Buffer) -> tuple[list[int], np.ndarray]:
    frame = tifffile.imread(path)
    h, w = frame.shape
    clean = np.empty_like(frame)
    figures = [np.zeros(1, dtype) for dtype in ("u8", "u2", "i4")]
    on_device, frame_buffer, clean_buffer = [d.wrap(a) for a in figures], d.wrap(frame), d.wrap(clean)
    row_total, row_peak, row_start = (d.wrap(np.zeros(h + 1, dtype)) for dtype in ("u8", "u2", "i4"))
    d.launch("correct", (h,), frame_buffer, dark, clean_buffer, row_total, row_peak, w)
    d.launch("count_spots", (h,), clean_buffer, row_peak, row_start, h, w, THRESHOLD)
    d.launch("sum_up", (1,), row_total, row_peak, row_start, *on_device, h)
    total, peak, count = (int(d.read(*pair)[0]) for pair in zip(on_device, figures, strict=True))

    columns = [np.empty(max(count, 1), "u2") for _ in range(3)]
    on_device = [d.wrap(a) for a in columns]
    d.launch("list_spots", (h,), clean_buffer, row_start, *on_device, h, w, THRESHOLD)
    spots = [d.read(*pair)[:count] for pair in zip(on_device, columns, strict=True)]
    tifffile.imwrite(OUT / path.name, d.read(clean_buffer, clean))
    return [job, total, peak, count], np.column_stack([np.full(count, job), *spots])


def correct_frames(jobs: list[tuple[int, Path]]) -> list[tuple[list[int], np.ndarray]]:
    d = device("examples/frames/frames.cl")
    dark = d.wrap(tifffile.imread(OUT / "dark.tif").astype("f4"))
    results = [correct(d, job, path, dark) for job, path in jobs]
    for _, path in jobs:
        sync(OUT / path.name)
    return results


def frames(client: Client, tasks: int) -> None:
    closed = sorted(Path("closed/frame").glob("*.tif"))
    sums = client.gather(client.map(add_frames, [closed[i::tasks] for i in range(tasks)]))
    tifffile.imwrite(OUT / "dark.tif", sum(sums) / len(closed))
    sync(OUT / "dark.tif")

    jobs = list(enumerate(sorted(Path("sample/frame").glob("*.tif"))))
    parts = client.gather(client.map(correct_frames, [jobs[i::tasks] for i in range(tasks)]))
    figures, spots = zip(*sorted((result for part in parts for result in part), key=lambda result: result[0]), strict=True)
    write_table("figures.csv", "job,total,peak,count", np.array(figures), "%d")
    write_table("spots.csv", "job,x,y,height", np.concatenate(spots), "%d")


def main(example: str, workers: int) -> None:
    OUT.mkdir()
    peer = peer_dask.Peer("tasks", workers)
    start = time.perf_counter()
    {"frames": frames, "escape": escape}[example](peer.client, 4 * workers)
    print(time.perf_counter() - start)
    peer.close()


if __name__ == "__main__":
    import by_hand  # so that workers find the tasks in a module, and keep their devices

    by_hand.main(sys.argv[1], int(sys.argv[2]))
