"""The threads that speak with the child.

Ctrl-C goes to the main thread, and must never cut a frame in two. So that thread reads none, and writes only
those that a buffer takes whole. What Ctrl-C leaves there goes before the next frame.
"""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from io import BufferedIOBase, BufferedReader, BufferedWriter, FileIO
from itertools import count
from queue import SimpleQueue
from typing import Protocol

import numpy as np

from ._child import Child
from ._errors import ClosedError
from ._memory import KEPT_BYTES, MEMORY_SHARE, Mappings, spares
from ._protocol import CONNECTING, PROTOCOL, Array, Order, Reply

_PREFIX = struct.Struct("<QQ")  # the lengths of a frame's head and body
_BUFFER = 1 << 20
_SMALL_FRAME = 64 << 10
_HELLO_SECONDS = 30
_EXIT_SECONDS = 20
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

Task = Callable[[], object]


class Receiver(Protocol):
    """Takes the replies to one request, in the reading thread."""

    def room(self, reply: Reply) -> Sequence[Array]:
        """Returns the arrays that the reply's body is to be read into."""

    def take(self, reply: Reply, arrays: Sequence[Array]) -> None: ...


class Connection:
    def __init__(self, child: Child, connecting: Receiver) -> None:
        """connecting hears whether the child has reached the broker."""
        self.mappings = Mappings()
        self.forked = False
        self._program = child.program
        self._ids = count(CONNECTING + 1)
        self._lock = threading.Lock()  # guards the next two
        self._receivers = {CONNECTING: connecting}
        self._ending = ""  # why no more requests are taken
        self._sending: SimpleQueue[Task | None] = SimpleQueue()
        self._unsent: list[None] = []  # counts its unfinished tasks, without a lock
        self._delivering: SimpleQueue[Task | None] = SimpleQueue()

        self._socket, self._child = child.socket, child.process
        self._out = BufferedWriter(FileIO(os.dup(self._socket.fileno()), "w"), _SMALL_FRAME)
        _connections().add(self)
        duties = self._read, partial(self._work, self._sending), partial(self._work, self._delivering)
        self._threads = [threading.Thread(target=duty, name="clfleet", daemon=True) for duty in duties]
        for thread in self._threads:
            thread.start()

    @property
    def ended(self) -> bool:
        return bool(self._ending)

    def check(self) -> None:
        if self._ending:
            raise ClosedError(self._ending)

    def register(self, receiver: Receiver) -> int:
        """Returns the id for a new request, whose receiver is sure to get "done" or "error"."""
        self.check()  # after a fork, the lock may be held for ever
        with self._lock:
            self.check()
            request = next(self._ids)
            self._receivers[request] = receiver
        return request

    def send(self, order: Order, body: Sequence[bytes] = ()) -> None:
        """Sends a frame soon. It takes no lock, so a finalizer may call it."""
        self.send_with(partial(self.write, order, body))

    def send_now(self, order: Order, body: Sequence[bytes] = ()) -> None:
        """Is send, but writes a small frame itself if none is ahead of it, which spares a wake-up."""
        frame = _frame(order, body)
        if len(frame) < _SMALL_FRAME and not self._unsent:
            self._write(frame)
        else:
            self.send_with(partial(self._write, frame))

    def send_with(self, task: Task) -> None:
        """Runs a task in the sending thread, where it may call write."""
        self._unsent.append(None)
        self._sending.put(partial(self._send, task))

    def _send(self, task: Task) -> None:
        try:
            task()
        finally:
            self._unsent.pop()

    def deliver(self, task: Task) -> None:
        """Runs a task in a thread that may wait for the user's code."""
        self._delivering.put(task)

    def write(self, order: Order, body: Sequence[bytes] = ()) -> None:
        self._write(_frame(order, body))

    def _write(self, frame: bytes) -> None:
        try:
            self._out.write(frame)
            self._out.flush()
        except (ConnectionError, ValueError):
            return  # the reading thread finds that the child has gone, or has closed the file

    def kill(self) -> None:
        self._child.kill()

    def close(self) -> None:
        if self.forked:
            return
        self._ending = self._ending or "the connection is closed"
        self.send({"op": "close"})
        if threading.current_thread() in self._threads:
            return  # from a finalizer or a callback, which would wait for itself
        reader = self._threads[0]
        reader.join(_EXIT_SECONDS)
        self.kill()  # if it has not ended by now
        for thread in self._threads:
            thread.join()

    def _work(self, tasks: SimpleQueue[Task | None]) -> None:
        while task := tasks.get():
            try:
                task()
            except BaseException:  # noqa: BLE001
                traceback.print_exc()
                self.kill()  # which ends the waits for what the task left undone
            del task  # it may be all that keeps a Fleet open

    def _read(self) -> None:
        why = ""
        try:
            with BufferedReader(FileIO(self._socket.fileno(), closefd=False), 64 << 10) as stream:
                why = self._greet(stream)
                while not why:
                    self._read_frame(stream)
        except (EOFError, OSError):
            pass
        finally:
            self._end(why)

    def _greet(self, stream: BufferedIOBase) -> str:
        """Returns what is wrong with the child, if anything is."""
        giving_up = threading.Timer(_HELLO_SECONDS, self._socket.shutdown, [socket.SHUT_RDWR])
        giving_up.start()
        try:
            size, _ = _PREFIX.unpack(stream.read(_PREFIX.size))
            hello: Reply = json.loads(stream.read(size if size < _BUFFER else 0))
            if hello["protocol"] == PROTOCOL:
                self.mappings.most_bytes = spares.most_bytes = min(hello["memory_limit"] // MEMORY_SHARE, KEPT_BYTES)
                return ""
            problem = f"is version {hello['text']}, and speaks protocol {hello['protocol']} where this package speaks {PROTOCOL}"
        except (struct.error, ValueError, LookupError, TypeError, OSError):
            problem = "does not answer as `submit serve` does"
        finally:
            giving_up.cancel()
        self.kill()
        return f"{self._program} {problem}; install the package and the command from one release"

    def _read_frame(self, stream: BufferedIOBase) -> None:
        prefix = stream.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size:
            raise EOFError
        head_size, left = _PREFIX.unpack(prefix)
        head = stream.read(head_size)
        if len(head) < head_size:
            raise EOFError
        reply: Reply = json.loads(head.decode())
        receiver = self._receivers.get(reply["id"])
        arrays = receiver.room(reply) if receiver and "arrays" in reply else ()
        for output, array in zip(reply.get("arrays", ()), arrays):
            if "memory" not in output:
                left -= _read_into(stream, array)
        while left:  # nobody wants it
            left -= _read_into(stream, np.empty(min(left, _BUFFER), np.uint8))
        if any("memory" in output for output in reply.get("arrays", ())):
            reply = self._copy_shared(reply, arrays)
        if reply["op"] in ("done", "error"):
            self._receivers.pop(reply["id"], None)
        if receiver:
            receiver.take(reply, arrays)
        elif reply["op"] == "say":
            self.deliver(partial(say, reply["text"]))
        elif reply["op"] == "unmap":
            self._free_memory()

    def _copy_shared(self, reply: Reply, arrays: Sequence[Array]) -> Reply:
        """Fills the arrays whose bytes lie in shared memory. It returns the reply, or an error in its place."""
        try:
            for output, array in zip(reply["arrays"], arrays):
                if "memory" in output:
                    self.mappings.copy(array, self.mappings.array(output["memory"], array.shape, array.dtype))
        except OSError as error:
            self.send({"op": "stop", "id": reply["id"]})
            return {"op": "error", "id": reply["id"], "exit": 1, "text": f"a result cannot be read: {error}"}
        self.send({"op": "copied", "id": reply["id"]})
        return reply

    def _free_memory(self) -> None:
        self.mappings.clear()
        spares.clear()

    def _end(self, why: str) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        code = self._child.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
        with self._lock:
            self._ending = self._ending or why or f"`submit serve` {how}; stored runs go on, so connect again"
            receivers, self._receivers = self._receivers, {}
        for request, receiver in receivers.items():
            receiver.take({"op": "error", "id": request, "text": self._ending}, ())
        self._free_memory()
        self._sending.put(None)
        self._threads[1].join()
        self._delivering.put(None)
        with suppress(OSError):
            self._out.close()
        self._socket.close()

    def _leave(self) -> None:
        """In a forked process, lets go of the socket, so that the child still ends with the parent."""
        self.forked = True
        self._ending = "the connection belongs to the process that this one was forked from; call clfleet.connect() here"
        self._out.raw.close()  # without what is in its buffer
        self._socket.close()


def _frame(order: Order, body: Sequence[bytes]) -> bytes:
    head = _encode(order).encode()
    return b"".join((_PREFIX.pack(len(head), sum(map(len, body))), head, *body))


def _read_into(stream: BufferedIOBase, array: Array) -> int:
    if stream.readinto(array) < array.nbytes:
        raise EOFError
    return array.nbytes


def say(text: str) -> None:
    with suppress(OSError, ValueError):  # there is nowhere to say it
        print(text, end="", file=sys.stderr, flush=True)


@cache
def _connections() -> weakref.WeakSet[Connection]:
    connections: weakref.WeakSet[Connection] = weakref.WeakSet()

    def leave() -> None:
        for connection in connections:
            connection._leave()

    os.register_at_fork(after_in_child=leave)
    return connections
