"""Compressed 2D masks, small enough to keep one for each slice and to send to workers."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box


class PackedMask(NamedTuple):
    """The mask of `box`, whose z is 0, as deflated rows of bits."""

    box: Box
    data: bytes

    @classmethod
    def create(cls, mask: Array, box: Box) -> PackedMask:
        return cls(box.plane(0), zlib.compress(np.packbits(mask, axis=1).tobytes()))

    def read(self, box: Box) -> Array:
        """Return the (y, x) mask of `box`, which must lie inside this one."""
        _, rows, columns = box.within(self.box)
        packed = np.frombuffer(zlib.decompress(self.data), np.uint8).reshape(self.box.shape[1], -1)
        return np.unpackbits(packed[rows], axis=1, count=columns.stop)[:, columns].view(bool)


def read_packed_masks(tiles: Sequence[PackedMask], box: Box) -> Array | None:
    """Return the (y, x) mask of `box` from disjoint `tiles`; None if it is empty."""
    plane, mask = box.plane(0), np.zeros(box.shape[1:], bool)
    for tile in tiles:
        if 0 not in (overlap := plane.clip(tile.box)).shape:
            mask[overlap.within(plane)[1:]] = tile.read(overlap)
    return mask if mask.any() else None
