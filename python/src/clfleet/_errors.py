"""What can go wrong."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, overload

if TYPE_CHECKING:
    from ._protocol import Reply, Results


class Error(Exception):
    """The base of clfleet's errors."""


class InvalidError(Error, ValueError):
    """The job file, a value or an option is wrong, or there is no such run."""


class UnavailableError(Error):
    """The broker is out of reach or full, or a local run has no OpenCL device."""


class ClosedError(Error):
    """The connection was closed, has lost its child, or belongs to the process that this one was forked from."""


class Failure(NamedTuple):
    """Why a job has no result, and where it ran."""

    job: int
    code: str
    message: str
    worker: str
    device: str


class JobsFailed(Error):
    """Some jobs have no result.

    `failures` has a `Failure` for each, in order. `partial` has the results of the others: a
    failed job's row is zeros in a stack and None in a list, and reductions and tables leave it out.
    """

    def __init__(self, message: str, failures: Sequence[Failure], partial: Results) -> None:
        super().__init__(message, failures, partial)  # all three, so that it can be pickled
        self.failures = failures
        self.partial = partial

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        return f"JobsFailed({self.args[0]!r})"


class Failures(Sequence[Failure]):
    """Keeps failures as ranges, since a cancelled run may have a billion."""

    def __init__(self, ranges: Iterable[Reply]) -> None:
        self._ranges = sorted(ranges, key=lambda jobs: jobs["first"])
        self._starts = [0, *accumulate(jobs["count"] for jobs in self._ranges)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> Failure: ...
    @overload
    def __getitem__(self, index: slice) -> list[Failure]: ...
    def __getitem__(self, index: int | slice) -> Failure | list[Failure]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        index = range(len(self))[index]
        nth = bisect_right(self._starts, index) - 1
        jobs = self._ranges[nth]
        job = jobs["first"] + index - self._starts[nth]
        return Failure(job, jobs["code"], jobs.get("text", ""), jobs.get("worker", ""), jobs.get("device", ""))

    def __repr__(self) -> str:
        return repr(self[:10]) if len(self) <= 10 else f"{self[:10]!r} and {len(self) - 10:,} more"


def error_of(reply: Reply) -> Error:
    """Sorts an error as the exit codes of submit do. One without a code is the connection's own."""
    kinds = {0: ClosedError, 2: InvalidError, 3: UnavailableError}
    return kinds.get(reply.get("exit", 0), Error)(reply["text"])
