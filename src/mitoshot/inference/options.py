"""The options of segmenting."""

import re
from dataclasses import dataclass
from typing import Any

from mitoshot.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Segmenting:
    """What is kept of the model's prediction.

    Parameters
    ----------
    exclude
        A model or a mask, such as of the nucleus. What lies inside it is removed.
    within
        A model or a mask of cells. Only what lies inside them is kept.
    cell
        Which cells of --within: all, central, or the one at the pixel Z,Y,X or Y,X.
    invert
        Whether the contrast is the reverse of the training images'. By default, images that
        look reversed are refused.
    check_images
        Refuse images that are far from the model's training images in contrast, scale or content.
    z_context
        Let each slice of a stack borrow from its neighbours.
    clean_up
        Remove debris, fill holes and close small concavities.
    min_size
        Also remove every object smaller than this: a number of voxels (pixels in single images),
        or a size with its unit, such as 0.001um3 or 0.02um2.
    """

    exclude: Any = None
    within: Any = None
    cell: str = "all"
    invert: bool | None = None
    z_context: bool = True
    clean_up: bool = True
    check_images: bool = True
    min_size: float | str | None = None


def parse_cell(cell: str) -> tuple[int, ...] | None:
    """None for all cells; else the point's coordinates, of which the central cell has none."""
    if cell == "all":
        return None
    if cell == "central":
        return ()
    if not re.fullmatch(r"\d{1,9}(,\d{1,9}){1,2}", cell.replace(" ", "")):
        raise InputError(f"--cell must be all, central, Z,Y,X or Y,X in pixels, not {cell}.")
    return tuple(map(int, cell.replace(" ", "").split(",")))
