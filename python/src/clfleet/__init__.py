"""Run OpenCL job files on this machine, or on a fleet of workers.

>>> import clfleet
>>> with clfleet.connect() as fleet:
...     fit = fleet.load("fit.yaml", t=t, y=y)
...     costs = fit.map(p=population)["cost"]
"""

from ._errors import ClosedError, Error, Failure, InvalidError, JobsFailed, UnavailableError
from ._fleet import Fleet, connect
from ._program import Program
from ._results import Results, Table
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
