"""One slice of labels, read in bands of rows to bound memory use."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box
from mitoshot.io.labels.metadata import LabelMetadata

BAND_PIXELS = 2**24


@dataclass(frozen=True, eq=False)
class LabelSlice:
    """Slice `z` of `data`. `name` identifies it in messages."""

    name: str
    data: LazyArray
    z: int = 0
    metadata: LabelMetadata | None = None

    def read(self, box: Box) -> Array:
        """Read the rows and columns of `box`, ignoring its z range."""
        pixels = self.data.read(box.plane(self.z))[0]
        return pixels.astype(np.uint8) if pixels.dtype == bool else pixels

    def find_extent(self, box: Box) -> Box | None:
        """Return the bounding box of the non-zero pixels in `box`."""
        return union_boxes(find_bounding_box(self.read(band), band) for band in split_bands(box))


def split_bands(box: Box) -> Iterator[Box]:
    width = max(box.shape[2], 1)
    return box.split((1, max(BAND_PIXELS // width, 1), width))


def find_bounding_box(pixels: Array, box: Box) -> Box | None:
    """Return the bounding box of the non-zero `pixels`, which cover `box`."""
    rows = np.flatnonzero(pixels.any(axis=1))
    if not rows.size:
        return None
    top, bottom = int(rows[0]), int(rows[-1]) + 1
    columns = np.flatnonzero(pixels[top:bottom].any(axis=0))
    return Box((0, top, int(columns[0])), (1, bottom, int(columns[-1]) + 1)).move(box.start)


def union_boxes(boxes: Iterable[Box | None]) -> Box | None:
    corners = np.array([box for box in boxes if box is not None])
    if not corners.size:
        return None
    return Box(tuple(corners[:, 0].min(axis=0).tolist()), tuple(corners[:, 1].max(axis=0).tolist()))
