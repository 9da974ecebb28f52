"""The tests use the commands that `make build` wrote, an embedded broker and a real device."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import clfleet

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "cmd/submit/testdata/jobs"


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in "NATS_URL", "CLFLEET_SERVER", "CLFLEET_JOIN":
            patch.delenv(name, raising=False)
        patch.setenv("CLFLEET_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PATH", str(ROOT / "bin"), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(ROOT / "python/src"))
        yield


@pytest.fixture(scope="session")
def fleet(environment):
    with clfleet.connect() as fleet:
        yield fleet


@pytest.fixture(params=["stored", "transient"])
def transient(request):
    return request.param == "transient"


@pytest.fixture
def scale(fleet, transient):
    """y = a * x, where a is not 13."""
    return fleet.load(JOBS / "scale.yaml").options(transient=transient)


@pytest.fixture
def faulty(fleet, transient):
    """y = [a]. A negative a runs off the end of y, and one of 100 or more never ends."""
    return fleet.load(JOBS / "faulty.yaml").options(transient=transient)


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """Keeps a test's processes from the broker, and the worker, that the others share."""
    kernels = Path(os.environ["CLFLEET_HOME"], "kernels")
    kernels.mkdir(exist_ok=True)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/kernels").symlink_to(kernels)
    monkeypatch.setenv("CLFLEET_HOME", str(tmp_path / "home"))


def identity(declared, **keys):
    """A job file that returns its input."""
    return {"inputs": {"x": declared}, "outputs": ["x"], **keys}


def submit(*arguments):
    return subprocess.run(["submit", *map(str, arguments)], capture_output=True, text=True, check=False)


def runs():
    return json.loads(submit("status", "--json", "--limit=1000").stdout)


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return found


def python(code, **options):
    """Starts a program that has clfleet, np, a fleet and its faulty."""
    start = f"import clfleet, numpy as np\nfleet = clfleet.connect()\nfaulty = fleet.load({str(JOBS / 'faulty.yaml')!r})\n"
    return subprocess.Popen([sys.executable, "-uc", start + textwrap.dedent(code)], stdout=subprocess.PIPE, text=True, **options)
