"""Times a lab's work with clfleet and with a hand-written PyOpenCL host on the same device, and prints a Markdown table.

It needs `submit` and `worker` on the PATH, libdeflate, and clfleet, PyOpenCL, h5py, hdf5plugin and tifffile.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TypeVar

import numpy as np

import clfleet
from commands import Commands, cache_folder, new_home, output_in
from handwritten import Host
from rows import ROWS, Row
from scan import CORES, Scan

Result = TypeVar("Result")


def check(name: str, got: np.ndarray, expected: np.ndarray) -> None:
    """Integers must be equal. Floats may differ by what the host loses in its sums, or a compiler in fusing."""
    got, expected = got.ravel(), expected.ravel()
    close = np.array_equal if expected.dtype.kind in "iu" else lambda a, b: np.allclose(a, b, rtol=1e-5, atol=1e-7)
    if got.size != expected.size or not close(got, expected):
        raise ValueError(f"{name} and the hand-written host give different values")


def show(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


class Comparison:
    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options, self.cleanup = options, cleanup
        # The stores must be on a disk: in a temporary folder a sync may cost nothing.
        self.scratch = Path(mkdtemp(prefix="hosts", dir=cache_folder()))
        # A broker outlasts its last client, and may put a file back while the folder is being removed.
        for _ in range(3):
            cleanup.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self.inputs = Path(cleanup.enter_context(TemporaryDirectory(prefix="inputs", dir=options.folder or self.scratch))).resolve()
        self.scan = Scan(options.frames, (options.height, options.width), options.bits)
        self.host = Host(self.scan)

    @cached_property
    def fleet(self) -> clfleet.Fleet:
        fleet = self.cleanup.enter_context(clfleet.connect(home=new_home(self.scratch / "home"), progress=False))
        fleet.load({"inputs": {"x": "double[1]"}, "outputs": ["x"]})(x=[0.0])  # which starts the worker
        return fleet

    @cached_property
    def commands(self) -> Commands:
        commands = Commands(self.scratch / "commands", self.inputs)
        self.cleanup.enter_context(commands.worker(os.sched_getaffinity(0)))
        return commands

    def best(self, work: Callable[[], Result], least_runs: int = 1) -> tuple[float, Result]:
        """The seconds of the fastest run, and the last one's result. clfleet needs two runs, as its first compiles."""
        took: list[float] = []
        while True:
            start = time.perf_counter()
            result = work()
            took.append(time.perf_counter() - start)
            if len(took) > self.options.repeats or (len(took) >= least_runs and sum(took) > self.options.seconds):
                print("seconds:", *(f"{each:.3f}" for each in took), file=sys.stderr)
                return min(took), result
            del result

    def through_python(self, row: Row) -> tuple[float, np.ndarray]:
        program = self.fleet.load(row.job, **row.shared)
        maps = [str(row.maps)] if isinstance(row.maps, Path) else row.maps
        seconds, results = self.best(lambda: [program.map(**{row.input: value}) for value in maps], least_runs=2)
        outputs = [np.asarray(output) for result in results for output in result.values()]
        return seconds, outputs[0] if len(outputs) == 1 else np.stack(outputs)

    def through_submit(self, row: Row, commands: Commands) -> tuple[float, np.ndarray]:
        files = row.maps
        assert isinstance(files, Path)
        seconds, out = self.best(lambda: commands.run(row.job, row.input, files), least_runs=2)
        return seconds, output_in(out)

    def race(self, row: Row) -> None:
        by_hand, expected = self.best(row.by_hand)
        hosts = [by_hand]
        if row.tuned and not self.options.untuned:
            tuned, got = self.best(row.tuned)
            check("the tuned host", got, expected)
            hosts.append(tuned)
        for way in self.options.through:
            if way == "submit" and not isinstance(row.maps, Path):
                continue
            ours, got = self.through_python(row) if way == "python" else self.through_submit(row, self.commands)
            check("clfleet", got, expected)
            cells = [cell for host in hosts for cell in (f"{row.amount / host:,.0f}", f"{host / ours:.2f}×")]
            show(row.title, way, row.unit, f"{row.amount / ours:,.0f}", *cells, *[""] * (4 - len(cells)))

    def spread(self, row: Row) -> None:
        """Shows how well a row's work stays off `submit`, and how well a second worker shares it."""
        cores, each = sorted(os.sched_getaffinity(0)), min(4, CORES // 2)
        commands, expected = Commands(self.scratch / row.title, self.inputs), (row.tuned or row.by_hand)()
        with commands.worker(cores[:each]):
            one, got = self.through_submit(row, commands)
            check("one worker", got, expected)
            before = commands.seconds_used()
            self.through_submit(row, commands)
            submit, worker = commands.seconds_used() - before
            with commands.worker(cores[each : 2 * each]):
                two, got = self.through_submit(row, commands)
            check("two workers", got, expected)
        show(row.title, str(each), f"{submit / worker:.1%}", f"{row.amount / one:,.0f}", f"{row.amount / two:,.0f}", f"{one / two:.2f}×")

    def measure(self, name: str) -> None:
        with TemporaryDirectory(dir=self.inputs) as folder:
            row = ROWS[name](self.scan, self.host, Path(folder))
            os.sync()  # so that writing the inputs does not disturb the timing
            (self.spread if self.options.spread else self.race)(row)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help=f"some of {','.join(ROWS)} (default: all, or gzip with --spread)")
    parser.add_argument("--frames", type=int, default=256)
    parser.add_argument("--height", type=int, default=2048)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--bits", type=int, choices=(16, 32), default=16, help="of a pixel")
    parser.add_argument("--through", nargs="+", choices=("python", "submit"), default=["python"], help="submit takes the rows of files")
    parser.add_argument("--spread", action="store_true", help="time a row of files on one worker and on two, with submit's processor time")
    parser.add_argument("--untuned", action="store_true", help="leave the tuned host out")
    parser.add_argument("--repeats", type=int, default=3, help="runs after the first; the fastest counts")
    parser.add_argument("--seconds", type=float, default=10, help="start no further run of a side that has taken so long")
    parser.add_argument("--folder", type=Path, help="where the inputs are written (default: the user's cache folder)")
    options = parser.parse_args()
    options.rows = options.rows.split(",") if options.rows else ["gzip"] if options.spread else list(ROWS)
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    if options.spread and (CORES < 2 or {"memory", "generations", "stencil"} & set(options.rows)):
        parser.error("--spread needs two cores, and rows of files")
    return options


def main() -> int:
    options, failed = parse(), False
    for elsewhere in ("NATS_URL", "CLFLEET_SERVER", "CLFLEET_JOIN"):
        os.environ.pop(elsewhere, None)
    with ExitStack() as cleanup:
        comparison = Comparison(options, cleanup)
        frames = f"{options.frames} frames of {options.height} by {options.width} pixels of {options.bits} bits"
        print(f"{comparison.host.device.name} and {CORES} cores; {frames}\n")
        heading = ["Work", "Through", "Unit", "clfleet", "By hand", "Against it", "Tuned", "Against that"]
        if options.spread:
            heading = ["Work", "Cores a worker", "submit's processor time, of one worker's", "One worker, MiB/s", "Two", "Ratio"]
        show(*heading)
        show(*["---"] * len(heading))
        for name in options.rows:
            try:
                comparison.measure(name)
            except (clfleet.Error, OSError, ValueError):
                traceback.print_exc()
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
