"""An array as a file stores it, and the record that mitoshot adds to its own outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import to_triple
from mitoshot.core.dataset import Placement, Volume, VoxelSize
from mitoshot.core.provenance import FORMAT_VERSION, Record
from mitoshot.io.records import compute_slice_checksums

Index = tuple[slice, ...]
ResultKind = Literal["mask", "probability", "ids"]
# Nanometres per pixel, by axis letter.
type Spacing = dict[str, float | None]

# Keys are unit names as `convert_length` normalises them.
_NANOMETRES_PER_UNIT = {
    "pm": 1e-3,
    "picom": 1e-3,
    "a": 0.1,
    "å": 0.1,
    "angstrom": 0.1,
    "nm": 1.0,
    "nanom": 1.0,
    "um": 1e3,
    "μm": 1e3,
    "\\u00b5m": 1e3,
    "micron": 1e3,
    "microm": 1e3,
    "mm": 1e6,
    "millim": 1e6,
    "cm": 1e7,
    "centim": 1e7,
    "inch": 2.54e7,
    "m": 1e9,
}
_PRINT_RESOLUTIONS_DPI = (72, 96, 100, 120, 144, 150, 200, 300, 400, 600, 1200)


class Pixels(Protocol):
    """An N-dimensional array, indexed by one `slice` with explicit bounds per axis."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Index, /) -> Any: ...


@dataclass(frozen=True)
class RawArray:
    """The result of a format's `open_raw_array(path, options)`.

    Attributes
    ----------
    axes
        A letter for each axis: Z, Y, X, T (time), C (channel), S (the samples of a colour) or
        Q (not stated). None where the file states none.
    spacing
        Nanometres per pixel, by axis letter.
    steps
        The same by axis index, for formats that do not name their axes.
    chunks
        The shape of the compressed chunks, if they may span slices.
    palette
        The grey level of each stored value.
    white
        In a min-is-white image, the largest value, which shows as black.
    has_byte_offset
        Whether each signed byte is a label value minus 128.
    specimen_rows
        The number of rows above an instrument's data bar.
    record
        The text of `encode_provenance`, in a file that mitoshot wrote.
    placement
        The origin and orientation, along the axes that `axes` names.
    """

    pixels: Pixels
    axes: str | None = None
    spacing: Mapping[str, float | None] = field(default_factory=dict)
    steps: tuple[float | None, ...] = ()
    chunks: tuple[int, ...] | None = None
    palette: Array | None = None
    white: int | None = None
    specimen_rows: int | None = None
    record: str | bytes | None = None
    has_byte_offset: bool = False
    placement: Placement = field(default_factory=Placement)


def convert_length(size: Any, unit: Any) -> float | None:
    """Convert `size` to nanometres; None unless it is positive and `unit` is a length unit."""
    name = str(unit).strip("[] ").casefold().replace("_", "").removesuffix("s")
    factor = _NANOMETRES_PER_UNIT.get(name.removesuffix("eter").removesuffix("etre"))
    try:
        value = float(size)
    except TypeError, ValueError:
        return None
    return float(f"{value * factor:.7g}") if factor and 0 < value < math.inf else None


def to_nanometres(size: Any, unit: Any) -> float | None:
    """As `convert_length`, but None for placeholders such as a spacing of 1 and 72 dpi."""
    length = convert_length(size, unit)
    if length is None or math.isclose(float(size), 1, rel_tol=1e-6):
        return None
    # ITK converts a print resolution to millimetres.
    dots_per_inch = _NANOMETRES_PER_UNIT["inch"] / length
    if any(math.isclose(dots_per_inch, dpi, rel_tol=1e-3) for dpi in _PRINT_RESOLUTIONS_DPI):
        return None
    # Print and scan resolutions come in these units, and none is as fine as 5 µm.
    return None if unit in ("inch", "cm") and length > 5000 else length


def encode_provenance(volume: Volume, header_size: VoxelSize | None = None) -> str:
    """Return the JSON record that a format's writer stores, and its reader returns as `record`."""
    z_size, y_size, x_size = (None if size is None else float(size) for size in volume.voxel_size)
    return Record(
        format_version=FORMAT_VERSION,
        provenance=dict(volume.provenance),
        voxel_size_nm=(z_size, y_size, x_size),
        header_voxel_size_nm=header_size,
        shape=to_triple(volume.shape),
        slice_checksums=compute_slice_checksums(volume),
    ).encode()
