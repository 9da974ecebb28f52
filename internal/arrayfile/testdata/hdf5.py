"""Writes HDF5 files into the current folder, and lists in cases.json what reading each must give.

Usage: hdf5.py known, or hdf5.py random SEED COUNT
"""

import ctypes
import json
import math
import os
import pathlib
import random
import sys

import h5py
import hdf5plugin
import numpy as np
from h5py import h5d, h5p, h5s, h5t

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
# The oldest library that is supported reads both.
VERSIONS = [("earliest", "v110"), ("v110", "v110")]
A = 1 + np.arange(12 * 6 * 7, dtype="<u2").reshape(12, 6, 7) * 7
cases = []


def gives(name, array, **more):
    array, want = np.asarray(array), f"{len(cases)}.npy"
    np.save(want, array)
    cases.append({"name": name, "want": want, "complex": array.dtype.kind == "c", **more})


def fails(name, error, **more):
    cases.append({"name": name, "error": error, **more})


def like_h5py(name, key="x", **more):
    with h5py.File(name) as file:
        gives(f"{name}:/{key}", file[key][()], **more)


def write(name, **datasets):
    with h5py.File(name, "w") as file:
        file.update(datasets)


def noise(dtype, shape):
    """Has few enough values to be compressed, or now and then too many."""
    numbers = np.random.default_rng(random.getrandbits(32)).integers(1, random.choice([3, 100, 2**62]), shape)
    if np.dtype(dtype).kind in "fc":
        numbers = numbers % 1000 * (0.25 + 1j if np.dtype(dtype).kind == "c" else 0.25)
    return np.asarray(numbers).astype(dtype)


def random_boxes(name, **more):
    with h5py.File(name) as file:
        array = file["x"][()]
    gives(name + ":/x", array, **more)
    for _ in range(2):
        box, words = [], []
        for size in array.shape:
            start, stop = sorted(random.sample(range(size + 1), 2))
            step = random.choice([1, 1, 2, 3])
            term, word = random.choice(
                [(start, str(start)), (slice(None, None, -step), f"::{-step}")] + 2 * [(slice(start, stop, step), f"{start}:{stop}:{step}")]
            )
            box.append(term)
            words.append(word)
        gives(f"{name}:/x[{', '.join(words)}]", array[tuple(box)], **more)


def random_filters():
    compressors = ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
    compression = random.choice([
        {}, {}, {"compression": "gzip"}, {"compression": "lzf"}, hdf5plugin.BZip2(), hdf5plugin.Zstd(), hdf5plugin.LZ4(random.choice([0, 64])),
        hdf5plugin.Blosc(random.choice(compressors), shuffle=random.randrange(3)),
        *(hdf5plugin.Bitshuffle(random.choice([0, 16]), name) for name in ("none", "lz4", "zstd")),
    ])  # fmt: skip
    return {**compression, "shuffle": random.random() < 0.3, "fletcher32": random.random() < 0.2}


def random_dataset(name, shape, dtype):
    options = {"fillvalue": random.choice([None, np.array(7, dtype)])}
    if random.random() < 0.85:
        options["chunks"] = tuple(random.choice([1, size, random.randint(1, size)]) for size in shape)
        options["maxshape"] = random.choice([None, tuple(random.choice([size, size + 5, None]) for size in shape)])
        options.update(random_filters())
    with h5py.File(name, "w", libver=random.choice(VERSIONS), userblock_size=random.choice([0, 0, 512, 2048])) as file:
        x = file.create_dataset("x", shape, dtype, track_times=random.random() < 0.5, track_order=random.random() < 0.5, **options)
        written = np.s_[random.choice([0, 0, 0, random.randint(0, shape[0])]) :]
        x[written] = noise(dtype, shape)[written]


def random_hyperslab(counts):
    """Returns a shape, and a selection in it that has so many indexes along each axis."""
    shape, axes = [], []
    for count in counts:
        block = random.choice([n for n in range(1, count + 1) if count % n == 0])
        start, stride = random.randrange(3), block + random.choice([0, 0, 1, 3])
        axes.append((start, count // block, stride, block))
        shape.append(start + count // block * stride)
    return shape, list(zip(*axes))


def space(shape, *hyperslabs, most=None):
    selected = h5s.create_simple(tuple(shape), most)
    for i, hyperslab in enumerate(hyperslabs):
        selected.select_hyperslab(*hyperslab, op=h5s.SELECT_OR if i else h5s.SELECT_SET)
    return selected


def virtual(name, whole, dtype, mappings, fill=9):
    settings = h5p.create(h5p.DATASET_CREATE)
    settings.set_fill_value(np.array(fill, dtype))
    for to, part, path, taken in mappings:
        settings.set_virtual(to, part.encode(), path.encode(), taken)
    with h5py.File(name, "a", libver=VERSIONS[1]) as file:
        h5d.create(file.id, b"x", h5t.py_create(np.dtype(dtype)), whole, settings)


def random_virtual(name, shape, dtype, depth=0):
    """Its parts take turns along one axis, or follow each other, and leave gaps."""
    axis, parts, mappings = random.randrange(len(shape)), random.randint(1, 3), []
    width = max(1, shape[axis] // parts)
    block = random.randint(1, width)
    for i in range(min(parts, shape[axis])):
        axes = [random.choice([(0, 1, 1, size), (0, (size + 1) // 2, 2, 1)]) for size in shape]
        axes[axis] = (i * block, width // block, parts * block, block)
        counts = [count * size for _, count, _, size in axes]
        counts = random.choice([counts, counts, [1, *counts], [math.prod(counts[:2]), *counts[2:]], counts[::-1]])
        part_shape, taken = random.choice([random_hyperslab(counts), (counts, None)])
        part, part_type = f"{name}-{i}.h5", random.choice([dtype, dtype, ">u1"]) if dtype[1] != "c" and dtype[1:] != "i1" else dtype
        if depth == 0 and random.random() < 0.2:
            random_virtual(part, part_shape, dtype, 1)
        else:
            random_dataset(part, part_shape, part_type)
        mappings.append((space(shape, list(zip(*axes))), part, "x", space(part_shape, *[taken] if taken else [])))
    virtual(name, space(shape), dtype, mappings)


def random_files(count):
    for i in range(count):
        shape = [random.randint(1, 14) for _ in range(random.randint(1, 3))]
        make = random.choice([random_dataset, random_dataset, random_virtual])
        make(f"{i}.h5", shape, random.choice("<>") + random.choice(TYPES))
        random_boxes(f"{i}.h5")


def indexes():
    """Each kind of index, large enough for pages and inner nodes, with stretches that were never written."""
    kinds = {"old": (0, None), "fixed": (1, None), "extensible": (1, (None, 90)), "turned": (1, (95, None)), "tree": (1, (None, None))}
    for kind, (version, most) in kinds.items():
        for filters in ({}, {"fletcher32": True}):
            name = f"{kind}{len(filters)}.h5"
            with h5py.File(name, "w", libver=VERSIONS[version]) as file:
                x = file.create_dataset("x", (90, 90), "u2", chunks=(1, 1), maxshape=most, fillvalue=7, **filters)
                x[:20], x[50:] = noise("u2", (20, 90)), noise("u2", (40, 90))
            like_h5py(name)
    with h5py.File("far.h5", "w", libver=VERSIONS[1]) as file:
        x = file.create_dataset("x", (600_000,), "u2", chunks=(1,), maxshape=(None,))
        want = np.zeros(600_000, "u2")
        for i in (3, 131_100, 134_000, 300_000, 599_999):
            x[i] = want[i] = 1 + i % 999
    gives("far.h5:/x", want)

    def low_level(name, prepare, version=1, sizes=None, cached=False):
        creation, access, settings = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS), h5p.create(h5p.DATASET_CREATE)
        creation.set_sizes(*sizes or (8, 8))
        access.set_libver_bounds([h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_V110][version], h5py.h5f.LIBVER_V110)
        if cached:
            assert ctypes.CDLL(h5p.__file__).H5Pset_mdc_image_config(ctypes.c_int64(access.id), (ctypes.c_int * 3)(1, 1, -1)) == 0
        settings.set_chunk((5, 4, 7))
        prepare(settings)
        with h5py.File(h5py.h5f.create(name.encode(), fcpl=creation, fapl=access)) as file:
            h5py.Dataset(h5d.create(file.id, b"x", h5t.STD_U16LE, space(A.shape), settings))[:10] = A[:10]
        like_h5py(name, produced=cached)

    def bare_edges(settings):
        settings.set_deflate(1)
        assert ctypes.CDLL(h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(settings.id), 2) == 0  # h5py has no word for it

    def never_filled(settings):
        settings.set_fill_value(np.array(7, "u2"))
        settings.set_fill_time(h5d.FILL_TIME_NEVER)

    low_level("implicit.h5", lambda settings: settings.set_alloc_time(h5d.ALLOC_TIME_EARLY))
    low_level("edges.h5", bare_edges)
    low_level("never.h5", never_filled)
    low_level("cached.h5", bare_edges, cached=True)
    for version in (0, 1):
        low_level(f"narrow{version}.h5", lambda settings: settings.set_deflate(1), version, (4, 4))
    with h5py.File("masked.h5", "w") as file:
        x = file.create_dataset("x", data=A, chunks=(1, 6, 7), compression="gzip", shuffle=True)
        x.id.write_direct_chunk((1, 0, 0), A[0].tobytes(), 3)
        x.id.write_direct_chunk((2, 0, 0), A[0].tobytes(), 2)
        file["after"] = 1
        x.attrs.update({f"a{i}": np.arange(50) for i in range(20)})
    like_h5py("masked.h5")


def left_to_the_library():
    large = noise("u2", (5, 600, 700)) % 1000
    pathlib.Path("raw.dat").write_bytes(bytes(10) + A.tobytes())
    with h5py.File("library.h5", "w") as file:
        file.create_dataset("scaled", data=large, scaleoffset=0, chunks=(2, 256, 256))
        file.create_dataset("szip", data=A, compression="szip")
        compact = h5p.create(h5p.DATASET_CREATE)
        compact.set_layout(h5d.COMPACT)
        file.create_dataset("compact", data=A.astype(">u2"), dcpl=compact)
        for key, name, offset in [("outside", "raw.dat", 10), ("short", "raw.dat", 12), ("gone", "gone.dat", 0)]:
            file.create_dataset(key, A.shape, "u2", external=[(os.path.abspath(name), offset, A.nbytes)])
        file.create_dataset("relative", A.shape, "u2", external=[("raw.dat", 10, A.nbytes)])
        file.create_dataset("plugin", (4,), "i4", compression=399, allow_unknown_filter=True)
    for key in ("scaled", "szip", "compact"):
        like_h5py("library.h5", key, produced=True)
    gives("library.h5:/scaled[1:, 250:, ::3]", large[1:, 250:, ::3], produced=True)
    gives("library.h5:/outside", A, produced=True, others=["raw.dat"])
    fails("library.h5:/relative", "would look for raw.dat", unsupported=True)  # the test's process is in another folder
    fails("library.h5:/short", "raw.dat, which is missing or too short")
    fails("library.h5:/gone", "gone.dat, which is missing or too short")
    fails("library.h5:/plugin", "no plugin for its filter 399", unsupported=True)


def types():
    def odd_float(fields, size, bias):
        kind = h5t.IEEE_F32LE.copy()
        kind.set_fields(*fields), kind.set_precision(fields[0] + 1), kind.set_size(size), kind.set_ebias(bias)
        return kind

    twelve = h5t.STD_I16BE.copy()
    twelve.set_precision(12), twelve.set_offset(2)
    odd = {"bfloat": odd_float((15, 7, 8, 0, 7), 2, 127), "float24": odd_float((23, 16, 7, 0, 16), 3, 63), "twelve": twelve}
    nested = np.dtype([("v", ">f4", (2,)), ("ok", "?"), ("tag", "S4"), ('in"ner', [("a", ">i2"), ("b", "<f8")])], align=True)
    records = np.zeros(3, nested)
    records["v"], records["ok"], records["tag"], records['in"ner']["a"] = [1, 2], [0, 1, 0], b"ab", [3, 4, 5]
    waves = noise("c8", (4, 3))
    write("types.hdf", scalar=0.97, mask=A > 99, records=records, empty=A[:0], title="text", fixed=np.array([b"ab"]), null=h5py.Empty("f4"))
    with h5py.File("types.hdf", "a") as file:
        for key, kind in odd.items():
            h5d.create(file.id, key.encode(), kind, space([4])).write(h5s.ALL, h5s.ALL, np.array([1, 2, -3, 100], "f4"))
            gives(f"types.hdf:/{key}", np.array([1, 2, -3, 100], "f4"), produced=key != "bfloat")
        for key, chunks in [("triples", None), ("chunked", (2,))]:
            file.create_dataset(key, (5,), (">f8", (3,)), chunks=chunks)[:3] = np.arange(9.0).reshape(3, 3)
        file["long"] = np.ones(2, np.longdouble)
        file["matlab"] = waves.view([("real", "f4"), ("imag", "f4")])
        file["pairs"] = A[..., :2].copy().view([("real", "u2"), ("imag", "u2")])[..., 0]
        file["packed"], file["char"], file["nothing"] = A, A, np.zeros(2, "u8")
        file["packed"].attrs.update(scale_factor=0.01, add_offset=28.0)
        file["matlab"].attrs["MATLAB_class"], file["char"].attrs["MATLAB_class"] = np.bytes_("single"), np.bytes_("char")
        file["nothing"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_empty=np.uint8(1))
        file.create_group("sparse").attrs["MATLAB_sparse"] = 3
    for key in ("scalar", "empty", "triples", "chunked"):
        like_h5py("types.hdf", key)
    gives("types.hdf:/records", records)
    gives("types.hdf:/mask", (A > 99).astype("i1"))
    gives("types.hdf:/matlab", waves, note="axes in reverse order")
    gives("types.hdf:/pairs", A[..., :2], note="pairs of real and imaginary")
    gives("types.hdf:/packed", A, note="scale_factor")
    fails("types.hdf:/title", "holds text", unsupported=True)
    fails("types.hdf:/fixed", "holds text", unsupported=True)
    fails("types.hdf:/long", "at most 64 bits", unsupported=True)
    fails("types.hdf:/sparse", "a sparse MATLAB array")
    fails("types.hdf:/null", "has no data")
    fails("types.hdf:/char", "a MATLAB char")
    fails("types.hdf:/nothing", "an empty MATLAB array")


def links():
    write("several.h5", **{"a/x": [0], "a/y": [1], "b/y": [2], "z": [3], "b/near": h5py.SoftLink("y"), "c": h5py.SoftLink("/a")})
    for name, key, value in [("", "x", 0), ("", "z", 3), (":/b/y", "x", 2), (":a/y", "z", 1), (":/b/near", "x", 2), (":/c/y", "x", 1)]:
        gives("several.h5" + name, [value], input=key)
    fails("several.h5", "it has 2 arrays called y; choose one", input="y")
    fails("several.h5:/b", "only /a/x, /a/y, /b/near, /b/y, /z; choose one")
    fails("several.h5:/z/x", "it has no array called /z/x")
    write("hop.h5", group=h5py.ExternalLink("several.h5", "/b"))
    write("link.h5", x=h5py.ExternalLink("/moved/hop.h5", "group/near"))
    gives("link.h5", [2], others=["hop.h5", "several.h5"])
    write("broken.h5", x=h5py.ExternalLink("absent.h5", "x"), dark=A, soft=h5py.SoftLink("/no"), loop=h5py.SoftLink("/loop"))
    fails("broken.h5", "absent.h5:x is missing")
    fails("broken.h5:/soft", "broken.h5:/no is missing")
    fails("broken.h5:/loop", "more than 32 links")
    write("deep.h5", **{"entry/x": h5py.ExternalLink("absent.h5", "x"), "dark": A})
    fails("deep.h5", "absent.h5:x is missing")
    pathlib.Path("text.h5").write_text("these are just words")
    fails("text.h5", "not HDF5")


def collections():
    def halves(name, second, linked=False, dtype="u2", rest=np.s_[6:]):
        with h5py.File(name, "w") as file:
            layout = h5py.VirtualLayout(A.shape, dtype)
            for i, (part, place) in enumerate([("first.h5", np.s_[:6]), (second, rest)]):
                file[f"data_{i}"] = h5py.ExternalLink(part, "x")
                layout[place] = h5py.VirtualSource(*((".", f"data_{i}") if linked else (part, "x")), shape=(6, 6, 7))
            file.create_virtual_dataset("x", layout)

    write("first.h5", x=A[:6]), write("second.h5", x=A[6:]), write("short.h5", x=A[6:8]), write("other.h5", y=A[6:])
    pathlib.Path("empty.h5").touch()
    halves("whole.h5", "second.h5", True)
    os.mkdir("elsewhere"), os.symlink("../whole.h5", "elsewhere/whole.h5")
    for name in ("whole.h5", "elsewhere/whole.h5"):
        gives(name, A, others=["first.h5", "second.h5"])
    for part, error in [("absent", "is missing"), ("short", "is too short"), ("other", "is missing"), ("empty", "the file is empty")]:
        for linked in (False, True):
            name = f"aborted-{part}-{linked}.h5"
            halves(name, part + ".h5", linked)
            fails(name, part + ".h5"), fails(name, error), gives(name + ":/x[:6]", A[:6])
    write("swapped.h5", x=A[6:].astype(">u2")), write("bytes.h5", x=A[6:].astype("u1"))
    for part in ("swapped", "bytes"):
        halves(f"with-{part}.h5", part + ".h5")
        gives(f"with-{part}.h5:/x[7]", (A[7].astype("u1") if part == "bytes" else A[7]).astype("u2"))
    halves("clipped.h5", "second.h5", dtype="u1"), like_h5py("clipped.h5", produced=True)
    halves("overlaid.h5", "second.h5", rest=np.s_[3:9]), like_h5py("overlaid.h5", produced=True)
    halves("clipped-aborted.h5", "absent.h5", dtype="u1"), fails("clipped-aborted.h5", "absent.h5:x is missing")
    halves("itself.h5", "itself.h5"), fails("itself.h5", "more than 32 links")

    def frames(start, count, stride, block):
        return (start, 0, 0), (count, 1, 1), (stride, 1, 1), (block, 6, 7)

    uneven = space(A.shape, frames(0, 1, 1, 1), frames(3, 1, 1, 5))
    virtual("uneven.h5", space(A.shape), "u2", [(uneven, "first.h5", "x", space((6, 6, 7)))]), like_h5py("uneven.h5", produced=True)

    def endless(*hyperslabs):
        return space((0, 6, 7), *hyperslabs, most=(h5s.UNLIMITED, 6, 7))

    def turns(name, *parts):
        taken = endless(frames(0, 1, 1, h5s.UNLIMITED))
        virtual(
            name,
            endless(),
            "u2",
            [(endless(frames(2 * i, h5s.UNLIMITED, 2 * len(parts), 2)), part, "x", taken) for i, part in enumerate(parts)],
        )

    write("five.h5", x=A[:5])
    turns("turns.h5", "first.h5", "five.h5"), like_h5py("turns.h5")
    turns("turns-aborted.h5", "first.h5", "short.h5"), fails("turns-aborted.h5", "short.h5:/x is too short")
    turns("turns-absent.h5", "absent.h5"), fails("turns-absent.h5", "absent.h5:x is missing")
    # Their parts are in the input's folder, which is neither theirs nor that of the test's process.
    halves("elsewhere/mapped.h5", "second.h5"), gives("elsewhere/mapped.h5", A)
    halves("elsewhere/clipped.h5", "second.h5", dtype="u1"), turns("elsewhere/turns.h5", "first.h5", "five.h5")
    for name in ("clipped", "turns"):
        fails(f"elsewhere/{name}.h5", "would look for first.h5", unsupported=True)
    turns("follows.h5", "growing.h5")
    for series, numbers in [("all", (0, 1, 2)), ("gap", (0, 2))]:
        for i in numbers:
            write(f"{series}%{i}.h5", x=A[4 * i :][:4])
        virtual(f"{series}.h5", endless(), "u2", [(endless(frames(0, h5s.UNLIMITED, 4, 4)), series + "%%%b.h5", "x", space((4, 6, 7)))])
    gives("all.h5", A), fails("gap.h5", "gap%1.h5:x is missing")


if sys.argv[1] == "known":
    random.seed(1)
    for kind in (indexes, left_to_the_library, types, links, collections):
        kind()
else:
    random.seed(int(sys.argv[2]))
    random_files(int(sys.argv[3]))
pathlib.Path("cases.json").write_text(json.dumps(cases))
