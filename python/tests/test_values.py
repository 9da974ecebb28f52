"""What goes in comes out, whatever holds it."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import clfleet
from conftest import JOBS, identity, submit

TYPES = {"uchar": "u1", "short": "i2", "int": "i4", "ulong": "u8", "half": "f2", "float": "f4", "double": "f8"}


@pytest.mark.parametrize("seed", range(14))
def test_any_order_stride_byte_order_and_size(fleet, transient, seed):
    rng = np.random.default_rng(seed)
    name, kept = list(TYPES.items())[seed % len(TYPES)]
    shape = rng.permutation([5, rng.choice([3, 700]), rng.choice([4, 400])])
    dtype = np.dtype(rng.choice([kept, kept, *TYPES.values()])).newbyteorder(rng.choice(["<", ">"]))
    x = rng.integers(0, 100, shape).astype(dtype).transpose(rng.permutation(3))
    x = x[tuple(slice(None, None, rng.choice([1, -1, 2])) for _ in range(3))]
    same = fleet.load(identity(f"{name}[h, w]")).options(transient=transient)
    for got, want in [
        (same.map(x=x), x),
        (same.map(x=list(x)), x),
        (same(x=x[0]), x[0]),
        (same.future(x=x[1]).result(), x[1]),
        (same.submit(each={"x": x}).result(), x),
    ]:
        assert got["x"].dtype == kept
        assert_array_equal(got["x"], want)


def test_numbers_ranges_and_lists(scale):
    x = [1, 2]
    for a in [0, 1, 2], (0.0, 1.0, 2), range(3), np.arange(3, dtype=">u2"), "0..2", "0..2/3", pd.Series([0, 1, 2], [2.5, 1.5, 0.5]):
        assert_array_equal(scale.map(x=[x] * 3, a=a)["y"], [[0, 0], [1, 2], [2, 4]])
    assert_array_equal(scale.map(x=[x, x], a=range(5, 0, -3))["y"], [[5, 10], [2, 4]])
    assert_array_equal(scale.map(x=[x, x], a=3)["y"], [[3, 6], [3, 6]])
    assert_array_equal(scale(x=range(3), a=True)["y"], [0, 1, 2])
    assert_array_equal(scale(x=x, a=np.float16("inf"))["y"], [np.inf, np.inf])
    assert scale(x=[])["y"].shape == (0,)


def test_integers_keep_all_64_bits(fleet):
    echo = fleet.load({
        "code": "kernel void echo(global ulong *y, ulong a) { *y = a; }",
        "params": {"a": None}, "buffers": {"y": "ulong[1]"}, "steps": [{"kernel": "echo(y, a)", "global": 1}], "outputs": ["y"],
    })
    values = [2**64 - 1, 2**53 + 1, 1]
    assert [echo(a=a)["y"].item() for a in values] == values
    assert echo.map(a=values)["y"].ravel().tolist() == values
    with pytest.raises(clfleet.InvalidError, match="a"):
        echo(a=2**64)


def test_records_and_complex_numbers(fleet):
    records = np.zeros((2, 3), np.dtype([("tag", "u1"), ("mass", ">f8")], align=True))
    records["mass"] = [[1, 2, 3], [4, 5, 6]]
    assert_array_equal(fleet.load(identity("record[n]")).map(x=records)["x"]["mass"], records["mass"])
    assert_array_equal(fleet.load(identity("record[n]"), x=records[1])()["x"]["mass"], [4, 5, 6])
    assert_array_equal(fleet.load(identity("float[n, 2]")).map(x=[[1 + 2j], [3 + 4j]])["x"], [[[1, 2]], [[3, 4]]])


def test_outputs_of_differing_shapes_are_a_list(scale):
    xs = [np.ones(2), np.ones(2), np.ones(100_000), np.ones(1, "f4")]
    ys = scale.map(x=xs)["y"]
    assert [y.tolist() for y in ys] == [(2 * x).tolist() for x in xs]


@pytest.mark.parametrize("size", [4, 300_000])
def test_a_call_takes_the_values_as_they_were(fleet, scale, size):
    x = np.ones(size, "f4")
    shared = fleet.load(JOBS / "scale.yaml", x=x)
    futures = []
    for step in range(1, 20):
        x[:] = step
        futures.append(scale.future(x=x))
    run = scale.submit(x=x)
    x[:] = -1
    assert [set(future.result()["y"]) for future in futures] == [{2 * step} for step in range(1, 20)]
    assert set(run.result()["y"]) == {38}
    assert set(shared()["y"]) == {2}


def test_a_call_replaces_a_shared_value(fleet):
    shared = fleet.load(JOBS / "scale.yaml", x=[1], a=5)
    assert [shared()["y"], shared(a=6)["y"], shared.future(x=[2]).result()["y"], shared()["y"]] == [5, 6, 10, 5]


def test_h5py_and_zarr_are_read_a_part_at_a_time(scale, tmp_path):
    x = np.random.default_rng(1).random((50, 200_000), "f4")
    asked = []

    class Watched(h5py.Dataset):
        def __getitem__(self, items):
            asked.append(items)
            return super().__getitem__(items)

    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = Watched(file.create_dataset("x", data=x, dtype=">f8", chunks=(4, 50_000)).id)
        assert_array_equal(scale.map(x=dataset)["y"], 2 * x)
        assert len(asked) > 4
        assert all(items.start % 4 == 0 for items in asked)
        assert_array_equal(scale.submit(each={"x": dataset}).result()["y"], 2 * x)
    assert_array_equal(scale.map(x=zarr.array(x[:6]))["y"], 2 * x[:6])


def test_an_array_that_cannot_be_read_raises_its_own_error(scale):
    class Torn:
        shape, dtype = (100, 100_000), np.dtype("f4")

        def __getitem__(self, items):
            if items.start:
                raise OSError("torn")
            return np.zeros((items.stop, 100_000))

    with pytest.raises(OSError, match="torn"):
        scale.map(x=Torn())
    assert scale(x=[1])["y"] == 2


def test_empty_is_read_in_place_and_freed(fleet, scale):
    frames = fleet.empty((6, 100_000), "float32")
    frames[:] = np.arange(6)[:, None]
    for part in frames, frames[2:], frames[::-2]:
        assert_array_equal(scale.map(x=part)["y"], 2 * part)
    future, run = scale.future(x=frames[3]), scale.submit(each={"x": frames[4:]})
    del frames, part
    assert set(future.result()["y"]) == {6}
    assert set(run.result()["y"].ravel()) == {8, 10}
    assert fleet.empty(0).shape == (0,)


def test_paths_start_from_the_working_folder(fleet, scale, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a.npy", "b \udcff.npy"]
    for value, name in enumerate(names):
        np.save(name, np.full(2, value, "f4"))
    for files in "*.npy", names, [tmp_path / name for name in names], np.array(names):
        assert_array_equal(scale.map(x=files)["y"], [[0, 0], [2, 2]])
    shared, future = fleet.load(JOBS / "scale.yaml", x=names[1]), scale.future(x=names[1])
    (tmp_path / names[1]).unlink()
    assert_array_equal([shared()["y"], future.result()["y"]], [[2, 2], [2, 2]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"x": [1], "b": 1}, 'no param, dimension or input "b"'),
        ({}, "x"),
        ({"x": [[1]]}, r"x: it has the shape \[1, 1\], but x is float\[n\]"),
        ({"x": [1], "a": [1, 2]}, "a takes a number, not an array"),
        ({"x": [1], "a": 13}, "a != 13"),
        ({"x": [1], "a": None}, "Python objects"),
        ({"x": [1], "a": 1j}, "a takes integers or floats"),
        ({"x": [1, 1e300]}, r"the value 1e\+300 at index \[1\] does not fit x"),
        ({"x": [[1], [1, 2]]}, "x: .*inhomogeneous"),
        ({"x": "missing.npy"}, "missing.npy: no such file"),
    ],
)
def test_bad_values(scale, values, message):
    for call in scale, scale.submit, lambda **values: scale.future(**values).result():
        with pytest.raises(clfleet.InvalidError, match=message):
            call(**values)


def test_bad_maps(scale):
    x = np.ones((3000, 1000))
    x[2900, 7] = 1e300
    for values, message in [
        ({"x": x}, r"at index \[2900, 7\]"),
        ({"x": x[:3], "a": [1, 2]}, "equally long"),
        ({"x": x[:0]}, "no jobs"),
        ({"x": []}, "one more axis|no jobs"),
        ({"x": x[:3], "a": [1, 13, 2]}, r"a != 13.*\(job 1\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            scale.map(**values)


def test_the_message_is_the_commands(fleet, tmp_path):
    (tmp_path / "bad.yaml").write_text("inputs: {x: flaot}\noutputs: [x]\n")
    with pytest.raises(clfleet.InvalidError) as caught:
        fleet.load(tmp_path / "bad.yaml")
    assert submit("run", tmp_path / "bad.yaml").stderr == f"submit: {caught.value}\n"


@pytest.mark.parametrize("options", [{"priority": "first"}, {"queue": "a.b"}, {"timeout": 0}, {"id": "../x"}, {"out": "x"}])
def test_bad_options(scale, options):
    with pytest.raises(clfleet.InvalidError):
        scale.options(**options)(x=[1])


def test_a_view_keeps_a_large_result_from_being_used_again(fleet):
    same = fleet.load(identity("uchar[n]")).options(transient=True)
    kept = [same(x=np.full(32 << 20, i, "u1"))["x"][-3:].view(np.int8)[::2] for i in range(3)]
    assert [same(x=np.full(32 << 20, i, "u1"))["x"].min() for i in (7, 8)] == [7, 8]
    assert_array_equal(kept, [[0, 0], [1, 1], [2, 2]])
