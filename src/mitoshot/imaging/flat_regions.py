"""Selection of the regions of one intensity level whose edges are artificial.

Resin, lipid droplets and myelin can be as flat as a mark, and saturated ones are constant. Their
edges are curved and blurred by the microscope, whereas a mark's edge is straight or a step.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.imaging.contours import is_straight, read_edge_profiles
from mitoshot.imaging.intensity_sample import IntensitySample, select_tail

MIN_MARK_LENGTH = 24
# Smaller holes of a region are text or noise, and say nothing about its edge.
_MIN_HOLE_SIDE = 48
_STEP_PROFILE_LENGTH, _PROFILE_LENGTH = 8, 64
# The minimum height of an edge, as a fraction of the tissue's spread.
_MIN_RELATIVE_CONTRAST = 0.1
# The blocks of a compressed image differ by fewer grey levels.
_MIN_INTEGER_CONTRAST = 4
_MIN_RECTANGLE_FILL = 0.9
_MIN_STRAIGHT_LENGTH, _MIN_SHADOW_LENGTH = 96, 160
_MIN_SHADOW_WIDTH = 25
_LOW_RESOLUTION_SIDE = 256


class Level(NamedTuple):
    """The intensity of candidate regions.

    Attributes
    ----------
    value, tolerance
        The intensity and its maximum deviation, which is 0 for constant regions.
    tissue
        A sample of the other pixels.
    is_opaque
        Whether the intensity and the noise are those of a grid bar's shadow.
    """

    value: float
    tolerance: float
    tissue: IntensitySample
    is_opaque: bool


def find_flat_regions(image: Array, matches: Array, marks: Array, level: Level) -> Array | None:
    """Return the mask of the marks among `matches`, with their blurred edges; None if empty.

    `matches` flags the pixels at `level`, and `marks` those that are already known as marks.
    """
    solid = _remove_specks(matches, is_constant=not level.tolerance)
    mask = _select_marks(image, solid, marks, level)
    if mask is None and level.is_opaque and level.tolerance:
        # Membranes that are as dark as a grid bar join it, and hide its straight edge.
        return _select_marks(image, _apply_opening(solid, _MIN_SHADOW_WIDTH), marks, level)
    return mask


def _select_marks(image: Array, solid: Array, marks: Array, level: Level) -> Array | None:
    mask = None
    for contours in _find_components(solid):
        margin = _measure_mark_margin(image, contours, marks, level)
        if margin is not None:
            mask = np.zeros(image.shape, np.uint8) if mask is None else mask
            cv2.drawContours(mask, contours, -1, 1, cv2.FILLED)
            if margin:
                polygons = [cv2.approxPolyDP(contour, 0.5, closed=True) for contour in contours]
                cv2.polylines(mask, polygons, isClosed=True, color=1, thickness=2 * margin)
    return None if mask is None else mask.view(bool)


def has_straight_region(image: Array, threshold: float, sign: int) -> bool:
    """Test at a low resolution whether the pixels beyond `threshold` could hold a large mark."""
    step = max(min(image.shape) // _LOW_RESOLUTION_SIDE, 1)
    rows, columns = (np.linspace(0, n - 1, n // step, dtype=int) for n in image.shape)
    matches = select_tail(image[rows][:, columns], threshold, sign)
    min_length = max(_get_min_straight_length(image), _MIN_SHADOW_LENGTH) / step
    excluded = np.zeros_like(matches)
    solid = cv2.medianBlur(matches.view(np.uint8), 3)
    return any(
        len(contours[0]) >= 2 * min_length
        and is_straight(contours, excluded, min_length, 1 + 3 / step)
        for candidates in (solid, _apply_opening(solid, _MIN_SHADOW_WIDTH // step | 1))
        for contours in _find_components(candidates)
    )


def _remove_specks(matches: Array, *, is_constant: bool) -> Array:
    """Keep what contains a 3 x 3 square and, at a constant level, a horizontal or vertical line."""
    pixels = matches.view(np.uint8)
    if not is_constant:
        # The median fills the pinholes that noise and ringing leave.
        return _apply_opening(cv2.medianBlur(pixels, 3), 3)
    # The square may extend past the image's edge, so that the tip of a wedge is kept.
    padded = cv2.copyMakeBorder(pixels, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    solid = _apply_opening(padded, 3)[1:-1, 1:-1].copy()
    remainder = pixels - solid
    for shape in ((1, MIN_MARK_LENGTH + 1), (MIN_MARK_LENGTH + 1, 1)):
        solid |= cv2.morphologyEx(remainder, cv2.MORPH_OPEN, np.ones(shape, np.uint8))
    return solid


def _apply_opening(mask: Array, side: int) -> Array:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def _find_components(solid: Array) -> Iterator[list[Array]]:
    """Yield the outline, then the large holes, of each component that is long enough for a mark."""
    contours, hierarchy = cv2.findContours(solid, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    outlines: dict[int, Array] = {}
    holes: dict[int, list[Array]] = {}
    for index, contour in enumerate(contours):
        if len(contour) >= MIN_MARK_LENGTH:
            sides, parent = cv2.boundingRect(contour)[2:], int(hierarchy[0, index, 3])
            if parent < 0 and max(sides) >= MIN_MARK_LENGTH:
                outlines[index] = contour
            elif parent >= 0 and min(sides) >= min(_MIN_HOLE_SIDE, min(solid.shape) / 4):
                holes.setdefault(parent, []).append(contour)
    for index, outline in outlines.items():
        yield [outline, *holes.get(index, [])]


def _measure_mark_margin(
    image: Array, contours: Sequence[Array], marks: Array, level: Level
) -> int | None:
    """Return the width of a component's blurred edge in pixels; None if it is not a mark."""
    is_constant = not level.tolerance
    left, top, width, height = cv2.boundingRect(contours[0])
    thickness, extent = sorted((width, height))
    min_length = _get_min_straight_length(image)
    touches_border = 0 in (left, top, image.shape[1] - left - width, image.shape[0] - top - height)
    # Inside the image, a long membrane is nearly as straight as a drawn edge.
    max_deviation = 2 if touches_border else 0.5
    is_rectangle = (
        len(contours) == 1
        and cv2.contourArea(contours[0]) >= _MIN_RECTANGLE_FILL * (extent - 1) * (thickness - 1.5)
        # A short piece of membrane is a noisy rectangle, as is a small region cut by the border.
        and (is_constant or extent >= min_length * (1 if touches_border else 0.4))
    )
    is_polygon = is_rectangle or (
        extent >= min_length * 0.7 and is_straight(contours, marks, min_length, max_deviation)
    )
    # A grid bar enters from the image's border, and its edge is rough.
    is_shadow = (
        level.is_opaque
        and touches_border
        and extent >= min_length
        and is_straight(contours, marks, max(min_length, _MIN_SHADOW_LENGTH), 3 + extent / 200)
    )
    if not (is_constant or is_polygon or is_shadow):
        return None

    profiles = np.abs(read_edge_profiles(image, contours, marks, _PROFILE_LENGTH) - level.value)
    if not len(profiles):
        return 0 if is_constant else None
    profile = np.median(profiles, axis=0)
    step_height = profile[:_STEP_PROFILE_LENGTH].max()
    min_height = max(
        _MIN_RELATIVE_CONTRAST * level.tissue.spread,
        2.5 * level.tolerance,
        0 if image.dtype.kind == "f" else _MIN_INTEGER_CONTRAST,
    )
    if step_height >= min_height:
        # Saturation also gives constant regions, but their surroundings are partly saturated too.
        is_isolated = np.mean(profiles[:, 1:_STEP_PROFILE_LENGTH] == 0) < 0.1
        if is_constant and profile[0] >= 0.75 * step_height and (is_isolated or is_polygon):
            return 0
        if is_polygon and profile[1] >= 0.8 * step_height:
            # Interpolated edge pixels matter only if they are far outside the tissue's range.
            return int(not is_constant or step_height > 2 * level.tissue.spread)
    plateau = np.median(profile[_PROFILE_LENGTH // 2 :])
    # Resin ends at a dark membrane, which makes the profile overshoot.
    if not is_shadow or plateau < max(min_height, step_height / 1.3):
        return None
    # The edge ends where doubling the distance no longer raises the profile.
    distant = profile[np.minimum(2 * np.arange(_PROFILE_LENGTH) + 4, _PROFILE_LENGTH - 1)]
    return int(np.argmax(distant - profile <= np.minimum(distant / 10, level.tissue.iqr))) + 1


def _get_min_straight_length(image: Array) -> float:
    return max(_MIN_STRAIGHT_LENGTH, min(image.shape) / 8)
