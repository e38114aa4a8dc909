"""Writing OME-Zarr 0.4, the version that most viewers open, with a pyramid."""

from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc

from mitoshot.core.arrays import Array, ComputedArray, LazyArray, SlicedArray, read_padded
from mitoshot.core.box import Box, Triple, ceil_div, to_triple
from mitoshot.core.dataset import Volume
from mitoshot.core.mapper import Mapper
from mitoshot.io.formats.registry import ZARR
from mitoshot.io.raw_array import ResultKind, convert_length, encode_provenance
from mitoshot.io.strips import get_max_box_bytes

_STACK_CHUNK = (8, 512, 512)
_IMAGE_CHUNK = (1, 1024, 1024)
_MAX_TOP_LEVEL_SIDE = 256


def write_volume(path: Path, volume: Volume, mapper: Mapper, kind: ResultKind) -> None:
    """Write the chunks in parallel and the group last, so that a partial store is invalid."""
    data, scale = volume.data, (1, 1, 1)
    levels: list[dict[str, Any]] = []
    max_bytes = get_max_box_bytes(mapper)
    while True:
        array = _open_level(path / str(len(levels)), data)
        title = f"Writing pyramid level {len(levels)}" if levels else "Writing"
        mapper.map(
            title, partial(_write_box, data, array), _plan_boxes(data, array.chunks, max_bytes)
        )
        levels.append(_describe_level(len(levels), volume, scale, kind))
        if max(data.shape[1:]) <= _MAX_TOP_LEVEL_SIDE:
            break
        factors = _choose_downsample_factors(volume, scale, data.shape[0])
        downsample = _downsample_mean if kind == "probability" else _downsample_nearest
        shape = to_triple(map(ceil_div, data.shape, factors))
        data = ComputedArray(shape, data.dtype, partial(downsample, SlicedArray(array), factors))
        scale = to_triple(np.multiply(scale, factors))
        max_bytes = get_max_box_bytes(mapper) // prod(factors)
    # A run that was killed may have left zarr's temporary chunk files.
    for partial_chunk in path.rglob("*.partial"):
        partial_chunk.unlink()
    axes = [
        {"name": name, "type": "space"} | ({"unit": unit} if unit else {})
        for name, (_, unit) in zip("zyx", _choose_scales(volume), strict=True)
    ]
    multiscale = {"version": "0.4", "name": kind, "axes": axes, "datasets": levels}
    group = zarr.open_group(zarr.storage.LocalStore(path), mode="a", zarr_format=2)
    attributes: dict[str, Any] = {
        "multiscales": [multiscale],
        "mitoshot": encode_provenance(volume),
    }
    if kind == "ids":
        attributes["image-label"] = {"version": "0.4"}
    group.update_attributes(attributes)


def _open_level(directory: Path, data: LazyArray) -> Any:
    """Create or reopen a level, keeping the chunks of an interrupted run."""
    chunk = _STACK_CHUNK if data.shape[0] > 1 else _IMAGE_CHUNK
    return zarr.open_array(
        zarr.storage.LocalStore(directory),
        mode="a",
        zarr_format=2,
        shape=data.shape,
        dtype=data.dtype,
        chunks=tuple(map(min, chunk, data.shape)),
        fill_value=0,
        # JZarr, behind Bio-Formats and QuPath, reads zstd only inside Blosc.
        compressor=Blosc("zstd", 1, Blosc.NOSHUFFLE),
        dimension_separator="/",
        # Zarr's search for empty chunks takes several times as long as writing them.
        config={"write_empty_chunks": True},
    )


def _plan_boxes(data: LazyArray, chunk: Triple, max_bytes: int) -> list[Box]:
    """Return boxes of whole chunks, extended along x, then y, then z."""
    block = list(chunk)
    for axis in (2, 1, 0):
        max_chunks = max(max_bytes // (prod(block) * data.dtype.itemsize), 1)
        block[axis] *= min(max_chunks, ceil_div(data.shape[axis], chunk[axis]))
    return list(Box.of(data.shape).split(to_triple(block)))


def _write_box(data: LazyArray, array: Any, box: Box) -> Array:
    array[box.slices] = data.read(box)
    return np.empty(0, np.uint8)


def _choose_downsample_factors(volume: Volume, scale: Triple, depth: int) -> Triple:
    """Halve y and x, and also z once the voxels are approximately isotropic."""
    z, _, x = volume.voxel_size
    is_isotropic = z and x and z * scale[0] < 1.5 * x * scale[2]
    return (2 if is_isotropic and depth > 1 else 1), 2, 2


def _to_source_box(box: Box, factors: Triple) -> Box:
    return Box(
        to_triple(np.multiply(box.start, factors)), to_triple(np.multiply(box.stop, factors))
    )


def _downsample_nearest(source: LazyArray, factors: Triple, box: Box) -> Array:
    source_block = source.read(_to_source_box(box, factors).clip(Box.of(source.shape)))
    return np.ascontiguousarray(source_block[:: factors[0], :: factors[1], :: factors[2]])


def _downsample_mean(source: LazyArray, factors: Triple, box: Box) -> Array:
    source_block = read_padded(source, _to_source_box(box, factors), "edge")
    total = np.full(box.shape, prod(factors) // 2, np.uint16)
    for z, y, x in product(*map(range, factors)):
        total += source_block[z :: factors[0], y :: factors[1], x :: factors[2]]
    return (total // prod(factors)).astype(source_block.dtype)


def _choose_scales(volume: Volume) -> list[tuple[float, str | None]]:
    """Return a (step, unit) pair per axis, in the units of the images if they are OME-Zarr.

    Viewers that ignore units then still show both at one scale.
    """
    image_scales = volume.placement.headers.get(ZARR.name, {})
    scales: list[tuple[float, str | None]] = []
    for axis, size in zip("ZYX", volume.voxel_size, strict=True):
        image_step, image_unit = image_scales.get(axis, (1.0, None))
        if size is None:
            scales.append((image_step, None))
        elif unit_nm := convert_length(1, image_unit):
            scales.append((float(f"{size / unit_nm:.12g}"), image_unit))
        else:
            scales.append((size, "nanometer"))
    return scales


def _describe_level(
    level_index: int, volume: Volume, scale: Triple, kind: ResultKind
) -> dict[str, Any]:
    voxel = np.array([step for step, _ in _choose_scales(volume)], float)
    transforms = [{"type": "scale", "scale": (voxel * scale).tolist()}]
    # A mean is located at the centre of its source voxels.
    shift = np.subtract(scale, 1) / 2 if kind == "probability" else np.zeros(3)
    if (translation := voxel * (shift + volume.placement.origin)).any():
        transforms.append({"type": "translation", "translation": translation.tolist()})
    return {"path": str(level_index), "coordinateTransformations": transforms}
