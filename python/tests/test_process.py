"""What happens to the two processes."""

import os
import pty
import signal
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import clfleet
from conftest import JOBS, python, runs, until

pytestmark = pytest.mark.usefixtures("own_home")


def alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def broker_pid():
    """Finds the embedded broker of this test's own home."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_bytes().split(b"\0")
            if words[0] == b"clfleet-broker" and os.environ["CLFLEET_HOME"].encode() + b"/" in b"/ ".join(words):
                return int(process.name)
    raise AssertionError("there is no broker")


def test_a_terminal_gets_a_bar_and_ctrl_c_cancels_the_call(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            faulty.map(a=[1, 100, 100])
        except KeyboardInterrupt:
            print(faulty.map(a=[7])["y"].item())
    """
    with python(code, stderr=theirs, start_new_session=True) as program, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while b"of 3 jobs" not in shown:
            shown += terminal.read(1000)
        os.killpg(program.pid, signal.SIGINT)
        assert program.stdout.read() == "7\n"
    assert (program.returncode, runs()) == (0, [])


def test_use_after_a_fork_is_an_error_and_harms_nothing():
    code = """
        import os, sys
        waiting = faulty.options(queue="nobody").future(a=1)
        if os.fork() == 0:
            for call in lambda: fleet.empty(3), lambda: fleet.run("any"), waiting.result:
                try:
                    call()
                except clfleet.ClosedError as error:
                    print("forked" in str(error))
            with clfleet.connect() as own:
                print(own.empty(3).shape)
            sys.exit()
        os.wait()
        print(faulty(a=7)["y"].item())
    """
    with python(code) as program:
        assert program.stdout.read().split() == ["True", "True", "True", "(3,)", "7"]


def test_the_child_goes_with_python_and_stored_runs_go_on():
    code = """
        import os, sys
        faulty(a=1)
        faulty.options(queue="later", id="kept").submit(each={"a": range(3)})
        futures = [faulty.options(queue="later", transient=transient).future(a=5) for transient in (False, True)]
        print(fleet._connection._child.pid)
        os.fork()  # a process that outlives this one must not keep the child
        sys.stdin.read()
    """
    with python(code, stdin=-1) as program:
        child = int(program.stdout.readline())
        until(lambda: sum(run["jobs"] for run in runs() if run["queue"] == "later") == 5)
        program.kill()
        until(lambda: not alive(child))
    assert sorted((run["jobs"], run["state"], run.get("open")) for run in runs()) == [(1, "queued", None), (3, "queued", None)]


def test_the_calls_of_a_killed_program_do_not_resume_in_the_next():
    code = """
        import sys
        total = fleet.load({"params": {"a": 0}, "buffers": {"y": "int[1]"}, "steps": [{"fill": "y = a"}], "outputs": ["t = sum(y)"]})
        futures = [program.options(queue="later").future(a=5) for program in (faulty, total)]
        print(fleet._connection._child.pid)
        sys.stdin.read()
    """
    with subprocess.Popen(["worker", "--queue=other", "--log-level=error"]) as keeps_the_broker:
        try:
            with python(code, stdin=-1) as program:
                child = int(program.stdout.readline())
                until(lambda: sum(run["jobs"] for run in runs()) == 2)
                os.kill(child, signal.SIGKILL)  # so that nobody deletes them
                program.kill()
            until(lambda: not alive(child))
            with clfleet.connect() as fleet:
                assert fleet.load(JOBS / "faulty.yaml")(a=1)["y"] == 1
            assert runs() == []
        finally:
            keeps_the_broker.terminate()


@pytest.mark.parametrize("outputs", [["y"], ["y", "total = sum(y)"]])
def test_a_map_outlives_its_broker(outputs):
    class Rows:
        """Kills the broker when it is first asked for some of its later rows."""

        shape, dtype, killed = (48, 1 << 18), np.dtype("f4"), False

        def __getitem__(self, items):
            if items.stop > 40 and not self.killed:
                self.killed = True
                os.kill(broker_pid(), signal.SIGKILL)
            return np.repeat(np.arange(48, dtype="f4")[items, None], 1 << 18, 1)

    with clfleet.connect() as fleet:
        job = {"inputs": {"y": "float[n]"}, "outputs": outputs}
        rows, future = Rows(), fleet.load(job).options(queue="later").future(y=np.ones(1 << 18, "f4"))
        results = fleet.load(job).map(y=rows)
        assert rows.killed
        assert_array_equal(results["y"], rows[0:48])
        assert len(outputs) == 1 or set(results["total"]) == {sum(range(48))}
        with subprocess.Popen(["worker", "--queue=later", "--log-level=error"]) as worker:
            try:
                assert future.result()["y"].sum() == 1 << 18
            finally:
                worker.terminate()


def test_a_child_that_dies_ends_every_wait():
    with clfleet.connect() as fleet:
        faulty = fleet.load(JOBS / "faulty.yaml").options(queue="nobody")
        future = faulty.future(a=1)
        os.kill(fleet._connection._child.pid, signal.SIGKILL)
        for wait in lambda: faulty(a=1), future.result, faulty.future:
            with pytest.raises(clfleet.ClosedError, match="killed by signal 9"):
                wait()


HELLO = b'{"op":"hello","id":1,"protocol":999,"text":"v9"}'


@pytest.mark.parametrize(
    ("says", "message"),
    [(struct.pack("<QQ", len(HELLO), 0) + HELLO, "is version v9, and speaks protocol 999"), (b"", "does not answer"), (b"?" * 99, "does not answer")],
)
def test_a_command_of_another_version(tmp_path, says, message):
    command = tmp_path / "submit"
    command.write_text(f"#!{sys.executable}\nimport os\nif os.write(0, {says!r}): os.read(0, 1)\n")
    command.chmod(0o700)
    with pytest.raises(clfleet.ClosedError, match=message):
        clfleet.connect(command=command)


def test_no_broker_and_no_device(tmp_path):
    with pytest.raises(clfleet.UnavailableError, match="join file"):
        clfleet.connect(join=tmp_path / "missing")
    with clfleet.connect(device="no such device") as fleet, pytest.raises(clfleet.UnavailableError, match="no such device"):
        fleet.load(JOBS / "faulty.yaml")(a=1)
    assert runs() == []


def test_a_fleet_that_nobody_holds_is_closed():
    fleet = clfleet.connect()
    child = fleet._connection._child.pid
    future = fleet.load(JOBS / "faulty.yaml").future(a=3)
    del fleet
    assert future.result()["y"] == 3
    del future
    until(lambda: not alive(child))


def test_the_child_has_pythons_variables(monkeypatch):
    monkeypatch.setenv("OCL_ICD_FILENAMES", "first.so:second.so")
    os.putenv("OCL_ICD_FILENAMES", "first.so")  # as Khronos's loader leaves it
    with clfleet.connect():
        assert b"OCL_ICD_FILENAMES=first.so:second.so" in Path(f"/proc/{broker_pid()}/environ").read_bytes().split(b"\0")


@pytest.mark.parametrize("transient", [False, True])
def test_every_call_says_why_no_worker_starts(transient):
    with clfleet.connect(device="no-such-device") as fleet:
        faulty = fleet.load(JOBS / "faulty.yaml").options(transient=transient)
        futures = [faulty.future(a=a) for a in range(5)]
        for call in lambda: faulty(a=1), lambda: faulty.map(a=[1, 2]), *(future.result for future in futures):
            with pytest.raises(clfleet.UnavailableError, match='no OpenCL device matches "no-such-device"'):
                call()


def test_packages_under_the_root_lead_to_no_command_in_the_working_folder(monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/submit").touch(0o700)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(clfleet._child, "PACKAGES", "/lib/python3/dist-packages")
    assert os.path.isabs(clfleet._child.find_submit())
