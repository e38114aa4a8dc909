"""Outlines as polygons, and their rasterisation as object ids."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple

MAX_FILE_BYTES = 2**28
_MAX_COORDINATE = 2**24
_ELLIPSE_VERTEX_COUNT = 360
_CONTAINMENT_SAMPLE_COUNT = 16


@dataclass(frozen=True, eq=False)
class Outline:
    """One object on one slice.

    Attributes
    ----------
    paths
        Closed paths of shape (n, 2), as (x, y) with the image's corner at (0, 0). A pixel is inside
        if an odd number of them enclose its centre.
    z
        The slice index, if the file states it.
    name
        The name by which --label selects the outline.
    class_name
        Outlines of different classes are not used together.
    group
        Outlines of the same group are one object.
    is_background
        Whether the outline erases the outlines before it.
    """

    paths: Sequence[Array]
    z: int | None = None
    name: str = ""
    class_name: str = ""
    group: Hashable = None
    is_background: bool = False

    @cached_property
    def bounds(self) -> Array:
        """The minimum and maximum (x, y)."""
        points = np.concatenate(self.paths)
        return np.array([points.min(axis=0), points.max(axis=0)])

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """The start and end point of each edge."""
        ends = [np.roll(path, -1, axis=0) for path in self.paths]
        return np.concatenate(self.paths), np.concatenate(ends)

    def find_crossings(self, y: float) -> Array:
        """Return the sorted x coordinates at which the paths cross a horizontal line."""
        starts, ends = self.edges
        is_crossing = (starts[:, 1] < y) != (ends[:, 1] < y)
        (x0, y0), (x1, y1) = starts[is_crossing].T, ends[is_crossing].T
        return np.sort(x0 + (y - y0) * (x1 - x0) / (y1 - y0))

    def contains(self, other: Outline) -> bool:
        """Return whether most sampled vertices of `other` are inside."""
        points = np.concatenate(other.paths)
        points = points[:: -(-len(points) // _CONTAINMENT_SAMPLE_COUNT)]
        is_inside = [np.searchsorted(self.find_crossings(y), x) % 2 for x, y in points]
        return bool(np.mean(is_inside) > 0.8)


def to_paths(point_lists: Iterable[Any]) -> list[Array]:
    """Validate lists of (x, y) points, and drop those that cannot enclose an area."""
    paths = [np.asarray(points, float)[:, :2] for points in point_lists if len(points) > 2]
    if not all(path.shape[1] == 2 and (np.abs(path) < _MAX_COORDINATE).all() for path in paths):
        raise ValueError("an outline has invalid coordinates.")
    return paths


def strip_number(name: str) -> str:
    """Return the class of a numbered name: "mito" for "Mito 12"."""
    return name.strip().rstrip("0123456789 _-#.").casefold()


def is_closed(line: Array) -> bool:
    """Return whether a line ends near its start, as a contour drawn with a line tool does."""
    length = np.linalg.norm(np.diff(line, axis=0), axis=1).sum()
    return len(line) > 3 and bool(np.linalg.norm(line[0] - line[-1]) < 0.1 * length)


def build_rectangle(start: Any, stop: Any, corner_diameter: float = 0) -> Array:
    """Return the path of a rectangle between two (x, y) corners; an ellipse if fully rounded."""
    start, stop = np.sort(np.array([start, stop], float), axis=0)
    radii = np.minimum(corner_diameter, stop - start) / 2
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT if corner_diameter else 4, False)
    angles += angles[1] / 2
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    path: Array = np.where(directions > 0, stop - radii, start + radii) + directions * radii
    return path


def find_enclosed(outlines: Sequence[Outline]) -> dict[int, list[int]]:
    """Return, by index, the much smaller outlines that each outline encloses, if any."""
    lows, highs = np.array([outline.bounds for outline in outlines]).swapaxes(0, 1)
    centers, areas = (lows + highs) / 2, (highs - lows).prod(axis=1)
    enclosed = {}
    for index, outline in enumerate(outlines):
        is_candidate = ((lows[index] < centers) & (centers < highs[index])).all(axis=1)
        candidates = np.flatnonzero(is_candidate & (areas < 0.6 * areas[index])).tolist()
        if inner := [other for other in candidates if outline.contains(outlines[other])]:
            enclosed[index] = inner
    return enclosed


@dataclass(frozen=True)
class RasterizedOutlines:
    """A lazy slice in which each object is filled with a distinct id."""

    shape: Triple
    outlines: Sequence[Outline]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type(len(self.outlines))

    def read(self, box: Box) -> Array:
        ids = np.zeros(box.shape, self.dtype)
        group_ids: dict[Hashable, int] = {}
        for object_id, outline in enumerate(self.outlines, 1):
            if outline.group is not None:
                object_id = group_ids.setdefault(outline.group, object_id)
            _fill_outline(ids[0], box, outline, 0 if outline.is_background else object_id)
        return ids


def _fill_outline(image: Array, box: Box, outline: Outline, value: int) -> None:
    """Set the pixels whose centres are inside, as ImageJ does; OpenCV includes the border."""
    _, first_row, first_column = box.start
    top, bottom = np.clip(outline.bounds[:, 1] + (0, 1), first_row, box.stop[1]).astype(int)
    for row in range(top, bottom):
        columns = outline.find_crossings(row + 0.5) + (0.5 - first_column)
        for left, right in columns.clip(0, image.shape[1]).astype(int).reshape(-1, 2):
            image[row - first_row, left:right] = value
