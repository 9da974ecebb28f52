"""Futures in a cgroup, as under Slurm."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from conftest import JOBS, until

PROGRAM = f"""
import clfleet, numpy as np
fleet = clfleet.connect()
for i in range(6):
    program = fleet.load({str(JOBS / "scale.yaml")!r}, x=np.full(10_000_000, i, np.float32))
    assert program.future(a=2).result()["y"][-1] == 2 * i
same = fleet.load({{"inputs": {{"x": "float[n]"}}, "outputs": ["x"]}})
for i in range(30):
    assert same.future(x=np.full(3_000_000 + 500_000 * i, i, np.float32)).result()["x"][-1] == i
"""


@pytest.fixture
def cgroup():
    own = re.search(":memory:/(.*)", Path("/proc/self/cgroup").read_text())
    parent = Path("/sys/fs/cgroup/memory", own[1] if own else "missing")
    if not os.access(parent, os.W_OK):
        pytest.skip("cannot make a cgroup of version 1")
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "memory.limit_in_bytes").write_text("1G")
    yield folder
    until(lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
def test_futures_keep_to_the_memory_limit(cgroup, own_home):
    enter = f'echo $$ >{cgroup}/cgroup.procs && exec "$@"'
    subprocess.run(["sh", "-c", enter, "sh", sys.executable, "-c", PROGRAM], check=True)
    assert "oom_kill 0" in (cgroup / "memory.oom_control").read_text()
