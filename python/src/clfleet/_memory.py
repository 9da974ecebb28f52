"""Shared memory, which the child makes and this process maps."""

from __future__ import annotations

import mmap
import os

import numpy as np

from ._protocol import Array, Mapped


class Block(mmap.mmap):
    """Its mapping lasts as long as any array in it does."""

    owner: object = None  # the connection, for a block of Fleet.empty
    request = 0  # that made it
    address = 0

    @classmethod
    def of(cls, memory: Mapped) -> Block:
        file = os.open(memory["path"], os.O_RDWR)
        try:
            block = cls(file, memory["size"], offset=memory["offset"])
        finally:
            os.close(file)
        block.address = np.frombuffer(block, np.uint8).ctypes.data
        return block


def block_of(array: Array) -> Block | None:
    """Returns the block that an array lies in, if it does."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, Block) else None


class Mappings:
    """The blocks that values are copied into. The child uses each again and again."""

    def __init__(self) -> None:
        self._blocks: dict[str, Block] = {}

    def get(self, memory: Mapped) -> Block:
        block = self._blocks.get(memory["path"])
        if block is None:
            block = self._blocks[memory["path"]] = Block.of(memory)
        return block

    def drop(self, memory: Mapped) -> None:
        self._blocks.pop(memory["path"], None)

    def clear(self) -> None:
        self._blocks.clear()
