"""The heads of frames. cmd/submit/internal/serve/protocol.go is the other end, and describes the fields."""

from __future__ import annotations

import ast
import base64
import os
from functools import lru_cache
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

PROTOCOL = 3
CONNECTING = 1  # the id of the request that the start of the child stands for

Array: TypeAlias = "np.ndarray[tuple[int, ...], np.dtype[np.generic]]"
Path: TypeAlias = str | os.PathLike[str]
Results: TypeAlias = dict[str, Any]
"""Outputs by name. The job file decides whether each is an array, a list of arrays or a `Table`."""


class Options(TypedDict, total=False):
    transient: bool
    queue: str
    priority: str
    timeout: float
    id: str
    profile: bool
    alone: bool
    sanitize: bool
    in_place: bool
    out: str
    tile: dict[str, int]


class Input(TypedDict, total=False):
    descr: str
    shape: tuple[int, ...]
    size: int
    memory: int
    offset: int
    pull: int
    chunk: int
    file: str
    key: str


class Value(TypedDict, total=False):
    name: str
    mode: str
    text: str
    cells: str
    array: Input
    arrays: list[Input]


class Order(TypedDict, total=False):
    op: str
    id: int
    folder: str
    path: str
    job: str
    program: int
    options: Options
    values: list[Value]
    run: str
    size: int
    idle: float
    progress: bool
    taken: bool
    pickled: bool
    overwrite: bool
    failed: bool


class Mapped(TypedDict):
    path: str
    offset: int


class Output(TypedDict, total=False):
    name: str
    descr: str
    shape: list[int]
    listed: bool
    texts: bool
    memory: Mapped


class RunStatus(TypedDict, total=False):
    run: str
    name: str
    queue: str
    priority: str
    state: str
    jobs: int
    done: int
    failed: int
    cancelled: int
    rate: float
    left_ns: int
    waiting: str
    reason: str
    slurm: str


class Reply(TypedDict, total=False):
    op: str
    id: int
    text: str
    code: str
    exit: int
    first: int
    count: int
    jobs: int
    single: bool
    arrays: list[Output]
    table: str
    worker: str
    device: str
    pull: int
    memory: Mapped
    protocol: int
    memory_limit: int
    inputs: list[str]
    params: list[str]
    run: str
    status: RunStatus
    profile: str


def encode(text: Path) -> str:
    """Returns a path or other text as Go reads bytes from JSON, since a file's name need not be UTF-8."""
    return base64.b64encode(os.fsencode(text)).decode()


@lru_cache
def descr_of(dtype: np.dtype[np.generic]) -> str:
    return repr(dtype_to_descr(dtype))


@lru_cache
def dtype_of(descr: str) -> np.dtype[np.generic]:
    return descr_to_dtype(ast.literal_eval(descr))
