"""The start of a connection. It imports little, so that the child is soon on its way."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._child import Child, Settings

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
    paths = {"join": join, "home": home, "spool": spool}  # another process may have another working folder
    flags = [f"--{name}={path and os.path.abspath(path)}" for name, path in paths.items() if path is not None]
    flags += [f"--device={one}" for one in ([device] if isinstance(device, str) else device)]
    if server is not None:
        flags.append(f"--server={server}")
    if command and os.path.dirname(command):
        command = os.path.abspath(command)
    child = Child(Settings(os.fspath(command) if command else None, tuple(flags), progress))
    from ._fleet import Fleet  # NumPy is imported while the child starts

    return Fleet(child)
