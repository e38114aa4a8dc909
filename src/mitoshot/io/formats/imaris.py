"""Imaris's HDF5 layout, whose datasets are padded to whole chunks."""

import re
from typing import Any

import numpy as np

from mitoshot.core.box import to_triple
from mitoshot.core.dataset import Placement
from mitoshot.io.raw_array import Spacing, to_nanometres

IMARIS_KEY = re.compile(r"/DataSet/ResolutionLevel (?P<level>\d+)/TimePoint \d+/Channel \d+/Data")


def describe_imaris_dataset(array: Any) -> tuple[tuple[int, ...], Spacing, Placement]:
    """Return the shape without padding, the voxel size and the origin of a dataset."""
    shape = to_triple(
        min(int(_read_text(array.parent, f"ImageSize{axis}") or length), length)
        for axis, length in zip("ZYX", array.shape, strict=True)
    )
    image_info = array.file.get("DataSetInfo/Image")
    if image_info is None:
        return shape, {}, Placement()
    # The extents are the outer faces of the volume, with axis 0 along x.
    low, high = (
        np.array([float(_read_text(image_info, f"{name}{axis}") or 0) for axis in (2, 1, 0)])
        for name in ("ExtMin", "ExtMax")
    )
    steps, unit = (high - low) / shape, _read_text(image_info, "Unit") or "um"
    spacing = {axis: to_nanometres(step, unit) for axis, step in zip("ZYX", steps, strict=True)}
    return shape, spacing, Placement.from_offset(low + steps / 2, steps)


def _read_text(group: Any, name: str) -> str:
    """Imaris stores every attribute as an array of single characters."""
    characters = np.ravel(group.attrs.get(name, ())).tolist()
    return "".join(
        part.decode("latin-1") if isinstance(part, bytes) else str(part) for part in characters
    )
