"""Options for reading labels."""

from dataclasses import dataclass
from pathlib import Path

IDS = "ids"
EVERYWHERE = "all"


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """Options that specify the encoding and extent of ambiguous labels.

    Parameters
    ----------
    label
        The objects' value (191), colour (red, #ff0000) or class name, such as an Amira
        material or IMOD object. With "ids", every non-zero value or outline is an object.
    scribbles
        The labels are strokes with these values, OBJECT,BACKGROUND (such as 1,2), and 0 is
        unlabelled.
    region
        Where the labels are complete: rows and columns as TOP:BOTTOM,LEFT:RIGHT (0:512,0:512),
        a mask, a directory of masks, ImageJ ROIs, or "all" for the whole of each labelled slice.
    first_slice
        Masks are named by slice number, and the first slice has this number: 0 as in napari,
        or 1 as in Fiji.
    check_fit
        Before training, stop if the labels are flipped, shifted or those of another slice.

    Examples
    --------
    >>> LabelOptions(scribbles="1,2", region="0:512,0:512").region
    '0:512,0:512'
    """

    label: str | int | None = None
    scribbles: str | None = None
    region: str | Path | None = None
    first_slice: int | None = None
    check_fit: bool = True
