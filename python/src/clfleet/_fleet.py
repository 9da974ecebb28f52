"""The connection that a user holds."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from ._child import Child
from ._loaded import Loaded, Portable
from ._memory import Block
from ._program import Program
from ._protocol import Array, Order, Path, encode
from ._request import Request
from ._run import Run
from ._session import Session
from ._values import Value, Values

if TYPE_CHECKING:
    from typing_extensions import Self


class Fleet:
    """A connection, from `connect`. It is safe to use from many threads."""

    def __init__(self, child: Child) -> None:
        self._session = Session(child)
        self._connection = self._session.connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        """Ends calls and futures that are not done, and transient runs. Runs from `submit` stay."""
        self._session.close()

    def load(self, job: Path | Mapping[str, object], /, **shared: Value) -> Program:
        """Checks a job file, or a dict with its keys. The shared values are read now, and go to all of its jobs.

        >>> fit = fleet.load("fit.yaml", t=t, y=y)
        """
        values = Values(self._connection)
        for name, value in shared.items():
            values.add(name, "set", value)
        order: Order = values.into({"op": "load", "folder": encode(os.getcwd())})
        if isinstance(job, Mapping):
            order["job"] = json.dumps(dict(job), ensure_ascii=False, default=lambda value: bool(value) if isinstance(value, np.bool_) else str(value))
        else:
            order["path"] = encode(job)
        return Program(Portable.of(Loaded(self._session, Request().wait(self._connection, order, values))), {})

    def run(self, id: str) -> Run:
        """Returns a stored run, whoever submitted it."""
        status = Request().wait(self._connection, {"op": "status", "run": str(id)})["status"]
        return Run(self._session, status["run"], status["jobs"])

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """Returns an array that this machine's workers read where it lies, in transient calls.

        It must therefore not change while a future or a run that was given it is unfinished.

        >>> frames = fleet.empty((100, 2048, 2048), "uint16")
        """
        like = np.broadcast_to(np.empty((), dtype), shape)  # which checks both, and takes no memory
        if like.nbytes == 0 or like.dtype.hasobject:
            return np.empty(shape, dtype)
        done = Request().wait(self._connection, {"op": "empty", "size": like.nbytes})
        if "memory" not in done:
            return np.empty(shape, dtype)
        block = Block.of(done["memory"], like.nbytes, self._connection, done["id"])
        weakref.finalize(block, self._connection.send, {"op": "free", "id": done["id"]})
        return np.ndarray(like.shape, like.dtype, block)
