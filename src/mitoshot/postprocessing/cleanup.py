"""Clean-up inside each slice: fill holes and close small concavities.

Every rule has a bounded radius, so the result is independent of the block partition. The rules edit
uint8 probabilities instead of a mask, which preserves smooth edges after upsampling.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, pi

import cc3d
import cv2
import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box, Triple
from mitoshot.models.manifest import ObjectSizes
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL

type Component = tuple[tuple[slice, slice], Array]

_FILL_LEVEL = 192
_SQUARE_KERNEL = np.ones((3, 3), np.uint8)


def compute_object_sizes(ids: Sequence[Array], width: float) -> ObjectSizes:
    """Estimate clean-up thresholds that preserve the usual objects and holes of (y, x) labels."""
    typical_area = pi / 4 * width**2
    areas = np.concatenate([np.bincount(plane.ravel())[1:] for plane in ids])
    hole_areas = np.array(
        [
            hole.sum()
            for plane in ids
            for _, hole in _find_small_components(plane > 0, np.inf, np.inf, holes=True)
        ]
    )
    # Regions under 1% of the typical area are labelling errors.
    areas, hole_areas = (
        areas[areas > typical_area / 100],
        hole_areas[hole_areas > typical_area / 100],
    )
    return ObjectSizes(
        width=width,
        smallest_area=min(
            typical_area / 5, np.sort(areas)[areas.size // 5] / 2 if areas.size else 0
        ),
        largest_hole=min(typical_area / 4, hole_areas.min() / 2 if hole_areas.size else np.inf),
        closing_radius=width / 16,
    )


@dataclass(frozen=True)
class Cleanup:
    """Thresholds in output pixels. A region is small only if it spans at most `extent`."""

    max_hole_area: float
    closing_radius: int
    extent: int

    @classmethod
    def from_object_sizes(cls, sizes: ObjectSizes, output_pixel_size: float) -> Cleanup:
        """Convert `sizes` to output pixels; `output_pixel_size` is in training-image pixels."""
        return cls(
            sizes.largest_hole / output_pixel_size**2,
            int(sizes.closing_radius / output_pixel_size),
            ceil(sizes.width / output_pixel_size),
        )

    @property
    def halo(self) -> Triple:
        radius = 4 * (self.extent + self.closing_radius + 2)
        return 2, radius, radius

    def compute(self, source: LazyArray, box: Box) -> Array:
        context = box.grow(self.halo).clip(Box.of(source.shape))
        values = source.read(context).copy()
        # Fill even slices before odd ones, so that each fill is tested against the fills in
        # adjacent slices and two of them cannot connect separate objects.
        fill_box = box.grow((1, 0, 0)).clip(context)
        for z in sorted(range(fill_box.start[0], fill_box.stop[0]), key=lambda z: z % 2):
            self._fill_holes(values, z - context.start[0])
        return values[box.within(context)]

    def _fill_holes(self, values: Array, z: int) -> None:
        """Fill, in place, the small holes and concavities of slice `z` that touch one object."""
        inside = values[z] >= FOREGROUND_LEVEL
        candidates = np.zeros_like(inside)
        for window, component in _find_small_components(
            inside, self.max_hole_area, self.extent, holes=True
        ):
            candidates[window] |= component
        if self.closing_radius:
            kernel_size = 2 * self.closing_radius + 1
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
            closed = cv2.morphologyEx(inside.view(np.uint8), cv2.MORPH_CLOSE, disc)
            candidates |= closed.view(bool) & ~inside
        if not candidates.any():
            return
        # Closing can also fill a hole, so the area limit applies to its result too.
        for (rows, columns), component in _find_small_components(
            candidates, self.max_hole_area, self.extent
        ):
            neighborhood = values[max(z - 1, 0) : z + 2, rows, columns] >= FOREGROUND_LEVEL
            neighborhood &= cv2.dilate(component.view(np.uint8), _SQUARE_KERNEL).view(bool)
            if cc3d.connected_components(neighborhood, connectivity=6, return_N=True)[1] == 1:
                values[z, rows, columns][component] = _FILL_LEVEL


def _find_small_components(
    mask: Array, max_area: float, max_extent: float, *, holes: bool = False
) -> Iterator[Component]:
    """Yield the objects or holes of a (y, x) mask under `max_area` and within `max_extent`.

    Each is a window with a one-pixel margin and a mask in that window. Contour tracing finds the
    few small components several times faster than connected-component labelling.
    """
    contours, hierarchy = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    if not contours:
        return
    _, _, first_hole, parent = hierarchy[0].T
    for index in np.flatnonzero((parent >= 0) == holes).tolist():
        contour = contours[index]
        if not holes and first_hole[index] < 0 and cv2.contourArea(contour) >= max_area:
            continue
        left, top, width, height = cv2.boundingRect(contour)
        # The contour of a hole lies on the surrounding foreground pixels.
        if max(width, height) > max_extent + 2 * holes:
            continue
        y, x = max(top - 1, 0), max(left - 1, 0)
        window = np.s_[y : top + height + 1, x : left + width + 1]
        filled = np.zeros(mask[window].shape, np.uint8)
        cv2.drawContours(filled, [contour], 0, (1,), cv2.FILLED, offset=(-x, -y))
        component = filled.view(bool) & (mask[window] != holes)
        if np.count_nonzero(component) < max_area:
            yield window, component
