"""The start of a connection. It imports little, so that the child is soon on its way."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._errors import UnavailableError

if TYPE_CHECKING:
    from ._fleet import Fleet
    from ._protocol import Path


def connect(
    server: str | None = None,
    *,
    join: Path | None = None,
    home: Path | None = None,
    spool: Path | None = None,
    device: str | Sequence[str] = (),
    progress: bool = True,
    command: Path | None = None,
) -> Fleet:
    """Finds the broker as `submit` does. With none configured it starts one, and works on this machine's devices.

    `server`, `join`, `home`, `spool` and `device` are the flags of `submit`, whose variables count too.
    `progress=False` turns the bars off. `command` is the `submit` to start, if not the one that came with the package.

    >>> with clfleet.connect() as fleet: ...
    """
    flags = [("server", server), ("join", join), ("home", home), ("spool", spool)]
    flags += [("device", one) for one in ([device] if isinstance(device, str) else device)]
    arguments = [f"--{name}={os.fspath(value)}" for name, value in flags if value is not None]
    child = Child(os.fspath(command or _find_submit()), arguments)
    from ._fleet import Fleet  # NumPy is imported while the child starts

    return Fleet(child, progress)


def _find_submit() -> str:
    # A wheel's commands go to PREFIX/bin, and this file to PREFIX/lib/python3.N/site-packages/clfleet.
    installed = os.path.normpath(os.path.join(__file__, "../../../../../bin"))
    found = shutil.which("submit", path=os.pathsep.join([installed, *os.get_exec_path()]))
    if found is None:
        raise UnavailableError("the command submit is not on the PATH; install clfleet's wheel, or give connect its command")
    return found


class Child:
    """A `submit serve`, which ends when its socket is closed."""

    def __init__(self, program: str, arguments: Sequence[str]) -> None:
        self.program = program
        self.socket, theirs = socket.socketpair()
        with theirs:
            for end in self.socket, theirs:
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            try:
                self.process = subprocess.Popen([program, "serve", *arguments], stdin=theirs.fileno(), stdout=subprocess.DEVNULL)
            except OSError as error:
                self.socket.close()
                raise UnavailableError(f"cannot start {program}: {error.strerror}") from None
