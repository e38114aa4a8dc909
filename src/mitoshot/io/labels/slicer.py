"""Segmentations from 3D Slicer (.seg.nrrd), and label maps in NRRD format."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, ComputedArray
from mitoshot.core.box import Box, Triple, to_triple
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import LabelError
from mitoshot.io.checks import check_chunk_size, format_shape, reading

NRRD_SUFFIX = ".nrrd"
_REFERENCE_GEOMETRY = re.compile(r"Reference image geometry\|([^|]+)\|")


def open_segmentation(
    path: Path, image_shape: Triple, label: str | int | None
) -> tuple[Volume, dict[str, int]]:
    """Return the segments as a volume of `image_shape`, and the value of each segment's name.

    Where segments overlap, the one named `label` takes precedence, and otherwise the smaller.
    """
    import nrrd

    with reading(path), path.open("rb") as file:
        header = nrrd.read_header(file)
        if "data file" in header or "datafile" in header:
            raise LabelError(f"{path} has its data in another file. Save it as one .nrrd file.")
        check_chunk_size(path, int(np.prod(header["sizes"], dtype=float)))
        data = nrrd.read_data(header, file, index_order="C")
        layers = data.reshape((1, *data.shape, 1)[-4:] if data.ndim < 4 else data.shape)
        values, materials = _merge_layers(layers, header, label)
        box = Box.of(values.shape).move(_find_offset(path, header, values.shape, image_shape))
    read = partial(_read_embedded, values, box)
    name = re.sub(r"(\.seg)?\.nrrd$", "", path.name, flags=re.IGNORECASE)
    return Volume(name, ComputedArray(image_shape, values.dtype, read)), materials


def _merge_layers(
    layers: Array, header: Mapping[str, Any], label: str | int | None
) -> tuple[Array, dict[str, int]]:
    """Reduce (z, y, x, layer) to one value for each segment."""
    segments: list[tuple[str, int, int]] = []
    while (name := header.get(f"{(prefix := f'Segment{len(segments)}')}_Name")) is not None:
        # Before Slicer 4.11, each segment had its own layer and the value 1.
        layer = int(header.get(f"{prefix}_Layer", len(segments) if layers.shape[-1] > 1 else 0))
        segments.append((name, layer, int(header.get(f"{prefix}_LabelValue", 1))))
    if not segments:
        return layers[..., 0], {}
    materials: dict[str, int] = {}
    for name, _, value in segments:
        materials.setdefault(name, value if layers.shape[-1] == 1 else len(materials) + 1)
    values = np.zeros(layers.shape[:3], np.min_scalar_type(max(materials.values())))
    selected_name = str(label).strip().casefold()
    segments.sort(key=lambda segment: -np.count_nonzero(layers[..., segment[1]] == segment[2]))
    segments.sort(key=lambda segment: segment[0].casefold() == selected_name)
    for name, layer, value in segments:
        values[layers[..., layer] == value] = materials[name]
    return values, materials


def _find_offset(
    path: Path, header: Mapping[str, Any], shape: tuple[int, ...], image_shape: Triple
) -> Triple:
    """Return the index in the images of the first voxel: Slicer may crop to the segments."""
    offset = np.array(header.get("Segmentation_ReferenceImageExtentOffset", "0 0 0").split(), int)
    if shape == image_shape and not offset.any():
        return (0, 0, 0)
    is_aligned = "Segmentation_ReferenceImageExtentOffset" in header
    if match := _REFERENCE_GEOMETRY.search(header.get("Segmentation_ConversionParameters", "")):
        # A matrix from voxel indices to RAS coordinates, then the index range of each axis.
        numbers = np.array(match[1].rstrip(";").split(";"), float)
        reference, extent = numbers[:16].reshape(4, 4), numbers[16:].reshape(3, 2)
        affine = np.eye(4)
        affine[:3] = np.c_[header["space directions"][-3:].T, header["space origin"]]
        if header["space"] in ("left-posterior-superior", "LPS"):
            affine[:2] *= -1
        transform = np.linalg.solve(reference, affine)
        offset = np.rint(transform[:3, 3] - extent[:, 0])
        shape = to_triple(np.diff(extent).ravel()[::-1] + 1)
        is_aligned = shape == image_shape and np.allclose(transform[:3, :3], np.eye(3), atol=1e-3)
    if not is_aligned:
        raise LabelError(
            f"{path} is on a grid of {format_shape(shape)} voxels that differs from that of the "
            f"images ({format_shape(image_shape)}). In 3D Slicer, export it as a labelmap with "
            "the images as its reference volume."
        )
    return to_triple(offset[::-1])


def _read_embedded(values: Array, values_box: Box, box: Box) -> Array:
    result = np.zeros(box.shape, values.dtype)
    overlap = box.clip(values_box)
    if 0 not in overlap.shape:
        result[overlap.within(box)] = values[overlap.within(values_box)]
    return result
