"""Formatting of numbers, column names and slice names for display."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import isfinite

import numpy as np

from mitoshot.core.dataset import Dataset

_UNITS = {
    "um": "µm",
    "um2": "µm²",
    "um3": "µm³",
    "px": "px",
    "px2": "px²",
    "voxels": "voxels",
}
_DISPLAY_WORDS = {"iou": "IoU", "f1": "F1", "sd": "SD", "feret": "Feret"}
_MAX_RANGE_COUNT = 60


def format_number(value: float) -> str:
    """Format with three significant digits, or every integer digit; NaN gives ""."""
    if not isfinite(value):
        return ""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def format_heading(column: str) -> str:
    """`volume_um3` becomes "Volume (µm³)"."""
    match = re.fullmatch(rf"(.+?)(_per)?_({'|'.join(_UNITS)})", column)
    text = " ".join(
        _DISPLAY_WORDS.get(word, word) for word in (match[1] if match else column).split("_")
    )
    unit = f" ({'per ' if match[2] else ''}{_UNITS[match[3]]})" if match else ""
    return text[:1].upper() + text[1:] + unit


def get_slice_names(images: Dataset) -> list[str]:
    """Return a name for each slice. Among several stacks, it includes the stack's."""
    return [
        f"{volume.name}/{volume.slice_name(z)}"
        if images.separate and volume.shape[0] > 1
        else volume.slice_name(z)
        for volume, z in images.slices
    ]


def format_slice_ranges(names: Sequence[str], indices: Iterable[int]) -> str:
    """List the slices at `indices`, with consecutive ones as "first to last"."""
    parts = []
    for _, pairs in groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0]):
        range_names = [names[index] for _, index in pairs]
        parts.append(
            f"{range_names[0]} to {range_names[-1]}"
            if len(range_names) > 2
            else ", ".join(range_names)
        )
    return ", ".join(parts[:_MAX_RANGE_COUNT]) + (
        " and others" if len(parts) > _MAX_RANGE_COUNT else ""
    )
