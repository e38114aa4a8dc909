"""IMOD models, as specified at https://bio3d.colorado.edu/imod/doc/binspec.html.

The imodmodel package is not used: it never returns on a truncated file, and rejects older meshes.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import LabelError
from mitoshot.io.formats.registry import DM, JPEG, PNG, TIFF, get_format
from mitoshot.io.labels.appearance import MAX_COMPONENTS_PER_ID
from mitoshot.io.labels.outlines.geometry import (
    Outline,
    find_enclosed,
    is_closed,
    strip_number,
    to_paths,
)

_MODEL_HEADER = struct.Struct(">8s128x3i92x")
_OBJECT_HEADER = struct.Struct(">64s68xI40x")
# A contour has a point count and flags; a mesh has a vertex count and an index count.
_ITEM_HEADER = struct.Struct(">2I8x")
_OPEN_FLAG, _SCATTERED_FLAG = 1 << 3, 1 << 9
_MAX_HOLE_COUNT = 2


@dataclass
class _Object:
    """`contours` holds the flags and the (x, y, z) points of each contour."""

    name: str
    flags: int
    contours: list[tuple[int, Array]] = field(default_factory=list)


@dataclass
class _Model:
    """`size` is (x, y, z). It is that of the images if the model `has_image_reference`."""

    size: tuple[int, ...]
    objects: list[_Object] = field(default_factory=list)
    has_image_reference: bool = False


def read_outlines(path: Path, dataset: Dataset) -> list[Outline]:
    model = _parse_model(path.read_bytes())
    width, height, _ = model.size
    sizes = {volume.shape[1:] for volume in dataset.volumes}
    if len(sizes) == 1 and not model.has_image_reference:
        height, width = next(iter(sizes))
    if (height, width) not in sizes:
        raise LabelError(
            f"{path} was drawn on images of {height} × {width} pixels, which these are not. "
            "Open it in 3dmod on the whole, unbinned images, and save it again."
        )
    # IMOD counts y from the bottom, which is the first row of an MRC file but the last of a TIFF.
    is_flipped = bool(dataset.files) and get_format(dataset.files[0]) in (TIFF, PNG, JPEG, DM)
    outlines = [
        outline
        for number, model_object in enumerate(model.objects, 1)
        for outline in _build_outlines(model_object, number)
    ]
    if not is_flipped:
        return outlines
    return [
        replace(outline, paths=[points * (1, -1) + (0, height) for points in outline.paths])
        for outline in outlines
    ]


def _parse_model(data: bytes) -> _Model:
    if not data.startswith(b"IMOD"):
        raise ValueError("it is not a binary IMOD model. Save it with 3dmod.")
    model = _Model(_MODEL_HEADER.unpack_from(data)[1:])
    offset = _MODEL_HEADER.size
    while (chunk_id := data[offset : offset + 4]) != b"IEOF":
        offset += 4
        if offset + 4 > len(data):
            raise ValueError("it is truncated.")
        if chunk_id == b"OBJT":
            name, flags = _OBJECT_HEADER.unpack_from(data, offset)
            name = name.partition(b"\0")[0].decode(errors="replace").strip()
            model.objects.append(_Object(name, flags))
            offset += _OBJECT_HEADER.size
        elif chunk_id == b"CONT":
            point_count, flags = _ITEM_HEADER.unpack_from(data, offset)
            points = np.frombuffer(data, ">f4", 3 * point_count, offset + _ITEM_HEADER.size)
            model.objects[-1].contours.append((flags, points.reshape(-1, 3)))
            offset += _ITEM_HEADER.size + points.nbytes
        elif chunk_id == b"MESH":
            vertex_count, index_count = _ITEM_HEADER.unpack_from(data, offset)
            offset += _ITEM_HEADER.size + 12 * vertex_count + 4 * index_count
        else:
            model.has_image_reference |= chunk_id == b"MINX"
            offset += 4 + int.from_bytes(data[offset : offset + 4])
    return model


def _build_outlines(model_object: _Object, number: int) -> Iterator[Outline]:
    """Yield the object's closed, planar contours, and an empty outline for each of the others."""
    outlines_by_z = defaultdict(list)
    for flags, points in model_object.contours:
        paths = [] if model_object.flags & _SCATTERED_FLAG else to_paths([points])
        is_open = (model_object.flags | flags) & _OPEN_FLAG
        slice_indices = np.unique(np.floor(points[:, 2] + 0.5))
        if paths and slice_indices.size == 1 and (not is_open or is_closed(paths[0])):
            outlines_by_z[int(slice_indices[0])].append(Outline(paths))
        else:
            yield Outline([])
    name = model_object.name or f"object {number}"
    # An unnamed object is one organelle, unless it has as many profiles as a class.
    is_class = max(map(len, outlines_by_z.values()), default=0) > MAX_COMPONENTS_PER_ID
    class_name = name if is_class and not model_object.name else strip_number(name)
    for z, outlines in outlines_by_z.items():
        for outline in _merge_holes(outlines):
            yield replace(outline, z=z, name=name, class_name=class_name)


def _merge_holes(outlines: list[Outline]) -> list[Outline]:
    """In IMOD, a contour inside another of the same object is a hole."""
    merged = dict(enumerate(outlines))
    for index, hole_indices in find_enclosed(outlines).items():
        if len(hole_indices) <= _MAX_HOLE_COUNT and merged.keys() >= {index, *hole_indices}:
            holes = [path for hole_index in hole_indices for path in merged.pop(hole_index).paths]
            merged[index] = Outline([*merged[index].paths, *holes])
    return list(merged.values())
