"""Python's values as an order has them. Whether they suit the job file is for the child to say."""

from __future__ import annotations

import math
import os
from collections.abc import Container, Iterable, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ._errors import InvalidError
from ._memory import Mappings, block_of
from ._protocol import Array, Input, Order, Path, Reply, descr_of, encode
from ._protocol import Value as Sent

INLINE = 256 << 10
"""The bytes up to which an array goes with its order. The child pulls a larger one."""


@runtime_checkable
class Sliced(Protocol):
    """An array that is read a part at a time, such as one of h5py, Zarr or Dask."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    def __getitem__(self, items: slice, /) -> ArrayLike: ...


class Columns(Protocol):
    """A dict or a DataFrame."""

    def items(self) -> Iterable[tuple[object, Value]]: ...


Value: TypeAlias = "ArrayLike | Sliced | Path | Sequence[ArrayLike | Sliced | Path]"


class Stack:
    """Arrays of one shape and type, as one array, without a copy."""

    def __init__(self, arrays: Sequence[Sliced]) -> None:
        self.arrays = arrays
        self.shape = (len(arrays), *arrays[0].shape)
        self.dtype = arrays[0].dtype

    def __getitem__(self, items: slice) -> Array:
        return np.array([array[:] if array.shape else array for array in self.arrays[items]], self.dtype)


class Values:
    """The values of one order."""

    def __init__(self, owner: object, inputs: Container[str] = (), params: Container[str] = ()) -> None:
        self.sent: list[Sent] = []
        self.body: list[bytes] = []
        self.has_paths = False
        self._owner, self._inputs, self._params = owner, inputs, params
        self._size = 0
        self.pulled: list[Sliced] = []
        self._lent: list[Array] = []  # so that they outlast the request

    def into(self, order: Order) -> Order:
        order["values"] = self.sent
        if self.has_paths:
            order["folder"] = encode(os.getcwd())
        return order

    def add(self, name: str, mode: str, value: Value) -> None:
        """Adds what a name is given. In the mode "each", a lone number is the same for all jobs."""
        sent: Sent = {"name": name, "mode": mode}
        swept = mode != "set"
        if isinstance(value, (str, os.PathLike)):
            sent["text"] = self._text(value)
        elif swept and isinstance(value, range) and value and value.step == 1 and name in self._params:
            sent["text"] = encode(f"{value[0]}..{value[-1]}")
        elif swept and (items := _items(value, name in self._inputs)):
            self._add_items(sent, items)
        else:
            array = _sliced(name, value)
            if mode == "each" and not array.shape:
                sent["mode"] = "set"
            sent["array"] = self._array(array)
        self.sent.append(sent)

    def _text(self, text: Path) -> str:
        self.has_paths = True
        return encode(text)

    def _add_items(self, sent: Sent, items: Sequence[object]) -> None:
        name = sent["name"]
        if any(map(_is_text, items)):
            cells = [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]
            if any("\0" in cell for cell in cells):
                raise InvalidError(f"{name} has text with a NUL character")
            sent["cells"] = self._text("\0".join(cells) + "\0")
            return
        arrays = [_sliced(name, item) for item in items]
        first = arrays[0]
        if all(array.shape == first.shape and array.dtype == first.dtype for array in arrays):
            sent["array"] = self._array(Stack(arrays))
        elif not any(array.shape for array in arrays):
            sent["array"] = self._array(_sliced(name, items))
        else:
            sent["arrays"] = [self._array(array) for array in arrays]

    def _array(self, array: Sliced) -> Input:
        shape = tuple(map(int, array.shape))
        size = math.prod(shape) * array.dtype.itemsize
        sent: Input = {"descr": descr_of(array.dtype), "shape": shape, "size": size}
        if size <= INLINE or not shape:
            sent["offset"] = self._size
            self.body.append(_read(array, slice(None)).tobytes())
            self._size += size
        elif isinstance(array, np.ndarray) and array.flags.c_contiguous and (block := block_of(array)) and block.owner is self._owner:
            sent["memory"], sent["offset"] = block.request, array.ctypes.data - block.address
            self._lent.append(array)
        else:
            self.pulled.append(array)
            sent["pull"] = len(self.pulled)
            chunks = getattr(array, "chunks", None)
            if isinstance(chunks, tuple) and isinstance(chunks[0], int):
                sent["chunk"] = chunks[0]
        return sent

    def read(self, pull: Reply) -> bytes:
        """Returns the items of an array's first axis that the child asks for."""
        return _read(self.pulled[pull["pull"] - 1], slice(pull["first"], pull["first"] + pull["count"])).tobytes()

    def copy(self, pull: Reply, mappings: Mappings) -> None:
        """Is read, into the shared memory that the child has named."""
        array, items = self.pulled[pull["pull"] - 1], slice(pull["first"], pull["first"] + pull["count"])
        try:
            copy = mappings.array(pull["memory"], (pull["count"], *array.shape[1:]), array.dtype)
        except FileNotFoundError:
            return  # the request has ended, and its next reply says why
        if isinstance(array, Stack):
            for i, item in enumerate(array.arrays[items]):
                copy[i] = _read(item, slice(None))
        else:
            copy[...] = _read(array, items)


def _items(value: object, is_input: bool) -> Sequence[object]:
    """Returns the items of a list that may not be all numbers, or else nothing."""
    if isinstance(value, (list, tuple)):
        return value if is_input or not all(isinstance(item, (int, float, np.number)) for item in value) else ()
    if isinstance(value, Iterable) and len(getattr(value, "shape", ())) == 1:
        kind = getattr(getattr(value, "dtype", None), "kind", "f")
        return list(value) if kind not in "biufcV" else ()
    return ()


def _is_text(item: object) -> bool:
    """Reports whether an item of a list is a path, or a cell such as a name or a date."""
    return isinstance(item, (str, np.datetime64)) or not (isinstance(item, (list, tuple, int, float, complex)) or hasattr(item, "shape"))


def _sliced(name: str, value: object) -> Sliced:
    if type(value) is np.ndarray:
        return value
    # The slices of a pandas Series may go by its labels.
    if isinstance(getattr(value, "dtype", None), np.dtype) and isinstance(value, Sliced) and value.shape and not hasattr(value, "iloc"):
        return value
    try:
        array = np.asarray(value)
        # NumPy makes floats of a list that has integers on both sides of 2**63, and loses their last digits.
        rounded = isinstance(value, (list, tuple, range)) and array.dtype == float and array.max(initial=0) >= 2.0**63
        if rounded and all(isinstance(item, int) and item >= 0 for item in np.asarray(value, object).flat):
            return np.asarray(value, np.uint64)
    except ValueError as error:
        raise InvalidError(f"{name}: {error}") from None
    return array


def _read(array: Sliced, items: slice) -> Array:
    if not array.shape:
        return np.asarray(array)
    part = np.asarray(array[items], array.dtype)
    shape = (len(range(array.shape[0])[items]), *array.shape[1:])
    if part.shape != shape:
        raise InvalidError(f"a slice of a {type(array).__name__} has the shape {part.shape}, where {shape} is due")
    return part
