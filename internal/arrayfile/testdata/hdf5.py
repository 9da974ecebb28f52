"""Writes HDF5 files into the current folder."""

import shutil

import h5py
import numpy as np

random = np.random.default_rng(1)
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


def noise(dtype, *shape):
    if np.dtype(dtype).kind == "f":
        return random.normal(size=shape).astype(dtype)
    info = np.iinfo(dtype)
    return random.integers(info.min, info.max, shape, dtype, endpoint=True)


def hdf5(name, array, want=None, file_options=None, **options):
    with h5py.File(name, "w", **(file_options or {})) as file:
        file.create_dataset("entry/frames", data=array, **options)
    np.save(name + ".npy", array if want is None else want)


def pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


def write_hdf5():
    for dtype in TYPES:
        frames = noise(dtype, 5, 37, 50)
        hdf5(f"range-{dtype}.h5", frames)
        hdf5(f"swapped-{dtype}.h5", frames.astype(">" + dtype), frames)
        hdf5(f"gzip-{dtype}.hdf5", frames, chunks=(2, 16, 16), compression="gzip", shuffle=True, fletcher32=True)
        hdf5(f"inflated-{dtype}.h5", frames, chunks=(2, 16, 16), compression="gzip", shuffle=True)
    hdf5("large.h5", noise("u2", 11, 600, 700), chunks=(2, 256, 256), compression="gzip")
    hdf5("inflated-unwritten.h5", None, np.full((3, 5), 7, "i4"), shape=(3, 5), dtype="i4", fillvalue=7, compression="gzip")
    hdf5("lzf.h5", np.arange(9000).reshape(90, 100), compression="lzf")
    hdf5("slabs.h5", noise("u2", 7, 600, 700), chunks=(2, 600, 350))
    hdf5("range-userblock.nxs", noise("f4", 4, 5), file_options={"userblock_size": 1024, "libver": "latest"})
    hdf5("range-scalar.h5", np.float32(2.5))
    hdf5("empty.h5", noise("f4", 0, 5))
    hdf5("unwritten.h5", None, np.full((3, 5), 7, "i4"), {"userblock_size": 512}, shape=(3, 5), dtype="i4", fillvalue=7)
    mask = noise("u1", 9, 13) > 127
    hdf5("bool.h5", mask, mask.astype("i1"))
    waves = noise("f8", 6, 14).view("c16")
    hdf5("complex.h5", waves, pairs(waves), chunks=True)
    records = np.zeros(5, np.dtype([("mass", "f8"), ("kind", "i2")], align=True))
    records["mass"], records["kind"] = noise("f8", 5), noise("i2", 5)
    hdf5("range-records.h5", records)

    with h5py.File("link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("range-u2.h5", "/entry/frames")
        file["padding"] = np.zeros(50000)
    shutil.copy("range-u2.h5.npy", "link.h5.npy")
    for name, part in [("virtual.h5", "range-u2.h5"), ("lost-part.h5", "gone.h5")]:
        layout = h5py.VirtualLayout((5, 37, 50), "u2")
        layout[:] = h5py.VirtualSource(part, "/entry/frames", (5, 37, 50))
        with h5py.File(name, "w") as file:
            file.create_virtual_dataset("frames", layout)
    shutil.copy("range-u2.h5.npy", "virtual.h5.npy")
    with h5py.File("several.h5", "w") as file:
        for value, path in enumerate(["a/x", "a/y", "b/y", "z"]):
            file[path] = np.int32([value])
        file["title"] = "text"
    with h5py.File("no-plugin.h5", "w") as file:
        file.create_dataset("x", (4,), "i4", compression=399, allow_unknown_filter=True)


write_hdf5()
