"""Tiles with halos, against SciPy on whole arrays."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import clfleet
from conftest import ROOT, identity, submit

EXAMPLE = ROOT / "examples/volume/job.yaml"

# y is the largest x within reach. A negative x asks for too many spots, which fails its tile.
WIDEST = """
code: |
  kernel void widest(global const int *x, global int *y, int h, int w, int reach) {
    int col = get_global_id(0), row = get_global_id(1), most = 0;
    for (int j = max(row - reach, 0); j <= min(row + reach, h - 1); j++)
      for (int i = max(col - 1, 0); i <= min(col + 1, w - 1); i++)
        most = max(most, x[j * w + i]);
    y[row * w + col] = most;
  }
  kernel void find(global const int *x, global int *spots, global int *n, int w, int top, int bottom, int left, int right) {
    for (int j = top; j < bottom; j++)
      for (int i = left; i < right; i++) {
        if (x[j * w + i] > 95) { spots[2 * *n] = j; spots[2 * *n + 1] = i; ++*n; }
        if (x[j * w + i] < 0) { *n = 1000000; return; }
      }
  }
params: {reach: 2, halo: reach}
inputs:
  x: int[h, w]
buffers:
  y: int[h, w]
  spots: int[h * w, 2]
  n: int[1]
tiles: {h: halo, w: 1}
steps:
  - kernel: widest(x, y, h, w, reach)
    global: w, h
  - kernel: find(x, spots, n, w, before(h), h - after(h), before(w), w - after(w))
    global: 1
outputs:
  - y
  - total = sum(n)
  - found.csv = spots[0:n[0]]
"""
TILE = {"h": 7, "w": 12}


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("widest.yaml").write_text(WIDEST)


@pytest.fixture
def widest(fleet, transient):
    return fleet.load("widest.yaml").options(transient=transient, tile=TILE)


def picture(seed, shape=(20, 30)):
    return np.random.default_rng(seed).integers(0, 100, shape, "i4")


def wanted(x, reach=2):
    return ndimage.maximum_filter(x, (2 * reach + 1, 3), mode="nearest")


def assert_spots(table, pictures):
    places = zip(table["job"], table["origin_h"] + table["spots_0"], table["origin_w"] + table["spots_1"])
    assert sorted(places) == [(job, *place) for job, x in enumerate(pictures) for place in np.argwhere(x > 95)]


def run(*arguments, code=0):
    done = submit(*arguments)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_example_matches_scipy(fleet):
    vol = np.random.default_rng(0).random((21, 33, 40), "f4")
    zarr.create_array("vol.zarr", data=vol, chunks=(8, 16, 16))
    whole = fleet.load(EXAMPLE)(vol=vol)
    assert_allclose(whole["smooth"], ndimage.gaussian_filter(vol, 1, mode="nearest", radius=2), atol=1e-5)
    assert whole["bright"] == [(whole["smooth"] > 0.5).sum()]

    run("run", EXAMPLE, "vol=vol.zarr", "--tile", "d=8,h=20,w=16", "--out", "out")
    from_files = {"smooth": zarr.open_array("out/smooth.zarr", mode="r")[...], "bright": np.load("out/bright.npy")}
    tiled = fleet.load(EXAMPLE).options(tile={"d": 8})
    for got in from_files, tiled(vol=vol), tiled(vol="vol.zarr"), tiled(vol=zarr.open_array("vol.zarr", mode="r")):
        assert_array_equal(got["smooth"], whole["smooth"], strict=True)
        assert got["bright"] == whole["bright"]
    assert "wider halos change nothing" in run("check", EXAMPLE, "vol=vol.zarr")


def test_every_way_to_call_gives_whole_arrays(widest):
    x = picture(1)
    future = widest.future(x=x)
    for got in widest(x=x), future.result(), widest.submit(x=x).result():
        assert_array_equal(got["y"], wanted(x), strict=True)
        assert got["total"] == [(x > 95).sum()]
        assert_spots(got["found"], [x])
    [(job, got)] = widest.submit(x=x)
    assert (job, list(got)) == (0, ["y"])
    assert_array_equal(got["y"], wanted(x))


def test_each_job_of_a_sweep_is_tiled(widest):
    alike, unlike = np.stack([picture(1), picture(2)]), [picture(1, (5, 40)), picture(2, (30, 9)), picture(3, (1, 1))]
    for pictures in alike, unlike:
        got = widest.map(x=pictures)
        assert len(got["y"]) == len(pictures)
        for y, x in zip(got["y"], pictures):
            assert_array_equal(y, wanted(x))
        assert_spots(got["found"], pictures)
    got = widest.submit(x=alike[0], grid={"reach": [0, 9]}).result()
    assert_array_equal(got["y"], [wanted(alike[0], 0), wanted(alike[0], 9)])


def test_any_array_is_cut(fleet):
    x = picture(1, (40, 50))
    tifffile.imwrite("strips.tif", x, rowsperstrip=3, compression="zlib")
    tifffile.imwrite("tiles.tif", x.astype("u1"), tile=(16, 16), compression="lzw")
    np.save("plain.npy", x)
    np.save("turned.npy", np.asfortranarray(x.astype(">i2")))
    np.savez_compressed("packed.npz", x=x)
    x.tofile("raw.bin")
    with h5py.File("scan.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(9, 11), compression="gzip")
        file.create_dataset("stack", data=np.stack([x[::-1]] * 3, 1), chunks=(6, 2, 8), compression="gzip")
    for in_place in False, True:
        widest = fleet.load("widest.yaml").options(tile=TILE, in_place=in_place)
        for name in "strips.tif", "tiles.tif", "plain.npy", "turned.npy", "packed.npz:x", "scan.h5:/x", "scan.h5:/stack[::-1, 1]":
            assert_array_equal(widest(x=name)["y"], wanted(x), name)
        assert_array_equal(widest(x="raw.bin", h=40)["y"], wanted(x))


def test_records_and_empty_arrays_are_cut(fleet):
    records = np.array([(i, i / 2) for i in range(10)], "i4,f4")
    assert_array_equal(fleet.load(identity("record[n]", tiles={"n": 2})).options(tile={"n": 3})(x=records)["x"], records, strict=True)
    cut = fleet.load(identity("float[h, w]", tiles={"h": 1, "w": 1})).options(tile={"h": 2, "w": 2})
    assert cut(x=np.zeros((0, 5), "f4"))["x"].shape == (0, 5)


def test_a_failure_names_its_tile(widest):
    pictures = np.stack([picture(1), picture(2)])
    pictures[1, 8, 29] = -1
    with pytest.raises(clfleet.JobsFailed, match="is the tile h=7:14, w=24:30") as caught:
        widest.map(x=pictures)
    [failure] = caught.value.failures
    assert failure.job == 1
    assert failure.message.startswith("the tile h=7:14, w=24:30: ")
    assert_array_equal(caught.value.partial["y"][0], wanted(pictures[0]))


@pytest.mark.parametrize(
    ("tile", "message"),
    [({"z": 4}, "not under the job's tiles"), ({"h": 0}, "must be 1 or more"), ({"h": 2.5}, "whole numbers"), (64, "whole numbers")],
)
def test_bad_sizes_are_refused(fleet, tile, message):
    with pytest.raises(clfleet.InvalidError, match=message):
        fleet.load("widest.yaml").options(tile=tile)(x=picture(1))


def test_a_halo_is_never_counted_twice(fleet):
    job = {
        "inputs": {"x": "int[h, w]"},
        "params": {"halo": 0},
        "buffers": {"n": "int[1]"},
        "tiles": {"h": "halo", "w": 0},
        "outputs": ["t = sum(n)"],
    }
    program = fleet.load(job | {"steps": [{"fill": "n = h * w"}]}).options(tile=TILE)
    assert program(x=picture(1))["t"] == [600]
    with pytest.raises(clfleet.InvalidError, match="count the halo of h twice"):
        program(x=picture(1), halo=1)


def test_check_finds_a_short_halo():
    np.save("x.npy", picture(1))
    assert "wider halos change nothing" in run("check", "widest.yaml", "x=x.npy")
    said = run("check", "widest.yaml", "x=x.npy", "halo=1", code=2)
    assert "the halo of h is too short: y changes" in said
    assert "halo of w" not in said
    assert "only with real inputs" in run("check", "widest.yaml")


def test_check_finds_a_short_halo_of_tiles_that_fill_most_of_the_array():
    np.save("x.npy", picture(1))
    assert "the halo of h is too short" in run("check", "widest.yaml", "x=x.npy", "halo=1", "--tile", "h=19", code=2)


def test_check_tries_later_jobs_of_a_sweep():
    np.save("x.npy", picture(1))
    sweep = "check", "widest.yaml", "x=x.npy", "--each", "reach=1,2,3"
    assert "nothing in 9 tiles of 3 jobs" in run(*sweep)
    assert "y of job 2 changes" in run(*sweep, "halo=2", code=2)


@pytest.mark.parametrize("files", ["stack.npy", "stack.npz", "stack.zarr", "x?.npy"])
def test_check_reads_each_jobs_own_array(files):
    stack = np.stack([0 * picture(1), 0 * picture(1), picture(1)])
    np.save("stack.npy", stack)
    np.savez_compressed("stack.npz", x=stack)
    zarr.create_array("stack.zarr", data=stack, chunks=(2, 8, 8))
    for job, x in enumerate([stack[0, :9], stack[1, :9], stack[2]]):
        np.save(f"x{job}.npy", x)
    sweep = "check", "widest.yaml", "--each", f"x={files}", "--tile", "h=7"
    assert "nothing in 3 tiles of 3 jobs" in run(*sweep)
    assert "y of job 2 changes" in run(*sweep, "halo=1", code=2)


def test_check_takes_no_blank_tile_for_proof():
    x = np.zeros((400, 30), "i4")
    np.save("x.npy", x)
    check = "check", "widest.yaml", "x=x.npy", "halo=0", "--tile", "h=7"
    assert "not checked, since the inputs are blank" in run(*check)
    x[:20] = picture(1)
    np.save("x.npy", x)
    assert "the halo of h is too short" in run(*check, code=2)


def test_check_compares_the_length_of_a_table():
    Path("spots.yaml").write_text(WIDEST.replace("find(x,", "find(y,").replace("  - y\n  - total = sum(n)\n", ""))
    np.save("x.npy", picture(1))
    assert "wider halos change nothing" in run("check", "spots.yaml", "x=x.npy")
    assert "the length of spots[0:n[0]] changes" in run("check", "spots.yaml", "x=x.npy", "halo=0", code=2)


def test_check_says_why_it_cannot_widen_a_halo():
    job = {
        "inputs": {"x": "int[h, w]"},
        "buffers": {"n": "int[1]"},
        "tiles": {"h": 0},
        "steps": [{"fill": "n = h * w"}],
        "outputs": ["t = sum(n)"],
    }
    Path("count.yaml").write_text(json.dumps(job))
    np.save("x.npy", picture(1))
    assert "use neither before() nor after()" in run("check", "count.yaml", "x=x.npy")


def assert_folder(folder, pictures):
    for name, x in pictures.items():
        assert_array_equal(np.load(f"{folder}/y/{name}.npy"), wanted(x))
    assert np.load(f"{folder}/total.npy") == [sum((x > 95).sum() for x in pictures.values())]
    table = pd.read_csv(f"{folder}/found.csv")
    assert_spots(table, pictures.values())
    assert list(table["label"]) == [list(pictures)[job] for job in table["job"]]


def test_an_update_runs_the_tiles_of_the_jobs_that_changed():
    def update(tile="h=7,w=12", code=0, **pictures):
        for name, x in pictures.items():
            np.save(f"in/{name}.npy", x)
        done = submit("run", "widest.yaml", "--each", "x=in/*.npy", "--tile", tile, "--update", "--out", "out", "--json")
        assert done.returncode == code, done.stderr
        if code == 0:
            assert_folder("out", {path.stem: np.load(path) for path in sorted(Path("in").iterdir())})
        summary = json.loads(done.stdout)
        return summary["jobs"], summary.get("kept", 0)

    Path("in").mkdir()
    assert update(b=picture(1), c=picture(2, (7, 13))) == (9 + 2, 0)
    assert update() == (11, 11)
    assert update(a=picture(3, (30, 30))) == (11 + 15, 11)
    Path("out/y/a.npy").unlink()
    assert update() == (26, 11)
    bad = picture(4)
    bad[0, 0] = -1
    update(d=bad, code=1)
    assert not Path("out/y/d.npy").exists()
    assert json.loads(Path("out/failed.jsonl").read_text())["tile"] == "h=0:7, w=0:12"
    assert update(d=picture(4)) == (35, 26)
    assert update(tile="h=10")[1] == 0


def test_get_and_replay_give_the_same_files():
    pictures = {"a": picture(1), "b": picture(2, (7, 13))}
    for name, x in pictures.items():
        np.save(f"{name}.npy", x)
    run("run", "widest.yaml", "--each", "x=?.npy", "--tile", "h=7,w=12", "--detach", "--id", "tiled")
    run("get", "tiled", "--out", "got")
    assert_folder("got", pictures)
    shutil.rmtree("got")
    run("replay", "tiled", "--compare", "--out", "again")
    assert_folder("again", pictures)
    assert "h=7:14, w=0:12" in run("show", "tiled", "--job", "3", "--save", "bug")
    assert_array_equal(np.load("bug/x.npy"), pictures["a"][5:16, :13])


def test_a_damaged_chunk_fails_the_tiles_around_it():
    x = picture(1, (28, 12))
    zarr.create_array("x.zarr", data=x, chunks=(7, 12))
    Path("x.zarr/c/3/0").write_bytes(b"damaged")
    run("run", "widest.yaml", "x=x.zarr", "--tile", "h=7", "--out", "out", code=1)
    failed = [json.loads(line) for line in Path("out/failed.jsonl").read_text().splitlines()]
    assert [failure["tile"] for failure in failed] == ["h=14:21, w=0:12", "h=21:28, w=0:12"]
    assert not Path("out/y.npy").exists()


def test_a_replay_runs_the_tiles_that_are_left():
    pictures = {"a": picture(1), "b": picture(2, (7, 13))}
    for name, x in pictures.items():
        np.save(f"{name}.npy", x)
    run("run", "widest.yaml", "--each", "x=?.npy", "--tile", "h=7,w=12", "--detach", "--queue", "unserved", "--id", "left")
    run("cancel", "left")
    run("get", "left", "--out", "out", code=1)
    run("replay", "left", "--failed", "--queue", "default", "--out", "out")
    assert_folder("out", pictures)


def test_groups_and_rows_gather_all_their_tiles(fleet):
    Path("grouped.yaml").write_text(WIDEST + "  - all = sum(n) over reach\n  - own = sum(n) by reach\n  - each.csv = all\n")
    pictures = [picture(1), picture(2, (7, 13))]
    got = fleet.load("grouped.yaml").options(tile=TILE).submit(each={"x": pictures}, grid={"reach": [1, 2, 9]}).result()
    counts = [(x > 95).sum() for x in pictures]
    assert_array_equal(got["own"], [[sum(counts)]] * 3)
    assert_array_equal(got["each"]["all"], np.multiply(counts, 3))
