"""Zarr arrays and h5py datasets go by reference, wherever their files have what they would give."""

import os
import shutil
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import clfleet
from conftest import JOBS, identity

X = np.random.default_rng(1).integers(1, 100, (6, 30_000)).astype("f4")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def reads(monkeypatch):
    """Lists what Python reads of any such array."""
    seen = []
    for kind in h5py.Dataset, zarr.Array:

        def watched(array, items, read=kind.__getitem__):
            seen.append(items)
            return read(array, items)

        monkeypatch.setattr(kind, "__getitem__", watched)
    return seen


def in_zarr(data=X, name="x.zarr", **options):
    return zarr.create_array(name, data=data, chunks=(2, *data.shape[1:]), **options)


def in_hdf5(data=X, name="x.h5", key="x", **options):
    with h5py.File(name, "w", libver="v110") as file:
        file.create_dataset(key, data=data, chunks=(2, *data.shape[1:]), compression="gzip")
    return h5py.File(name, "r", **options)[key]


def in_group():
    zarr.open_group("g.zarr", zarr_format=2).create_array("a/b[0]", data=X, fill_value=np.nan)
    return zarr.open_group("g.zarr", mode="r")["a/b[0]"]


def linked():
    in_hdf5()
    with h5py.File("master.h5", "w") as file:
        file["x"], file["data"] = -X, h5py.ExternalLink("x.h5", "x")
    return h5py.File("master.h5")["data"]


REFERRED = {
    "zarr": in_zarr,
    "shards": lambda: in_zarr(X.astype("u2"), "*{a,b}:[1]", shards=(4, 30_000)),
    "group": in_group,
    "hdf5": in_hdf5,
    "odd names": lambda: in_hdf5(X.astype(">f8"), "a*.h5:b[0]", "é/*[1]"),
    "link": linked,
}


@pytest.mark.parametrize("kind", REFERRED)
def test_python_reads_nothing(fleet, scale, reads, kind):
    x = REFERRED[kind]()
    assert_array_equal(scale.map(x=x)["y"], 2 * X)
    assert_array_equal(scale.submit(each={"x": x}).result()["y"], 2 * X)
    assert_array_equal(fleet.load(identity("float[h, w]"))(x=x)["x"], X)
    assert_array_equal(fleet.load(identity("float[h, w]"), x=x)()["x"], X)
    assert not reads


def replaced():
    x = in_hdf5()
    in_hdf5(-X, "new.h5")
    os.replace("new.h5", "x.h5")
    return x


def left_behind():
    x = in_hdf5()
    os.mkdir("other")
    os.chdir("other")
    in_hdf5(-X)
    return x


def being_written():
    x = h5py.File("x.h5", "w").create_dataset("x", data=-X, chunks=True)
    x.file.flush()
    x[...] = X
    return h5py.File("x.h5", "r")["x"]


def virtual(**options):
    layout = h5py.VirtualLayout(X.shape, "f4")
    layout[:] = h5py.VirtualSource("x.h5", "x", X.shape)
    with h5py.File("whole.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return h5py.File("whole.h5", **options)["x"]


def part_being_written(**options):
    part = h5py.File("x.h5", "w", **options).create_dataset("x", X.shape, "f4", chunks=True)
    part.file.flush()
    part[...] = X
    x = virtual(**options)
    x.part = part  # which stays open
    return x


def part_replaced():
    in_hdf5().file.close()
    x = virtual()
    x.read_direct(np.empty_like(X))
    in_hdf5(-X, "new.h5")
    os.replace("new.h5", "x.h5")
    return x


def link_being_written():
    target = being_written()
    with h5py.File("master.h5", "w") as file:
        file["x"] = h5py.ExternalLink("x.h5", "x")
    x = h5py.File("master.h5")["x"]
    x.target = target  # which stays open
    return x


def stored_outside():
    X.tofile("x.raw")
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", X.shape, "f4", external="x.raw")
    return h5py.File("x.h5")["x"]


def outdated():
    x = zarr.create_array("x.zarr", shape=X.shape, dtype="f4", fill_value=1)
    zarr.create_array("x.zarr", shape=X.shape, dtype="f4", fill_value=2, overwrite=True)
    return x


PULLED = {
    "codec": lambda: in_zarr(zarr_format=2, filters=[numcodecs.Delta("f4")]),
    "outdated": outdated,
    "replaced": replaced,
    "left behind": left_behind,
    "being written": being_written,
    "part being written": part_being_written,
    "part being written without locks": lambda: part_being_written(locking=False),
    "part replaced": part_replaced,
    "link being written": link_being_written,
    "stored outside": stored_outside,
    "swmr": lambda: in_hdf5(swmr=True),
    "driver": lambda: in_hdf5(driver="core"),
    "extension": lambda: in_hdf5(name="x.npy"),
}


@pytest.mark.parametrize("kind", PULLED)
def test_python_reads_what_the_files_may_not_give(fleet, reads, kind):
    x = PULLED[kind]()
    y = fleet.load(JOBS / "scale.yaml").map(x=x)["y"]
    assert reads
    assert_array_equal(y, 2 * x[...])


def test_a_future_has_read_its_array(fleet, reads):
    x = in_zarr()
    future = fleet.load(identity("float[h, w]")).future(x=x)
    assert reads
    x[...] = 0
    assert_array_equal(future.result()["x"], X)


def test_names_and_errors_are_those_of_an_array(fleet):
    def outcome(x, folder):
        job = identity("float[n]", outputs=["x.bin", "all.csv = x[0:1]"])
        fleet.load(job).submit(each={"x": x}).save(folder)
        with pytest.raises(clfleet.InvalidError) as wrong_shape:
            fleet.load(identity("float[3]")).map(x=x)
        with pytest.raises(clfleet.InvalidError) as failed:
            fleet.load(JOBS / "scale.yaml").map(x=x, a=13)
        names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.bin"))
        return names, (folder / "all.csv").read_text(), str(wrong_shape.value), str(failed.value)

    assert outcome(in_zarr(), Path("referred")) == outcome(X, Path("held"))


def test_damage_fails_its_own_jobs(fleet):
    x = in_zarr()
    Path("x.zarr/c/1/0").write_bytes(b"")
    run = fleet.load(JOBS / "scale.yaml").submit(each={"x": x})
    with pytest.raises(clfleet.JobsFailed, match=r"x.zarr: the chunk at \[2, 0\] is damaged"):
        run.result()
    assert run.status().failed == 2


def test_a_virtual_dataset_with_a_missing_part_is_refused(scale):
    with pytest.raises(clfleet.InvalidError, match=r"x\.h5:/?x is missing"):
        scale.map(x=virtual())


def test_an_update_knows_an_array_by_its_files(fleet, reads):
    scale, x = fleet.load(JOBS / "scale.yaml"), in_zarr()
    assert [scale.update("out", each={"x": x}).kept for _ in range(2)] == [0, 6]
    assert not reads
    x[5, 0] = 1000
    assert scale.update("out", each={"x": x}).kept < 6
    assert np.load("out/y.npy")[5, 0] == 2000
    shutil.rmtree("x.zarr/c/2")
    scale.update("out", each={"x": x})
    os.rename("x.zarr/c/1", "x.zarr/c/2")
    scale.update("out", each={"x": x})
    assert_array_equal(np.load("out/y.npy"), 2 * x[...])


def test_in_place(fleet, reads):
    scale = fleet.load(JOBS / "scale.yaml").options(in_place=True)
    for x in in_zarr(), in_hdf5():
        assert_array_equal(scale.map(x=x)["y"], 2 * X)
    assert not reads


@pytest.mark.parametrize("write", [in_zarr, in_hdf5])
@pytest.mark.parametrize(("dtype", "declared"), [("?", "uchar[n]"), ("f2", "float[n]"), ("c8", "float[n, 2]"), ([("a", "f4"), ("b", ">i4")], "record[n]")])
def test_types_are_those_of_an_array(fleet, reads, write, dtype, declared):
    data = np.tile(X // 50, 2).astype(dtype)
    x = write(data, **({"zarr_format": 2} if write is in_zarr else {}))
    echo = fleet.load(identity(declared))
    assert_array_equal(echo.map(x=x)["x"], echo.map(x=data)["x"], strict=True)
    assert not reads
