"""Runs that stay, and what is made of all jobs."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tqdm import tqdm

import clfleet
from conftest import JOBS, identity, runs, submit

ANALYSIS = """
code: |
  kernel void look(global const float *x, global float *y, global int *n, float a, int seed) {
    y[0] = a * x[0] + seed, y[1] = x[1], y[2] = -1;
    *n = seed;
  }
params: {a: 1.0, seed: 0}
inputs: {x: "float[2]"}
buffers: {y: "float[3]", n: "int[1]"}
steps: [{kernel: "look(x, y, n, a, seed)", global: 1}]
outputs:
  - some = y[0:n[0]]
  - total = sum(y)
  - level = mean(y) over seed
  - all.csv = y, n
  - found.csv = y[0:n[0]], n
  - means.csv = mean(n) over seed, max(y) over seed
"""


@pytest.fixture
def analysis(fleet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(ANALYSIS)
    for i in range(3):
        np.save(f"x{i}.npy", np.array([i, i + 0.5], "f4"))
    return fleet.load("job.yaml")


def test_a_dataframe_gives_what_the_command_does_for_its_file(analysis, transient):
    table = pd.DataFrame({"sample": ["007", "b", "c"], " X": ["x2.npy", "x0.npy", "x1.npy"], "a": [0.5, 2, 3], "well": [4, 5, 6]})
    table.to_csv("rows.csv", index=False)
    assert submit("run", "job.yaml", "--rows=rows.csv", "--grid=seed=0..3", "--out=out").returncode == 0
    for each in table, table.to_dict("list"), "rows.csv":
        results = analysis.options(transient=transient).submit(each=each, grid={"seed": range(4)}).result()
        assert set(results) == {"some", "total", "level", "all", "found", "means"}
        assert [len(some) for some in results["some"]] == [0, 1, 2, 3] * 3
        for name in "total", "level":
            assert_array_equal(results[name], np.load(f"out/{name}.npy"))
        for name in "all", "found", "means":
            want = pd.read_csv(f"out/{name}.csv", dtype={"sample": str})
            pd.testing.assert_frame_equal(results[name].to_pandas(), want, check_dtype=False)
        assert results["all"]["y_0"].dtype == np.float32


def test_a_column_that_nearly_spells_a_name(analysis):
    with pytest.raises(clfleet.InvalidError, match='"sede" nearly spells seed'):
        analysis.submit(each={"x": [[1, 2]], "sede": [1]})
    with pytest.raises(clfleet.InvalidError, match="equally long"):
        analysis.submit(each={"x": [[1, 2]], "sample": ["a", "b"]}, grid={"seed": [1]})


def test_reductions_and_tables_from_every_kind_of_call(fleet, transient):
    x = np.random.default_rng(1).random((40, 50_000), "f4")
    mean = fleet.load({"inputs": {"x": "float[n]"}, "outputs": ["mean = mean(x)"]}).options(transient=transient)
    assert_allclose(mean.map(x=x)["mean"], x.mean(0, "f8"))
    futures = [mean.future(x=[i]) for i in range(3)]
    assert [future.result()["mean"] for future in futures] == [0, 1, 2]
    table = fleet.load({"inputs": {"x": "int[n]"}, "outputs": ["t.csv = x"]}).map(x=[[1], [2, 3]])["t"]
    assert_array_equal(list(table.values()), [[0, 1], [0, 1], [1, 2], [np.nan, 3]])


def test_a_job_without_rows_leaves_a_tables_integers_exact(fleet):
    job = {"inputs": {"x": "long[n]"}, "buffers": {"r": "int[n]"}, "steps": [{"fill": "r = 1"}], "outputs": ["t.csv = r[1:n], x"]}
    table = fleet.load(job).map(x=[[1], [2, 2**60 + 1]])["t"]
    assert table["x_1"].tolist() == [2**60 + 1]


def test_a_table_with_empty_cells_rounds_no_integer(fleet):
    table = fleet.load({"inputs": {"x": "long[n]"}, "outputs": ["t.csv = x"]})
    with pytest.raises(clfleet.Error, match="no double is 1152921504606846977"):
        table.map(x=[[1], [2, 2**60 + 1]])


def test_a_sum_that_does_not_fit_is_no_fault_of_the_broker(fleet):
    total = fleet.load({"inputs": {"x": "ulong[1]"}, "outputs": ["total = sum(x)"]})
    with pytest.raises(clfleet.Error, match="does not fit in a ulong") as raised:
        total.map(x=np.full((2, 1), 2**63, "u8"))
    assert raised.type is clfleet.Error


def test_a_reduction_over_a_tables_rows_has_the_name_of_none(fleet):
    job = {"params": {"p": 1}, "buffers": {"x": "int[1]"}, "steps": [{"fill": "x = p"}], "outputs": ["t.csv = mean(x) over p"]}
    table = fleet.load(job).submit(each={"p": [1, 5], "sample": ["control", "treated"]}).result()["t"]
    assert {name: column.tolist() for name, column in table.items()} == {"job": [0], "mean_x": [3]}


def test_a_loop_gets_each_job_once_and_then_the_failures(faulty):
    run, got = faulty.submit(each={"a": [1, -1, 3]}), {}
    with pytest.raises(clfleet.JobsFailed) as caught:
        got.update((job, outputs["y"].item()) for job, outputs in tqdm(run, total=len(run), file=io.StringIO()))
    assert got == {0: 1, 2: 3}
    assert [f.job for f in caught.value.failures] == [1]


def test_a_loop_over_large_results_can_be_left(fleet):
    x = np.repeat(np.arange(30, dtype="f4")[:, None], 500_000, 1)
    run = fleet.load(identity("float[n]")).submit(each={"x": x})
    next(iter(run))
    assert sorted((job, outputs["x"][-1]) for job, outputs in run) == [(i, i) for i in range(30)]
    run.delete()


def test_any_stored_run_by_its_id(fleet):
    assert submit("run", JOBS / "faulty.yaml", "--each=a=1..3", "--detach", "--id=from-a-shell").returncode == 0
    run = fleet.run("from-a-shell")
    assert_array_equal(run.result()["y"], [[1], [2], [3]])
    status = run.status()
    assert (status.state, status.jobs, status.done, len(run)) == ("succeeded", 3, 3, 3)
    run.delete()
    with pytest.raises(clfleet.InvalidError, match="from-a-shell"):
        fleet.run("from-a-shell")


def test_pictures_that_the_command_stored_come_as_arrays(fleet, tmp_path):
    x = np.random.default_rng(1).integers(0, 256, (2, 1200, 1000), "u1")
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "job.yaml").write_text('inputs: {x: "uchar[h, w]"}\noutputs: [x.png]\n')
    assert submit("run", tmp_path / "job.yaml", f"--each=x={tmp_path}/x.npy", "--id=pictures", "--out", tmp_path / "out").returncode == 0
    assert_array_equal(fleet.run("pictures").result()["x"], x)


def test_a_billion_jobs_can_be_cancelled(fleet):
    run = fleet.load(JOBS / "faulty.yaml").options(queue="nobody").submit(grid={"a": range(10**9)})
    run.cancel()
    with pytest.raises(clfleet.JobsFailed) as caught:
        run.result()
    assert len(caught.value.failures) == 10**9
    assert caught.value.failures[-1][:2] == (10**9 - 1, "cancelled")


def test_a_transient_run_is_read_once(fleet):
    run = fleet.load(JOBS / "scale.yaml").options(transient=True).submit(x=[1])
    assert run.result()["y"] == 2
    assert run.status().state == "succeeded"
    with pytest.raises(clfleet.InvalidError, match="once"):
        run.result()


def test_a_run_in_place_is_saved_as_files(fleet, tmp_path):
    for i in range(2):
        np.save(tmp_path / f"{i}.npy", np.full(300_000, i, "f4"))
    scale = fleet.load(JOBS / "scale.yaml").options(in_place=True, out=tmp_path / "out")
    scale.submit(each={"x": tmp_path / "*.npy"}).save()
    assert set(np.load(tmp_path / "out/y/1.npy")) == {2}
    run = scale.options(queue="nobody").submit(x=tmp_path / "0.npy")
    np.save(tmp_path / "0.npy", np.ones(3, "f4"))
    run.cancel()
    assert "0.npy" in submit("replay", run.id, "--queue=default", "--out", tmp_path / "again").stderr


def test_a_run_shows_itself_as_a_table(fleet):
    run = fleet.load(identity("int[1]", name="<b>")).submit(x=[1])
    run.result()
    assert "<td>&lt;b&gt;</td>" in run._repr_html_()
    assert "<td>succeeded</td>" in run._repr_html_()


def test_a_transient_run_keeps_its_shared_memory_until_it_is_deleted(fleet):
    x = fleet.empty((2, 100_000), "float32")
    x[:] = 3
    run = fleet.load(identity("float[n]")).options(transient=True).submit(each={"x": x})
    del x
    assert (run.result()["x"] == 3).all()
    run.delete()
    assert run.id not in [listed["run"] for listed in runs()]


def test_options_that_exclude_each_other_and_a_table_of_no_job(fleet):
    program = fleet.load({"params": {"a": 1}, "buffers": {"y": "int[1]"}, "steps": [{"fill": "y = 1"}], "outputs": ["t.csv = y"]})
    with pytest.raises(clfleet.InvalidError, match="leave out queue"):
        program.options(sanitize=True, queue="other").map(a=[1])
    run = program.options(queue="nobody").submit(each={"a": [1]})
    run.cancel()
    with pytest.raises(clfleet.JobsFailed) as caught:
        run.result()
    assert not caught.value.partial.get("t")


def test_tables_have_the_indices_of_a_stack_and_groups_their_columns(fleet, tmp_path):
    x = np.arange(24, dtype="i4").reshape(2, 4, 3)
    np.save(tmp_path / "x.npy", x)
    outputs = ["all.csv = x", "by.csv = sum(x) by k"]
    program = fleet.load({"params": {"k": 0}, "inputs": {"x": "int[4]"}, "outputs": outputs})
    results = program.submit(grid={"x": f"{tmp_path}/x.npy[*, :, *]", "k": [7, 5, 7]}).result()
    table = results["all"]
    assert list(table)[:4] == ["job", "x_index_0", "x_index_1", "k"]
    assert_array_equal(table["x_2"], x[table["x_index_0"], 2, table["x_index_1"]])
    assert list(results["by"])[:2] == ["k", "sum_x_0"]
    assert results["by"]["k"].tolist() == [7, 5]
    assert results["by"]["sum_x_1"].tolist() == [2 * x[:, 1].sum(), x[:, 1].sum()]
