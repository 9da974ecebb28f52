"""The process that a connection starts."""

from __future__ import annotations

import os
import re
import shutil
import site
import socket
import subprocess
import sys
from typing import NamedTuple

from ._errors import UnavailableError

PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def find_submit() -> str:
    # A wheel's commands go to a bin that `pip install --target` puts among the packages,
    # and any other install at the start of PREFIX/lib/python3.N/site-packages or HOME/lib/python.
    prefixes = [PACKAGES, *re.findall(r"^(.*/)lib(?:64)?/(?:[^/]+/\w+-packages|python)$", PACKAGES)]
    folders = [os.path.join(prefix, "bin") for prefix in prefixes] + os.get_exec_path()
    found = shutil.which("submit", path=os.pathsep.join(folders))
    if found is None:
        raise UnavailableError("the command submit is not on the PATH; install clfleet's wheel, or give connect its command")
    return found


def environment() -> dict[str, str]:
    """Python's variables, and where it has its packages. The process's own may differ: OpenCL's loader cuts one short."""
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    folders = [os.environ.get("CLFLEET_LIBRARY_PATH"), PACKAGES, sys.prefix, *user, *site.getsitepackages()]
    return {**os.environ, "CLFLEET_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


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
                command = [program, "serve", *settings.flags]
                self.process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment())
            except OSError as error:
                self.socket.close()
                raise UnavailableError(f"cannot start {program}: {error.strerror}") from None
