"""clfleet as its commands: workers that stand by, and a whole `submit run` for each measurement."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from rows import Job


def new_home(path: Path) -> Path:
    """Makes a CLFLEET_HOME whose compiled kernels outlast it, as they would outlast a user's run."""
    compiled = cache_folder() / "clfleet" / "kernels"
    compiled.mkdir(parents=True, exist_ok=True)
    path.mkdir(0o700)
    (path / "kernels").symlink_to(compiled)
    return path


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def seconds_used(pid: int) -> float:
    """The processor time of a process and its descendants, those that have ended too."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return 0  # it has just ended
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(seconds_used, children))


class Commands:
    def __init__(self, folder: Path, inputs: Path) -> None:
        folder.mkdir()
        self._folder, self._inputs, self._runs = folder, inputs, count()
        self._home = f"--home={new_home(folder / 'home')}"
        self._workers: list[subprocess.Popen[bytes]] = []

    @contextmanager
    def worker(self, cores: Iterable[int]) -> Iterator[None]:
        held = ["taskset", "--cpu-list", ",".join(map(str, cores))]
        process = subprocess.Popen([*held, "worker", self._home, "--log-level=warn", f"--share={self._folder}", f"--share={self._inputs}"])
        self._workers.append(process)
        try:
            while len(json.loads(self._submit("workers", "--json")) or []) < len(self._workers):
                if process.poll() is not None:
                    raise ChildProcessError("the worker did not start")
                time.sleep(0.05)
            yield
        finally:
            self._workers.remove(process)
            process.terminate()
            process.wait()

    def _submit(self, *arguments: str) -> bytes:
        done = subprocess.run(["submit", *arguments, self._home], capture_output=True, check=False)
        if done.returncode:
            raise ChildProcessError(f"submit {arguments[0]}: {(done.stderr + done.stdout).decode()}")
        return done.stdout

    def run(self, job: Job, name: str, files: Path) -> Path:
        """Runs a job for each frame in place, and returns the folder of the outputs."""
        job_file, out = self._folder / "job.yaml", self._folder / f"out{next(self._runs)}"
        job_file.write_text(json.dumps(job))
        self._submit("run", str(job_file), f"--each={name}={files}", "--in-place", f"--out={out}")
        return out

    def seconds_used(self) -> np.ndarray:
        """The processor time so far of every `submit`, and of the workers."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([ended.ru_utime + ended.ru_stime, sum(seconds_used(worker.pid) for worker in self._workers)])


def output_in(folder: Path) -> np.ndarray:
    """A run's only output, from one file or from a file for each job."""
    return np.stack([np.load(path) for path in sorted(folder.glob("*.npy")) or sorted(folder.glob("[!.]*/*.npy"))])
