"""Results as arrays, lists and tables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ._errors import Failures, JobsFailed
from ._memory import spares
from ._protocol import Array, Output, Reply, Results, dtype_of

if TYPE_CHECKING:
    import pandas


class Table(dict[str, Array]):
    """A table output: an array for each column, in order."""

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(self)


def _empty(output: Output, *jobs: int) -> Array:
    # Results that come through shared memory are followed by an "unmap", which clears the spares.
    empty = spares.empty if "memory" in output else np.empty
    return empty((*jobs, *output["shape"]), dtype_of(output["descr"]))


def fresh(reply: Reply) -> list[Array]:
    """Returns new arrays for a reply's body."""
    jobs = () if reply.get("single") else (reply["count"],)
    return [_empty(output, *jobs) for output in reply["arrays"]]


def each_job(reply: Reply, arrays: Sequence[Array]) -> Iterator[Results]:
    """Yields the results of a reply's jobs. None keeps the memory of the others."""
    names = [output["name"] for output in reply.get("arrays", ())]
    if reply.get("single"):
        yield dict(zip(names, arrays))
    elif reply["count"] == 1:
        yield {name: array[0, ...] for name, array in zip(names, arrays)}
    else:
        for job in range(reply["count"]):
            yield {name: array[job, ...].copy() for name, array in zip(names, arrays)}


class _Stack:
    """One output of all jobs. Those that have the shape of the first to come are read straight into their rows."""

    def __init__(self, output: Output, jobs: int) -> None:
        self._jobs = jobs
        self._whole = _empty(output, 0 if output.get("listed") else jobs)
        self._even = not output.get("listed")
        self._parts: list[tuple[int, Array]] = []

    def room(self, output: Output, first: int, count: int) -> Array:
        shape, dtype = tuple(output["shape"]), dtype_of(output["descr"])
        self._even = self._even and shape == self._whole.shape[1:] and dtype == self._whole.dtype
        part = self._whole[first : first + count] if self._even else np.empty((count, *shape), dtype)
        self._parts.append((first, part))
        return part

    def finish(self, failed: Sequence[Reply]) -> Array | list[Array | None]:
        if self._even:
            for jobs in failed:
                self._whole[jobs["first"] :][: jobs["count"]] = np.zeros((), self._whole.dtype)
            return self._whole
        rows: list[Array | None] = [None] * self._jobs
        for first, part in self._parts:
            for job in range(len(part)):
                rows[first + job] = part[job, ...].copy() if part.base is self._whole else part[job, ...]
        return rows


class Collector:
    """Makes the results of a whole request of its replies."""

    def __init__(self) -> None:
        self._results: Results = {}
        self._stacks: dict[str, _Stack] = {}
        self._failed: list[Reply] = []

    def room(self, reply: Reply) -> list[Array]:
        if reply.get("single"):
            return fresh(reply)
        arrays = []
        for output in reply["arrays"]:
            if output["name"] not in self._stacks:
                self._stacks[output["name"]] = _Stack(output, reply["jobs"])
            arrays.append(self._stacks[output["name"]].room(output, reply["first"], reply["count"]))
        return arrays

    def take(self, reply: Reply, arrays: Sequence[Array]) -> None:
        if reply["op"] == "failed":
            self._failed.append(reply)
        elif reply.get("single"):
            into = self._results.setdefault(reply["table"], Table()) if "table" in reply else self._results
            for output, array in zip(reply.get("arrays", ()), arrays):
                into[output["name"]] = _texts(array) if output.get("texts") else array

    def finish(self, done: Reply) -> Results:
        results = {name: stack.finish(self._failed) for name, stack in self._stacks.items()} | self._results
        if self._failed:
            raise JobsFailed(done["text"].rstrip(), Failures(self._failed), results)
        return results


def _texts(cells: Array) -> Array:
    return np.array(os.fsdecode(cells.tobytes()).split("\0")[:-1], object)
