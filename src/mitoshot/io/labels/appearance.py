"""Heuristics that distinguish object ids from classes, scribbles and JPEG noise."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import LabelError
from mitoshot.io.formats.registry import JPEG
from mitoshot.io.labels.histogram import LabelHistogram, has_fractions
from mitoshot.io.labels.roles import MaskRole
from mitoshot.io.labels.values import MAX_PACKED_COLOR

#: An object can fill most of an image of this side length.
MAX_PATCH_SIZE = 256
_SAMPLE_COUNT = 3
_MIN_WHITE_LEVEL = 64
_NOISE_PIXELS = 4
MAX_COMPONENTS_PER_ID = 4
# Compactness is area / perimeter²: 0.1 for a disc, and 0.015 for a stroke of aspect ratio 15.
_STROKE_COMPACTNESS = 0.015


def find_blurred_level(histograms: Sequence[LabelHistogram]) -> float | None:
    """Return the white level of binary masks blurred by antialiasing or JPEG, or else None.

    Raises `LabelError` if the labels are blurred and cannot be recovered by thresholding.
    """
    for histogram in _select_samples(histograms):
        values, name = histogram.values, histogram.label_slice.name
        lossy, fractions = name.lower().endswith(JPEG.suffixes), has_fractions(values)
        if values.size < 3:
            continue
        pixels = histogram.read_sample()
        is_flat = _find_flat_pixels(pixels)
        flat_values = _find_flat_values(pixels, is_flat)
        transition_count = np.unique(pixels).size - flat_values.size
        level = float(flat_values.max(initial=0))
        is_bright = values[-1] >= _MIN_WHITE_LEVEL
        if not (lossy or fractions or (is_bright and transition_count) or values.size > 8):
            continue
        # Almost every object id fills a flat region, or is isolated; values caused by blur are not.
        fragment_count, region_count = _count_fragments(pixels, is_flat)
        is_noisy = lossy or (
            is_bright
            and transition_count > 32 + 2 * flat_values.size
            and fragment_count > transition_count / 2
        )
        if _is_color(level, pixels):
            # Thresholding would merge the colours of a noisy image.
            is_blurred = not lossy and flat_values.size <= 2 and fragment_count > 8
        else:
            is_white = level in (0xFF, 0xFFFF) and level == values[-1]
            has_soft_edges = is_white or (transition_count > 8 and fragment_count > 8)
            is_blurred = is_noisy or fractions or (flat_values.size <= 2 and has_soft_edges)
        if (
            is_blurred
            and level > 0
            and (fractions or level >= _MIN_WHITE_LEVEL)
            and _is_bimodal(*compute_brightness(pixels, level))
        ):
            return level
        is_resampled = values.size > 8 and fragment_count > 32 + 10 * region_count > 32
        if is_resampled or (
            is_noisy and (flat_values.size > 1 or pixels.dtype == np.uint8 or fractions)
        ):
            raise LabelError(
                f"{name} has {values.size} shades, as in a JPEG, a resized mask or a "
                "probability map. Save it as PNG or TIFF, with a flat value in each object."
            )
    return None


def compute_brightness(pixels: Array, level: float) -> tuple[Array, float]:
    """Return `pixels` and `level`, reduced to their brightest channel if they are colours."""
    if not _is_color(level, pixels):
        return pixels, level
    channels = [(pixels >> shift).astype(np.uint8) for shift in (0, 8, 16)]
    return np.max(channels, axis=0), max(int(level).to_bytes(4)[1:])


def resembles_background(
    histograms: Sequence[LabelHistogram],
    select: Callable[[Array], Array],
    role: MaskRole,
) -> bool:
    """Return whether the pixels that `select` marks lie as a background does.

    A background covers most of the mask (or of a large slice) and of its border. Many separate
    regions may be dense objects instead, which only an annotation must confirm.
    """
    areas = np.array(
        [
            (histogram.counts[select(histogram.values) != 0].sum(), histogram.counts.sum())
            for histogram in histograms
        ]
    )
    is_majority = areas[:, 0].sum() > areas[:, 1].sum() / 2
    for histogram, (selected_area, area) in zip(histograms, areas, strict=True):
        # One object can fill a small patch, and a region can fill a whole slice.
        is_large = min(histogram.box.shape[1:]) > MAX_PATCH_SIZE
        if selected_area == area and not role.is_annotation:
            continue
        if selected_area > area / 2 and (is_majority or is_large):
            mask = select(histogram.read_sample())
            border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
            if border.mean() > role.max_border_fraction and (
                role.is_annotation or _is_mostly_connected(mask)
            ):
                return True
    return False


def resembles_lines(histograms: Sequence[LabelHistogram]) -> bool:
    """Return whether the labels are mostly lines under five pixels wide, such as contours."""
    masks = [(h.read_sample() != 0).view(np.uint8) for h in _select_samples(histograms)]
    interiors = (cv2.erode(mask, np.ones((5, 5), np.uint8)) for mask in masks)
    if sum(map(np.count_nonzero, interiors)) >= 0.25 * sum(map(np.count_nonzero, masks)):
        return False
    areas, perimeters, _ = _measure_sample_components(histograms)
    is_thin = (areas < _STROKE_COMPACTNESS * perimeters**2) & (areas < 2.5 * perimeters)
    return bool(areas[is_thin].sum() > 0.75 * areas.sum())


def resembles_objects(histograms: Sequence[LabelHistogram], *, has_few_values: bool) -> bool:
    """Return whether the values look like object ids: few components each, and not thin.

    With `has_few_values`, each value must pass the component limit.
    """
    areas, perimeters, components_per_value = _measure_sample_components(histograms)
    if not has_few_values:
        return bool(components_per_value.sum() <= MAX_COMPONENTS_PER_ID * components_per_value.size)
    is_mostly_strokes = areas[areas < _STROKE_COMPACTNESS * perimeters**2].sum() > areas.sum() / 2
    return bool(
        components_per_value.max(initial=0) <= MAX_COMPONENTS_PER_ID and not is_mostly_strokes
    )


def _is_mostly_connected(mask: Array) -> bool:
    areas = cv2.connectedComponentsWithStats(mask)[2][1:, cv2.CC_STAT_AREA]
    return bool(areas.max(initial=0) > areas.sum() / 2)


def _is_color(level: float, pixels: Array) -> bool:
    """Return whether `level` can be a colour, which `open_masks` packs into 32 bits."""
    return pixels.dtype == np.uint32 and 0xFF < level <= MAX_PACKED_COLOR


def _select_samples(histograms: Sequence[LabelHistogram]) -> list[LabelHistogram]:
    return sorted(
        histograms, key=lambda histogram: (-histogram.values.size, -histogram.foreground_fraction)
    )[:_SAMPLE_COUNT]


def _find_flat_pixels(pixels: Array) -> Array:
    """Return the centres of the squares of 3 × 3 equal pixels."""
    middle = pixels[:, 1:-1]
    rows = (middle == pixels[:, :-2]) & (middle == pixels[:, 2:])
    center = middle[1:-1]
    is_flat = np.zeros(pixels.shape, bool)
    is_flat[1:-1, 1:-1] = (
        rows[:-2] & rows[1:-1] & rows[2:] & (center == middle[:-2]) & (center == middle[2:])
    )
    return is_flat


def _find_flat_values(pixels: Array, is_flat: Array) -> Array:
    # Only the first pixel of each run needs sorting.
    return np.unique(pixels[:, 1:][is_flat[:, 1:] & ~is_flat[:, :-1]])


def _count_fragments(pixels: Array, is_flat: Array) -> tuple[int, int]:
    """Count the thin components that touch another component, and the components that are thick."""
    import cc3d

    # cc3d refuses read-only arrays.
    regions, count = cc3d.connected_components(pixels.copy(), connectivity=8, return_N=True)
    is_thick, has_neighbor = np.zeros((2, count + 1), bool)
    is_thick[_find_flat_values(regions, is_flat)] = True
    for first, second in ((regions[1:], regions[:-1]), (regions[:, 1:], regions[:, :-1])):
        is_contact = (first != second) & (first != 0) & (second != 0)
        has_neighbor[first[is_contact]] = has_neighbor[second[is_contact]] = True
    return int((has_neighbor & ~is_thick).sum()), int(is_thick[1:].sum())


def _is_bimodal(pixels: Array, level: float) -> bool:
    """Return whether the pixels away from object edges are all close to 0 or to `level`."""
    bright = (pixels > level / 2).view(np.uint8)
    edge = cv2.morphologyEx(bright, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    error = np.abs(pixels.astype(np.float32) - bright * np.float32(level))
    outlier_count = np.count_nonzero((error > 0.15 * level) & (edge == 0))
    area = np.count_nonzero(bright)
    return bool(outlier_count < 0.02 * min(area, bright.size - area))


def _measure_sample_components(histograms: Sequence[LabelHistogram]) -> list[Array]:
    measurements = [
        _measure_components(histogram.read_sample()) for histogram in _select_samples(histograms)
    ]
    return [np.concatenate(column) for column in zip(*measurements, strict=True)]


def _measure_components(pixels: Array) -> tuple[Array, Array, Array]:
    """Return each component's area and perimeter, and the component count of each value."""
    import cc3d

    # cc3d refuses read-only arrays.
    regions, count = cc3d.connected_components(pixels.copy(), connectivity=8, return_N=True)
    inside = regions > 0
    areas = np.bincount(regions[inside], minlength=count + 1)[1:]
    is_edge = np.zeros_like(inside)
    for axis in (0, 1):
        for step in (-1, 1):
            is_edge |= regions != np.roll(regions, step, axis)
    values = np.zeros(count + 1, pixels.dtype)
    values[regions[inside]] = pixels[inside]
    components_per_value = np.unique(values[1:][areas > _NOISE_PIXELS], return_counts=True)[1]
    return areas, np.bincount(regions[is_edge], minlength=count + 1)[1:], components_per_value
