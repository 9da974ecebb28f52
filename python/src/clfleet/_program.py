"""A loaded job file, and the ways to call it."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Literal

from ._connection import Connection
from ._errors import InvalidError
from ._futures import Sender
from ._loaded import Loaded, Portable
from ._protocol import Options, Order, Path, Results, encode
from ._request import Request
from ._run import Run, Status, status_of
from ._values import Columns, Value, Values


class Program:
    """A job file with its shared values, from `Fleet.load`. A call's own values replace shared ones of the same name.

    It can be pickled, or used after a fork. Each other process connects once, on first use.
    """

    def __init__(self, portable: Portable, options: Options) -> None:
        self._portable = portable
        self._options = options
        self._sender: Sender | None = None

    def __repr__(self) -> str:
        return f"<clfleet.Program {self._portable.name}>"

    def __reduce__(self) -> tuple[type[Program], tuple[Portable, Options]]:
        return Program, (self._portable, self._options)

    @property
    def _loaded(self) -> Loaded:
        return self._portable.loaded()

    @property
    def _connection(self) -> Connection:
        return self._portable.loaded().session.connection

    def __call__(self, /, **values: Value) -> Results:
        """Runs one job, and returns its outputs by name.

        >>> cost = fit(p=start)["cost"]
        """
        return self._call("call", self._values("set", values))

    def map(self, /, **values: Value) -> Results:
        """Runs a job for each item of the values' first axis, and stacks each output in that order.

        A lone number goes to every job. Outputs whose shapes differ come as a list.

        >>> costs = fit.map(p=population)["cost"]
        >>> peaks = find.map(frame="scan/*.tif", threshold=500)["peak"]
        """
        return self._call("map", self._values("each", values))

    def future(self, /, **values: Value) -> Future[Results]:
        """Starts one job, and returns once its values have been read. Calls close together share launches.

        >>> futures = [fit.future(p=p) for p in population]
        """
        if self._sender is None or self._sender.connection.ended:
            self._sender = Sender(self._connection, self._order("call"), self._loaded)
        return self._sender.call(values)

    def submit(self, /, each: Columns | Path | None = None, grid: Columns | None = None, **values: Value) -> Run:
        """Stores a run that stays, and returns without waiting for it.

        `each` is a table with a job in each row: a dict of columns, a DataFrame, or the path of a CSV file.
        `grid` multiplies the jobs by each of its lists. Other values go to every job.

        >>> run = fit.submit(each=samples, grid={"seed": range(8)})
        """
        given = self._sweep(each, grid, values)
        done = Request().wait(self._connection, given.into(self._order("submit")), given)
        return Run(self._loaded.session, done["run"], done["jobs"])

    def update(
        self, folder: Path, /, each: Columns | Path | None = None, grid: Columns | None = None, overwrite: bool = False, **values: Value
    ) -> Status:
        """Runs the jobs whose results a folder lacks, and writes its files, as `submit run --update` does.

        It takes the values that `submit` does. `overwrite` also replaces files that no run wrote, or that were edited.

        >>> status = correct.update("results", each={"frame": "scan/*.tif"}, dark="dark.tif")
        """
        given = self._sweep(each, grid, values)
        order = given.into(self._order("update"))
        order["path"], order["overwrite"] = encode(os.path.abspath(folder)), bool(overwrite)
        order["progress"] = self._loaded.session.shows_progress()
        request = Request()
        request.results(self._connection, order, given)
        done = request.done
        return status_of(done["status"])._replace(jobs=done["jobs"], done=done["jobs"], kept=done["count"])

    def watch(
        self,
        folder: Path,
        /,
        each: Columns | Path | None = None,
        grid: Columns | None = None,
        overwrite: bool = False,
        exit_when_idle: float | timedelta | None = None,
        on_update: Callable[[Status], object] | None = None,
        **values: Value,
    ) -> Status:
        """Updates a folder whenever the jobs' files change, as `submit run --watch` does.

        It ends as its last `update` would, once no file has changed for `exit_when_idle` seconds.
        Ctrl-C ends it too, and so does an exception in `on_update`, which is called after each update.

        >>> correct.watch("results", each={"frame": "scan/*.tif"}, dark="dark.tif", exit_when_idle=300, on_update=print)
        """
        idle = exit_when_idle.total_seconds() if isinstance(exit_when_idle, timedelta) else exit_when_idle
        if idle is not None and not 0 < idle < math.inf:
            raise ValueError("exit_when_idle must be a number of seconds above zero, or None")
        given = self._sweep(each, grid, values)
        order = given.into(self._order("watch"))
        order["path"], order["overwrite"], order["idle"] = encode(os.path.abspath(folder)), bool(overwrite), float(idle or 0)
        request, connection = Request(), self._connection
        number = order["id"] = connection.register(request)
        with closing(request.follow(connection, number, partial(connection.send_now, order, given.body), given)) as updates:
            for reply, _ in updates:
                if on_update:
                    on_update(status_of(reply["status"])._replace(kept=reply["count"]))
                connection.send({"op": "answer", "id": number})
        request.collector.finish(request.done)
        return status_of(request.done["status"])._replace(kept=request.done["count"])

    def options(
        self,
        *,
        transient: bool | None = None,
        queue: str | None = None,
        priority: Literal["high", "normal", "low"] | None = None,
        timeout: float | timedelta | None = None,
        id: str | None = None,
        in_place: bool | None = None,
        out: Path | None = None,
        profile: bool | None = None,
        alone: bool | None = None,
        sanitize: bool | None = None,
        tile: Mapping[str, int] | None = None,
    ) -> Program:
        """Returns the same program with some options changed.

        `transient` keeps jobs and results in memory, and ends them with the connection. It is the default of calls, maps and futures.
        `timeout` is in seconds. The others mean what the flags of `submit run` do.

        >>> urgent = fit.options(priority="high")
        >>> smooth = blur.options(tile={"d": 64})(vol=volume)["smooth"]
        """
        options = self._options.copy()
        if transient is not None:
            options["transient"] = bool(transient)
        if queue is not None:
            options["queue"] = str(queue)
        if priority is not None:
            options["priority"] = str(priority)
        if timeout is not None:
            options["timeout"] = timeout.total_seconds() if isinstance(timeout, timedelta) else float(timeout)
            if not 0 < options["timeout"] < math.inf:
                raise InvalidError("timeout must be a number of seconds above zero")
        if id is not None:
            options["id"] = str(id)
        if in_place is not None:
            options["in_place"] = bool(in_place)
        if out is not None:
            options["out"] = encode(os.path.abspath(out))
        if profile is not None:
            options["profile"] = bool(profile)
        if alone is not None:
            options["alone"] = bool(alone)
        if sanitize is not None:
            options["sanitize"] = bool(sanitize)
        if tile is not None:
            options["tile"] = _tile_sizes(tile)
        return Program(self._portable, options)

    def _order(self, op: str) -> Order:
        return {"op": op, "program": self._loaded.id, "options": self._options}

    def _values(self, mode: str, values: dict[str, Value]) -> Values:
        loaded = self._loaded
        given = Values(loaded.session.connection, loaded.inputs, loaded.params)
        for name, value in values.items():
            given.add(name, mode, value)
        return given

    def _sweep(self, each: Columns | Path | None, grid: Columns | None, values: dict[str, Value]) -> Values:
        given = self._values("set", values)
        if isinstance(each, (str, os.PathLike)):
            given.add("", "rows", each)
        elif each is not None:
            for name, column in each.items():
                given.add(str(name), "rows", column)
            if len(given.sent) == len(values):
                raise InvalidError("each has no columns")
        for name, column in () if grid is None else grid.items():
            given.add(str(name), "grid", column)
        return given

    def _call(self, op: str, values: Values) -> Results:
        order = values.into(self._order(op))
        order["progress"] = self._loaded.session.shows_progress()
        return Request().results(self._connection, order, values)


def _tile_sizes(tile: Mapping[str, int]) -> dict[str, int]:
    try:
        return {str(dimension): min(max(operator.index(size), -(2**53)), 2**53) for dimension, size in tile.items()}
    except (AttributeError, TypeError):
        raise InvalidError('tile takes dimensions with whole numbers, as in {"d": 64}') from None
