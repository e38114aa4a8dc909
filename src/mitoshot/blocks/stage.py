"""Stages (arrays computed block by block) and the choice of block shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt, prod
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple, ceil_div, to_triple


@dataclass(frozen=True)
class Stage:
    """An array to be computed block by block.

    `compute(box)` returns the voxels of `box` as (z, y, x) or (channel, z, y, x). The value of a
    voxel must not depend on `box`, so that every partition gives the same array.
    """

    shape: Triple
    dtype: np.dtype[Any]
    block: Triple
    compute: Callable[[Box], Array]

    @property
    def boxes(self) -> list[Box]:
        return list(Box.of(self.shape).split(self.block))


@dataclass(frozen=True)
class WithHalo:
    """The `compute` of a stage whose `function` has a receptive radius of `halo`.

    `function` receives one block of each source, clipped to the array bounds.
    """

    function: Callable[..., Array]
    sources: tuple[LazyArray, ...]
    halo: Triple

    def __call__(self, box: Box) -> Array:
        padded_box = box.grow(self.halo).clip(Box.of(self.sources[0].shape))
        result = self.function(*(source.read(padded_box) for source in self.sources))
        return result[(..., *box.within(padded_box))]


def fit_block(
    shape: Triple,
    voxels: float,
    *,
    depth: int,
    halo: Triple = (0, 0, 0),
    grid: Triple = (1, 1, 1),
) -> Triple:
    """Choose a block shape aligned to `grid`, of about `voxels` voxels including `halo`.

    Blocks are at max_length `depth` slices deep. Slices are not tiled if they fit, which avoids
    recomputing halos. A block is never narrower than `halo`, even if it then exceeds `voxels`.
    """
    depth = min(depth, shape[0])
    area = max(int(voxels) // min(depth + 2 * halo[0], shape[0]), 1)
    if prod(shape[1:]) <= area:
        rows, columns = shape[1:]
    else:
        side = isqrt(area)
        max_width = shape[2] if shape[2] <= side else max(side, area // shape[1])
        rows, columns = (
            length if length <= limit else max(limit - 2 * margin, margin, 1)
            for length, limit, margin in zip(
                shape[1:], (area // max_width, max_width), halo[1:], strict=True
            )
        )
    return to_triple(
        _balance_block_length(length, max_length, step)
        for length, max_length, step in zip(shape, (depth, rows, columns), grid, strict=True)
    )


def _balance_block_length(length: int, max_length: int, step: int) -> int:
    """Return a multiple of `step` that divides `length` into nearly equal blocks."""
    step_count = ceil_div(length, step)
    block_count = 1 if max_length >= length else ceil_div(step_count, max(max_length // step, 1))
    return ceil_div(step_count, block_count) * step
