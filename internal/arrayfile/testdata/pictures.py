"""Writes TIFF, PNG and JPEG files into the current folder, and prints what is right for each as JSON.

Usage: pictures.py SEED COUNT
"""

import base64
import json
import pathlib
import random
import struct
import sys

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

seed, count = map(int, sys.argv[1:])
random.seed(seed)
pick, generator = random.choice, np.random.default_rng(seed)
A = 1 + np.arange(12 * 6 * 7, dtype="<u2").reshape(12, 6, 7) * 7
STACKS = A.reshape(3, 4, 6, 7)
GREY = {"photometric": "minisblack"}
PLANES = {"photometric": "rgb", "planarconfig": "separate"}
cases = []


def reads(name, array, rank=None, note=""):
    """A note of "*" allows any."""
    array, last = np.asarray(array), 0
    if array.dtype.kind == "c":
        array, last = np.stack([array.real, array.imag], -1), 2
    array = array.astype("u1" if array.dtype == bool else array.dtype.newbyteorder("<"))
    data = base64.b64encode(array.tobytes()).decode()
    rank = array.ndim if rank is None else rank
    cases.append({"Name": name, "Code": array.dtype.str[1:], "Rank": rank, "Last": last, "Shape": array.shape, "Bytes": data, "Note": note})


def refused(name, cause, rank=3, sound=True):
    cases.append({"Name": name, "Code": "u2", "Rank": rank, "Refusal": cause, "Sound": sound})


def write(name, array, **options):
    tifffile.imwrite(name, array, **options)
    return name


def by_hand(name, strip, tags, after=b""):
    """One directory, for a page like those of A. Each tag is a type, a count and a value."""
    usual = {256: 7, 257: 6, 258: 16, 262: 1, 273: 8, 279: len(strip)}
    tags = {tag: (4, 1, value) for tag, value in usual.items()} | tags
    entries = [struct.pack("<HHII", tag, *entry) for tag, entry in sorted(tags.items()) if entry]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    pathlib.Path(name).write_bytes(b"II*\0" + struct.pack("<I", 8 + len(strip + after)) + strip + after + directory)
    return name


def storage(dtype):
    """Returns a random way to store a page."""
    options = {"compression": pick([None, None, "zlib", "deflate", "lzw", "packbits", "zstd", "lzma"])}
    options |= pick([{}, {"rowsperstrip": random.randint(1, 9)}, {"tile": (pick([16, 32]), 16)}])
    if options["compression"] and dtype.kind in "iuf":
        options["predictor"] = pick([False, True]) and (dtype.kind == "f" or dtype.itemsize < 8)
    return options


def term(size):
    start, stop = sorted(random.choices(range(size + 1), k=2))
    return pick([":", f"{start}:{stop}", f"{start}::{pick([2, 3, 5])}", "::-2", str(random.randrange(-size, size))])


def write_random(name):
    dtype = np.dtype(pick(["?", "u1", "i1", "u2", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]))
    samples, planar = (1 if dtype == bool else pick([1, 1, 2, 3])), pick([False, True])
    page = [random.randint(2, 40), random.randint(2, 40)]
    options = GREY | storage(dtype)
    if samples > 1:
        page.insert(0 if planar else 2, samples)
        options["planarconfig"] = "separate" if planar else "contig"
    leading = [random.randint(1, 3) for _ in range(pick([0, 1, 1, 2]))]
    bits = 1 if dtype == bool else 7
    if dtype.kind == "u" and dtype.itemsize < 4 and not options["compression"] and pick([False, True]):
        bits = options["bitspersample"] = 8 * dtype.itemsize - random.randint(1, 6)
    array = generator.integers(0, 2**bits, leading + page)
    if dtype != bool and "bitspersample" not in options:
        array = generator.normal(size=array.shape) if dtype.kind in "fc" else generator.integers(-(2**63), 2**63, array.shape)
    array = (array + 2j * array if dtype.kind == "c" else array).astype(dtype)
    order = "<" if "bitspersample" in options else pick("<>")  # tifffile swaps bytes before it packs bits
    with tifffile.TiffWriter(name, byteorder=order, bigtiff=pick([False, True])) as file:
        if leading and "bitspersample" not in options and pick([False, False, True]):
            description = json.dumps({"shape": array.shape})
            for one in array.reshape(-1, *page):
                own = GREY | storage(dtype) | {"planarconfig": options.get("planarconfig")}
                file.write(one, description=description, metadata=None, **own)
                description = None
        else:
            file.write(array, **options)
    for index in ["[...]", *(f"[{', '.join(map(term, array.shape))}]" for _ in range(3))]:
        reads(name + index, eval("array" + index), rank=0, note="*")


def write_storage():
    differences = np.diff(A[0], prepend=np.uint16(0))
    reads(by_hand("packbits.tif", b"".join(b"\x0d" + row.tobytes() for row in differences), {259: (3, 1, 32773), 317: (3, 1, 2)}), A[0])
    reads(by_hand("predicted.tif", differences.tobytes(), {317: (3, 1, 2)}), A[0])
    reads(by_hand("no-sizes.tif", A[0].tobytes(), {279: None}), A[0])
    encoders = {5: imagecodecs.lzw_encode, 8: imagecodecs.zlib_encode, 32773: imagecodecs.packbits_encode, 50000: imagecodecs.zstd_encode}
    for number, encode in encoders.items():
        strip = encode(A[:2].tobytes()[: 8 * 14])
        reads(by_hand(f"padded-{number}.tif", strip, {259: (3, 1, number), 278: (3, 1, 8)}), A[0])
        refused(by_hand(f"overlong-{number}.tif", strip, {259: (3, 1, number)}), "more bytes than it should", 2, sound=False)
    reads(by_hand("trailing.tif", imagecodecs.zlib_encode(A[0].tobytes()) + b"rest", {259: (3, 1, 8), 278: (4, 1, 2**32 - 1)}), A[0])
    refused(by_hand("predictor-x2.tif", A[0].tobytes(), {317: (3, 1, 34892)}), "its predictor, number 34892")
    refused(by_hand("float24.tif", A.tobytes(), {258: (3, 1, 24), 339: (3, 1, 3)}), "its samples have 24 bits")
    refused(by_hand("unlike-samples.tif", A.tobytes(), {258: (3, 2, 16 << 16 | 8), 277: (3, 1, 2)}), "differ in type")
    refused(by_hand("unknown.tif", A.tobytes(), {259: (3, 1, 65000)}), "compression, number 65000")
    looped = pathlib.Path(by_hand("loop.tif", A[0].tobytes(), {}))
    looped.write_bytes(looped.read_bytes()[:-4] + looped.read_bytes()[4:8])
    refused("loop.tif", "loop", sound=False)

    # The pages are apart, and their strips are read in parts.
    wide = generator.integers(0, 256, (2, 1201, 1000), "u1")
    with tifffile.TiffWriter("strips.tif") as file:
        for page in wide:
            file.write(page, metadata=None)
    reads("strips.tif[:, ::50, ::99]", wide[:, ::50, ::99])

    for name, dtype, fill, options in [("zero", "u2", 0, {}), ("int", "i2", -9999, {"byteorder": ">"}), ("lzma", "f4", -1.5, {"compression": "lzma"})]:
        tags = [(42113, "s", 0, str(fill), True)] if fill else []
        write(f"sparse-{name}.tif", iter([np.ones((16, 16), dtype), None]), shape=(16, 32), dtype=dtype, tile=(16, 16), extratags=tags, **options)
        reads(f"sparse-{name}.tif", np.tile(np.repeat([1, fill], 16), (16, 1)).astype(dtype), note=f"never written are read as {fill}")

    noise = generator.integers(0, 256, (40, 48), "u1")
    write("jpeg.tif", noise, compression="jpeg", rowsperstrip=16)
    reads("jpeg.tif", tifffile.imread("jpeg.tif"))
    with tifffile.TiffFile("jpeg.tif") as file:
        middle = file.pages[0].dataoffsets[1] + file.pages[0].databytecounts[1] - 100
    content = pathlib.Path("jpeg.tif").read_bytes()
    pathlib.Path("jpeg-damaged.tif").write_bytes(content[:middle] + b"\xff\xd9" + content[middle + 2 :])
    refused("jpeg-damaged.tif", "page 0, row 16: truncated or damaged: Corrupt JPEG", 2, sound=False)
    Image.fromarray(noise > 127).save("fax.tif", compression="group4")
    reads("fax.tif", noise > 127)


def write_series():
    times = struct.pack("<6I", 1, 2, 2460000, 0, 2460000, 0) * 12
    planes = {33629: (5, 12, 8 + A.nbytes)}
    reads(by_hand("metamorph.stk", A[0].tobytes(), planes, A[1:].tobytes() + times), A)
    refused(by_hand("lzw.stk", A[0].tobytes(), planes | {259: (3, 1, 5)}, A[1:].tobytes() + times), "MetaMorph")
    refused(by_hand("short.stk", A[0].tobytes(), planes), "it has 12 pages", sound=False)
    refused(by_hand("lsm.tif", A[0].tobytes(), {34412: (1, 4, 0)}), "LSM")
    for name, options in [("appended", GREY), ("appended-planes", PLANES), ("appended-short", GREY | {"truncate": True})]:
        with tifffile.TiffWriter(name + ".tif") as file:
            for stack in STACKS:
                file.write(stack, **options)
        reads(name + ".tif", STACKS, 3)
        reads(name + ".tif", A, 2)
    for part in A[:5], A[5:]:
        write("uneven.tif", part, append=True)
    reads("uneven.tif", A, note="series differ")
    with tifffile.TiffWriter("all-previews.tif") as file:
        for page in A:
            file.write(page, metadata=None, subfiletype=1)
    reads("all-previews.tif", A)
    reads(write("early.tif", A, metadata=None, description="shape=(3,4,6,7)"), STACKS, 3)
    text = b"ImageJ=1.54\nimages=2\nslices=2\n"
    reads(by_hand("cut-out.tif", A[0].tobytes(), {270: (2, len(text), 8 + A[0].nbytes)}, text), A[0], note="only one page")
    text = b'{"shape": [2, 6, 7]}'
    refused(by_hand("cut-short.tif", A[0].tobytes(), {270: (2, len(text), 8 + A[0].nbytes)}, text), "2 pages, and has 1", sound=False)
    reads(write("order.tif", A, metadata=None, description="ImageJ=1.54\nimages=12\nslices=4\nframes=3\norder=ctz\n"), A.reshape(4, 3, 6, 7))


def ome(name, pages, runs, sizes='SizeZ="4" SizeC="1" SizeT="3"'):
    pixels = f'<Pixels DimensionOrder="XYZCT" SizeX="7" SizeY="6" {sizes}>{runs}</Pixels>'
    return write(name, pages, metadata=None, description=f'<?xml version="1.0"?><OME UUID="urn:own"><Image>{pixels}</Image></OME>', **GREY)


def write_ome():
    reads(write("axes.ome.tif", STACKS, metadata={"axes": "TZYX"}, **GREY), STACKS, 3)
    reads("axes.ome.tif", A, 2)
    for number, axes in enumerate(["ZCTYX", "CTZYX", "TCYXS", "ZTSYX"]):
        shape = [dict(zip("TZCYXS", (2, 5, 6, 6, 7, 3)))[axis] for axis in axes]
        options = GREY if "S" not in axes else {"photometric": "rgb"} if axes[-1] == "S" else PLANES
        name = write(f"{number}.ome.tif", generator.integers(0, 256, shape, "u1"), metadata={"axes": axes}, **options)
        reads(name + "[...]", tifffile.imread(name))
    with tifffile.TiffWriter("pyramids.ome.tif") as file:
        for stack in STACKS:
            file.write(stack, subifds=1, metadata={"axes": "ZYX"}, **GREY)
            file.write(stack[:, ::2, ::2], subfiletype=1, **GREY)
    reads("pyramids.ome.tif", STACKS, 3)
    order = generator.permutation(12)
    runs = "".join(f'<TiffData IFD="{page}" FirstT="{plane // 4}" FirstZ="{plane % 4}"/>' for page, plane in enumerate(order))
    reads(ome("shuffled.ome.tif", A[order], runs), STACKS)
    refused(ome("aborted.ome.tif", A[:7], "<TiffData/>"), "only 7 of the 12 pages")
    reads("aborted.ome.tif", A[:7], 2, note="only 7 of the 12 pages")
    refused(ome("more.ome.tif", A, "<TiffData/>", 'SizeZ="2" SizeC="1" SizeT="3"'), "does not describe all")

    def run(uuid, first, planes):
        return f'<TiffData FirstT="{first}" PlaneCount="{planes}"><UUID FileName="{uuid}.ome.tif">urn:{uuid}</UUID></TiffData>'

    reads(ome("one-time.ome.tif", A[4:8], run("a", 0, 4) + run("own", 1, 4) + run("b", 2, 4)), A[4:8], note="one file of a set")
    refused(ome("two-times.ome.tif", A[:8], run("own", 0, 8) + run("next", 2, 4)), "next.ome.tif")
    reads("two-times.ome.tif", A[:8], 2, note="next.ome.tif")
    reads(ome("renamed.ome.tif", A, run("old", 0, 12)), STACKS)
    companion = '<?xml version="1.0"?><OME><BinaryOnly MetadataFile="all.companion.ome"/></OME>'
    refused(write("binary.ome.tif", A, metadata=None, description=companion), "all.companion.ome")


def write_meanings():
    def tagged(name, tag, kind, value):
        return write(name, A[0], extratags=[(tag, kind, 0 if kind == "s" else 1, value, True)])

    reads(write("signed.tif", A[0], metadata=None, description="ImageJ=1.54f\ncf=0\nc0=-32768.0\nc1=1.0\n"), A[0], note="c0=-32768.0, c1=1.0")
    reads(write("white.tif", A[0], photometric="miniswhite"), A[0], note="0 is white")
    reads(tagged("turned.tif", 274, "H", 6), A[0], note="orientation, number 6")
    reads(tagged("scaled.tif", 42112, "s", '<Item name="SCALE" sample="0" role="scale">0.01</Item>'), A[0], note="scale of 0.01")
    reads(tagged("no-data.tif", 42113, "s", "8"), A[0], note='no data, "8"')
    reads(tagged("linear-gel.tif", 33446, "2I", (1, 21025)), A[0], note="MD Gel scale")
    reads(write("scan.tif", A, metadata=None, description="frameNumbers = 1"), A, note="ScanImage")
    refused(tagged("gel.tif", 33445, "I", 2), "square roots")


def write_pictures():
    flat = np.full((9, 11, 3), 128, "u1")
    picture, turned = Image.fromarray(flat), Image.Exif()
    turned[274] = 8
    for extension in "png", "JPEG":
        picture.save(f"turned.{extension}", exif=turned)
        reads(f"turned.{extension}", flat, note="orientation, number 8")
        picture.convert("L").save(f"grey.{extension}")
        reads(f"grey.{extension}[2:, ::3]", flat[2:, ::3, 0])
        reads(f"grey.{extension}", flat[..., :1])
    picture.save("progressive.jpg", progressive=True)
    reads("progressive.jpg", flat)
    picture.convert("CMYK").save("cmyk.jpg")
    refused("cmyk.jpg", "CMYK")
    pathlib.Path("deep.jpg").write_bytes(imagecodecs.jpeg8_encode(A[0], bitspersample=12))
    refused("deep.jpg", "8 bits")
    picture.save("png.jpg", "png")
    refused("png.jpg", "not a JPEG", sound=False)
    picture.save("animated.png", save_all=True, append_images=[Image.fromarray(flat + 1)])
    refused("animated.png", "animated")
    significant = PngImagePlugin.PngInfo()
    significant.add(b"sBIT", b"\x0c")
    Image.fromarray(A[0]).save("twelve.png", pnginfo=significant)
    reads("twelve.png", A[0], note="from 12 bits to 16")


write_storage()
write_series()
write_ome()
write_meanings()
write_pictures()
for number in range(count):
    write_random(f"random-{number}.tif")
json.dump(cases, sys.stdout)
