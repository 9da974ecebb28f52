"""Large memory: what the child makes and this process maps, and that of results."""

from __future__ import annotations

import math
import mmap
import os
import threading
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import numpy as np

from ._protocol import Array, Mapped

KEPT_BYTES = 1 << 30  # in mappings, and again in spares
MEMORY_SHARE = 16  # or this part of the memory limit
_MAPPED_FILES = 100  # each holds a descriptor
_SPARE_SIZES = range(32 << 20, (256 << 20) + 1)  # malloc keeps smaller ones itself
_SPARES = 4
_COPY_BYTES = 2 << 20  # the least that is worth a thread
_COPY_THREADS = 8


class Block(mmap.mmap):
    """The memory of an array from Fleet.empty. It lasts as long as any view of that does."""

    owner: object  # the connection
    request: int  # that made it
    address: int

    @classmethod
    def of(cls, memory: Mapped, size: int, owner: object, request: int) -> Block:
        with open(memory["path"], "r+b", 0) as file:
            block = cls(file.fileno(), size, offset=memory["offset"])
        block.owner, block.request, block.address = owner, request, np.frombuffer(block, np.uint8).ctypes.data
        return block


def block_of(array: Array) -> Block | None:
    """Returns the block that an array lies in, if it does."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, Block) else None


class Mappings:
    """The files that values and results pass through. They come again and again, and a new mapping costs as much as the copy."""

    def __init__(self) -> None:
        self.most_bytes = KEPT_BYTES
        self._lock = threading.Lock()
        self._files: dict[tuple[int, int], mmap.mmap] = {}  # by inode and size; the last used last
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = min(cores // 2, _COPY_THREADS)  # values and results are copied at the same time
        self._copiers = ThreadPoolExecutor(2 * _COPY_THREADS, "clfleet")

    def array(self, memory: Mapped, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        with self._lock, open(memory["path"], "r+b", 0) as file:
            info = os.fstat(file.fileno())
            key = info.st_ino, info.st_size
            mapping = self._files[key] = self._files.pop(key) if key in self._files else mmap.mmap(file.fileno(), 0)
            while len(self._files) > _MAPPED_FILES or sum(size for _, size in self._files) > max(self.most_bytes, info.st_size):
                del self._files[next(iter(self._files))]
        return np.ndarray(shape, dtype, mapping, memory["offset"])

    def copy(self, to: Array, source: Array) -> None:
        """Copies an array to one of its shape and type. One core alone cannot keep up with a GPU."""
        threads = min(self._threads, to.nbytes // _COPY_BYTES)
        axis = next((axis for axis, size in enumerate(to.shape) if size >= threads), None)
        if threads < 2 or axis is None:
            to[...] = source
            return
        ends = [to.shape[axis] * nth // threads for nth in range(threads + 1)]
        own, *others = [(slice(None),) * axis + (slice(*piece),) for piece in pairwise(ends)]
        copies = []
        for piece in others:
            try:
                copies.append(self._copiers.submit(to.__setitem__, piece, source[piece]))
            except RuntimeError:  # Python is exiting, and starts no more
                to[piece] = source[piece]
        to[own] = source[own]
        for copy in copies:
            copy.result()

    def clear(self) -> None:
        with self._lock:
            self._files.clear()


class Spares:
    """Keeps the memory of dropped results while more are coming, since fresh pages cost as much as the copy that fills them."""

    def __init__(self) -> None:
        self.most_bytes = KEPT_BYTES
        self._idle: deque[memoryview] = deque(maxlen=_SPARES)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size not in _SPARE_SIZES or size * _SPARES > self.most_bytes:
            return np.empty(shape, dtype)
        memory = self._take(size)
        flat = np.frombuffer(memory, dtype)  # which every view of it keeps alive
        weakref.finalize(flat, _give_back, weakref.ref(self._idle), memory).atexit = False  # type: ignore[misc]
        return flat.reshape(shape)

    def _take(self, size: int) -> memoryview:
        with suppress(IndexError):
            while True:
                memory = self._idle.pop()
                if len(memory) == size:
                    return memory
        return np.empty(size, np.uint8).data

    def clear(self) -> None:
        """Frees the spares, and lets the results so far be freed in their turn."""
        self._idle = deque(maxlen=_SPARES)


def _give_back(to: weakref.ref[deque[memoryview]], memory: memoryview) -> None:
    idle = to()
    if idle is not None:
        idle.append(memory)


spares = Spares()
