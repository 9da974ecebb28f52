"""Usage: with_dask.py threads|processes IN.zarr OUT.zarr

The stencil as a good programmer writes it with Dask's map_overlap and PyOpenCL. Each thread keeps its queue,
kernel and device buffers. The output has the input's chunks and clfleet's codec, and is not synced.
"""

from __future__ import annotations

import os
import sys
import threading
from functools import cache
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pyopencl as cl
import zarr

CORES = len(os.sched_getaffinity(0))
building = threading.Lock()


@cache
def program() -> cl.Program:
    return cl.Program(cl.create_some_context(interactive=False), Path(__file__).with_name("stencil.cl").read_text()).build()


@cache
def lane(thread: int, room: int) -> tuple[cl.CommandQueue, cl.Kernel, cl.Buffer, cl.Buffer]:
    with building:
        context = program().context
        volume, smooth = (cl.Buffer(context, cl.mem_flags.READ_WRITE, room) for _ in range(2))
        return cl.CommandQueue(context), cl.Kernel(program(), "blur"), volume, smooth


def blur(block: np.ndarray, room: int) -> np.ndarray:
    queue, kernel, volume, smooth = lane(threading.get_ident(), room)
    block, result = np.ascontiguousarray(block), np.empty(block.shape, np.float32)
    sent = cl.enqueue_copy(queue, volume, block, is_blocking=False)
    kernel(queue, block.shape[::-1], None, volume, smooth, *map(np.int32, block.shape))
    cl.enqueue_copy(queue, result, smooth, wait_for=[sent])
    return result


def main(scheduler: str, source: str, target: str) -> None:
    if scheduler == "processes":
        from distributed import Client

        # The default makes malloc hand every large block back to the system.
        dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None, "distributed.worker.profile.enabled": False})
        Client(host="127.0.0.1", n_workers=max(CORES // 4, 2), threads_per_worker=4, memory_limit=0, dashboard_address=None)
    else:
        dask.config.set(num_workers=2 * CORES)  # some wait for zarr's own threads, or the device
    volume = da.from_zarr(source)
    room = 4 * int(np.prod(np.add(volume.chunksize, 2)))
    smooth = volume.map_overlap(blur, depth=1, boundary="none", meta=np.empty((0, 0, 0), np.float32), room=room)
    codec, config = zarr.codecs.ZstdCodec(level=1), {"write_empty_chunks": True}  # which spares a look at each chunk
    out = zarr.create_array(target, shape=volume.shape, chunks=volume.chunksize, dtype="f4", compressors=codec, config=config)
    da.store(smooth, out, lock=False)


if __name__ == "__main__":
    import with_dask  # Dask's processes must find blur in a module, to keep their lanes

    with_dask.main(*sys.argv[1:])
