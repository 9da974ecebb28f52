"""What goes in comes out, whatever holds it."""

from collections import deque

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import clfleet
from conftest import JOBS, identity, submit

TYPES = {"uchar": "u1", "short": "i2", "int": "i4", "ulong": "u8", "half": "f2", "float": "f4", "double": "f8"}


def echo(declared, argument="a", outputs=("y",)):
    """A job file that returns its param."""
    return {
        "code": f"kernel void echo(global {declared} *y, {declared} a) {{ *y = a; }}",
        "params": {"a": None}, "buffers": {"y": f"{declared}[1]"}, "steps": [{"kernel": f"echo(y, {argument})", "global": 1}], "outputs": outputs,
    }


def carry(fleet, column):
    """Returns a column as it comes back in a table."""
    run = fleet.load(echo("long", outputs=["all.csv = y"])).submit(each={"a": range(len(column)), "note": column})
    return run.result()["all"]["note"]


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
    program = fleet.load(echo("ulong"))
    values = [2**64 - 1, 2**53 + 1, 1]
    assert [program(a=a)["y"].item() for a in values] == values
    assert program.map(a=values)["y"].ravel().tolist() == values
    with pytest.raises(clfleet.InvalidError, match="a"):
        program(a=2**64)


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


class Lazy:
    """Declares int16, as a scaled FITS or NIfTI file does, and gives the parts that a function makes."""

    dtype = np.dtype("i2")

    def __init__(self, data, part=lambda data, first: data):
        self.shape, self.data, self.part = data.shape, data, part

    def __getitem__(self, items):
        return self.part(self.data[items], items.start or 0)


# These go with their order, in an answer, and through shared memory in several parts.
SHAPES = [(4, 3), (4, 40_000), (40, 200_000)]


@pytest.mark.parametrize("shape", SHAPES)
def test_parts_count_and_not_the_declared_dtype(fleet, transient, shape):
    x = np.resize(np.array([2.5, 40_000, -1], "f4"), shape)
    same = fleet.load(identity("float[n]")).options(transient=transient)
    assert_array_equal(same.map(x=Lazy(x))["x"], x)
    assert_array_equal(same.submit(each={"x": Lazy(x)}).result()["x"], x)
    assert_array_equal(same.map(x=[Lazy(row) for row in x])["x"], x)
    assert_array_equal(same.map(x=[Lazy(np.ones(shape[1], "i2")), Lazy(x[1])])["x"], [np.ones(shape[1]), x[1]])
    for value in Lazy(x), [Lazy(row) for row in x]:
        assert_array_equal(fleet.load(identity("float[h, w]"), x=value)()["x"], x)
    with pytest.raises(clfleet.InvalidError, match=r"the value 2.5 at index \[0, 0\] does not fit"):
        fleet.load(identity("short[n]")).map(x=Lazy(x))


def test_each_part_is_converted_from_its_own_dtype(fleet, transient):
    x = np.ones((40, 400_000))
    x[39, 5] = 2.5
    varying = Lazy(x, lambda data, first: data if (data % 1).any() else data.astype("u1" if first else "i2"))
    assert_array_equal(fleet.load(identity("float[n]")).options(transient=transient).map(x=varying)["x"], x)
    with pytest.raises(clfleet.InvalidError, match=r"the value 2.5 at index \[39, 5\] does not fit"):
        fleet.load(identity("short[n]")).options(transient=transient).map(x=varying)
    pairs = Lazy(x, lambda data, first: data if first else data + 1j)
    with pytest.raises(clfleet.InvalidError, match="some of its items"):
        fleet.load(identity("float[n, 2]")).map(x=pairs)


def test_a_params_values_come_from_the_parts(fleet):
    a = np.arange(200_000.0) + 20
    a[-1] = 2.5
    varying = Lazy(a, lambda data, first: data if (data % 1).any() else data.astype("i4"))
    assert_array_equal(fleet.load(echo("double")).map(a=varying)["y"].ravel(), a)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_mask_is_never_dropped(fleet, shape):
    x = np.ma.masked_array(np.ones(shape, "f4"), mask=False)
    same, whole = fleet.load(identity("float[n]")), fleet.load(identity("float[h, w]"))
    for value in x, list(x), Lazy(x):
        assert_array_equal(same.map(x=value)["x"], x)
    x[-1, -1] = np.ma.masked
    nested = [[1.0, 2.0], [3.0, np.ma.masked]]
    for value in x, list(x), Lazy(x), [Lazy(row) for row in x], nested, deque(nested):
        for call in same.map, whole, lambda x: whole.future(x=x).result(), lambda x: same.submit(each={"x": x}):
            with pytest.raises(clfleet.InvalidError, match=r"x has masked values.*\.filled"):
                call(x=value)


def test_masks_of_params_records_and_carried_columns(fleet):
    program, a = fleet.load(echo("double")), np.ma.masked_equal([1.0, -9999], -9999)
    records = np.ma.masked_array(np.zeros(2, [("u", "f4"), ("v", "f4")]), mask=[(0, 0), (0, 1)])
    for call in [
        lambda: program(a=np.ma.masked),
        lambda: program.map(a=a),
        lambda: program.map(a=list(a)),
        lambda: program.submit(grid={"a": a}),
        lambda: program.submit(each={"a": [1, 2], "note": a}),
        lambda: program.submit(each={"a": [1, 2], "note": np.ma.masked_equal(["u", "v"], "v")}),
        lambda: program.submit(each={"a": [1, 2], "note": ["u", np.ma.masked]}),
        lambda: fleet.load(identity("record[n]"), x=records),
    ]:
        with pytest.raises(clfleet.InvalidError, match="filled"):
            call()


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean", "category"])
def test_a_missing_value_of_pandas_is_refused_unless_it_is_carried(fleet, dtype):
    program, column = fleet.load(echo("double")), pd.Series([1, None, 0], dtype=dtype)
    assert program.map(a=column.dropna())["y"].ravel().tolist() == [1, 0]
    for call in [
        lambda: program.map(a=column),
        lambda: program.submit(each=pd.DataFrame({"a": column})),
        lambda: fleet.load(identity("float[n]"), x=column.array),
        lambda: fleet.load(identity("float[h, w]"), x=pd.DataFrame({"u": column, "v": 1})),
    ]:
        with pytest.raises(clfleet.InvalidError, match="fillna"):
            call()
    assert_array_equal(carry(fleet, column), ["True", "", "False"] if dtype == "boolean" else [1, np.nan, 0])


BIG = 2**60 + 1


@pytest.mark.parametrize(
    ("numbers", "declared"),
    [
        ([np.uint64(BIG), 1], "ulong"),
        ([np.uint64(BIG), -1, True], "long"),
        ([np.uint64(2**63 - 1), np.int8(-1)], "long"),
        ([np.array(BIG, "u8"), np.int64(1)], "ulong"),
        ((2**63 + 1, 1), "ulong"),
        (range(2**63 - 1, 2**63 + 3, 2), "ulong"),
        (deque([np.uint64(BIG), 1]), "ulong"),
    ],
)
def test_a_list_of_integers_keeps_every_digit(fleet, numbers, declared):
    want = [int(n) for n in numbers]
    assert fleet.load(echo(declared)).map(a=numbers)["y"].ravel().tolist() == want
    assert fleet.load(identity(f"{declared}[n]"))(x=numbers)["x"].tolist() == want
    rows = fleet.load(identity(f"{declared}[h, w]"))
    assert rows(x=[[n] for n in numbers])["x"].ravel().tolist() == want
    assert rows(x=pd.DataFrame({i: np.array([n]) for i, n in enumerate(numbers)}))["x"].tolist() == [want]
    assert carry(fleet, numbers).tolist() == want


def test_small_integers_of_mixed_types_stay_integers(fleet):
    assert fleet.load(echo("double", "int(a / 2 * 2)")).map(a=[np.uint64(3), 5])["y"].ravel().tolist() == [2, 4]


def test_numbers_that_no_dtype_holds_are_kept_or_refused(fleet):
    assert fleet.load(echo("double")).map(a=[-1, 2**63])["y"].ravel().tolist() == [-1, 2**63]
    assert fleet.load(identity("double[n]"))(x=[2**60, 0.5, -np.inf])["x"].tolist() == [2**60, 0.5, -np.inf]
    for numbers in [BIG, 0.5], [np.nan, np.int64(-BIG)]:
        with pytest.raises(clfleet.InvalidError, match=f"{BIG} would lose digits"):
            fleet.load(echo("double")).map(a=numbers)
    for numbers in [BIG, 0.5], [-1, 2**63 + 1], [np.array(BIG), np.array(0.5)]:
        with pytest.raises(clfleet.InvalidError, match="would lose digits"):
            fleet.load(identity("double[n]"))(x=numbers)


@pytest.mark.parametrize(
    ("column", "want"),
    [
        ([-1, 2**63], [-1, 2**63]),
        ([-1, 2**63 + 1], ["-1", str(2**63 + 1)]),
        ([0.5, BIG], ["0.5", str(BIG)]),
        ([1, 2**70], ["1", str(2**70)]),
        (pd.array([BIG, None], "Int64"), [str(BIG), ""]),
        (pd.array([BIG, 1], "UInt64"), [BIG, 1]),
        ([np.float32(0.1), "a"], ["0.1", "a"]),
        (pd.Series([1, 2], dtype="Int64"), [1, 2]),
    ],
)
def test_a_carried_column_comes_back_as_it_was(fleet, column, want):
    assert carry(fleet, column).tolist() == want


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
