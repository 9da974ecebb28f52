"""The progress bar of a long call."""

from __future__ import annotations

import os
import shutil
import sys
import time
from typing import TYPE_CHECKING

from ._connection import say

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

_WIDTH = 20


def can_show() -> bool:
    """Reports whether there is a notebook or a terminal to draw in."""
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb")


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class Bar:
    """Shows nothing before the first call of show, and leaves nothing behind."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._on_line = False
        self._display: DisplayHandle | None = None

    def show(self, settled: int, jobs: int) -> None:
        jobs = max(jobs, settled, 1)
        rate = settled / (time.monotonic() - self._began)
        text = f"{settled:,} of {jobs:,} jobs"
        if settled:
            text += f", {rate:,.{0 if rate > 10 else 2}f} a second, {(jobs - settled) / rate:,.0f} s left"
        if _in_notebook():
            self._show_html(f'<progress value="{settled}" max="{jobs}"></progress> {text}')
            return
        line = f"|{'#' * (_WIDTH * settled // jobs):{_WIDTH}}| {text}"
        say(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
        self._on_line = True

    def _show_html(self, html: str) -> None:
        from IPython.display import DisplayHandle

        content = {"text/html": html, "text/plain": ""}
        if self._display:
            self._display.update(content, raw=True)
        else:
            self._display = DisplayHandle()
            self._display.display(content, raw=True)

    def make_way(self) -> None:
        """Clears a terminal's line for other text."""
        if self._on_line:
            say("\r\x1b[K")
            self._on_line = False

    def close(self) -> None:
        self.make_way()
        if self._display:
            self._show_html("")
