"""Outputs that are one array, as other programs read them."""

import json

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import clfleet
from conftest import identity, submit

TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "long": "i8", "ulong": "u8"}
TYPES |= {"half": "f2", "float": "f4", "double": "f8"}


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(path, name="x"):
    if str(path).endswith(".zarr"):
        return zarr.open_array(path, mode="r")[...]
    if not str(path).endswith(".h5"):
        return np.load(path) if str(path).endswith(".npy") else tifffile.imread(path)
    with h5py.File(path) as file:
        assert list(file) == [name]
        return file[name][...]


def assert_both(stem, want, name="x"):
    for extension in ".zarr", ".h5":
        assert_array_equal(read(stem + extension, name), want, strict=True)


def noise(shape, dtype="f4"):
    return np.random.default_rng(1).integers(-100, 100, shape).astype(dtype)


@pytest.mark.parametrize("name", TYPES)
def test_every_type_is_read_back(fleet, name):
    x = noise((3, 2, 5), TYPES[name])
    fleet.load(identity(f"{name}[h, w]", outputs=["x.zarr", "x.h5"])).update("out", each={"x": x})
    assert_both("out/x", x)
    assert zarr.open_array("out/x.zarr").chunks == (1, 2, 5)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (300, 1000), (4097, 4099)])
def test_one_job_has_no_axis_of_jobs(fleet, shape):
    x = noise(shape)
    fleet.load(identity("float[h, w]", outputs=["x.zarr", "x.h5"])).update("out", x=x)
    assert_both("out/x", x)


def test_a_reduction_is_written_in_them_too(fleet):
    x = noise((4, 7), "i4")
    fleet.load(identity("int[n]", outputs=["total.zarr = sum(x)", "total.h5 = sum(x)"])).update("out", each={"x": x})
    assert_both("out/total", x.sum(0), "total")


def test_files_are_stacked_where_the_output_has_one_shape(fleet, lab):
    job = {"inputs": {"x": "float[h, w]"}, "buffers": {"top": "float[w]"}, "steps": [{"copy": "top = x[0:w]"}]}
    program = fleet.load({**job, "outputs": ["x.zarr", "x.h5", "top.zarr", "top.h5"]})
    frames = {"a": noise((2, 3)), "b": noise((4, 3)) + 1}
    for name, frame in frames.items():
        np.save(name, frame)
    program.update("out", each={"x": "*.npy"})
    assert_both("out/top", np.stack([frame[0] for frame in frames.values()]), "top")
    for name, frame in frames.items():
        assert_both(f"out/x/{name}", frame)

    np.save("c.npy", noise((5, 3)))
    assert program.update("out", each={"x": "*.npy"}).kept == 2
    assert sorted(path.name for path in lab.glob("out/x/*.zarr")) == ["a.zarr", "b.zarr", "c.zarr"]


def test_a_failed_job_is_not_a_number(fleet, lab):
    job = {"params": {"a": 1}, "buffers": {"y": "float[2]"}, "steps": [{"fill": "y = a"}, {"fill": "y[0] = 6.0 / (int(y[1]) - 2)"}]}
    with pytest.raises(clfleet.JobsFailed):
        fleet.load({**job, "outputs": ["y.zarr", "y.h5"]}).update("out", each={"a": [1, 2, 3]})
    assert_both("out/y.partial", np.float32([[-6, 1], [np.nan, np.nan], [6, 3]]), "y")
    assert not (lab / "out/y.zarr").exists()
    assert not (lab / "out/y.h5").exists()


def test_records_are_refused(fleet):
    with pytest.raises(clfleet.InvalidError, match="needs numbers"):
        fleet.load(identity("record[n]", outputs=["x.zarr"]))


FORMATS = ".zarr", ".h5", ".npy", ".tif"


@pytest.fixture
def tiled(lab):
    """Runs a job that copies its volume, and fails in a tile that starts with 1000."""
    steps = [{"let": "ok = int(1 / (int(x[0]) - 1000))"}, {"copy": "y = x"}, {"fill": "y[0] = x[0] + 0 * ok"}]
    job = {"inputs": {"x": "float[d, h, w]"}, "buffers": {"y": "float[d, h, w]"}, "tiles": {"d": 0, "h": 1, "w": 2}, "steps": steps}
    (lab / "job.yaml").write_text(json.dumps({**job, "outputs": ["y" + extension for extension in FORMATS]}))

    def run(*arguments, exits=0):
        done = submit("run", "job.yaml", "--out=out", *arguments)
        assert done.returncode == exits, done.stderr
        return done.stdout

    return run


def assert_all(stem, want, formats=FORMATS):
    for extension in formats:
        assert_array_equal(read(stem + extension, "y"), want, strict=True)


def versions(folder):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("placement", ["--copy", "--in-place"])
@pytest.mark.parametrize(
    ("shape", "tile", "chunks"),
    [((5, 7, 9), "d=2,h=3,w=4", (2, 3, 4)), ((5, 7, 9), "d=2", (2, 7, 9)), ((70, 150, 200), "d=64,h=100,w=128", (64, 100, 128))],
)
def test_tiles_become_one_array(tiled, lab, placement, shape, tile, chunks):
    x = noise(shape)
    np.save("x.npy", x)
    tiled("x=x.npy", "--tile", tile, placement, "--id", run := f"tiles-{lab.name}")
    assert_all("out/y", x)
    assert zarr.open_array("out/y.zarr").chunks == chunks

    before = versions(lab / "out")
    tiled("x=x.npy", "--tile", tile, "--update")
    assert versions(lab / "out") == before
    assert submit("get", run, "--out=later").returncode == 0
    assert_all("later/y", x)


def test_a_failed_tile_leaves_no_array_that_looks_complete(tiled, lab):
    x = noise((4, 6, 8))
    np.save("x.npy", x)
    tiled("x=x.npy", "--tile=d=2,h=3")
    broken, holed = x.copy(), x.copy()
    broken[2, 0, 0], holed[2:, :3] = 1000, np.nan
    np.save("x.npy", broken)
    assert "y.partial.zarr" in tiled("x=x.npy", "--tile=d=2,h=3", "--update", exits=1)
    assert_all("out/y.partial", holed)
    assert_all("out/outdated/y", x)
    assert not any((lab / f"out/y{extension}").exists() for extension in FORMATS)

    np.save("x.npy", x + 1)
    tiled("x=x.npy", "--tile=d=2,h=3", "--update")
    assert_all("out/y", x + 1)
    assert sorted(path.name for path in lab.glob("out/[!.]*")) == sorted("y" + extension for extension in FORMATS)


@pytest.mark.parametrize("depths", [(5, 5, 5), (5, 3, 8)])
def test_each_job_of_a_sweep_has_its_tiles_put_together(tiled, lab, depths):
    volumes = {name: noise((depth, 6, 8)) + depth + i for i, (name, depth) in enumerate(zip("bca", depths, strict=True))}
    for name, volume in volumes.items():
        np.save(name, volume)
        if name != "b":
            tiled("--each=x=*.npy", "--tile=d=2,h=4", "--update")
    stacked = FORMATS[:2] if len(set(depths)) == 1 else ()
    if stacked:
        assert_all("out/y", np.stack([volumes[name] for name in "abc"]), stacked)
    for name, volume in volumes.items():
        assert_all(f"out/y/{name}", volume, FORMATS[len(stacked) :])
    assert [line.split(",")[1] for line in (lab / "out/jobs.csv").read_text().split()] == ["label", *"abc"]
