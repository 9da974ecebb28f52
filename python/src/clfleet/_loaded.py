"""A job file with its shared values, which any process can load into a child of its own."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from ._child import Child, Settings
from ._errors import Error
from ._protocol import Reply
from ._request import Request
from ._session import Session
from ._values import Values

_KEPT = 16
"""So many unpickled programs stay loaded between the tasks that bring them."""


class Loaded:
    """What one child holds of a job file."""

    def __init__(self, session: Session, done: Reply) -> None:
        self.session = session
        self.id = done["id"]
        self.name = done["text"]
        self.inputs = frozenset(done.get("inputs", ()))
        self.params = frozenset(done.get("params", ()))
        weakref.finalize(self, session.connection.send, {"op": "free", "id": self.id})


class Portable:
    """Gives the `Loaded` of whichever process it is in. Programs that differ in their options share it."""

    def __init__(self, token: bytes, name: str, settings: Settings, *, original: Loaded | None = None, pickled: bytes = b"") -> None:
        self.name = name
        self._token = token  # tells it from all others, in any process
        self._settings = settings
        self._original = original  # from Fleet.load, in the process that called that
        self._copy: Loaded | None = None
        self._pickled = pickled
        _process().known[token] = self

    @classmethod
    def of(cls, loaded: Loaded) -> Portable:
        return cls(os.urandom(16), loaded.name, loaded.session.settings, original=loaded)

    def __reduce__(self) -> tuple[Callable[..., Portable], tuple[bytes, str, Settings, bytes]]:
        return _unpickle, (self._token, self.name, self._settings, self.pickled())

    def loaded(self) -> Loaded:
        original = self._original
        if original and not (original.session.connection.forked and self._pickled):
            return original
        process = _process()
        with process.lock:
            if self._copy is None or self._copy.session.connection.ended:
                session = process.session(self._settings)
                values = Values(session.connection)
                values.body.append(self._pickled)
                self._copy = Loaded(session, Request().wait(session.connection, {"op": "load", "pickled": True}, values))
            return self._copy

    def pickled(self) -> bytes:
        """Returns the child's own copy, since the files and arrays that it was made of may have changed."""
        if self._original and not self._pickled:
            reply = Request().results(self._original.session.connection, {"op": "pickle", "program": self._original.id})
            self._pickled = reply["pickled"].tobytes()
        return self._pickled

    def is_closed(self) -> bool:
        """Reports whether its Fleet, in this process, has been closed."""
        return self._original is not None and self._original.session.connection.ended and not self._original.session.connection.forked


def _unpickle(token: bytes, name: str, settings: Settings, pickled: bytes) -> Portable:
    process = _process()
    portable = process.known.get(token)
    if portable is None or portable.is_closed():
        portable = Portable(token, name, settings, pickled=pickled)
        process.recent.append(portable)
    return portable


class _Process:
    """What the programs of one process share."""

    def __init__(self) -> None:
        self.known: weakref.WeakValueDictionary[bytes, Portable] = weakref.WeakValueDictionary()
        self.recent: deque[Portable] = deque(maxlen=_KEPT)
        self.lock = threading.Lock()  # is held while a program is loaded
        self._sessions: dict[Settings, Session] = {}
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def session(self, settings: Settings) -> Session:
        session = self._sessions.get(settings)
        if session is None or session.connection.ended:
            session = self._sessions[settings] = Session(Child(settings))
        return session

    def _before_fork(self) -> None:
        """Fetches what the new process could no longer ask for."""
        for reference in self.known.valuerefs():
            if portable := reference():
                with suppress(Error):  # its Fleet is closed, there as here
                    portable.pickled()

    def _after_fork(self) -> None:
        self.lock = threading.Lock()  # the thread that held it is not here


@cache
def _process() -> _Process:
    return _Process()
