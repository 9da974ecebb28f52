"""Calls that do not wait. Those made close together travel as one order."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ._connection import Connection, say
from ._errors import ClosedError, Error, Failures, InvalidError, JobsFailed, error_of
from ._protocol import Array, Input, Order, Reply, Results, descr_of
from ._protocol import Value as Sent
from ._request import Request
from ._results import Collector, each_job, fresh
from ._values import INLINE, Value, Values

_SMALL = frozenset((np.ndarray, int, float, bool, np.int64, np.int32, np.float64, np.float32))
_ORDER_BYTES = 4 << 20
_cancelling = threading.Lock()

Signature = tuple[tuple[str, "np.dtype[np.generic]", tuple[int, ...]], ...]


class Future(concurrent.futures.Future[Results]):
    """Can be cancelled until its result has come."""

    sender: Sender  # which keeps the Fleet open
    batch: _Batch | None = None  # once it has been sent
    announced = False  # as cancelled, to whoever waits

    def cancel(self) -> bool:
        self._check_fork()
        if not super().cancel():
            return False
        with _cancelling:
            announced, self.announced = self.announced, True
        if not announced:
            self.set_running_or_notify_cancel()
            if batch := self.batch:
                batch.has_cancelled = True
                batch.stop_if_unwanted()
        return True

    def result(self, timeout: float | None = None) -> Results:
        self._check_fork()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._check_fork()
        return super().exception(timeout)

    def _check_fork(self) -> None:
        if self.sender.connection.forked and not self.done():
            self.sender.connection.check()

    def succeed(self, results: Results) -> None:
        self.batch = None  # which has the values and the results of other calls
        try:
            self.set_result(results)
        except concurrent.futures.InvalidStateError:
            return  # it was cancelled

    def fail(self, error: BaseException) -> None:
        self.batch = None
        with suppress(concurrent.futures.InvalidStateError):  # it was cancelled
            self.set_exception(error)


class _Calls(NamedTuple):
    """Calls whose values have the same names, types and shapes. They are few objects, which spares the garbage collector."""

    signature: Signature
    futures: list[Future]
    data: list[bytes]  # of each call's values in turn

    def part(self, first: int, end: int) -> _Calls:
        names = len(self.signature)
        return _Calls(self.signature, self.futures[first:end], self.data[first * names : end * names])


class Sender:
    """Makes the futures of one Program."""

    def __init__(self, connection: Connection, order: Order, loaded: object) -> None:
        self.connection = connection
        self._order = order
        self._loaded = loaded  # which the child needs while there are futures
        self._lock = threading.Lock()
        self._waiting: dict[Signature, _Calls] = {}  # for the sending thread

    def call(self, given: Mapping[str, Value]) -> Future:
        self.connection.check()
        future = Future()
        future.sender = self
        signature, data = [], []
        for name, value in given.items():
            array = np.asarray(value) if type(value) in _SMALL else None
            if array is None or array.nbytes > INLINE:
                return self._call_alone(future, given)
            signature.append((name, array.dtype, array.shape))
            data.append(array.tobytes())
        key = tuple(signature)
        with self._lock:
            calls = self._waiting.get(key)
            if calls is None:
                self.connection.send_with(self._send_waiting)
                calls = self._waiting[key] = _Calls(key, [], [])
            calls.data[len(calls.futures) * len(key) :] = data  # over those of a call that Ctrl-C cut short here
            calls.futures.append(future)
        self.connection.check()  # if it passes, the sending thread is yet to end
        return future

    def _call_alone(self, future: Future, given: Mapping[str, Value]) -> Future:
        """Returns once the child has read the values."""
        values = Values(self.connection)
        try:
            for name, value in given.items():
                values.add(name, "set", value)
        except Error as error:
            future.fail(error)
            return future
        caller = Request() if values.has_paths or values.pulled else None
        batch = _Batch(self, [future], values, caller)
        batch.id = self.connection.register(batch)
        order = values.into(self._order | {"id": batch.id, "taken": caller is not None})
        send = partial(self.connection.send, order, values.body)
        if caller is None:
            send()
        else:
            caller.await_end(self.connection, batch.id, send, values)
        return future

    def _send_waiting(self) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, {}
        for calls in waiting.values():
            size = sum(map(len, calls.data[: len(calls.signature)]))
            step = _ORDER_BYTES // (size + 64) + 1 if calls.signature else 1  # without a value, nothing would count the jobs
            for first in range(0, len(calls.futures), step):
                self._write(calls.part(first, min(first + step, len(calls.futures))))

    def resend(self, calls: _Calls) -> None:
        """Sends calls again in two halves, which finds a bad one among many in a few steps."""
        count = len(calls.futures)
        for half in calls.part(0, count // 2), calls.part(count // 2, count):
            self.connection.send_with(partial(self._write, half))
        try:
            self.connection.check()
        except ClosedError as error:
            for future in calls.futures:
                future.fail(error)

    def _write(self, calls: _Calls) -> None:
        batch = _Batch(self, calls.futures, calls)
        try:
            batch.id = self.connection.register(batch)
        except ClosedError as error:
            batch.take({"op": "error", "text": str(error)}, ())
            return
        count = len(calls.futures)
        op, mode, axis = ("call", "set", ()) if count == 1 else ("calls", "each", (count,))
        values: list[Sent] = []
        body: list[bytes] = []
        offset = 0
        for nth, (name, dtype, shape) in enumerate(calls.signature):
            array: Input = {"descr": descr_of(dtype), "shape": axis + shape, "offset": offset, "size": count * len(calls.data[nth])}
            values.append({"name": name, "mode": mode, "array": array})
            body += calls.data[nth :: len(calls.signature)]
            offset += array["size"]
        self.connection.write(self._order | {"op": op, "id": batch.id, "values": values}, body)
        batch.stop_if_unwanted()


class _Batch:
    """Receives the replies for the futures of one order."""

    def __init__(self, sender: Sender, futures: list[Future], values: _Calls | Values, caller: Request | None = None) -> None:
        """caller is a thread that reads the values, and waits until they are taken."""
        self.id = 0
        self.has_cancelled = False
        self._sender, self._futures, self._values, self._caller = sender, futures, values, caller
        self._wanted = 0  # no future before this one is
        self._lone = Collector() if len(futures) == 1 else None  # a lone call may have reductions and tables too
        for future in futures:
            future.batch = self
            if future.announced:
                self.has_cancelled = True

    def room(self, reply: Reply) -> Sequence[Array]:
        try:
            return fresh(reply)
        except MemoryError as error:
            self._sender.connection.deliver(partial(self._fail, error))
            return ()

    def take(self, reply: Reply, arrays: Sequence[Array]) -> None:
        if self._caller and reply["op"] in ("pull", "taken"):
            self._caller.take(reply, arrays)
            return
        if self._caller and reply["op"] == "error":
            self._caller.take({"op": "taken"}, ())
        self._sender.connection.deliver(partial(self._settle, reply, arrays))

    def _settle(self, reply: Reply, arrays: Sequence[Array]) -> None:
        match reply["op"]:
            case "say":
                say(reply["text"])
            case "error":
                error = error_of(reply)
                if isinstance(error, InvalidError) and isinstance(self._values, _Calls) and not self._lone:
                    self._sender.resend(self._values)  # the fault may be of one call alone
                else:
                    self._fail(error)
            case "done" if self._lone:
                self._finish_lone(self._lone, reply)
            case _ if self._lone:
                self._lone.take(reply, arrays)
            case "outputs":
                for future, results in zip(self._futures[reply["first"] : reply["first"] + reply["count"]], each_job(reply, arrays)):
                    future.succeed(results)
            case "failed":
                failures = Failures([reply | {"first": 0, "count": 1}])
                for future in self._futures[reply["first"] : reply["first"] + reply["count"]]:
                    future.fail(JobsFailed(f"{reply['code']}: {reply['text']}", failures, {}))
        self.stop_if_unwanted()

    def _finish_lone(self, collector: Collector, done: Reply) -> None:
        if "profile" in done:
            print(done["profile"])
        try:
            results = collector.finish(done)
        except JobsFailed as error:
            self._fail(error)
        else:
            self._futures[0].succeed(results)

    def _fail(self, error: BaseException) -> None:
        for future in self._futures:
            future.fail(error)

    def stop_if_unwanted(self) -> None:
        """Stops the order if all that is left of it has been cancelled."""
        if not self.has_cancelled:
            return
        for nth in range(self._wanted, len(self._futures)):
            if not self._futures[nth].done():
                self._wanted = nth
                return
        self._sender.connection.send({"op": "stop", "id": self.id})
