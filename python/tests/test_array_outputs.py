"""Outputs that are one array, as other programs read them."""

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import clfleet
from conftest import identity

TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "long": "i8", "ulong": "u8"}
TYPES |= {"half": "f2", "float": "f4", "double": "f8"}


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(path, name="x"):
    if str(path).endswith(".zarr"):
        return zarr.open_array(path, mode="r")[...]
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
