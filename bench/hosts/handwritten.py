"""The work as a good programmer writes it with PyOpenCL: a thread for each core, each with a queue and pinned memory."""

from __future__ import annotations

import ctypes
import os
import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np
import pyopencl as cl
import tifffile

from scan import BITSHUFFLE_HEADER, CORES, Scan, bitshuffle

Item = TypeVar("Item")
Result = TypeVar("Result")

NPY_HEADER = 128


@cache
def libdeflate() -> ctypes.CDLL:
    library = ctypes.CDLL("libdeflate.so.0")
    library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.libdeflate_zlib_decompress.argtypes = [pointer, pointer, size, pointer, size, pointer]
    return library


def buffer(context: cl.Context, size: int) -> cl.Buffer:
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, size)


def clear(queue: cl.CommandQueue, array: cl.Buffer) -> None:
    cl.enqueue_fill_buffer(queue, array, np.uint32(0), 0, array.size)


class Lane:
    """What one thread owns."""

    def __init__(self, program: cl.Program, context: cl.Context, scan: Scan) -> None:
        self.queue, self.launch = cl.CommandQueue(context), (scan.pixels,)
        self.kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        room = 4 * scan.pixels  # for a frame of any type
        self.frame, self.clean, self.bright = buffer(context, room), buffer(context, room), buffer(context, 4)
        pinned = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, room)
        self.floats, _ = cl.enqueue_map_buffer(self.queue, pinned, cl.map_flags.WRITE, 0, scan.shape, np.float32)
        self.pixels = self.floats.reshape(-1).view(scan.dtype)[: scan.pixels].reshape(scan.shape)
        self.bytes = self.pixels.reshape(-1).view(np.uint8)
        self.inflater = libdeflate().libdeflate_alloc_decompressor()

    def inflate(self, packed: bytes, start: int) -> int:
        """Decodes into the pinned memory from `start` on, and returns where the bytes end."""
        room, length = self.bytes[start:], ctypes.c_size_t()
        if libdeflate().libdeflate_zlib_decompress(self.inflater, packed, len(packed), room.ctypes.data, room.size, ctypes.byref(length)):
            raise ValueError("a Deflate stream is damaged")
        return start + length.value

    def send(self) -> None:
        cl.enqueue_copy(self.queue, self.frame, self.pixels, is_blocking=False)

    def correct(self, clean: np.ndarray | None = None) -> int:
        """Corrects the frame that was sent, and returns the number of its bright pixels."""
        bright = np.empty(1, np.uint32)
        clear(self.queue, self.bright)
        self.kernels["correct"](self.queue, self.launch, None, self.frame, self.clean, self.bright)
        if clean is not None:
            cl.enqueue_copy(self.queue, clean, self.clean, is_blocking=False)
        cl.enqueue_copy(self.queue, bright, self.bright)
        return int(bright[0])


def read(path: Path, start: int, into: np.ndarray) -> np.ndarray:
    with path.open("rb", buffering=0) as file:
        os.preadv(file.fileno(), [into.data], start)
    return into


class Host:
    def __init__(self, scan: Scan) -> None:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
        self.device = next((device for device in devices if device.type & cl.device_type.GPU), devices[0])
        self.scan, self.context = scan, cl.Context([self.device])
        program = cl.Program(self.context, scan.code).build()
        self.lanes = [Lane(program, self.context, scan) for _ in range(CORES)]
        unowned, self._own = list(self.lanes), threading.local()
        self._threads = ThreadPoolExecutor(CORES, initializer=lambda: setattr(self._own, "lane", unowned.pop()))

    def spread(self, work: Callable[[Lane, Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self._threads.map(lambda item: work(self._own.lane, item), items))

    def counts(self, load: Callable[[Lane, Item], object], items: Iterable[Item]) -> np.ndarray:
        """Counts the bright pixels of frames, each of which `load` puts into a lane's pinned memory."""

        def count(lane: Lane, item: Item) -> int:
            load(lane, item)
            lane.send()
            return lane.correct()

        return np.array(self.spread(count, items))

    def count_npy(self, paths: list[Path]) -> np.ndarray:
        return self.counts(lambda lane, path: read(path, NPY_HEADER, lane.pixels), paths)

    def count_tiff(self, paths: list[Path]) -> np.ndarray:
        return self.counts(lambda lane, path: tifffile.imread(path, out=lane.pixels, maxworkers=1), paths)

    def count_tiff_tuned(self, paths: list[Path]) -> np.ndarray:
        def load(lane: Lane, path: Path) -> None:
            with tifffile.TiffFile(path) as file:
                page, end = file.pages.first, 0
                for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
                    end = lane.inflate(os.pread(file.filehandle.fileno(), length, start), end)

        return self.counts(load, paths)

    def count_gzip(self, path: Path) -> np.ndarray:
        def load(lane: Lane, chunk: Callable[[], bytes]) -> None:
            size = self.scan.dtype.itemsize
            planes = np.frombuffer(zlib.decompress(chunk(), bufsize=lane.bytes.size), np.uint8).reshape(size, -1)
            for i, plane in enumerate(planes):
                lane.bytes[i::size] = plane

        return self.counts(load, chunks_of(path, skip=0))

    def count_gzip_tuned(self, path: Path) -> np.ndarray:
        def count(lane: Lane, chunk: Callable[[], bytes]) -> int:
            lane.inflate(chunk(), 0)
            cl.enqueue_copy(lane.queue, lane.clean, lane.pixels, is_blocking=False)
            lane.kernels["unshuffle"](lane.queue, lane.launch, None, lane.clean, lane.frame)
            return lane.correct()

        return np.array(self.spread(count, chunks_of(path, skip=0)))

    def count_bitshuffle(self, path: Path) -> np.ndarray:
        def load(lane: Lane, chunk: Callable[[], bytes]) -> None:
            bitshuffle().bshuf_decompress_lz4(chunk(), lane.pixels.ctypes.data, lane.pixels.size, lane.pixels.itemsize, 0)

        return self.counts(load, chunks_of(path, skip=BITSHUFFLE_HEADER.size))

    def add_up(self, kernel: str, frames: Iterable[np.ndarray], lane: Lane, sums: np.ndarray) -> np.ndarray:
        """Adds frames up on one lane."""
        on_device = buffer(self.context, sums.nbytes)
        clear(lane.queue, on_device)
        for frame in frames:
            cl.enqueue_copy(lane.queue, lane.frame, frame)
            lane.kernels[kernel](lane.queue, lane.launch, None, lane.frame, on_device)
        cl.enqueue_copy(lane.queue, sums, on_device)
        return sums

    def add_up_together(self, kernel: str, load: Callable[[Lane, Item], np.ndarray], items: Iterable[Item], sums: np.ndarray) -> np.ndarray:
        """Has all lanes send frames, and adds them to one array, whose own queue keeps the launches apart."""
        on_device, adding = buffer(self.context, sums.nbytes), cl.CommandQueue(self.context)
        clear(adding, on_device)

        def add(lane: Lane, item: Item) -> None:
            cl.enqueue_copy(lane.queue, lane.frame, load(lane, item), is_blocking=False).wait()
            lane.kernels[kernel](adding, lane.launch, None, lane.frame, on_device).wait()

        self.spread(add, items)
        cl.enqueue_copy(adding, sums, on_device)
        return sums

    def mean(self, paths: list[Path]) -> np.ndarray:
        def add(lane: Lane, some: list[Path]) -> np.ndarray:
            frames = (read(path, NPY_HEADER, lane.pixels) for path in some)
            return self.add_up("add_pixels", frames, lane, np.empty(self.scan.shape, self.scan.total_dtype))

        parts = min(CORES, 8)  # each has a sum to bring back, so more are slower
        return np.divide(sum(self.spread(add, [paths[i::parts] for i in range(parts)])), len(paths))

    def mean_tuned(self, paths: list[Path]) -> np.ndarray:
        sums = np.empty(self.scan.shape, self.scan.total_dtype)
        return self.add_up_together("add_pixels", lambda lane, path: read(path, NPY_HEADER, lane.pixels), paths, sums) / len(paths)

    def variance(self, path: Path) -> np.ndarray:
        sums = self.add_up("add_powers", np.load(path, mmap_mode="r"), self.lanes[0], np.empty((2, *self.scan.shape)))
        return variance_of(sums, self.scan.count)

    def variance_tuned(self, path: Path) -> np.ndarray:
        def load(lane: Lane, i: int) -> np.ndarray:
            return read(path, NPY_HEADER + i * lane.floats.nbytes, lane.floats)

        sums = self.add_up_together("add_powers", load, range(self.scan.count), np.empty((2, *self.scan.shape)))
        return variance_of(sums, self.scan.count)

    def clean(self, stack: np.ndarray) -> np.ndarray:
        cleaned = np.empty_like(stack)

        def correct(lane: Lane, i: int) -> None:
            lane.pixels[:] = stack[i]
            lane.send()
            lane.correct(cleaned[i])

        self.spread(correct, range(len(stack)))
        return cleaned

    def relax(self, plates: np.ndarray, passes: int) -> np.ndarray:
        """Uses one thread: its pace is that of Python's launches, which threads do not raise."""
        lane, relaxed, side = self.lanes[0], np.empty_like(plates), plates.shape[1]
        now, then = buffer(self.context, plates[0].nbytes), buffer(self.context, plates[0].nbytes)
        kernel, width = lane.kernels["relax"], np.int32(side)
        for plate, result in zip(plates, relaxed, strict=True):
            cl.enqueue_copy(lane.queue, now, plate)
            clear(lane.queue, then)
            for _ in range(passes):
                kernel(lane.queue, (side - 2, side - 2), None, now, then, width)
                now, then = then, now
            cl.enqueue_copy(lane.queue, result, now)
        return relaxed

    def score(self, generations: np.ndarray, times: np.ndarray) -> np.ndarray:
        lane, scores = self.lanes[0], np.empty(generations.shape[:2], np.float32)
        candidates, shared, scored = (buffer(self.context, array.nbytes) for array in (generations[0], times, scores[0]))
        cl.enqueue_copy(lane.queue, shared, times)
        for generation, result in zip(generations, scores, strict=True):
            cl.enqueue_copy(lane.queue, candidates, generation, is_blocking=False)
            lane.kernels["score"](lane.queue, result.shape, None, candidates, shared, scored)
            cl.enqueue_copy(lane.queue, result, scored)
        return scores


def variance_of(sums: np.ndarray, count: int) -> np.ndarray:
    sums /= count
    return np.subtract(sums[1], np.square(sums[0]))


def chunks_of(path: Path, skip: int) -> list[Callable[[], bytes]]:
    """A reader for each chunk of a stack, less its first bytes. They pass by libhdf5, which takes one thread at a time."""

    def reader(start: int, length: int) -> Callable[[], bytes]:
        def read_chunk() -> bytes:
            with path.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), length - skip, start + skip)

        return read_chunk

    readers = []
    with h5py.File(path) as file:
        file["frame"].id.chunk_iter(lambda chunk: readers.append(reader(chunk.byte_offset, chunk.size)))
    return readers
