"""A detector's frames, and the files that a lab keeps them in."""

from __future__ import annotations

import ctypes
import io
import os
import struct
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import tifffile

CORES = len(os.sched_getaffinity(0))

# Compressing takes longer than all that is timed, so the frames repeat. Each has bytes of its own in the files.
DISTINCT = 13

BITSHUFFLE_FILTER = 32008
BITSHUFFLE_HEADER = struct.Struct(">QI")  # the bytes of a chunk, and of each of its blocks


@cache
def bitshuffle() -> ctypes.CDLL:
    """Bitshuffle's own C, from the plugin that hdf5plugin ships."""
    package = find_spec("hdf5plugin")
    if package is None or not package.submodule_search_locations:
        raise ModuleNotFoundError("bitshuffle's C comes with hdf5plugin, which is not installed")
    library = ctypes.CDLL(os.path.join(next(iter(package.submodule_search_locations)), "plugins", "libh5bshuf.so"))
    for function in (library.bshuf_compress_lz4, library.bshuf_decompress_lz4):
        function.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t] * 3
        function.restype = ctypes.c_int64
    return library


def as_npy(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, frame)
    return file.getvalue()


def as_tiff(frame: np.ndarray) -> bytes:
    file = io.BytesIO()
    tifffile.imwrite(file, frame, compression="zlib", compressionargs={"level": 1}, maxworkers=1)
    return file.getvalue()


def as_gzip_chunk(frame: np.ndarray) -> bytes:
    planes = frame.view(np.uint8).reshape(-1, frame.itemsize).T
    return zlib.compress(np.ascontiguousarray(planes).data, 1)


def as_bitshuffle_chunk(frame: np.ndarray) -> bytes:
    packed = np.empty(2 * frame.nbytes + 1024, np.uint8)
    length = bitshuffle().bshuf_compress_lz4(frame.ctypes.data, packed.ctypes.data, frame.size, frame.itemsize, 0)
    return BITSHUFFLE_HEADER.pack(frame.nbytes, 8192) + packed[:length].tobytes()


class Scan:
    """Frames of photon counts, a dozen to a pixel."""

    def __init__(self, count: int, shape: tuple[int, int], bits: int) -> None:
        self.count, self.shape, self.dtype = count, shape, np.dtype(f"uint{bits}")
        self.pixel_type = "ushort" if bits == 16 else "uint"
        self.pixels = shape[0] * shape[1]
        self.mib = count * self.pixels * self.dtype.itemsize / 2**20
        total_type = "uint" if bits == 16 else "ulong"
        self.total_dtype = np.dtype(f"uint{2 * bits}")
        kernels = Path(__file__).with_name("kernels.cl").read_text()
        self.code = f"typedef {self.pixel_type} pixel;\ntypedef {total_type} total;\n{kernels}"
        self._threads = ThreadPoolExecutor(CORES)
        seeds = np.random.default_rng(0).spawn(shape[0] + DISTINCT)
        self._lines = np.stack(list(self._threads.map(lambda seed: seed.poisson(12, shape[1]).astype(self.dtype), seeds)))

    def frame(self, i: int) -> np.ndarray:
        return self._lines[i % DISTINCT :][: self.shape[0]]

    def _encoded(self, encode: Callable[[np.ndarray], bytes]) -> list[bytes]:
        distinct = list(self._threads.map(lambda i: encode(self.frame(i)), range(min(DISTINCT, self.count))))
        return [distinct[i % DISTINCT] for i in range(self.count)]

    def write_files(self, pattern: Path, encode: Callable[[np.ndarray], bytes]) -> list[Path]:
        """Writes a file for each frame, with its number in place of the pattern's star."""
        paths = [pattern.with_name(pattern.name.replace("*", f"{i:06}")) for i in range(self.count)]
        list(self._threads.map(Path.write_bytes, paths, self._encoded(encode)))
        return paths

    def write_floats(self, path: Path) -> None:
        stack = np.lib.format.open_memmap(path, "w+", np.float32, (self.count, *self.shape))
        frames = self._encoded(lambda frame: (frame * np.float32(1.37)).astype(np.float32).tobytes())
        with path.open("r+b") as file:
            list(self._threads.map(lambda i: os.pwrite(file.fileno(), frames[i], stack.offset + i * len(frames[i])), range(self.count)))

    def write_gzip(self, path: Path) -> None:
        self._write_hdf5(path, as_gzip_chunk, compression="gzip", shuffle=True)

    def write_bitshuffle(self, path: Path) -> None:
        version, default_block, lz4 = (0, 3), 0, 2
        settings = (*version, self.dtype.itemsize, default_block, lz4)
        self._write_hdf5(path, as_bitshuffle_chunk, compression=BITSHUFFLE_FILTER, compression_opts=settings, allow_unknown_filter=True)

    def _write_hdf5(self, path: Path, encode: Callable[[np.ndarray], bytes], **filters: object) -> None:
        with h5py.File(path, "w") as file:
            stack = file.create_dataset("frame", (self.count, *self.shape), self.dtype, chunks=(1, *self.shape), **filters)
            for i, chunk in enumerate(self._encoded(encode)):
                stack.id.write_direct_chunk((i, 0, 0), chunk)
