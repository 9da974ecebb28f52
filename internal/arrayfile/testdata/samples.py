"""Writes TIFF files into the current folder, as users' programs do.

Beside each FILE that can be read goes FILE.npy, with the array that it holds.
"""

import pathlib
import shutil
import subprocess

import numpy as np
import tifffile

random = np.random.default_rng(1)
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


def noise(dtype, *shape):
    if np.dtype(dtype).kind == "f":
        return random.normal(size=shape).astype(dtype)
    info = np.iinfo(dtype)
    return random.integers(info.min, info.max, shape, dtype, endpoint=True)


def tiff(name, array, want=None, **options):
    tifffile.imwrite(name, array, **options)
    np.save(name + ".npy", array if want is None else want)


def recode(name, source, *options):
    subprocess.run(["tiffcp", *options, source, name], check=True, capture_output=True)
    shutil.copy(source + ".npy", name + ".npy")


def pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


def write_tiffs():
    for dtype in TYPES:
        pages = noise(dtype, 5, 37, 50)
        tiff(f"range-{dtype}.tif", pages)
        tiff(f"swapped-{dtype}.tif", pages, byteorder=">", rowsperstrip=7)
        tiff(f"tiles-{dtype}.tif", pages, tile=(16, 32), bigtiff=True)
        tiff(f"deflate-{dtype}.tif", pages, compression="zlib", rowsperstrip=8, byteorder=">")
    recode("lzw.tif", "range-u2.tif", "-c", "lzw:2", "-r", "5")
    recode("lzw-floats.tif", "range-f4.tif", "-c", "lzw:3", "-t", "-w", "16", "-l", "16")
    recode("packbits.tif", "range-u1.tif", "-c", "packbits")
    recode("pages-apart.tif", "range-i4.tif", "-c", "none", "-r", "9")
    recode("low-bit-first.tif", "range-u1.tif", "-c", "none", "-f", "lsb2msb")
    ramp = np.arange(7 * 1000 * 1300, dtype="u4").reshape(7, 1000, 1300)
    tiff("large.tif", ramp, compression="zlib", predictor=True, rowsperstrip=64)
    tiff("range-big.TIFF", noise("u2", 9, 7), bigtiff=True, metadata=None)
    tiff("range-line.tif", noise("f4", 11))
    tiff("range-axes.tif", noise("u2", 2, 1, 5, 6, 7))
    tiff("range-stale.tif", noise("u2", 6, 8), metadata=None, description='{"shape": [8, 6]}')
    tiff("range-ome.ome.tif", noise("u2", 5, 6, 7))

    rgb = noise("u2", 2, 37, 50, 3)
    planes = np.moveaxis(rgb, -1, 1)
    tiff("range-rgb.tif", rgb, photometric="rgb")
    separate = {"photometric": "rgb", "planarconfig": "separate"}
    tiff("planar.tif", planes, rgb, metadata=None, rowsperstrip=8, **separate)
    tiff("planar-tiles.tif", planes, rgb, metadata=None, tile=(16, 16), compression="zlib", **separate)
    tiff("range-planes.tif", planes, **separate)
    tiff("planes-deflate.tif", planes, compression="zlib", rowsperstrip=8, **separate)

    hyperstack = noise("u2", 3, 5, 2, 6, 7)
    tiff("imagej.tif", hyperstack, imagej=True, byteorder=">")
    tiff("range-imagej-one-directory.tif", hyperstack, imagej=True, truncate=True)
    tiff("range-palette.tif", noise("u1", 6, 7), colormap=noise("u2", 3, 256))
    mask = noise("u1", 9, 13) > 127
    tiff("mask.tif", mask, mask.astype("u1"))
    waves = noise("f4", 6, 14).view("c8")
    tiff("complex.tif", waves, pairs(waves), byteorder=">")
    with tifffile.TiffWriter("range-preview.tif") as file:
        file.write(rgb[0], metadata=None)
        file.write(rgb[0, ::4, ::4], metadata=None, subfiletype=1)
    np.save("range-preview.tif.npy", rgb[0])
    with tifffile.TiffWriter("unlike.tif") as file:
        file.write(noise("u2", 6, 7))
        file.write(noise("u2", 6, 8))
    tiff("range-flat.tif", np.full((32, 32, 3), 128, "u1"), metadata=None)
    recode("jpeg.tif", "range-flat.tif", "-c", "jpeg", "-r", "16")


def copy_skimage():
    found = list(pathlib.Path("/usr/lib/python3/dist-packages/skimage/data").glob("*.tif"))
    assert found, "python3-skimage has no TIFFs"
    for path in found:
        name = shutil.copy(path, "skimage-" + path.name)
        with tifffile.TiffFile(name) as file:
            array = file.asarray()
            if file.pages[0].planarconfig == 2 and file.pages[0].samplesperpixel > 1:
                array = np.moveaxis(array, -3, -1)
        np.save(name + ".npy", array)


write_tiffs()
copy_skimage()
