"""Gatan's DM3 and DM4, through rosettasciio."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import InputError
from mitoshot.io.checks import check_shape, make_truncation_error
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import Index, RawArray, convert_length

_AXES_BY_UNIT = {"s": "T", "ms": "T", "eV": "C", "keV": "C"}


@dataclass(frozen=True)
class _DaskPixels:
    array: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> Array:
        # Compute on this thread, and copy so that the memory-mapped pages are released.
        return np.array(self.array[index].compute(scheduler="synchronous"))


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    try:
        from rsciio.digitalmicrograph import file_reader
    except ImportError:
        raise InputError(
            f"Reading {path} needs rosettasciio. Install it with: pip install 'mitoshot[dm]'"
        ) from None
    images = [
        image for image in file_reader(str(path), lazy=True, chunks=-1) if image["data"].ndim > 1
    ]
    if len(images) != 1:
        raise InputError(f"{path} holds {len(images)} images, not one. Save each separately.")
    array, axes = images[0]["data"], images[0]["axes"]
    check_shape(path, array.shape)
    if array.nbytes > path.stat().st_size:
        raise make_truncation_error(path)
    default_letters = "YX".rjust(array.ndim, "Q")
    letters = "".join(
        _AXES_BY_UNIT.get(axis["units"], default)
        for axis, default in zip(axes, default_letters, strict=True)
    )
    # An axis that is not calibrated has no unit here, so a scale of 1 is not a placeholder.
    steps = tuple(convert_length(axis["scale"], axis["units"]) for axis in axes)
    return RawArray(_DaskPixels(array, array.shape, array.dtype), letters, steps=steps)
