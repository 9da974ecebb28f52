"""Has real writers encode random data, and prints a line of JSON for each chunk.

Usage: write.py SEED [yardsticks]
"""

import base64
import io
import json
import sys
import zlib

import h5py
import hdf5plugin
import imagecodecs
import numcodecs
import numpy as np
import tifffile
from PIL import Image

rng = np.random.default_rng(int(sys.argv[1]))


def emit(name, codecs, stored, want, tolerance=0, refused=False):
    """A codec is the name of the Go function that makes it, and its arguments."""
    case = {"name": name, "codecs": [{"name": c[0], "args": [int(a) for a in c[1:]]} for c in codecs], "tolerance": tolerance}
    print(json.dumps(case | {"refused": refused, "stored": base64.b64encode(stored).decode(), "want": base64.b64encode(want).decode()}))


def pick(*choices):
    return choices[rng.integers(len(choices))]


def values(shape, dtype):
    """Noise, counts, runs, or a pattern that repeats from near or far."""
    dtype, count = np.dtype(dtype), int(np.prod(shape))
    noise = rng.integers(0, 256, count * dtype.itemsize, "u1").view(dtype)
    if dtype.kind == "S":
        return np.resize(noise[: pick(3, 50, count)], shape)
    counts = rng.poisson(12, count).astype(dtype)
    runs = np.repeat(counts[: count // 300 + 1], 300)[:count]
    return pick(noise, counts, counts, runs, np.resize(noise[: pick(3, 700, 9001)], count)).reshape(shape)


def awkward():
    return int(pick(1, 7, 8, 255, 256, 4096, 4103, rng.integers(1, 600), rng.integers(600, 30000), rng.integers(600, 30000)))


def hdf5(name, array, codecs, **filters):
    with h5py.File(io.BytesIO(), "w") as file:
        data = file.create_dataset("a", data=array, chunks=array.shape, **filters)
        file.flush()
        skipped, stored = data.id.read_direct_chunk((0,) * array.ndim)
    emit(f"h5py/{name}", [c for i, c in enumerate(codecs) if not skipped >> i & 1], stored, array.tobytes())


def hdf5_cases(dtype):
    size, block = np.dtype(dtype).itemsize, pick(0, 0, 8, 264, 1024)
    shuffle, cname = ("Shuffle", size), pick("blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")
    for name, codecs, filters in [
        ("gzip", [("Zlib",)], {"compression": "gzip", "compression_opts": pick(0, 1, 9)}),
        ("checked", [shuffle, ("Zlib",), ("Fletcher32",)], {"compression": "gzip", "shuffle": True, "fletcher32": True}),
        ("shuffle", [shuffle, ("Zlib",)], {"compression": "gzip", "shuffle": True}),
        ("fletcher32", [("Fletcher32",)], {"fletcher32": True}),
        ("lzf", [shuffle, ("LZF",)], {"compression": "lzf", "shuffle": True}),
        ("bzip2", [("Bzip2",)], hdf5plugin.BZip2()),
        ("zstd", [("Zstd",)], hdf5plugin.Zstd()),
        ("lz4", [("LZ4Blocks",)], hdf5plugin.LZ4(pick(0, 100, 4096))),
        ("bitshuffle", [("Bitshuffle", size, block)], hdf5plugin.Bitshuffle(block, "none")),
        ("bitshuffle-lz4", [("BitshuffleLZ4", size)], hdf5plugin.Bitshuffle(block, "lz4")),
        ("bitshuffle-zstd", [("BitshuffleZstd", size)], hdf5plugin.Bitshuffle(block, "zstd")),
        (f"blosc-{cname}", [("Blosc",)], hdf5plugin.Blosc(cname, pick(1, 5, 9), pick(0, 1, 2))),
        ("blosc-snappy", [("Blosc",)], hdf5plugin.Blosc("snappy", 5, pick(0, 1, 2))),
    ]:
        hdf5(name, values(awkward(), dtype), codecs, **filters)


def zarr_cases(dtype):
    size = np.dtype(dtype).itemsize
    writers = {
        ("Zlib",): numcodecs.Zlib(),
        ("Gzip",): numcodecs.GZip(),
        ("Zstd",): numcodecs.Zstd(pick(1, 9), checksum=pick(False, True)),
        ("Bzip2",): numcodecs.BZ2(),
        ("LZ4Block",): numcodecs.LZ4(),
        ("CRC32C",): numcodecs.CRC32C(),
        ("Fletcher32",): numcodecs.Fletcher32(),
    }
    chains = [[pair] for pair in writers.items()]
    chains += [[(("Shuffle", size), numcodecs.Shuffle(size)), pick(*writers.items()), pick(*writers.items())]]
    for cname in ("blosclz", "lz4", "lz4hc", "zlib", "zstd"):
        chains += [[(("Blosc",), numcodecs.Blosc(cname, pick(0, 1, 5, 9), shuffle, pick(0, 0, 256, 5000)))] for shuffle in (0, 1, 2)]
    for chain in chains:
        stored = array = values(awkward(), dtype)
        for _, writer in chain:
            stored = writer.encode(stored)
        emit("numcodecs/" + "+".join(c[0] for c, _ in chain), [c for c, _ in chain], bytes(stored), array.tobytes())


def strips(file):
    with tifffile.TiffFile(io.BytesIO(file.getvalue())) as tiff:
        page = tiff.pages[0]
        return [file.getvalue()[at : at + size] for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)]


def tiff_cases(dtype):
    for compression, codec in (("zlib", "Zlib"), ("lzw", "LZW"), ("packbits", "PackBits"), ("zstd", "Zstd")):
        height, width, samples, order = rng.integers(1, 40), rng.integers(1, 90), pick(1, 1, 3, 4), pick("<", ">")
        array, file = values((height, width, samples), dtype), io.BytesIO()
        predictor = compression != "packbits" and dtype != "u8" and pick(True, True, False)
        layout = {"photometric": "minisblack", "rowsperstrip": height} | ({"planarconfig": "contig"} if samples > 1 else {})
        tifffile.imwrite(
            file, array if samples > 1 else array[..., 0], compression=compression, predictor=predictor, byteorder=order, **layout
        )
        codecs = [(codec,)]
        if predictor and array.dtype.kind == "f":
            codecs, order = [("FloatPredictor", array.itemsize, samples, width), *codecs], "<"
        elif predictor:
            codecs = [("Predictor", array.itemsize, samples, width, order == ">"), *codecs]
        emit(f"tifffile/{compression}", codecs, strips(file)[0], array.astype(array.dtype.newbyteorder(order)).tobytes())


def bit_cases():
    for depth in range(1, 16):
        array = rng.integers(0, 1 << depth, (rng.integers(1, 9), rng.integers(1, 50)), "u2")
        packed = np.packbits(np.unpackbits(array.astype(">u2")[..., None].view("u1"), axis=2)[..., -depth:].reshape(len(array), -1), axis=1)
        codecs, want = [("PackedBits", depth, array.shape[1]), ("LZW",)], array.astype("u1" if depth <= 8 else "<u2").tobytes()
        stored = np.frombuffer(imagecodecs.lzw_encode(packed.tobytes()), "u1")
        emit(f"bits/{depth}", [*codecs, ("ReverseBits",)], np.packbits(np.unpackbits(stored), bitorder="little").tobytes(), want)
    for order in "<>":  # tifffile writes no differences of 64 bits
        array = values((5, 9, 2), "u8")
        stored = np.diff(array, axis=1, prepend=np.uint64(0)).astype(order + "u8")
        emit("bits/64", [("Predictor", 8, 2, 9, order == ">")], stored.tobytes(), array.astype(order + "u8").tobytes())
    for compression, codec in (("tiff_lzw", "LZW"), ("packbits", "PackBits")):  # by libtiff
        array, file = values((100, 301), "u1"), io.BytesIO()
        Image.fromarray(array).save(file, "TIFF", compression=compression)
        emit(f"pillow/{compression}", [(codec,)], strips(file)[0], array.tobytes())


def picture(mode):
    """Patches of colour with sharp edges, and noise."""
    height, width = (int(pick(1, 2, 3, 5, 16, 17, rng.integers(1, 120), rng.integers(1, 120))) for _ in "hw")
    patches = rng.integers(0, 226, (height // 5 + 1, width // 7 + 1, 4)).repeat(5, 0).repeat(7, 1)[:height, :width]
    image = Image.fromarray((patches + rng.integers(0, 30, patches.shape)).astype("u1"))
    return Image.fromarray(values((height, width), "u2")) if mode == "I;16" else image.convert(mode if "A" in mode else "RGB").convert(mode)


def picture_cases():
    for mode, wanted in [(m, m) for m in ("1", "L", "LA", "RGB", "RGBA", "I;16")] + [("RGB", "RGBA"), ("P", "RGB")]:
        image, file = picture(mode), io.BytesIO()
        image.save(file, "PNG")
        want = np.atleast_3d(image.convert(wanted))
        want = np.where(want, 1, 0).astype("u1") if mode == "1" else want
        emit(f"pillow/png-{mode}", [("PNG", *want.shape, 255 if mode == "1" else 1)], file.getvalue(), want.tobytes())
    for mode, wanted, sampling in [("L", "L", "")] + [("RGB", pick("RGB", "RGBA"), s) for s in ("444", "422", "420", "440", "411", "rgb")]:
        image, file, quality = picture(mode), io.BytesIO(), pick(30, 75, 95)
        if sampling in ("440", "411"):
            file.write(imagecodecs.jpeg8_encode(np.asarray(image), quality, subsampling=sampling))
        else:
            options = {"": {}, "rgb": {"keep_rgb": True}}.get(sampling, {"subsampling": ":".join(sampling)})
            image.save(file, "JPEG", quality=quality, **options, **pick({}, {"progressive": True}, {"restart_marker_rows": 1}))
        want = np.atleast_3d(Image.open(file).convert(wanted))
        emit(f"pillow/jpeg-{sampling}", [("JPEG", *want.shape)], file.getvalue(), want.tobytes(), tolerance=3)


def refused_pictures():
    for name, mode, options in (("CMYK", "CMYK", {}), ("restart markers", "RGB", {"progressive": True, "restart_marker_rows": 1})):
        file = io.BytesIO()
        picture("RGB").resize((64, 64)).convert(mode).save(file, "JPEG", **options)
        emit(name, [("JPEG", 64, 64, 4)], file.getvalue(), b"", refused=True)


def yardsticks():
    """A detector's frame of 8 MiB, whole and in strips."""
    frame = rng.poisson(12, (2048, 2048)).astype("u2")
    for rows in (2, 8, 64):
        for top in range(0, len(frame), rows):
            strip = frame[top : top + rows].tobytes()
            emit(f"tiff-{rows * 4}KiB", [("Zlib",)], imagecodecs.deflate_encode(strip, 1), strip)
    planes = frame.view("u1").reshape(-1, 2).T.tobytes()
    emit("hdf5", [("Shuffle", 2), ("Zlib",)], zlib.compress(planes, 1), frame.tobytes())
    hdf5("detector", frame, [("BitshuffleLZ4", 2)], **hdf5plugin.Bitshuffle(0, "lz4"))
    for cname in ("lz4", "zstd", "blosclz"):
        emit(f"blosc-{cname}", [("Blosc",)], numcodecs.Blosc(cname).encode(frame), frame.tobytes())
    emit("zstd", [("Zstd",)], numcodecs.Zstd().encode(frame), frame.tobytes())
    emit("lzw", [("LZW",)], imagecodecs.lzw_encode(frame.tobytes()), frame.tobytes())
    emit("png", [("PNG", *frame.shape, 1, 1)], imagecodecs.png_encode(frame, 1), frame.tobytes())


if sys.argv[2:] == ["yardsticks"]:
    yardsticks()
else:
    for dtype in ("u1", "u2", "u2", "i4", "f4", "u8", "f8", "S3", "S20"):
        hdf5_cases(dtype)
        zarr_cases(dtype)
        if dtype[0] != "S":
            tiff_cases(dtype)
            picture_cases()
    bit_cases()
    refused_pictures()
