"""Run OpenCL job files on this machine, or on a fleet of workers.

>>> import clfleet
>>> with clfleet.connect() as fleet:
...     fit = fleet.load("fit.yaml", t=t, y=y)
...     costs = fit.map(p=population)["cost"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._connect import connect
from ._errors import ClosedError, Error, Failure, InvalidError, JobsFailed, UnavailableError

if TYPE_CHECKING:
    from ._fleet import Fleet
    from ._program import Program
    from ._protocol import Results
    from ._results import Table
    from ._run import Run, Status

__all__ = [
    "ClosedError",
    "Error",
    "Failure",
    "Fleet",
    "InvalidError",
    "JobsFailed",
    "Program",
    "Results",
    "Run",
    "Status",
    "Table",
    "UnavailableError",
    "connect",
]

# These need NumPy, and are imported when they are first used.
_MODULES = {"Fleet": "_fleet", "Program": "_program", "Results": "_protocol", "Table": "_results", "Run": "_run", "Status": "_run"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
