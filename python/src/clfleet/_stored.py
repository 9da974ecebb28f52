"""Finds the files of Zarr arrays and h5py datasets, where those surely have what the object would give."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    import h5py
    from zarr.types import AnyArray


class Place(NamedTuple):
    file: str
    key: str = ""


def place_of(array: object) -> Place | None:
    """Returns where an array lies, without reading its elements. A subclass has no place, since it may change them."""
    if type(array) is getattr(sys.modules.get("h5py"), "Dataset", None):
        return _in_hdf5(array)
    if type(array) is getattr(sys.modules.get("zarr"), "Array", None):
        return _in_zarr(cast("AnyArray", array))
    return None


def _in_hdf5(dataset: h5py.Dataset) -> Place | None:
    import h5py

    file, name = dataset.file, dataset.name  # behind an external link, they are the target's
    if not name or file.driver != "sec2" or file.id.get_intent() != h5py.h5f.ACC_RDONLY:
        return None
    if dataset.dtype.kind not in "biufcV" or dataset.dtype.shape or dataset.dtype.hasobject:
        return None
    # The child would look for these other files elsewhere.
    if dataset.external or (dataset.is_virtual and dataset.id.get_access_plist().get_virtual_prefix()):
        return None
    try:
        path = os.path.join(os.getcwd(), file.filename)
        same = os.path.samestat(os.stat(path), os.fstat(file.id.get_vfd_handle())) and file[name] == dataset
    except (OSError, KeyError):
        return None
    return Place(path, os.fsdecode(name.encode() if isinstance(name, str) else name)) if same else None


def _in_zarr(array: AnyArray) -> Place | None:
    import zarr

    store = array.store
    if type(store) is not getattr(zarr.storage, "LocalStore", None) or array.dtype.kind not in "biufcV":
        return None
    if not getattr(getattr(array, "config", None), "read_missing_chunks", True):
        return None
    try:
        path = os.path.join(os.getcwd(), cast("zarr.storage.LocalStore", store).root, array.path)
        stored = zarr.open_array(zarr.storage.LocalStore(path, read_only=True), mode="r")
    except (OSError, ValueError):
        return None
    # The object keeps the metadata that it was opened with. As text, NaN equals itself.
    return Place(path.rstrip("/")) if repr(stored.metadata.to_dict()) == repr(array.metadata.to_dict()) else None
