"""The frames example from Python, against NumPy."""

import re
import subprocess
import sys

from conftest import ROOT

EXAMPLE = ROOT / "examples/frames"


def test_the_pipeline_runs_only_what_is_new(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    def analyse():
        return [int(count) for count in re.findall(r"ran (\d+)", run(sys.executable, EXAMPLE / "analyse.py"))]

    for frames, due in (40, [16, 40, 1, 40]), (60, [0, 20, 1, 20]):
        run(EXAMPLE / "take.sh", str(frames))
        assert analyse() == due
        assert analyse() == [0, 0, 0, 0]
        run(sys.executable, ROOT / "examples/testdata/frames.py", str(frames))
    assert re.findall(r"(\d+) of them kept", run(EXAMPLE / "analyse.sh")) == ["16", "60", "1", "60"]  # the command goes on from Python
