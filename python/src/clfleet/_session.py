"""What a Fleet shares with its programs and runs."""

from __future__ import annotations

import weakref

from ._child import Child
from ._connection import Connection
from ._progress import can_show
from ._protocol import CONNECTING
from ._request import Request


class Session:
    """A connection that has reached the broker. It closes when the last Fleet, Program, Run or Future that has it goes."""

    def __init__(self, child: Child) -> None:
        self.settings = child.settings
        connecting = Request()
        self.connection = Connection(child, connecting)
        self.close = weakref.finalize(self, self.connection.close)
        try:
            connecting.await_end(self.connection, CONNECTING, lambda: None)
        except BaseException:
            self.connection.kill()
            self.close()
            raise

    def shows_progress(self) -> bool:
        return self.settings.progress and can_show()
