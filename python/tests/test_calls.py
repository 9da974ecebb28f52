"""Calls, maps and futures."""

import asyncio
import concurrent.futures
import pickle
import shutil
import subprocess
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clfleet
from conftest import JOBS, identity, runs, submit, until


def test_failed_jobs_leave_the_others(faulty):
    with pytest.raises(clfleet.JobsFailed, match=r"(?s)2 of 4 jobs done, 2 failed.*job 1 has a=-1") as caught:
        faulty.map(a=[5, -1, 7, -2])
    error = pickle.loads(pickle.dumps(caught.value))
    assert [(f.job, f.code) for f in error.failures] == [(1, "out_of_bounds"), (3, "out_of_bounds")]
    assert "y" in error.failures[-1].message
    assert_array_equal(error.partial["y"], [[5], [0], [7], [0]])


def test_a_long_map_whose_first_job_fails(faulty):
    with pytest.raises(clfleet.JobsFailed) as caught:
        faulty.map(a=[-1] + [1] * 150)
    assert [f.job for f in caught.value.failures] == [0]
    assert caught.value.partial["y"].sum() == 150


def test_a_timeout(faulty):
    with pytest.raises(clfleet.JobsFailed, match="timeout"):
        faulty.options(timeout=0.2)(a=100)


def test_a_build_error_names_its_line_and_stops_the_reading(fleet):
    class Endless:
        shape, dtype = (10**6, 10**6), np.dtype("f4")

        def __getitem__(self, items):
            return np.zeros((items.stop - items.start, 10**6), "f4")

    job = {"code": "\nkernel void k(global float *x) { oops; }", "inputs": {"x": "float[n]"}, "buffers": {"y": "int[1]"}}
    broken = fleet.load(job | {"steps": [{"kernel": "k(x)", "global": 1}], "outputs": ["y = x[0:1]"]})
    with pytest.raises(clfleet.JobsFailed, match=r"(?s)build.*job\['code'\]:2.*oops") as caught:
        broken.options(transient=True).map(x=Endless())
    assert len(caught.value.failures) == 10**6


def test_each_future_has_its_own_outcome(faulty):
    values = [-1 if i == 77 else 2**40 if i == 130 else i % 100 for i in range(500)]
    for a, future in [(a, faulty.future(a=a)) for a in values]:
        if a == -1:
            assert [(f.job, f.code) for f in future.exception().failures] == [(0, "out_of_bounds")]
        elif a == 2**40:
            assert isinstance(future.exception(), clfleet.Error)
        else:
            assert future.result()["y"] == a


def test_one_bad_future_among_many(scale):
    futures = [scale.future(x=np.full(1 + i % 2, i), a=i % 50) for i in range(200)]
    for i, future in enumerate(futures):
        if i % 50 == 13:
            assert isinstance(future.exception(), clfleet.InvalidError)
            assert "(job" not in str(future.exception())
        else:
            assert future.result()["y"].tolist() == [i * (i % 50)] * (1 + i % 2)


def test_many_threads(scale):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(12):
            x = rng.random((rng.integers(1, 5), rng.choice([3, 100_000])), "f4")
            future = scale.future(x=x[0], a=seed)
            assert_array_equal(scale.map(x=x)["y"], 2 * x)
            assert_array_equal(scale(x=x[-1])["y"], 2 * x[-1])
            assert_array_equal(future.result()["y"], seed * x[0])

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_asyncio(scale):
    async def both():
        return await asyncio.gather(*(asyncio.wrap_future(scale.future(x=[x])) for x in (1, 2)))

    assert [results["y"] for results in asyncio.run(both())] == [2, 4]


def test_a_callback_may_call(scale):
    got, ran = [], threading.Event()
    scale.future(x=[1]).add_done_callback(lambda future: (got.append(scale(x=future.result()["y"])["y"]), ran.set()))
    ran.wait()
    assert got == [4]


def test_a_cancelled_future_frees_the_device(faulty):
    endless = faulty.future(a=100)
    until(lambda: any(run["name"] == "faulty" and run["jobs"] > run["done"] + run["failed"] for run in runs()))
    assert endless.cancel()
    assert endless.cancel()
    assert concurrent.futures.wait([endless]).done == {endless}
    assert faulty(a=1)["y"] == 1


def test_cancelled_futures_leave_no_run(scale):
    unwanted = scale.options(queue="unwanted")
    futures = [unwanted.future(x=np.ones(1)) for _ in range(300)]
    until(lambda: sum(run["jobs"] for run in runs() if run["queue"] == "unwanted") == 300)
    assert all(future.cancel() for future in futures)
    until(lambda: not any(run["queue"] == "unwanted" for run in runs()))


def test_a_worker_of_a_named_queue(fleet, scale):
    x = fleet.empty((3, 200_000), "f4")
    x[:] = 1
    with subprocess.Popen(["worker", "--queue=named", "--log-level=error"]) as worker:
        try:
            for values in x, x + 1:
                assert_array_equal(scale.options(queue="named").map(x=values)["y"], 2 * values)
        finally:
            worker.terminate()


def test_printf_and_notes(fleet, capsys):
    code = 'kernel void greet(global int *x) { printf("hello %d \\x1b[2J\\n", *x); }'
    greet = fleet.load({"code": code, "inputs": {"x": "int[1]"}, "steps": [{"kernel": "greet(x)", "global": 1}], "outputs": ["x"]})
    greet(x=[1])
    greet.future(x=[2]).result()
    greet.submit(x=[3]).result()
    said = capsys.readouterr().err
    assert [line for line in said.splitlines() if "hello" in line] == [f"hello {i} \\u001b[2J" for i in (1, 2, 3)]
    assert said.count("note: x: int64 is converted to int") == 1


def test_a_profile(scale, capsys):
    scale.options(profile=True).map(x=np.ones((3, 4), "f4"))
    assert "scale" in capsys.readouterr().out


def test_sanitize(fleet):
    assert shutil.which("oclgrind")
    code = "kernel void peek(global int *x) { x[0] = x[1]; }"
    peek = fleet.load({"code": code, "inputs": {"x": "int[1]"}, "steps": [{"kernel": "peek(x)", "global": 1}], "outputs": ["x"]})
    with pytest.raises(clfleet.JobsFailed, match="Invalid read"):
        peek.options(sanitize=True)(x=[1])


def test_calls_leave_no_run_and_results_outlive_the_connection(own_home):
    with clfleet.connect() as fleet:
        scale = fleet.load(JOBS / "scale.yaml")
        frames = fleet.empty(100_000, "f4")
        frames[:] = 1
        arrays = [frames, scale(x=[1])["y"], scale.options(id="own").map(x=[[1]])["y"], scale.future(x=[1]).result()["y"]]
        until(lambda: not runs())
        arrays += [scale(x=[1])["y"], scale.options(transient=True).map(x=np.ones((2, 10**6)))["y"]]
        kept = scale.submit(x=[1])
        waiting = scale.options(queue="nobody").future(x=[1])
    assert [run["run"] for run in runs()] == [kept.id]
    for array in arrays:
        array += 1
        assert type(array) is np.ndarray
        assert set(array.ravel()) == {2 if array is frames else 3}
    assert isinstance(waiting.exception(), clfleet.ClosedError)
    for call in scale, scale.future, kept.status:
        with pytest.raises(clfleet.ClosedError, match="closed"):
            call()


@pytest.mark.parametrize(("options", "stored"), [({}, False), ({"transient": False}, True), ({"id": "named"}, True)])
def test_a_call_is_stored_only_if_it_asks(own_home, tmp_path, options, stored):
    with clfleet.connect() as fleet:
        future = fleet.load(JOBS / "scale.yaml").options(queue="later", **options).future(x=[1])
        (run,) = until(runs)
        assert ("only a stored run" not in submit("get", run["run"], "--now", "--out", tmp_path / "out").stderr) == stored
        future.cancel()


def test_a_map_reads_large_files_in_place(fleet, tmp_path):
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", np.full(2 << 20, i, "f4"))
    count = fleet.load({"inputs": {"x": "float[n]"}, "outputs": ["first = x[0:1]"]})

    class Late:
        """Changes a file after the files have been looked at, and before any job runs."""

        shape, dtype = (3, 1 << 17), np.dtype("f4")

        def __getitem__(self, items):
            if items.stop > 1:
                np.save(tmp_path / "2.npy", np.zeros(2 << 20, "f4"))
            return np.zeros(self.shape, "f4")[items]

    assert_array_equal(count.map(x=tmp_path / "*.npy")["first"], [[0], [1], [2]])
    with pytest.raises(clfleet.JobsFailed) as caught:
        fleet.load({"inputs": {"x": "float[n]", "late": "float[m]"}, "outputs": ["first = x[0:1]"]}).map(x=tmp_path / "*.npy", late=Late())
    assert [(f.job, f.code) for f in caught.value.failures] == [(2, "input_changed")]


@pytest.mark.parametrize("shape", [(1, 3, 700_001), (5, 2, 300_000), (1, 2, 1 << 20)])
def test_large_arrays_are_copied_on_several_threads(shape, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    x = np.random.default_rng(1).random(shape[::-1], "f4").T
    with clfleet.connect() as fleet:
        same = fleet.load(identity(f"float[{', '.join(map(str, shape[1:]))}]"))
        assert_array_equal(same.map(x=x)["x"], x)


def test_a_call_says_why_it_waits_and_can_be_cancelled_from_outside(fleet, capsys):
    future = fleet.load(JOBS / "scale.yaml").options(queue="elsewhere").future(x=[1])
    until(lambda: 'waiting: no worker serves the queue "elsewhere"' in capsys.readouterr().err)
    submit("cancel", *(run["run"] for run in runs() if run["queue"] == "elsewhere"))
    assert future.exception().failures[0].code == "cancelled"


def test_a_dict_takes_the_scalars_of_numpy(fleet):
    steps = [{"fill": "x = a", "if": np.True_}, {"fill": "x = 0", "if": np.False_}]
    assert fleet.load({"params": {"a": np.int64(3)}, "buffers": {"x": "int[1]"}, "steps": steps, "outputs": ["x"]})()["x"] == 3


def test_errors_in_a_dict_name_its_keys(fleet):
    job = {"params": {"a": 1}, "buffers": {"x": "int[1]"}, "steps": [{"fill": "x = 1"}, {"fill": "x = 1 / (x[0] - a)", "if": "b"}], "outputs": ["x"]}
    with pytest.raises(clfleet.InvalidError, match=r"^job\['steps'\]\[1\]\['if'\]: unknown name"):
        fleet.load(job)
    job["steps"][1]["if"] = True
    with pytest.raises(clfleet.JobsFailed, match=r"job\['steps'\]\[1\]\['fill'\]: .*by zero"):
        fleet.load(job)()
