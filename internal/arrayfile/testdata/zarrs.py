"""Writes random Zarr arrays, and prints boxes of them with the bytes that NumPy gives."""

import json
import pathlib
import random
import sys
import warnings

import numcodecs
import numpy as np
import zarr
from zarr import codecs
from zarr.codecs import numcodecs as wrapped

warnings.simplefilter("ignore")
seed, count = map(int, sys.argv[1:])
random.seed(seed)
rng = np.random.default_rng(seed)
pick = random.choice

NUMBERS = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
RECORD = [("a", ">i4"), ("b", "<f8"), ("c", "u1")]


def values(dtype, shape):
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    noise = rng.integers(0, pick([3, 256]), (*shape, dtype.itemsize), np.uint8)
    return noise.view(dtype).reshape(shape)


def fill_value(dtype):
    floats = [0.0, -0.0, 0.1, np.nan, np.inf, -np.inf]
    if dtype.kind == "f":
        return pick(floats)
    if dtype.kind == "c":
        return complex(pick(floats), pick(floats))
    return values(dtype, ())[()]


def version2(dtype, chunks):
    blosc = numcodecs.Blosc(pick(["lz4", "zstd", "blosclz", "zlib"]), shuffle=pick([0, 1, 2]))
    others = [numcodecs.GZip(), numcodecs.Zlib(), numcodecs.Zstd(), numcodecs.LZ4(), numcodecs.BZ2(), numcodecs.CRC32C()]
    return {
        "chunks": chunks,
        "order": pick("CF"),
        "filters": pick([None, None, [numcodecs.Shuffle(dtype.itemsize)], [numcodecs.Fletcher32()]]),
        "compressors": pick([None, blosc, *others]),
        "chunk_key_encoding": {"name": "v2", "separator": pick("./")},
    }


def version3(dtype, chunks):
    def transposes():
        return [codecs.TransposeCodec(order=random.sample(range(len(chunks)), len(chunks))) for _ in range(pick([0, 1, 2]))]

    def serializer():
        return codecs.BytesCodec(endian=pick(["little", "big"]))

    own = [codecs.GzipCodec(), codecs.ZstdCodec(checksum=pick([False, True])), codecs.BloscCodec(), codecs.Crc32cCodec()]
    others = [wrapped.Zlib(), wrapped.LZ4(), wrapped.BZ2(), wrapped.Fletcher32(), wrapped.Zstd(), wrapped.CRC32C()]
    shuffle = pick([[], [wrapped.Shuffle(elementsize=dtype.itemsize)]])
    compressors = shuffle + random.sample(own + others, pick([0, 1, 2]))
    keys = {"name": pick(["default", "v2"]), "separator": pick("./")}
    options = {"chunks": chunks, "filters": transposes(), "chunk_key_encoding": keys}
    if not chunks or pick([False, True]):
        return options | {"serializer": serializer(), "compressors": compressors}
    # zarr checks the inner shape against the shard's both before and after a transpose.
    inner = [pick([1, 2, 3]) if not options["filters"] else pick([1, 2]) for _ in chunks]
    shards = codecs.ShardingCodec(
        chunk_shape=inner,
        codecs=[*transposes(), serializer(), *compressors],
        index_codecs=[codecs.BytesCodec(), *pick([[], [codecs.Crc32cCodec()]])],
        index_location=pick(["start", "end"]),
    )
    outer = [(2 if options["filters"] else size) * pick([1, 2, 3]) for size in inner]
    return options | {"chunks": outer, "serializer": shards, "compressors": None}


def term(size):
    start, stop = sorted(random.choices(range(size + 1), k=2))
    return pick([":", f"{start}:{stop}", f"{start}::{pick([2, 3, 5])}", "::-2", str(random.randrange(-size, size))])


cases = []
for number in range(count):
    version = pick([2, 3])
    dtype = np.dtype(pick(NUMBERS))
    if version == 2:
        dtype = pick([dtype, dtype, dtype.newbyteorder(">"), dtype.newbyteorder(">"), np.dtype(RECORD)])
    shape = [random.randint(1, 7) for _ in range(pick([0, 1, 2, 2, 3, 3, 3]))]
    options = (version2 if version == 2 else version3)(dtype, [random.randint(2, 5) for _ in shape])
    fill = fill_value(dtype)
    name = f"{number}.zarr"
    stored = zarr.create_array(name, shape=shape, dtype=dtype, fill_value=fill, zarr_format=version, **options)
    array = np.full(shape, fill, dtype)
    written = tuple(slice(pick([0, 0, size // 2]), None) for size in shape)
    array[written] = values(dtype, array[written].shape)
    stored[written] = array[written]
    if version == 2 and number % 2:  # as early writers had it
        metadata = pathlib.Path(name, ".zarray")
        metadata.write_text(json.dumps({k: v for k, v in json.loads(metadata.read_text()).items() if k != "dimension_separator"}))
    for index in ["[...]", *(f"[{', '.join(map(term, shape))}]" for _ in range(3 if shape else 0))]:
        box = array[eval("np.s_" + index)]
        box = np.asarray(box).astype(dtype.newbyteorder("<"))
        cases.append({"Name": name + index, "Code": dtype.str[1:], "Shape": box.shape, "Bytes": list(box.tobytes())})
json.dump(cases, sys.stdout)
