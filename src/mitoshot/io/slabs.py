"""Caching slabs of slices, so that slice reads do not decompress deep chunks repeatedly."""

import uuid
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple, choose_read_depth
from mitoshot.io.cache import CACHE_BYTES, get_or_decode


@dataclass(frozen=True)
class _SlabCachedArray:
    """Reads `depth` slices at a time. `cache_id` is unique to one opening of the file."""

    array: LazyArray
    depth: int
    cache_id: str

    @property
    def shape(self) -> Triple:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def read(self, box: Box) -> Array:
        if not 0 < box.shape[0] < self.depth:
            return self.array.read(box)
        out = np.empty(box.shape, self.dtype)
        aligned_box = box.snap((self.depth, 1, 1)).clip(Box.of(self.shape))
        for slab in aligned_box.split((self.depth, *self.shape[1:])):
            byte_count = prod(slab.shape) * self.dtype.itemsize
            data = get_or_decode((self.cache_id, slab), byte_count, partial(self.array.read, slab))
            overlap = slab.clip(box)
            out[overlap.within(box)] = data[overlap.within(slab)]
        return out


def cache_slabs(array: LazyArray, chunk_depth: int) -> LazyArray:
    """Wrap `array` to cache slabs, each of at most half the cache size."""
    max_depth = CACHE_BYTES // 2 // (prod(array.shape[1:]) * array.dtype.itemsize)
    depth = choose_read_depth(chunk_depth, max_depth)
    return _SlabCachedArray(array, depth, uuid.uuid4().hex) if depth > 1 else array
