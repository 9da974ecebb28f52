"""Python's values as an order has them. Whether they suit the job file is for the child to say."""

from __future__ import annotations

import array as pyarray
import math
import os
from collections.abc import Container, Iterable, Sequence
from typing import Protocol, TypeAlias, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ._errors import InvalidError
from ._memory import Mappings, block_of
from ._protocol import Array, Input, Order, Path, Reply, descr_of, encode
from ._protocol import Value as Sent
from ._stored import place_of

INLINE = 256 << 10
"""The bytes up to which an array goes with its order. The child pulls a larger one."""

_WHOLE_DOUBLES = 2**53
"""Up to here, every integer is a float64 too."""


@runtime_checkable
class Sliced(Protocol):
    """An array that is read a part at a time, such as one of h5py, Zarr or Dask.

    Its parts may have another dtype than it declares, as those of a scaled FITS or NIfTI file do.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[np.generic]: ...
    def __getitem__(self, items: slice, /) -> ArrayLike: ...


class Columns(Protocol):
    """A dict or a DataFrame."""

    def items(self) -> Iterable[tuple[object, Value]]: ...


Value: TypeAlias = "ArrayLike | Sliced | Path | Sequence[ArrayLike | Sliced | Path]"


class _Parts:
    """One array, or several of one shape as if they were stacked, to be read a part at a time."""

    def __init__(self, name: str, arrays: Sequence[Sliced], stacked: bool) -> None:
        self.name, self.arrays, self.stacked = name, arrays, stacked
        self.shape = tuple(map(int, (len(arrays), *arrays[0].shape) if stacked else arrays[0].shape))

    def read(self, items: slice) -> Array:
        """Returns some items of the first axis, in the dtype that they come in."""
        if self.stacked:
            return _join(self.name, [_read(self.name, array, slice(None)) for array in self.arrays[items]])
        return _read(self.name, self.arrays[0], items)


class Values:
    """The values of one order."""

    def __init__(self, owner: object, inputs: Container[str] = (), params: Container[str] = ()) -> None:
        self.sent: list[Sent] = []
        self.body: list[bytes] = []
        self.has_paths = False
        self._owner, self._inputs, self._params = owner, inputs, params
        self._size = 0
        self.pulled: list[tuple[_Parts, np.dtype[np.generic]]] = []  # with the dtype that the child expects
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
        elif swept and (items := self._items(name, mode, value)):
            self._add_items(sent, items)
        else:
            array = _sliced(name, value)
            if mode == "each" and not array.shape:
                sent["mode"] = "set"
            if swept and name not in self._inputs and len(array.shape) == 1:
                array = _read(name, array, slice(None))  # a param's values have one type
            sent["array"] = self._array(_Parts(name, [array], stacked=False), referable=True)
        self.sent.append(sent)

    def _text(self, text: Path) -> str:
        self.has_paths = True
        return encode(text)

    def _items(self, name: str, mode: str, value: object) -> Sequence[object]:
        """Returns the items of a list, or of a column that is not an array of numbers, or else nothing."""
        if _is_list(value):
            return value
        if not isinstance(value, Iterable) or len(getattr(value, "shape", ())) != 1:
            return ()
        carried = mode == "rows" and name not in self._inputs and name not in self._params
        if carried and (missing := _missing(value)).any():
            return ["" if absent else item for item, absent in zip(value, missing)]
        _check_present(name, value)
        kind = getattr(getattr(value, "dtype", None), "kind", "f")
        if kind in "biufcV":
            return ()
        return value.tolist() if hasattr(value, "iloc") and hasattr(value, "tolist") else list(value)  # pandas iterates slowly

    def _add_items(self, sent: Sent, items: Sequence[object]) -> None:
        name = sent["name"]
        numbers = _are_numbers(items)
        if numbers:
            as_text = name not in self._inputs and _lack_a_dtype(items)
        else:
            as_text = any(map(_is_text, items))
        if as_text:
            cells = [item if type(item) is str else _cell(name, item, numbers or name in self._params) for item in items]
            if any("\0" in cell for cell in cells):
                raise InvalidError(f"{name} has text with a NUL character")
            sent["cells"] = self._text("\0".join(cells) + "\0")
            return
        arrays = [] if numbers else [_sliced(name, item) for item in items]
        if not any(array.shape for array in arrays):
            sent["array"] = self._array(_Parts(name, [_join(name, items)], stacked=False))
        elif len({(tuple(array.shape), _dtype(name, array)) for array in arrays}) == 1:
            sent["array"] = self._array(_Parts(name, arrays, stacked=True))
        else:
            sent["arrays"] = [self._array(_Parts(name, [array], stacked=False)) for array in arrays]

    def _array(self, parts: _Parts, referable: bool = False) -> Input:
        first, shape = parts.arrays[0], parts.shape
        if math.prod(shape) * first.dtype.itemsize <= INLINE or not shape:
            whole = parts.read(slice(None))
            self.body.append(whole.tobytes())
            self._size += whole.nbytes
            return {"descr": descr_of(whole.dtype), "shape": shape, "size": whole.nbytes, "offset": self._size - whole.nbytes}
        lone = not parts.stacked
        place = place_of(first) if lone and referable else None
        dtype = first.dtype if place else _dtype(parts.name, first)
        sent: Input = {"descr": descr_of(dtype), "shape": shape, "size": math.prod(shape) * dtype.itemsize}
        if place:
            sent["file"], sent["key"] = self._text(place.file), encode(place.key)
        if lone and isinstance(first, np.ndarray) and first.flags.c_contiguous and (block := block_of(first)) and block.owner is self._owner:
            sent["memory"], sent["offset"] = block.request, first.ctypes.data - block.address
            self._lent.append(first)
            return sent
        self.pulled.append((parts, dtype))
        sent["pull"] = len(self.pulled)
        chunks = getattr(first, "chunks", None)
        if lone and isinstance(chunks, tuple) and isinstance(chunks[0], int):
            sent["chunk"] = chunks[0]
        return sent

    def answer(self, pull: Reply, mappings: Mappings) -> list[bytes]:
        """Returns the items that the child asks for, after a line with their type, unless they can go into the shared memory that it names."""
        parts, dtype = self.pulled[pull["pull"] - 1]
        items = slice(pull["first"], pull["first"] + pull["count"])
        # Each array of a stack is copied once, straight to its place.
        read = [_read(parts.name, array, slice(None)) for array in parts.arrays[items]] if parts.stacked else [parts.read(items)]
        if "memory" not in pull or any(array.dtype != dtype for array in read):
            joined = _join(parts.name, read) if parts.stacked else read[0]
            return [f"{descr_of(joined.dtype)}\n".encode(), joined.tobytes()]
        try:
            copy = mappings.array(pull["memory"], (len(read), *read[0].shape), dtype)
        except FileNotFoundError:
            return []  # the request has ended, and its next reply says why
        for i, array in enumerate(read):
            mappings.copy(copy[i, ...], array)
        return []


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    """Reports whether a value is a sequence whose items each have a type of their own."""
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes, bytearray, memoryview, pyarray.array)) and not hasattr(value, "dtype")


def _are_numbers(items: Sequence[object]) -> bool:
    return all(issubclass(kind, (int, float, np.number, np.bool_)) for kind in set(map(type, items)))


def _lack_a_dtype(numbers: Sequence[object]) -> bool:
    """Reports whether some numbers have integers that are too large for the dtype that NumPy would pick."""
    return np.asarray(numbers).dtype.kind in "fO" and any(isinstance(n, (int, np.integer)) and abs(int(n)) > _WHOLE_DOUBLES for n in numbers)


def _is_text(item: object) -> bool:
    """Reports whether an item of a list is a path, or a cell such as a name or a date."""
    return isinstance(item, (str, np.datetime64)) or not (hasattr(item, "shape") or isinstance(item, (int, float, complex)) or _is_list(item))


def _cell(name: str, item: object, is_number: bool) -> str:
    """Returns an item of a list as text that reads back as the same value."""
    _check_present(name, item)
    if isinstance(item, os.PathLike):
        return str(os.fspath(item))
    if isinstance(item, (bool, np.bool_)) and is_number:
        return str(int(item))
    return str(item.tolist() if isinstance(item, (np.floating, np.ndarray)) and is_number else item)


def _missing(value: object) -> Array:
    """Says which items of a column of pandas have no value. In one with a dtype of NumPy's, NaN is a value."""
    if hasattr(value, "isna") and hasattr(value, "dtype") and not isinstance(value.dtype, np.dtype):
        return np.asarray(value.isna())
    return np.zeros(0, bool)


def _check_present(name: str, value: object) -> None:
    """Refuses a value with gaps, whose places NumPy would fill without a word."""
    if isinstance(value, np.ma.MaskedArray) and np.frombuffer(np.ma.getmask(value).tobytes(), bool).any():
        raise InvalidError(f"{name} has masked values; say what stands for them with .filled(value), as in .filled(np.nan)")
    if _missing(value).any():
        raise InvalidError(f"{name} has missing values; say what stands for them with .fillna(value)")


def _sliced(name: str, value: object) -> Sliced:
    """Returns a value as an array, without reading one that can be read in parts."""
    # The slices of a pandas Series may go by its labels.
    lazy = not isinstance(value, np.ndarray) and isinstance(getattr(value, "dtype", None), np.dtype) and not hasattr(value, "iloc")
    return value if lazy and isinstance(value, Sliced) and value.shape else _whole(name, value)


def _whole(name: str, value: object) -> Array:
    """Is np.asarray, except that it refuses where that would change a value."""
    if type(value) is np.ndarray:
        return value
    if _is_list(value):
        return _join(name, value)
    if hasattr(value, "iloc") and hasattr(value, "columns") and hasattr(value, "items") and len(value.columns):
        return _join(name, [column for _, column in value.items()]).T
    _check_present(name, value)
    try:
        array = np.asanyarray(value, getattr(getattr(value, "dtype", None), "numpy_dtype", None))  # which a nullable column has
    except ValueError as error:
        raise InvalidError(f"{name}: {error}") from None
    _check_present(name, array)
    return np.asarray(array)


def _join(name: str, items: Sequence[object]) -> Array:
    """Returns the items of a list as one array. Integers stay integers if a 64-bit type holds them all, and none is rounded."""
    dtypes: set[np.dtype[np.generic]]
    if _are_numbers(items):
        dtypes = {np.dtype(kind) for kind in set(map(type, items))}
    else:
        items = arrays = [_read(name, _sliced(name, item), slice(None)) for item in items]
        dtypes = {array.dtype for array in arrays}
    if len(dtypes) > 1 and any(dtype.kind == "V" for dtype in dtypes):
        raise InvalidError(f"{name} has records of different dtypes")
    try:
        joined: Array = np.asarray(items)
    except ValueError as error:
        raise InvalidError(f"{name}: {error}") from None
    integers = [dtype.kind in "biu" for dtype in dtypes]
    if joined.dtype.kind not in "fc" or not any(integers) or not (all(integers) or (np.abs(joined) >= _WHOLE_DOUBLES).any()):
        return joined
    exact = np.array([np.asarray(item).tolist() for item in items], object)
    for limits in (np.iinfo(np.int64), np.iinfo(np.uint64)) if all(integers) else ():
        if limits.min <= exact.min(initial=0) and exact.max(initial=0) <= limits.max:
            return exact.astype(limits.dtype)
    rounded = exact[(exact != joined.astype(object)) & ~np.isnan(joined)]
    if rounded.size:
        raise InvalidError(f"{name}: no dtype holds all its numbers, and {rounded[0]} would lose digits as a float; make an array of the dtype that you mean")
    return joined


def _dtype(name: str, array: Sliced) -> np.dtype[np.generic]:
    """Returns the dtype that an array's first item comes in."""
    return array.dtype if isinstance(array, np.ndarray) else _read(name, array, slice(0, 1)).dtype


def _read(name: str, array: Sliced, items: slice) -> Array:
    if not array.shape:
        return _whole(name, array)
    part = _whole(name, array[items])
    shape = (len(range(array.shape[0])[items]), *array.shape[1:])
    if part.shape != shape:
        raise InvalidError(f"{name}: a slice of a {type(array).__name__} has the shape {part.shape}, where {shape} is due")
    return part
