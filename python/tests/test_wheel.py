"""The package as users get it: built by pip from a git URL, and installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import nbformat
import numpy as np
import pytest
import tifffile
from nbclient import NotebookClient

from conftest import ROOT, identity

pytestmark = pytest.mark.usefixtures("own_home")

# The most memory that the notebook's process, its child, the broker and the executor have each had.
PEAK = """
import os, pathlib, re
def peak(pid):
    own = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[1])
    lists = pathlib.Path(f"/proc/{pid}/task").glob("*/children")
    return own + sum(peak(child) for file in lists for child in file.read_text().split())
print("peak KiB:", peak(os.getpid()), clfleet.__file__)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".git", "bin", "dist", "out", "__pycache__")
    repository = shutil.copytree(ROOT, folder / "repository", ignore=ignored)
    for command in "init -q", "add .", "-c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -qm test":
        subprocess.run(["git", *command.split()], cwd=repository, check=True)
    # The new environment gets NumPy and hatchling from this one, so that it needs no network.
    subprocess.run([sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", folder / "env"], check=True)
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", f"git+file://{repository}#subdirectory=python"]
    subprocess.run([folder / "env/bin/python", *install], env=os.environ | {"PYTHONPATH": ""}, check=True)
    shutil.rmtree(repository)
    return folder / "env"


@pytest.fixture
def outside(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.delenv("PYTHONPATH")
    kernel = tmp_path / "jupyter/kernels/python3/kernel.json"
    kernel.parent.mkdir(parents=True)
    kernel.write_text(json.dumps({"argv": [str(installed / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/notebook", tmp_path / "notebook"))


def test_it_has_both_commands(installed):
    for command in "submit", "worker":
        assert command in subprocess.check_output([installed / "bin" / command, "--help"], text=True).lower()


def test_the_notebook(installed, outside):
    notebook = nbformat.read("fit.ipynb", 4)
    slow = "fleet.load({'outputs': ['x'], 'inputs': {'x': 'float[n]'}}).map(x=Slow())"
    define = "import time\nclass Slow:\n shape, dtype = (1, 10**6), t.dtype\n def __getitem__(self, _): return time.sleep(1.5) or np.ones(self.shape, 'f4')"
    notebook.cells[-1:-1] = [nbformat.v4.new_code_cell(source) for source in (PEAK, f"{define}\n{slow};")]
    NotebookClient(notebook, timeout=250).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "amplitude, decay, frequency, phase: 3.0 0.4 5.0 1.0" in printed
    assert "better guesses: 0" in printed
    assert "bright pixels: {3: 1, 700: 350, 2047: 1023}" in printed
    assert any("<td>succeeded</td>" in output.get("data", {}).get("text/html", "") for output in outputs)
    assert [output.output_type for output in notebook.cells[-2].outputs] == ["display_data"]  # the bar
    peak, package = re.search(r"peak KiB: (\d+) (\S+)", printed).groups()
    assert package.startswith(str(installed))
    assert int(peak) < 2 << 20  # half of the dataset


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_pages_examples(installed, outside, page):
    """A page's Python blocks, in order, are one program."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())
    assert blocks
    subprocess.run([installed / "bin/python", "-c", "\n".join(blocks)], check=True)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """The folder of `pip install --target`, with the system's libraries where the wheels of h5py and Pillow have theirs."""
    folder = tmp_path_factory.mktemp("target")
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--no-deps", "--target", folder, ROOT / "python"]
    subprocess.run([sys.executable, *install], env=os.environ | {"CLFLEET_COMMANDS": str(ROOT / "bin")}, check=True)
    for system, wheel in ("libhdf5_serial.so.*", "h5py.libs/libhdf5-0a1b2c3d.so.310.5.1"), ("libtiff.so.*", "pillow.libs/libtiff-0a1b2c3d.so.6.2.0"):
        (folder / wheel).parent.mkdir()
        shutil.copy(next(Path("/usr/lib").glob(f"*/{system}")), folder / wheel)
    return folder


@pytest.fixture
def without_libraries(tmp_path, monkeypatch):
    """Hides the system's libhdf5 and libtiff behind empty files, and writes a file that needs each."""
    (tmp_path / "hiding").mkdir()
    for library in *Path("/usr/lib").glob("*/libhdf5*.so.*"), *Path("/usr/lib").glob("*/libtiff.so.*"):
        (tmp_path / "hiding" / library.name).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "hiding"), prepend=os.pathsep)
    monkeypatch.setenv("PATH", os.defpath)
    for name in "PYTHONPATH", "CONDA_PREFIX", "VIRTUAL_ENV":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    x = np.array([[1, 2], [3, 4]], "i4")
    tifffile.imwrite("x.tif", x, compression="lzma")
    with h5py.File("x.h5", "w") as file:
        file["x"] = x
    Path("copy.yaml").write_text(json.dumps(identity("int[2, 2]")))


@pytest.mark.parametrize("file", ["x.h5", "x.tif"])
def test_the_command_uses_the_libraries_beside_it(installed, target, without_libraries, file):
    arguments = ["run", "copy.yaml", f"x={file}", "--out", "out", "--overwrite"]
    alone = subprocess.run([ROOT / "bin/submit", *arguments], capture_output=True, text=True, check=False)
    assert re.search(r"file too short.*install it with `pip install 'clfleet\[formats\]'`", alone.stderr)
    for environment in installed, target:  # the first was made from a conda environment
        subprocess.run([environment / "bin/submit", *arguments], check=True)
        assert np.load("out/x.npy").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("command", [None, str(ROOT / "bin/submit")])
def test_python_finds_the_commands_and_libraries_of_a_target(target, without_libraries, command):
    code = f"""
import sys
sys.path.insert(0, {str(target)!r})
import clfleet
with clfleet.connect(command={command!r}) as fleet:
    print([fleet.load("copy.yaml")(x=file)["x"].sum().item() for file in ("x.h5", "x.tif")])
"""
    assert subprocess.check_output(["/usr/bin/python3", "-c", code], text=True) == "[10, 10]\n"  # which is no conda's
