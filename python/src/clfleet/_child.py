"""The process that a connection starts."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from typing import NamedTuple

from ._errors import UnavailableError


def find_submit() -> str:
    # A wheel's commands go to PREFIX/bin, and this file to PREFIX/lib/python3.N/site-packages/clfleet.
    installed = os.path.normpath(os.path.join(__file__, "../../../../../bin"))
    found = shutil.which("submit", path=os.pathsep.join([installed, *os.get_exec_path()]))
    if found is None:
        raise UnavailableError("the command submit is not on the PATH; install clfleet's wheel, or give connect its command")
    return found


class Settings(NamedTuple):
    """What `connect` was given. Another process connects with the same."""

    command: str | None
    flags: tuple[str, ...]
    progress: bool


class Child:
    """A `submit serve`, which ends when its socket is closed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.program = program = settings.command or find_submit()
        self.socket, theirs = socket.socketpair()
        with theirs:
            for end in self.socket, theirs:
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            try:
                self.process = subprocess.Popen([program, "serve", *settings.flags], stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
            except OSError as error:
                self.socket.close()
                raise UnavailableError(f"cannot start {program}: {error.strerror}") from None
