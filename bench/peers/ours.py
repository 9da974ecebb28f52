"""Times clfleet's Python client on a workload of the peers, and prints the measurement as a JSON line."""

from __future__ import annotations

import time

STARTED = time.perf_counter()

import argparse
import json
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np

import clfleet

TINY = 256
CHAIN_STEPS = 16
# A map has as many jobs as the peers have in flight. Its results are compared in pieces the size of their tasks.
MAPS = {"tiny-chunked": (32, 256), "chain": (128, 1), "bulk": (4, 1), "bulk-empty": (4, 1)}
WORKLOADS = ("tiny", "latency", "cold", *MAPS)

Measure = Callable[[float], dict[str, float]]


def load(fleet: clfleet.Fleet, op: str) -> clfleet.Program:
    affine = {"kernel": "affine(x, out)", "global": "n"}
    steps = {
        "saxpy": [{"kernel": "saxpy(2.0, x, y, out)", "global": "n"}],
        "chain": [{"for": f"i in range({CHAIN_STEPS})", "steps": [affine, {"swap": "x, out"}]}, {"swap": "x, out"}],
        "bulk": [affine],
    }
    return fleet.load({
        "code": Path(__file__).with_name("kernels.cl").read_text(),
        "inputs": dict.fromkeys("xy" if op == "saxpy" else "x", "float[n]"),
        "buffers": {"out": "float[n]"},
        "steps": steps[op],
        "outputs": ["out"],
    })


def verify(result: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(result, expected):
        raise RuntimeError("wrong result")


def measure_of(fleet: clfleet.Fleet, name: str) -> Measure:
    import workloads  # which imports PyOpenCL, so that cold must not

    work = workloads.make(name.removesuffix("-empty"))
    program = load(fleet, work.op).options(transient=name != "tiny")
    tasks = map(work.task, count())

    def futures(seconds: float) -> dict[str, float]:
        flight: deque[list[tuple[Future[clfleet.Results], np.ndarray]]] = deque()
        done, start = 0, time.perf_counter()
        while (submitting := time.perf_counter() - start < seconds) or flight:
            if submitting and len(flight) < 2:
                flight.append([(program.future(x=x, y=y), out) for _, ((x, y), out) in zip(range(work.batch), tasks)])
                continue
            for future, expected in flight.popleft():
                verify(future.result()["out"], expected)
            done += work.batch
        return {"jobs/s": done / (time.perf_counter() - start)}

    def latency(seconds: float) -> dict[str, float]:
        samples = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            (x, y), expected = next(tasks)
            start = time.perf_counter()
            verify(program(x=x, y=y)["out"], expected)
            samples.append(1000 * (time.perf_counter() - start))
        return {"p50_ms": median(samples)}

    if name not in MAPS:
        return futures if name == "tiny" else latency

    pieces, jobs = MAPS[name]
    inputs, out = work.task(0)
    pools = [window.base for window in inputs]
    if name == "bulk-empty":
        pools = [fleet.empty(pools[0].shape, np.float32)]
        pools[0][:] = inputs[0].base
    windows = map(workloads.windows(pieces * out.size, tuple(pools), out.base), count())

    def maps(seconds: float) -> dict[str, float]:
        done, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            values, expected = next(windows)
            results = program.map(**{key: value.reshape(pieces * jobs, -1) for key, value in zip("xy", values)})["out"]
            for piece in zip(results.reshape(pieces, -1), expected.reshape(pieces, -1)):
                verify(*piece)
            done += pieces
        return {work.unit: done * work.units_per_task / (time.perf_counter() - start)}

    return maps


def first_result() -> None:
    with clfleet.connect() as fleet:
        x = np.arange(TINY, dtype=np.float32)
        verify(load(fleet, "saxpy")(x=x, y=x)["out"], 3 * x)
        print(time.perf_counter() - STARTED)


def cold() -> dict[str, float]:
    time.sleep(4)  # the last broker exits
    return {"first_result_s": float(subprocess.check_output([sys.executable, __file__, "first"]))}


def main() -> None:
    parser = argparse.ArgumentParser(prog="run clfleet", description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--seconds", type=float, default=3, help="length of a timed run")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs per measurement")
    args = parser.parse_args()
    if args.workload == "cold":
        runs = [cold() for _ in range(1 + args.repeats)][1:]
    else:
        with clfleet.connect(progress=False) as fleet:
            measure = measure_of(fleet, args.workload)
            for _ in range(2):  # the first pass may go entirely on start-up and compilation
                measure(args.seconds / 4)
            runs = [measure(args.seconds) for _ in range(args.repeats)]
    values = {key: [round(run[key], 3) for run in runs] for key in runs[0]}
    print(json.dumps({"peer": "clfleet", "workload": args.workload, **{key: median(v) for key, v in values.items()}, "runs": values}))


if __name__ == "__main__":
    first_result() if sys.argv[1:] == ["first"] else main()
