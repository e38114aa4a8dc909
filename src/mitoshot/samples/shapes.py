"""The geometry of the generated stack.

Lengths are in pixels. A `depth` is a signed distance that is positive inside a shape. A chain is
an (n, 4) array of overlapping spheres, each (z, y, x, radius).
"""

from collections.abc import Iterator
from typing import NamedTuple

import cc3d
import cv2
import numpy as np
from numpy.random import Generator

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple, to_triple

Z_STEP = 2.5
_MAX_DISTANCE = 1000.0
_SPACING = np.array([Z_STEP, 1, 1])
_AREA_FRACTION = 0.14
# One mitochondrion in this many is placed in contact with another.
_CONTACT_PERIOD = 7
_CONTACT_OVERLAP = 3
_SPHERE_SPACING = 5
_MIN_GAP = 7


class Instances(NamedTuple):
    """The (z, y, x) ids of objects, and each voxel's signed distance to the nearest surface."""

    ids: Array
    depth: Array


def generate_smooth_noise(rng: Generator, shape: Triple, size: float, z_size: float = 0) -> Array:
    """Noise of about unit variance, correlated over `size` pixels and at least `z_size` along z."""
    slice_count, height, width = shape
    positions = np.arange(slice_count) * Z_STEP / max(size, z_size)
    coarse_shape = (int(positions[-1]) + 2, int(height / size) + 2, int(width / size) + 2)
    knots = rng.standard_normal(coarse_shape, np.float32)
    noise = np.empty(shape, np.float32)
    for z, position in enumerate(positions):
        index, angle = int(position), np.float32(position % 1 * np.pi / 2)
        plane = knots[index] * np.cos(angle) + knots[index + 1] * np.sin(angle)
        cv2.resize(plane, (width, height), noise[z], interpolation=cv2.INTER_CUBIC)
    return noise


def generate_cells(rng: Generator, shape: Triple) -> tuple[Instances, Array]:
    """Three adjacent cells in a row, and the depth inside the nucleus of the middle cell."""
    _, height, width = shape
    side = min(height, width)
    y, x = (
        axis.astype(np.float32) + side / 90 * generate_smooth_noise(rng, shape, side / 4, 100)
        for axis in np.ogrid[:height, :width]
    )
    x_offset = x - width / 2
    ids = 1 + (x_offset > -0.21 * width).astype(np.uint8) + (x_offset > 0.21 * width)
    interface_distance = np.abs(np.abs(x_offset) - 0.21 * width)
    x_depth = np.minimum(interface_distance, 0.47 * width - np.abs(x_offset))
    y_depth = 0.45 * height - np.abs(y - height / 2)
    radius = 0.11 * side
    depth = np.minimum(x_depth, y_depth)
    corner_depth = radius - np.sqrt((radius - x_depth) ** 2 + (radius - y_depth) ** 2)
    depth = np.where(np.maximum(x_depth, y_depth) < radius, corner_depth, depth)
    ids[depth < 0] = 0
    nucleus_y = height * (0.5 + rng.choice([-0.12, 0.12]).item())
    nucleus_depth = 0.15 * side - np.sqrt(x_offset**2 + ((y - nucleus_y) / 1.25) ** 2)
    return Instances(ids, depth), nucleus_depth


def generate_mitochondria(rng: Generator, clearance: Array) -> Instances:
    """Fill each slice's cytoplasm equally. `clearance` is the depth inside the cytoplasm."""
    shape = to_triple(clearance.shape)
    ids = np.zeros(shape, np.uint32)
    max_depth, second_depth = np.full((2, *shape), -_MAX_DISTANCE, np.float32)
    areas = np.zeros(shape[0])
    target_area = _AREA_FRACTION * np.count_nonzero(clearance[0] > 0)
    existing_spheres = np.empty((0, 4))
    count = 0
    while areas.min() < target_area:
        z = int(areas.argmin())
        in_contact = count % _CONTACT_PERIOD == 1
        chains = _place_mitochondrion(rng, clearance, z, existing_spheres, in_contact=in_contact)
        if chains is None:
            areas[z] = np.inf
            continue
        count += 1
        existing_spheres = np.concatenate([existing_spheres, *chains])
        box, depth = _compute_depth(chains, shape)
        # A branch point outside the stack would leave two components with one id.
        components = cc3d.connected_components(depth > 0, connectivity=6)
        if components.max() > 1:
            largest = np.bincount(components[components > 0]).argmax()
            depth[(components > 0) & (components != largest)] = -_MAX_DISTANCE
        region = box.slices
        ids[region][depth > np.maximum(max_depth[region], 0)] = count
        second_depth[region] = np.maximum(
            second_depth[region], np.minimum(max_depth[region], depth)
        )
        max_depth[region] = np.maximum(max_depth[region], depth)
        areas[region[0]] += (depth > 0).sum(axis=(1, 2))
    # Where two overlap, each is flattened against the other.
    contact_depth = (max_depth - second_depth) / 2 + _MAX_DISTANCE * (max_depth <= 0)
    return Instances(ids, np.minimum(max_depth, contact_depth))


def scatter_spheres(
    rng: Generator, clearance: Array, radius_range: tuple[float, float], volume_fraction: float
) -> Iterator[tuple[Box, Array]]:
    """Yield the box and depth of each random sphere that fits, and update `clearance` in place."""
    shape = to_triple(clearance.shape)
    max_radius = radius_range[1]
    target_volume = volume_fraction * (shape[0] * Z_STEP + max_radius) * shape[1] * shape[2]
    for _ in range(int(target_volume / (4 * np.mean(radius_range) ** 3))):
        center = rng.uniform([-max_radius / 2, 0, 0], _SPACING * shape + [max_radius / 2, 0, 0])
        sphere = np.array([[*center, rng.uniform(*radius_range)]])
        if _has_clearance(sphere, clearance):
            box, depth = _compute_depth([sphere], shape)
            clearance[box.slices] = np.minimum(clearance[box.slices], -depth)
            yield box, depth


def _compute_depth(chains: list[Array], shape: Triple) -> tuple[Box, Array]:
    """The padded bounding box of `chains`, and the depth inside them over that box."""

    def compute_box(spheres: Array) -> Box:
        centers, extents = spheres[:, :3], spheres[:, 3:] + 12
        start, stop = (centers - extents).min(axis=0), (centers + extents).max(axis=0)
        return Box(to_triple(start / _SPACING), to_triple(stop / _SPACING + 1)).clip(Box.of(shape))

    spheres = np.concatenate(chains)
    box = compute_box(spheres)
    depth = np.full(box.shape, -_MAX_DISTANCE, np.float32)
    for sphere in spheres:
        sphere_box = compute_box(sphere[None])
        axes = np.ogrid[sphere_box.slices]
        z, y, x = (
            ((axis * step - center) ** 2).astype(np.float32)
            for axis, step, center in zip(axes, _SPACING, sphere, strict=False)
        )
        window = depth[sphere_box.within(box)]
        np.maximum(window, float(sphere[3]) - np.sqrt(z + y + x), out=window)
    return box, depth


def _place_mitochondrion(
    rng: Generator, clearance: Array, z: int, existing_spheres: Array, *, in_contact: bool
) -> list[Array] | None:
    """The chains of a new mitochondrion that intersects slice `z`, or None if none fits."""
    _, height, width = clearance.shape
    is_on_slice = np.abs(existing_spheres[:, 0] - z * Z_STEP) < existing_spheres[:, 3] / 2
    slice_spheres = existing_spheres[is_on_slice]
    for attempt in range(400):
        if attempt % 20 == 0:
            template = _sample_chains(rng, compact=attempt >= 200)
        radius = template[0][0, 3]
        is_touching = in_contact and len(slice_spheres) > 0 and attempt < 300
        if is_touching:
            neighbor = rng.choice(slice_spheres)
            distance = neighbor[3] + radius - _CONTACT_OVERLAP
            center = neighbor[:3] + _sample_direction(rng, 0.4) * distance
        else:
            center_z = z * Z_STEP + rng.uniform(-0.7, 0.7) * radius
            center = np.array([center_z, rng.uniform(0, height), rng.uniform(0, width)])
        chains = [chain + np.r_[center, 0] for chain in template]
        spheres = np.concatenate(chains)
        if abs(center[0] - z * Z_STEP) > 0.8 * radius or not _has_clearance(spheres, clearance):
            continue
        neighbors = existing_spheres[(np.abs(existing_spheres[:, :3] - center) < 160).all(axis=1)]
        distances = np.linalg.norm(spheres[:, None, :3] - neighbors[:, :3], axis=2)
        gap = (distances - spheres[:, 3:] - neighbors[:, 3]).min(initial=_MAX_DISTANCE)
        if gap > (-_CONTACT_OVERLAP - 1 if is_touching else _MIN_GAP):
            return chains
    return None


def _sample_chains(rng: Generator, *, compact: bool) -> list[Array]:
    """One mitochondrion at the origin: round (kind 0), a tube (1), or a branched tube (2)."""
    kind = 0 if compact else rng.choice(3, p=[0.45, 0.4, 0.15])
    if kind == 0:
        start = np.array([0, 0, 0, rng.uniform(14, 16 if compact else 20)])
        return [_sample_chain(rng, start, _sample_direction(rng, 1), (1, 5))]
    direction = _sample_direction(rng, 1.2 if kind == 1 else 0.3)
    tube = _sample_chain(rng, np.array([0, 0, 0, rng.uniform(12, 16)]), direction, (9, 17))
    if kind == 1:
        return [tube]
    branch_direction = np.array([direction[0], direction[2], -direction[1]]) + direction / 3
    return [tube, _sample_chain(rng, tube[len(tube) // 2], branch_direction, (8, 11))]


def _sample_chain(
    rng: Generator, start: Array, direction: Array, count_range: tuple[int, int]
) -> Array:
    indices = np.arange(rng.integers(*count_range))[:, None]
    steps = direction + indices * rng.normal(0, 0.05, 3) * [0.3, 1, 1]
    steps *= _SPHERE_SPACING / np.linalg.norm(steps, axis=1, keepdims=True)
    radius_factors = 1 + 0.08 * np.sin(indices * rng.uniform(-0.5, 0.5))
    return np.hstack([start[:3] + steps.cumsum(axis=0) - steps[0], start[3] * radius_factors])


def _sample_direction(rng: Generator, z_weight: float) -> Array:
    direction = rng.standard_normal(3) * [z_weight, 1, 1]
    return direction / np.linalg.norm(direction)


def _has_clearance(spheres: Array, clearance: Array) -> bool:
    index = np.clip(spheres[:, :3] / _SPACING, 0, np.subtract(clearance.shape, 1)).astype(int)
    return bool((clearance[tuple(index.T)] > spheres[:, 3] + 4).all())
