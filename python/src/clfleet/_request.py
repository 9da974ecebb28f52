"""A request that a thread waits for."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from queue import SimpleQueue

from ._connection import Connection, Task, say
from ._errors import error_of
from ._progress import Bar
from ._protocol import Array, Order, Reply, Results
from ._results import Collector, fresh
from ._values import Values

Event = tuple[Reply, Sequence[Array]]


class Request:
    """Hands replies to the thread that waits. That thread also reads the values and draws the bar."""

    def __init__(self) -> None:
        self.collector = Collector()
        self.done: Reply = {}
        self._events: SimpleQueue[Event | MemoryError] = SimpleQueue()

    def room(self, reply: Reply) -> Sequence[Array]:
        try:
            return self._allocate(reply)
        except (MemoryError, ValueError) as error:
            self._events.put(MemoryError(f"{error}; loop over a run, or save it, to get results that do not fit"))
            return ()

    def _allocate(self, reply: Reply) -> Sequence[Array]:
        return self.collector.room(reply)

    def take(self, reply: Reply, arrays: Sequence[Array]) -> None:
        if reply["op"] in ("outputs", "whole", "failed"):
            self.collector.take(reply, arrays)
        else:
            self._events.put((reply, arrays))

    def wait(self, connection: Connection, order: Order, values: Values | None = None) -> Reply:
        """Sends the order, and returns its last reply."""
        request = order["id"] = connection.register(self)
        return self.await_end(connection, request, partial(connection.send_now, order, values.body if values else ()), values)

    def results(self, connection: Connection, order: Order, values: Values | None = None) -> Results:
        return self.collector.finish(self.wait(connection, order, values))

    def await_end(self, connection: Connection, request: int, start: Task, values: Values | None = None) -> Reply:
        """Is wait, for a request that has its id."""
        for _ in self.follow(connection, request, start, values):
            pass
        return self.done

    def follow(self, connection: Connection, request: int, start: Task, values: Values | None = None) -> Generator[Event, None, None]:
        """Yields the replies that it does not deal with itself. Any exception, and so Ctrl-C, stops the request."""
        bar = Bar()
        try:
            start()
            while not self.done:
                if connection.forked:
                    connection.check()
                event = self._events.get()
                if isinstance(event, MemoryError):
                    raise event
                reply = event[0]
                match reply["op"]:
                    case "done" | "taken":
                        self.done = reply
                    case "error":
                        raise error_of(reply)
                    case "pull" if values:
                        connection.send_now({"op": "answer", "id": request}, values.answer(reply, connection.mappings))
                    case "pause":
                        connection.send({"op": "answer", "id": request})
                    case "progress":
                        bar.show(reply["count"], reply["jobs"])
                    case "say":
                        bar.make_way()
                        say(reply["text"])
                    case _:
                        yield event
        except BaseException:
            connection.send({"op": "stop", "id": request})
            raise
        finally:
            bar.close()
        if "profile" in self.done:
            print(self.done["profile"])


class Iteration(Request):
    """Hands over each reply's outputs as they come."""

    def outputs(self, connection: Connection, order: Order) -> Iterator[Event]:
        request = order["id"] = connection.register(self)
        return self.follow(connection, request, partial(connection.send, order))

    def _allocate(self, reply: Reply) -> Sequence[Array]:
        return fresh(reply)

    def take(self, reply: Reply, arrays: Sequence[Array]) -> None:
        if reply["op"] == "outputs":
            self._events.put((reply, arrays))
        else:
            super().take(reply, arrays)
