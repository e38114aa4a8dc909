"""A generated stack that resembles FIB-SEM, with its ground truth."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from mitoshot.core.arrays import Array
from mitoshot.core.box import Triple, to_triple
from mitoshot.core.dataset import VoxelSize
from mitoshot.samples import shapes
from mitoshot.samples.shapes import Z_STEP, Instances, generate_smooth_noise

_PIXEL_NM = 10.0
_RESIN_LEVEL, _CYTOPLASM_LEVEL, _MEMBRANE_LEVEL = 205, 160, 55


@dataclass(frozen=True)
class SyntheticStack:
    """A (z, y, x) image and its ground truth.

    Attributes
    ----------
    image
        uint8, with dark membranes.
    mitochondria
        An id from 1 for each mitochondrion, the same on every slice.
    nucleus
        Booleans.
    cells
        1, 2 and 3 from left to right. Cell 2 contains the nucleus and the image's centre.
    """

    image: Array
    mitochondria: Array
    nucleus: Array
    cells: Array
    voxel_size: VoxelSize


def generate(shape: Triple = (24, 512, 512), *, seed: int = 0) -> SyntheticStack:
    """Generate a stack of three adjacent cells with the (z, y, x) `shape`.

    The cells scale with `shape`, and mitochondria stay 24 to 40 pixels wide, so slices under about
    200 pixels wide contain few of them.
    """
    rng = np.random.default_rng(seed)
    cells, nucleus = shapes.generate_cells(rng, shape)
    clearance = np.minimum(cells.depth, -nucleus)
    mitochondria = shapes.generate_mitochondria(rng, clearance)
    clearance = np.minimum(clearance, -mitochondria.depth)

    fine_noise = generate_smooth_noise(rng, shape, 3.5, 6)
    coarse_noise = generate_smooth_noise(rng, shape, 11, 20)
    image = np.where(
        cells.depth > 0,
        _CYTOPLASM_LEVEL + 9 * fine_noise + 5 * coarse_noise,
        _RESIN_LEVEL + 2 * coarse_noise,
    )
    _draw_membrane(image, cells.depth - 1, 2.2)
    _draw_nucleus(image, nucleus, fine_noise, coarse_noise)
    _draw_distractors(rng, image, clearance, fine_noise)
    _draw_reticulum(rng, image, clearance)
    _draw_mitochondria(rng, image, mitochondria, fine_noise, coarse_noise)
    return SyntheticStack(
        _simulate_imaging(rng, image),
        mitochondria.ids,
        nucleus > 0,
        cells.ids,
        VoxelSize(Z_STEP * _PIXEL_NM, _PIXEL_NM, _PIXEL_NM),
    )


def _compute_line_profile(distance: Array, half_width: float) -> Array:
    return np.clip(half_width + 0.5 - np.abs(distance), 0, 1)


def _draw_membrane(image: Array, distance: Array, half_width: float) -> None:
    image += (_MEMBRANE_LEVEL - image) * _compute_line_profile(distance, half_width)


def _draw_nucleus(image: Array, depth: Array, fine_noise: Array, coarse_noise: Array) -> None:
    inside = depth > 0
    depth = depth[inside]
    # Chromatin is densest next to the nuclear envelope.
    chromatin = np.clip(2 * (coarse_noise[inside] - 0.9 + 2 * np.exp(-depth / 12)), 0, 1)
    pixels = 182 - 72 * chromatin + 6 * fine_noise[inside]
    _draw_membrane(pixels, np.abs(depth - 3) - 2, 0.9)
    image[inside] = pixels


def _draw_distractors(rng: Generator, image: Array, clearance: Array, fine_noise: Array) -> None:
    """Dark bodies and vacuoles as large as small mitochondria, then vesicles."""
    for radius_range, volume_fraction, intensity_range in (
        ((8, 14), 0.05, (50, 110)),
        ((9, 16), 0.025, (180, 215)),
        ((3, 6), 0.03, (120, 205)),
    ):
        for box, depth in shapes.scatter_spheres(rng, clearance, radius_range, volume_fraction):
            window = image[box.slices]
            window += (
                rng.uniform(*intensity_range) + 4 * fine_noise[box.slices] - window
            ) * np.clip(depth, 0, 1)
            _draw_membrane(window, depth - 0.5, 0.6)


def _draw_reticulum(rng: Generator, image: Array, clearance: Array) -> None:
    """Two membranes around a bright lumen, along the zero level set of a smooth random field."""
    shape = to_triple(image.shape)
    field = generate_smooth_noise(rng, shape, 60, 120)
    opacity = np.clip(
        np.minimum(8 * generate_smooth_noise(rng, shape, 45, 80) - 2, clearance / 2 - 2), 0, 1
    )
    for plane, plane_field, plane_opacity in zip(image, field, opacity, strict=True):
        gradient = cv2.magnitude(
            *(cv2.Sobel(plane_field, -1, d, 1 - d, scale=1 / 8) for d in (0, 1))
        )
        distance = np.abs(plane_field) / np.maximum(gradient, 0.008)
        plane += plane_opacity * (
            25 * _compute_line_profile(distance, 1.5)
            - 75 * _compute_line_profile(distance - 2.5, 0.7)
        )


def _draw_mitochondria(
    rng: Generator, image: Array, mitochondria: Instances, fine_noise: Array, coarse_noise: Array
) -> None:
    inside = np.nonzero(mitochondria.ids)
    ids, depth = mitochondria.ids[inside], mitochondria.depth[inside]
    count = int(ids.max(initial=0)) + 1
    angle, tilt, period, matrix = (
        rng.uniform(low, high, count)[ids]
        for low, high in ((0, np.pi), (-0.4, 0.4), (7, 10), (92, 122))
    )
    z, y, x = inside
    position = (
        z * Z_STEP * tilt + y * np.sin(angle) + x * np.cos(angle) + 1.1 * coarse_noise[inside]
    )
    cristae = np.cos(2 * np.pi * position / period)
    pixels = matrix + 6 * fine_noise[inside] + np.clip(depth / 2 - 2, 0, 1) * 30 * cristae
    pixels += 30 * _compute_line_profile(depth - 2.7, 0.6)
    _draw_membrane(pixels, np.abs(depth - 2.7) - 1.8, 0.9)
    image[inside] = pixels


def _simulate_imaging(rng: Generator, specimen: Array) -> Array:
    """Blur, curtaining from the ion beam, drifting brightness, and detector noise."""
    shape = (len(specimen), 1, specimen.shape[2])
    curtains = generate_smooth_noise(rng, shape, 5, 15) * generate_smooth_noise(rng, shape, 40)
    image = np.empty(specimen.shape, np.uint8)
    for z, plane in enumerate(specimen):
        blurred = cv2.GaussianBlur(plane, (0, 0), 0.7) * rng.normal(1, 0.015) + 4 * curtains[z]
        image[z] = np.clip(blurred + 10 * rng.standard_normal(plane.shape, np.float32), 0, 255)
    return image
