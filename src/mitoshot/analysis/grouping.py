"""Vectorised operations on groups of array elements."""

import numpy as np

from mitoshot.core.arrays import Array


def expand_counts(counts: Array) -> tuple[Array, Array]:
    """For groups of sizes `counts`, return each element's group index and offset in its group."""
    group_indices = np.repeat(np.arange(len(counts)), counts)
    return group_indices, np.arange(len(group_indices)) - (np.cumsum(counts) - counts)[
        group_indices
    ]


def find_group_starts(*keys: Array) -> Array:
    """Return the index at which each run of equal `keys` starts."""
    is_start = np.zeros(len(keys[0]), bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(is_start)
