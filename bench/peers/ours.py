"""Times clfleet's Python client on a workload of the peers, and prints the measurement as a JSON line."""

from __future__ import annotations

import argparse
import compileall
import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import clfleet
import workloads
from device import CHAIN_STEPS

# A map has as many jobs as the peers have in flight. Its results are compared in pieces the size of their tasks.
MAPS = {"tiny-chunked": (32, 256), "chain": (128, 1)}
WORKLOADS = ("tiny", *MAPS, "bulk", "bulk-empty", "latency", "cold")

Measure = Callable[[float], dict[str, float]]


def job_of(op: str) -> dict[str, object]:
    affine = {"kernel": "affine(x, out)", "global": "n"}
    steps = {
        "saxpy": [{"kernel": "saxpy(2.0, x, y, out)", "global": "n"}],
        "chain": [{"for": f"i in range({CHAIN_STEPS})", "steps": [affine, {"swap": "x, out"}]}, {"swap": "x, out"}],
        "bulk": [affine],
    }
    return {
        "code": Path(__file__).with_name("kernels.cl").read_text(),
        "inputs": dict.fromkeys("xy" if op == "saxpy" else "x", "float[n]"),
        "buffers": {"out": "float[n]"},
        "steps": steps[op],
        "outputs": ["out"],
    }


def verify(result: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(result, expected):
        raise RuntimeError("wrong result")


def measure_of(fleet: clfleet.Fleet, name: str) -> Measure:
    work = workloads.make(name.removesuffix("-empty"))
    program = fleet.load(job_of(work.op))
    inputs, out = work.task(0)
    pools = tuple(window.base for window in inputs)
    if name == "bulk-empty":
        pools = (fleet.empty(pools[0].shape, np.float32),)
        pools[0][:] = inputs[0].base
    pieces, jobs = MAPS.get(name, (1, 1))
    tasks = map(workloads.windows(pieces * out.size, pools, out.base), count())

    def futures(seconds: float) -> dict[str, float]:
        flight: deque[list[tuple[Future[clfleet.Results], np.ndarray]]] = deque()
        done, start = 0, time.perf_counter()
        while (submitting := time.perf_counter() - start < seconds) or flight:
            if submitting and len(flight) < 2:
                flight.append([(program.future(**dict(zip("xy", values))), out) for values, out in islice(tasks, work.batch)])
                continue
            for future, expected in flight.popleft():
                verify(future.result()["out"], expected)
            done += work.batch
        return {work.unit: done * work.units_per_task / (time.perf_counter() - start)}

    def latency(seconds: float) -> dict[str, float]:
        samples = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            (x, y), expected = next(tasks)
            start = time.perf_counter()
            verify(program(x=x, y=y)["out"], expected)
            samples.append(1000 * (time.perf_counter() - start))
        return {"p50_ms": median(samples)}

    def maps(seconds: float) -> dict[str, float]:
        done, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            values, expected = next(tasks)
            results = program.map(**{key: value.reshape(pieces * jobs, -1) for key, value in zip("xy", values)})["out"]
            for piece in zip(results.reshape(pieces, -1), expected.reshape(pieces, -1)):
                verify(*piece)
            done += pieces
        return {work.unit: done * work.units_per_task / (time.perf_counter() - start)}

    return maps if name in MAPS else latency if name == "latency" else futures


FIRST = """
import time
start = time.perf_counter()
import clfleet
with clfleet.connect() as fleet:
    import numpy as np
    x = np.arange(256, dtype=np.float32)
    assert np.array_equal(fleet.load({job!r})(x=x, y=x)["out"], 3 * x)
    print(time.perf_counter() - start)
"""


def cold() -> dict[str, float]:
    compileall.compile_dir(Path(clfleet.__file__).parent, quiet=1)  # as pip does
    time.sleep(4)  # the last broker exits
    return {"first_result_s": float(subprocess.check_output([sys.executable, "-c", FIRST.format(job=job_of("saxpy"))]))}


def warm(args: argparse.Namespace) -> list[dict[str, float]]:
    with clfleet.connect(progress=False) as fleet:
        measure = measure_of(fleet, args.workload)
        for _ in range(2):  # the first pass may go entirely on start-up and compilation
            measure(args.seconds / 4)
        return [measure(args.seconds) for _ in range(args.repeats)]


@contextmanager
def own_home() -> Iterator[None]:
    """Gives the embedded broker a new store, on a disk. Compiled kernels outlast it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    kernels = cache / "clfleet/kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="clfleet-bench", dir=cache, ignore_cleanup_errors=True) as home:
        Path(home, "kernels").symlink_to(kernels)
        os.environ.update(CLFLEET_HOME=home, NATS_URL="", CLFLEET_SERVER="", CLFLEET_JOIN="")
        yield


def main() -> None:
    parser = argparse.ArgumentParser(prog="run clfleet", description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=3, help="length of a timed run")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs per measurement")
    args = parser.parse_args()
    with own_home():
        runs = [cold() for _ in range(1 + args.repeats)][1:] if args.workload == "cold" else warm(args)
    values = {key: [round(run[key], 3) for run in runs] for key in runs[0]}
    print(json.dumps({"peer": "clfleet", "workload": args.workload, **{key: median(v) for key, v in values.items()}, "runs": values}))


if __name__ == "__main__":
    main()
