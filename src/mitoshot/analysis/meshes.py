"""Surface meshes of all objects, as one binary PLY file in micrometres."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.measure import marching_cubes

from mitoshot.analysis.batches import Batch, batch_objects, batch_tiles
from mitoshot.analysis.colors import PALETTE, get_color_indices
from mitoshot.analysis.grouping import expand_counts
from mitoshot.analysis.object_statistics import compute_object_statistics
from mitoshot.analysis.runs import restore_ids
from mitoshot.analysis.source import MeasureSource
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, to_triple
from mitoshot.core.errors import InputError
from mitoshot.core.mapper import Mapper

_VERTEX_DTYPE = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3), ("id", "<f8")])
# PLY has no 64-bit integers. Larger ids are split in two, and `id` holds the row in the table.
_MAX_EXACT_ID = 2**53
_SPLIT_ID_VERTEX_DTYPE = np.dtype([*_VERTEX_DTYPE.descr, ("id_high", "<u4"), ("id_low", "<u4")])
_SPLIT_ID_PROPERTIES = "property uint id_high\nproperty uint id_low\n"
_FACE_DTYPE = np.dtype([("corners", "u1"), ("vertices", "<u4", 3)])
_HEADER = """ply
format binary_little_endian 1.0
comment lengths in micrometres
element vertex {vertices}
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
property double id
{id_properties}element face {faces}
property list uchar uint vertex_indices
end_header
"""
_TILE_SIZE = 128
_BLUR_RADIUS = 3


def check_meshable(path: Path, source: MeasureSource) -> None:
    if path.suffix.lower() != ".ply":
        raise InputError(f"Meshes are written as PLY: end --meshes {path} in .ply.")
    if source.is_2d:
        raise InputError(f"--meshes needs a stack, and {source.ids.name} is a single image.")
    if not source.is_calibrated:
        raise InputError(
            f"--meshes needs the voxel size of {source.ids.name}: give --voxel-size Z,Y,X."
        )


def write_meshes(path: Path, mapper: Mapper, source: MeasureSource) -> None:
    """Write closed surfaces, each vertex with its object's id and colour."""
    check_meshable(path, source)
    statistics = compute_object_statistics(mapper, [MeasureSource(source.ids)])
    costs = (statistics.objects["stop"] - statistics.objects["start"] + 2).prod(axis=1)
    fits_in_batch = costs <= max(mapper.block_bytes // 40, _TILE_SIZE**3)
    batches = batch_objects(
        statistics, np.flatnonzero(fits_in_batch), costs[fits_in_batch], _TILE_SIZE**3
    )
    for row in np.flatnonzero(~fits_in_batch).tolist():
        batches += batch_tiles(statistics, row, (_TILE_SIZE,) * 3, (_BLUR_RADIUS + 1,) * 3)
    split_ids = bool(restore_ids(statistics.objects["id"]).max(initial=0) > _MAX_EXACT_ID)
    build_meshes = partial(_build_batch_meshes, statistics.runs, source.spacing, split_ids)
    vertex_count = face_count = 0
    # The header needs the final counts and vertices precede faces, so both are buffered on disk.
    with TemporaryFile(dir=path.parent) as vertex_file, TemporaryFile(dir=path.parent) as face_file:
        for meshes in mapper.stream("Building meshes", build_meshes, batches):
            for vertices, faces in meshes:
                faces["vertices"] += vertex_count
                vertex_file.write(vertices.tobytes())
                face_file.write(faces.tobytes())
                vertex_count, face_count = vertex_count + len(vertices), face_count + len(faces)
        with path.open("wb") as file:
            header = _HEADER.format(
                vertices=vertex_count,
                id_properties=_SPLIT_ID_PROPERTIES if split_ids else "",
                faces=face_count,
            )
            file.write(header.encode())
            for temporary_file in (vertex_file, face_file):
                temporary_file.seek(0)
                shutil.copyfileobj(temporary_file, file)


def _build_batch_meshes(
    block_runs: Sequence[Array], spacing: Array, split_ids: bool, batch: Batch
) -> list[tuple[Array, Array]]:
    runs, object_indices = map(np.concatenate, zip(*batch.read(block_runs), strict=True))
    order = np.argsort(object_indices, kind="stable")
    groups = np.split(
        runs.take(order), np.searchsorted(object_indices[order], range(1, len(batch.ids)))
    )
    meshes = []
    for object_runs, row, object_id, start, stop in zip(
        groups, batch.rows, restore_ids(batch.ids), batch.start, batch.stop, strict=True
    ):
        bounds = Box(to_triple(start), to_triple(stop))
        padded_box, tile = bounds.grow((1, 1, 1)), batch.tile or bounds
        # Adjacent tiles overlap by one voxel so that their surfaces join; outer tiles include
        # padding.
        field_start = np.where(start == tile.start, padded_box.start, tile.start)
        field_box = Box(to_triple(field_start), tile.grow((1, 1, 1)).stop)
        field = _compute_smooth_field(object_runs, padded_box)[field_box.within(padded_box)]
        if field.min() < 0.5 < field.max():
            points, corners, _, _ = marching_cubes(field, 0.5)
            vertices, faces = (
                np.empty(len(points), _SPLIT_ID_VERTEX_DTYPE if split_ids else _VERTEX_DTYPE),
                np.empty(len(corners), _FACE_DTYPE),
            )
            vertices["xyz"] = ((points + field_box.start) * spacing)[:, ::-1]
            vertices["rgb"] = PALETTE[get_color_indices(object_id)]
            vertices["id"] = row + 1 if split_ids else object_id
            if split_ids:
                vertices["id_high"], vertices["id_low"] = divmod(int(object_id), 2**32)
            faces["corners"], faces["vertices"] = 3, corners
            meshes.append((vertices, faces))
    return meshes


def _compute_smooth_field(runs: Array, padded_box: Box) -> Array:
    """Return a blurred mask that exceeds 0.5 exactly on the object, preserving thin parts."""
    mask = np.zeros(padded_box.shape, bool)
    run_indices, offsets = expand_counts(runs["length"])
    group_starts = np.ravel_multi_index(
        tuple((runs["start"] - padded_box.start).T), padded_box.shape
    )
    mask.ravel()[group_starts[run_indices] + offsets] = True
    field = gaussian_filter(mask, 1, output=np.float32, mode="constant", radius=_BLUR_RADIUS)
    return np.where(mask, np.maximum(field, 0.55), np.minimum(field, 0.45))
