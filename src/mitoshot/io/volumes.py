"""Conversion of a raw array to volumes: axes, grey values, voxel size and data bar."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, CroppedArray, LazyArray
from mitoshot.core.box import Box, Triple
from mitoshot.core.dataset import Placement, Volume, VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.io.axes import resolve_axes
from mitoshot.io.checks import check_shape, format_shape
from mitoshot.io.grey import GreyArray
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import RawArray
from mitoshot.io.records import apply_record
from mitoshot.io.slabs import cache_slabs


@dataclass(frozen=True)
class _JoinedSlices:
    planes: tuple[LazyArray, ...]
    shape: Triple
    dtype: np.dtype[Any]

    def read(self, box: Box) -> Array:
        result = np.empty(box.shape, self.dtype)
        for target, plane in zip(result, self.planes[box.slices[0]], strict=True):
            target[:] = plane.read(box.plane(0))[0]
        return result


def build_volumes(
    source: Path | str, name: str, raw_array: RawArray, options: ImageOptions, *, exact: bool
) -> list[Volume]:
    """Return one volume, or one per frame of a time series."""
    shape, dtype = tuple(raw_array.pixels.shape), np.dtype(raw_array.pixels.dtype)
    if dtype.kind not in "buif":
        raise InputError(f"{source} holds values of type {dtype}, not grey levels.")
    check_shape(source, shape)
    axes = resolve_axes(source, shape, raw_array.axes, options.axes)
    data = GreyArray(source, raw_array.pixels, axes.replace("T", "Z"), exact)
    if not exact:
        data = replace(data, palette=raw_array.palette, white=raw_array.white)
    elif raw_array.has_byte_offset:
        data = replace(data, has_byte_offset=True)
    elif data.get_axis_length("S") in (2, 4) and data.shape[0] == 1:
        samples = data.read_samples(Box.of(data.shape))
        opaque = samples[..., -1] > 0
        data = replace(data, alpha_is_label=not opaque.all() and not samples[opaque][:, :-1].any())
        # Antialiasing fades the edges of a painted layer through many levels of alpha.
        if not opaque.all() and (levels := np.unique(samples[opaque][:, -1])).size > 8:
            data = replace(data, alpha_threshold=float(levels[-1]) / 2)

    spacing = dict(zip(axes, raw_array.steps, strict=False)) | dict(raw_array.spacing)
    chunk_depth = dict(zip(data.axes, raw_array.chunks or (), strict=False)).get("Z", 1)
    size = VoxelSize(*map(spacing.get, "ZYX"))
    # The file's origin does not apply if --axes has moved y or x.
    file_axes = raw_array.axes or "YX".rjust(len(axes))
    keeps_axes = all(file_axes.find(axis) == axes.find(axis) for axis in "YX")
    placement = raw_array.placement if keeps_axes else Placement()
    volume = Volume(
        name, cache_slabs(data, chunk_depth), size, chunk_depth=chunk_depth, placement=placement
    )
    if raw_array.record:
        volume = apply_record(volume, raw_array.record, Path(source))
    depth, rows, columns = data.shape
    if raw_array.specimen_rows is not None and 0 < raw_array.specimen_rows < rows:
        volume = replace(volume, region=Box.of((depth, raw_array.specimen_rows, columns)))
    if "T" not in axes:
        return [volume]
    if options.stack:
        raise InputError(
            f"{source} is a time series, not a z-stack. If its frames are really slices, "
            f"give --axes {axes.replace('-', '').replace('T', 'Z').replace('S', 'C')}."
        )
    return split_slices(volume)


def join_slices(images: Sequence[Volume]) -> Volume:
    """Join single-slice volumes into one lazy stack."""
    size = images[0].shape[1:]
    for index, image in enumerate(images):
        if image.shape != (1, *size):
            raise InputError(f"Array {index} of the list is not one slice of {format_shape(size)}.")
    planes = tuple(image.data for image in images)
    dtype = np.result_type(*{plane.dtype for plane in planes})
    return Volume("image", _JoinedSlices(planes, (len(planes), *size), dtype))


def split_slices(volume: Volume) -> list[Volume]:
    """Return each slice as a separate image."""
    depth = volume.shape[0]
    if depth == 1:
        return [volume]
    size = volume.voxel_size._replace(z=None)
    region = volume.region and volume.region.plane(0)
    return [
        Volume(
            name,
            CroppedArray.slices(volume.data, z, z + 1),
            size,
            region,
            provenance=volume.typed_provenance.select_slices([z]).to_mapping(),
            placement=volume.placement.select_slice(z),
        )
        for z, name in enumerate(_get_slice_stems(volume))
    ]


def _get_slice_stems(volume: Volume) -> tuple[str, ...]:
    """Return a valid file stem for each slice."""
    depth = volume.shape[0]
    if volume.slice_names:
        return volume.slice_names
    digit_count = max(len(str(depth - 1)), 4)
    return tuple(f"{volume.name}_{z:0{digit_count}}" for z in range(depth))
