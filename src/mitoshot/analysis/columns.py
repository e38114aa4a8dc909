"""The columns of the object table. docs/measurements.md gives the formulas."""

import numpy as np

from mitoshot.analysis.distances import compute_neighbor_distances
from mitoshot.analysis.grouping import find_group_starts
from mitoshot.analysis.source import MeasureSource
from mitoshot.analysis.table import Table
from mitoshot.core.arrays import Array


def get_size_column(source: MeasureSource) -> tuple[str, float]:
    """Return the name of the size column, and the size of one voxel in its unit."""
    if not source.has_known_shape:
        return "volume_voxels", 1
    return f"area_{source.unit}2" if source.is_2d else "volume_um3", source.spacing.prod()


def compute_shape_columns_3d(
    source: MeasureSource, objects: Array, lengths: Array, branches: Array
) -> Table:
    """Compute the 3D shape columns. Those that depend on an unknown spacing are NaN."""
    volume = objects["voxels"] * source.spacing.prod()
    sphere_surface = np.cbrt(36 * np.pi * volume**2)
    # Estimates for objects of a few voxels can fall below the lower bound, a sphere's surface.
    surface = np.maximum(objects["boundary"], sphere_surface)
    minor, middle, major = np.sqrt(20 * _compute_principal_variances(source, objects, 3)).T
    return {
        "volume_um3": volume,
        "surface_um2": surface,
        "sphericity": sphere_surface / surface,
        "complexity_index": surface**3 / (16 * np.pi**2 * volume**2),
        "major_axis_um": major,
        "middle_axis_um": middle,
        "minor_axis_um": minor,
        "skeleton_length_um": lengths,
        "branches": branches,
        "volume_voxels": objects["voxels"],
        "slices": (objects["stop"] - objects["start"])[:, 0],
    }


def compute_shape_columns_2d(
    source: MeasureSource, objects: Array, hull_areas: Array, feret_diameters: Array
) -> Table:
    unit = source.unit
    area = objects["voxels"] * source.spacing.prod()
    circle_perimeter = np.sqrt(4 * np.pi * area)
    perimeter = np.maximum(objects["boundary"], circle_perimeter)
    minor, major = 4 * np.sqrt(_compute_principal_variances(source, objects, 2)).T
    return {
        f"area_{unit}2": area,
        f"perimeter_{unit}": perimeter,
        "circularity": (circle_perimeter / perimeter) ** 2,
        "aspect_ratio": major / minor,
        f"major_axis_{unit}": major,
        f"minor_axis_{unit}": minor,
        f"feret_diameter_{unit}": feret_diameters,
        "solidity": objects["voxels"] / hull_areas,
        "area_px2": objects["voxels"],
    }


def compute_position_columns(
    source: MeasureSource, objects: Array, cell_overlaps: Array, nucleus_distances: Array
) -> Table:
    centroids, unit = objects["centre"], source.unit
    axes = list(enumerate("zyx"))[1 if source.is_2d else 0 :]
    table = {
        f"centroid_{name}_{unit}": centroids[:, axis] * source.spacing[axis] for axis, name in axes
    }
    table |= {f"centroid_{name}_px": centroids[:, axis] for axis, name in axes}
    missing = np.full(len(objects), np.nan)
    mean_intensities = objects["intensity"] / objects["voxels"]
    table["mean_intensity"] = missing if source.image is None else mean_intensities
    table[f"nearest_neighbour_{unit}"] = compute_neighbor_distances(source, centroids)
    table[f"nucleus_distance_{unit}"] = nucleus_distances
    table["cell"] = missing if source.cells is None else _find_majority_cells(cell_overlaps)
    table["cut_by_border"] = _touches_border(source, objects) | _touches_padding(source, objects)
    return table


def _compute_principal_variances(source: MeasureSource, objects: Array, axis_count: int) -> Array:
    """Return the variances along the principal axes, in ascending order."""
    if not source.has_known_shape:
        return np.full((len(objects), axis_count), np.nan)
    covariance = objects["scatter"] / objects["voxels"][:, None, None]
    # An object that is one voxel thick has the variance of a unit interval, 1/12.
    diagonal = np.arange(3)
    covariance[:, diagonal, diagonal] = np.maximum(covariance[:, diagonal, diagonal], 1 / 12)
    covariance *= np.outer(source.spacing, source.spacing)
    variances = np.linalg.eigvalsh(covariance[:, -axis_count:, -axis_count:])
    return np.maximum(variances, source.spacing[-axis_count:].min() ** 2 / 12)


def _find_majority_cells(cell_overlaps: Array) -> Array:
    ranked = cell_overlaps.take(np.lexsort((-cell_overlaps["voxels"], cell_overlaps["id"])))
    return ranked["cell"][find_group_starts(ranked["id"])]


def _touches_padding(source: MeasureSource, objects: Array) -> Array:
    """Return whether each bounding box is within 2 pixels of the widest padding of its slices."""
    if "padding" not in source.ids.provenance or not len(objects):
        return np.zeros(len(objects), bool)
    padding, valid_box = np.array(source.ids.provenance["padding"]), source.ids.valid_box
    z_ranges = zip(objects["start"][:, 0], objects["stop"][:, 0], strict=True)
    max_padding = np.array([padding[first:stop].max(axis=0) for first, stop in z_ranges])
    margins = np.c_[
        (objects["start"] - valid_box.start)[:, 1:], (valid_box.stop - objects["stop"])[:, 1:]
    ]
    return ((max_padding > 0) & (margins <= max_padding + 2)).any(axis=1)


def _touches_border(source: MeasureSource, objects: Array) -> Array:
    valid_box, start, stop = source.ids.valid_box, objects["start"], objects["stop"]
    at_border = ((start == valid_box.start) | (stop == valid_box.stop))[
        :, 1 if source.is_2d else 0 :
    ]
    at_discontinuity = np.isin(np.c_[start[:, 0], stop[:, 0]], list(source.breaks))
    return at_border.any(axis=1) | at_discontinuity.any(axis=1)
