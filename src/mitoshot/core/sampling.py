"""Subsampling of `range(total)`. Each function returns at most `count` indices."""

import numpy as np


def sample_evenly(total: int, count: int) -> list[int]:
    """Return evenly spaced indices, including the first and the last."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist()


def sample_midpoints(total: int, count: int) -> list[int]:
    """Return the midpoints of `count` equal intervals."""
    count = min(count, total)
    return [(2 * interval + 1) * total // (2 * count) for interval in range(count)]
