"""Runs that stay."""

from __future__ import annotations

import html
import os
from collections.abc import Iterator
from typing import NamedTuple

from ._errors import Error
from ._protocol import Options, Order, Path, Results, RunStatus, encode
from ._request import Iteration, Request
from ._results import each_job
from ._session import Session


class Status(NamedTuple):
    """How far a run has come."""

    run: str
    name: str
    queue: str
    priority: str
    state: str
    """One of queued, running, waiting, succeeded, failed and cancelled."""
    jobs: int
    done: int
    failed: int
    cancelled: int
    rate: float = 0.0
    """Jobs a second."""
    left: float = 0.0
    """Seconds."""
    waiting: str = ""
    """Why the run is not moving."""
    reason: str = ""
    """Why it was stopped early."""
    kept: int = 0
    """Of the jobs that are done, those that `Program.update` found in its folder."""
    slurm: str = ""
    """What has been asked of Slurm for the run's queue, and what went wrong with that."""

    def _repr_html_(self) -> str:
        cells = {
            name: f"{value:,.0f}" if isinstance(value, (int, float)) else value
            for name, value in self._asdict().items()
            if value or name in ("done", "failed")
        }
        head = "".join(f"<th>{name}</th>" for name in cells)
        row = "".join(f"<td>{html.escape(cell)}</td>" for cell in cells.values())
        return f"<table><thead><tr>{head}</tr></thead><tbody><tr>{row}</tr></tbody></table>"


def status_of(s: RunStatus) -> Status:
    return Status(
        s["run"], s["name"], s["queue"], s["priority"], s["state"], s["jobs"], s["done"], s["failed"], s["cancelled"],
        s.get("rate", 0.0), s.get("left_ns", 0) / 1e9, s.get("waiting", ""), s.get("reason", ""),
        slurm=s.get("slurm", ""),
    )


class Run:
    """A run, from `Program.submit` or `Fleet.run`. Ctrl-C stops a wait for it, and leaves it going."""

    def __init__(self, session: Session, id: str, jobs: int) -> None:
        self.id = id
        self._session = session
        self._connection = session.connection
        self._jobs = jobs

    def __repr__(self) -> str:
        return f"<clfleet.Run {self.id}>"

    def _repr_html_(self) -> str | None:
        try:
            return self.status()._repr_html_()
        except Error:
            return None  # the notebook then shows the plain repr

    def __len__(self) -> int:
        return self._jobs

    def __iter__(self) -> Iterator[tuple[int, Results]]:
        """Yields each job's number and outputs as they finish. If any failed, `JobsFailed` follows the last.

        >>> for job, outputs in run: ...
        """
        request = Iteration()
        for reply, arrays in request.outputs(self._connection, self._order("iterate")):
            yield from enumerate(each_job(reply, arrays), reply["first"])
        request.collector.finish(request.done)

    def result(self) -> Results:
        """Waits for the run, and returns what `Program.map` would."""
        return Request().results(self._connection, self._order("result"))

    def save(self, folder: Path | None = None, *, overwrite: bool = False) -> None:
        """Waits for the run, and writes its outputs as `submit get` does. A run in place has its `out` as the default."""
        order = self._order("save")
        order["overwrite"] = bool(overwrite)
        if folder is not None:
            order["path"] = encode(os.path.abspath(folder))
        Request().results(self._connection, order)

    def status(self) -> Status:
        return status_of(Request().wait(self._connection, self._order("status"))["status"])

    def replay(self, *, failed: bool = False, alone: bool = False, queue: str = "", id: str = "") -> Run:
        """Stores a new run with the same jobs, and returns without waiting for it.

        With `failed` it runs only the failed and cancelled jobs, and has this run's other results.
        Its `save` then completes this run's folder. The rest mean what the flags of `submit` do.

        >>> again = fleet.run("nightly").replay(failed=True)
        """
        options: Options = {"alone": bool(alone), "queue": str(queue), "id": str(id)}
        done = Request().wait(self._connection, self._order("replay") | {"failed": bool(failed), "options": options})
        return Run(self._session, done["run"], done["jobs"])

    def cancel(self) -> None:
        """Stops the run, and keeps the results that it has."""
        Request().wait(self._connection, self._order("cancel"))

    def delete(self) -> None:
        """Stops the run, and frees its storage."""
        Request().wait(self._connection, self._order("delete"))

    def _order(self, op: str) -> Order:
        return {"op": op, "run": self.id, "progress": self._session.shows_progress()}
