"""Folders that are brought up to date, and runs that are run again."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clfleet
from conftest import JOBS, python, runs, submit, until


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The working folder, which is not that of the child."""
    monkeypatch.chdir(tmp_path)
    for n in 1, 2, 10:
        np.save(f"f{n}.npy", np.float32([n, 1]))
    return tmp_path


def test_python_and_the_command_keep_each_others_results(fleet, lab):
    scale = fleet.load(JOBS / "scale.yaml", a=3)
    scale.submit(each={"x": "f*.npy"}).save("out")
    assert "3 of them kept" in submit("run", JOBS / "scale.yaml", "a=3", "--each", "x=f*.npy", "--out", "out", "--update").stdout
    np.save("f3.npy", np.float32([3, 1]))
    status = scale.update("out", each={"x": "f*.npy"})
    assert (status.state, status.jobs, status.done, status.kept) == ("succeeded", 4, 4, 3)
    assert [job for job, _ in fleet.run(status.run)] == [2]
    assert_array_equal(np.load("out/y/f3.npy"), [9, 3])
    status = scale.update("out", each={"x": "f*.npy"})
    assert (status.run, status.kept) == ("", 4)

    np.save("out/y/f1.npy", np.float32([0, 0]))
    with pytest.raises(clfleet.InvalidError, match="not this run's"):
        scale.update("out", each={"x": "f*.npy"})
    assert scale.update("out", each={"x": "f*.npy"}, overwrite=True).kept == 3


def test_a_shared_file_is_known_as_it_was_loaded(fleet, lab):
    scale = fleet.load(JOBS / "scale.yaml", x="f1.npy")
    assert submit("run", JOBS / "scale.yaml", "x=f1.npy", "--each", "a=1,2", "--out", "out").returncode == 0
    np.save("f1.npy", np.float32([5, 5]))
    assert scale.update("out", each={"a": [1, 2, 3]}).kept == 2
    assert_array_equal(np.load("out/y.npy"), [[1, 1], [2, 2], [3, 3]])
    assert fleet.load(JOBS / "scale.yaml", x="f1.npy").update("out", each={"a": [1, 2, 3]}).kept == 0


@pytest.mark.parametrize("length", [2, 300_000])
def test_arrays_are_known_by_their_data(fleet, lab, length):
    scale, x = fleet.load(JOBS / "scale.yaml"), np.arange(3 * length, dtype=np.float32).reshape(3, length)
    scale.submit(each={"x": x}, grid={"a": [1]}).save("out")
    assert scale.update("out", each={"x": x.copy()}, grid={"a": [2, 1]}).kept == 3
    assert_array_equal(np.load("out/y.npy")[::2], 2 * x)
    x[2, -1] = -1
    assert scale.update("out", each={"x": x}, grid={"a": [2, 1]}).kept == 0
    assert_array_equal(np.load("out/y.npy")[1::2], x)


def test_failed_jobs_are_raised_once_the_folder_is_written(fleet, lab):
    faulty = fleet.load(JOBS / "faulty.yaml")
    faulty.update("out", each={"a": [1, 2]})
    with pytest.raises(clfleet.JobsFailed, match="job 1 has a=-1") as caught:
        faulty.update("out", each={"a": [1, -1, 2]})
    assert [failure.job for failure in caught.value.failures] == [1]
    assert_array_equal(np.load("out/y.partial.npy"), [[1], [0], [2]])


def test_ctrl_c_cancels_an_update_and_loses_nothing(fleet, lab):
    faulty = fleet.load(JOBS / "faulty.yaml")
    faulty.update("out", each={"a": [1, 2]})
    program = python("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            faulty.options(id="cut-update").update("out", each={"a": [3, 2, 100]})
        except KeyboardInterrupt:
            print(flush=True)
            input()
    """, stdin=-1)
    until(lambda: any(run["run"] == "cut-update" and run["done"] for run in runs()))
    program.send_signal(signal.SIGINT)
    until(lambda: list(lab.glob("out/.clfleet/*.aside/manifest")))
    program.communicate("\n")
    assert fleet.run("cut-update").status().state == "cancelled"
    assert_array_equal(np.load("out/y.npy"), [[1], [2]])
    assert faulty.update("out", each={"a": [3, 2]}).kept == 2


def test_a_replay_of_failed_jobs_completes_the_folder(fleet, lab):
    run = fleet.load(JOBS / "scale.yaml").options(queue="nobody").submit(each={"x": "f*.npy"})
    run.cancel()
    with pytest.raises(clfleet.JobsFailed):
        run.save("out")
    again = fleet.run(run.id).replay(failed=True, queue="default", id="again")
    again.save("out")
    assert again.id == "again"
    assert_array_equal(again.result()["y"], [[2, 2], [4, 2], [20, 2]])
    assert sorted(path.name for path in lab.glob("out/[!.]*")) == ["jobs.csv", "y"]


def test_the_run_of_an_update_has_only_the_jobs_that_were_due(fleet, lab):
    faulty = fleet.load(JOBS / "faulty.yaml")
    faulty.update("out", each={"a": [1]})
    faulty.options(id="only-due").update("out", each={"a": [1, 2]})
    with pytest.raises(clfleet.JobsFailed) as caught:
        fleet.run("only-due").result()
    assert [(failure.job, failure.code) for failure in caught.value.failures] == [(0, "unfinished")]
    assert_array_equal(caught.value.partial["y"], [[0], [2]])
