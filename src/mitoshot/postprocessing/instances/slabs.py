"""Concatenation of the ids of slabs that were separated independently."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple
from mitoshot.postprocessing.instances.fragments import ID_DTYPE


class CountedIds(LazyArray, Protocol):
    """Ids from 1 to `count`. Each read returns a new array."""

    @property
    def count(self) -> int: ...


@dataclass(frozen=True)
class StackedIds:
    """Slabs concatenated along z, with ids offset by the object count of the preceding slabs."""

    slabs: tuple[CountedIds, ...]
    dtype: np.dtype[Any] = field(default=ID_DTYPE, init=False)

    @property
    def shape(self) -> Triple:
        return (sum(slab.shape[0] for slab in self.slabs), *self.slabs[0].shape[1:])

    def read(self, box: Box) -> Array:
        parts = []
        z = id_offset = 0
        for slab in self.slabs:
            slab_box = box.move((-z, 0, 0)).clip(Box.of(slab.shape))
            if slab_box.shape[0]:
                ids = slab.read(slab_box)
                parts.append(np.add(ids, id_offset, out=ids, where=ids != 0) if id_offset else ids)
            z, id_offset = z + slab.shape[0], id_offset + slab.count
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def find_slab_limits(depth: int, discontinuities: frozenset[int]) -> list[tuple[int, int]]:
    """Return the (start, stop) of each range of slices between z discontinuities."""
    return list(pairwise(sorted({0, depth} | {z for z in discontinuities if 0 < z < depth})))
