"""Options that supplement or override the metadata of image files."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume, VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.io.calibration import find_violated_limit, format_voxel_size

_UNKNOWN_SIZES = (None, "", "?")


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """How to read the images.

    Each field defaults to None, which uses the file's metadata. Invalid values raise `InputError`
    when the images are opened.

    Parameters
    ----------
    voxel_size : str or sequence of float or None, optional
        Z,Y,X or Y,X in nanometres. An axis left empty, as in 50,, keeps the file's value.
    axes : str, optional
        The order of the stored axes, such as ZYX or YXC. T is time and C is colour.
    stack : bool, optional
        Whether the images are consecutive slices of one volume, or separate images.
    ignore_strip : str, optional
        An edge to leave out, in pixels, such as bottom:60 or top:20,left:8.
    key : str, optional
        Which array to read from an HDF5, Imaris, N5 or Zarr file that holds several.

    Examples
    --------
    >>> options = mitoshot.ImageOptions(voxel_size=(50, 4.6, 4.6))
    >>> mitoshot.open_images(stack, options).volumes[0].voxel_size
    VoxelSize(z=50.0, y=4.6, x=4.6)

    An array whose last axis is z:

    >>> options = mitoshot.ImageOptions(axes="YXZ")
    >>> mitoshot.open_images(stack.transpose(1, 2, 0), options).volumes[0].shape
    (12, 384, 400)
    """

    voxel_size: str | Sequence[float | None] | None = None
    axes: str | None = None
    stack: bool | None = None
    ignore_strip: str | None = None
    key: str | None = None


DEFAULT_OPTIONS = ImageOptions()


def apply_options(volume: Volume, options: ImageOptions) -> Volume:
    """Apply `options.voxel_size` and `options.ignore_strip` to `volume`."""
    if options.voxel_size is not None:
        user_size = parse_voxel_size(options.voxel_size)
        if limit := find_violated_limit(user_size):
            raise InputError(
                f"--voxel-size {format_voxel_size(user_size)} is implausible: {limit}. "
                "Give Z,Y,X in nanometres, such as 50,4.6,4.6."
            )
        pairs = zip(user_size, volume.voxel_size, strict=True)
        sizes = (user_step or file_step for user_step, file_step in pairs)
        volume = replace(volume, voxel_size=VoxelSize(*sizes))
    if options.ignore_strip is not None:
        strips = _parse_strips(options.ignore_strip)
        depth, rows, columns = volume.shape
        start = (0, strips["top"], strips["left"])
        stop = (depth, rows - strips["bottom"], columns - strips["right"])
        volume = replace(volume, region=volume.valid_box.clip(Box(start, stop)))
        if 0 in volume.valid_box.shape:
            raise InputError(
                f"--ignore-strip {options.ignore_strip} leaves nothing of {volume.name}, "
                f"which is {rows} × {columns}."
            )
    return volume


def parse_voxel_size(value: str | Sequence[float | None]) -> VoxelSize:
    try:
        parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        sizes = [None if part is None or part in _UNKNOWN_SIZES else float(part) for part in parts]
    except TypeError, ValueError:
        sizes = []
    if len(sizes) not in (2, 3) or not all(size is None or 0 < size < math.inf for size in sizes):
        raise InputError(
            f"--voxel-size {value} is not Z,Y,X or Y,X in nanometres, such as 50,4.6,4.6."
        )
    return VoxelSize(*[None, *sizes][-3:])


def _parse_strips(value: str) -> dict[str, int]:
    strips = dict.fromkeys(("top", "bottom", "left", "right"), 0)
    for part in value.split(","):
        match = re.fullmatch(r"(top|bottom|left|right):([0-9]{1,9})", part.strip().lower())
        if match is None:
            raise InputError(
                f"--ignore-strip {value} is not an edge (top, bottom, left or right) and a number "
                "of pixels, such as bottom:60."
            )
        strips[match[1]] = max(strips[match[1]], int(match[2]))
    return strips
