"""The start of a connection. It imports little, so that the child is soon on its way."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._child import Child, find_submit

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
    child = Child(os.fspath(command or find_submit()), arguments)
    from ._fleet import Fleet  # NumPy is imported while the child starts

    return Fleet(child, progress)
