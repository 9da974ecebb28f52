"""The example of that name, as its page has it, against NumPy and SciPy."""

import re
import runpy
import subprocess
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, signal

from conftest import ROOT

EXAMPLE = ROOT / "examples/tomography"


def reconstruct(scan):
    data, dark, flat = scan["data"][...], scan["data_dark"][...].mean(0), scan["data_white"][...].mean(0)
    angles, _, n = data.shape
    distance = np.arange(1 - n, n)
    ramp = np.sinc(distance) / 2 - np.sinc(distance / 2) ** 2 / 4
    filtered = signal.fftconvolve(-np.log((data - dark) / (flat - dark)), ramp[None, None], mode="same", axes=2)
    y, x = np.mgrid[:n, :n] - (n - 1) / 2
    volume = 0
    for projection, turn in zip(filtered, np.radians(scan["theta"]), strict=True):
        places = [(n - 1) / 2 + x * np.cos(turn) + y * np.sin(turn)]
        volume += np.stack([ndimage.map_coordinates(row, places, order=1, mode="grid-constant") for row in projection])
    return volume * np.pi / angles


@pytest.mark.parametrize(("language", "runner"), [("sh", ["sh", "-ec"]), ("python", [sys.executable, "-c"])])
def test_the_volume_is_that_of_scipy(tmp_path, monkeypatch, language, runner):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)
    runpy.run_path(EXAMPLE / "scan.py")
    script = re.findall(f"```{language}\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.DOTALL)[-1]
    subprocess.run([*runner, script], check=True)

    path = tmp_path / "out/tomography/volume.h5"
    with h5py.File(path) as result, h5py.File("scan.h5") as scan:
        assert_allclose(result["volume"], reconstruct(scan["exchange"]), atol=2e-6)
        assert result["volume"][18:22, 46:52, 81:87].mean() == pytest.approx(0.03, rel=0.02)  # where two balls overlap

    written = path.stat().st_ctime_ns
    subprocess.run([*runner, script], check=True)
    assert path.stat().st_ctime_ns == written
