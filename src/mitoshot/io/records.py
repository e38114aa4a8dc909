"""The record in an output file: the path of its images, and detection of later edits."""

import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mitoshot.core.arrays import LazyArray
from mitoshot.core.box import Box, to_triple
from mitoshot.core.dataset import Volume, VoxelSize
from mitoshot.core.progress import log
from mitoshot.core.provenance import Provenance, Record
from mitoshot.io.options import parse_voxel_size

# Checksums cover a bounded sample, so that opening a large volume stays fast.
_MAX_CHECKED_DISCONTINUITIES = 8
_MAX_CHECKED_SIDE = 2048


def apply_record(volume: Volume, text: str | bytes, source: Path) -> Volume:
    """Give `volume` the voxel size and provenance in the record `text` of the file `source`."""
    record = Record.decode(text, source)
    # The record is exact where the header is rounded, but a header edited since then wins.
    recorded_size = parse_voxel_size(record.voxel_size_nm)
    written_size = record.header_voxel_size_nm or recorded_size
    sizes = (
        header if header and not math.isclose(header, written or 0, rel_tol=1e-5) else recorded
        for header, written, recorded in zip(
            volume.voxel_size, written_size, recorded_size, strict=True
        )
    )
    # One level of a Zarr store can be opened directly.
    store = source.parent if source.name == "0" and source.is_dir() else source
    mapping = resolve_images_path(record.provenance, store.parent, store.resolve().parent)
    same_shape = record.shape in (None, volume.shape)
    if not same_shape or any(
        _compute_slice_checksum(volume.data, z) != checksum
        for z, checksum in record.slice_checksums
    ):
        log.info(f"{source} was edited after mitoshot wrote it.")
        mapping = _invalidate(Provenance.from_mapping(mapping), same_shape).to_mapping()
    return replace(volume, voxel_size=VoxelSize(*sizes), provenance=mapping)


def relativize_images_path(provenance: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """Return `provenance` with its "images" path relative to `directory`."""
    if not (images := provenance.get("images")):
        return dict(provenance)
    try:
        relative_path = Path(os.path.relpath(images, directory)).as_posix()
    except ValueError:
        # On Windows there is no relative path between drives.
        relative_path = Path(images).name
    return {**provenance, "images": relative_path}


def resolve_images_path(provenance: Mapping[str, Any], *directories: Path) -> dict[str, Any]:
    """Return `provenance` with an absolute "images" path.

    The base is the first of `directories` from which the images exist, or else the first.
    Symbolic links make both a link's directory and its target's directory plausible.
    """
    if not (images := provenance.get("images")):
        return dict(provenance)
    candidates = [os.path.normpath(directory / images) for directory in directories]
    return {**provenance, "images": next(filter(os.path.exists, candidates), candidates[0])}


def _invalidate(provenance: Provenance, same_shape: bool) -> Provenance:
    """Drop the fields that an edit of the pixels can make wrong."""
    if not same_shape:
        provenance = Provenance(
            version=provenance.version,
            kind=provenance.kind,
            model_digest=provenance.model_digest,
            images=provenance.images,
        )
    kind = provenance.kind if provenance.kind == "probability" else None
    # A repaired blank slice is no longer a discontinuity, nor without data.
    return msgspec.structs.replace(
        provenance, kind=kind, discontinuities=None, nodata_count=0, padding=(), modified=True
    )


def compute_slice_checksums(volume: Volume) -> tuple[tuple[int, int], ...]:
    """Return (z, CRC-32) of the first slice and of the slices beside discontinuities."""
    discontinuities = volume.typed_provenance.discontinuities
    if discontinuities is None or volume.shape[0] == 1:
        return ()
    checked = discontinuities[:_MAX_CHECKED_DISCONTINUITIES]
    indices = sorted({0, *checked, *(z - 1 for z in checked)})
    return tuple((z, _compute_slice_checksum(volume.data, z)) for z in indices)


def _compute_slice_checksum(data: LazyArray, z: int) -> int:
    """Return the CRC-32 of the centre of slice `z`, independent of the stored dtype."""
    margins = (-(max(length - _MAX_CHECKED_SIDE, 0) // 2) for length in data.shape[1:])
    box = Box.of(data.shape).grow(to_triple((0, *margins))).plane(z)
    return zlib.crc32(np.ascontiguousarray(data.read(box), "<f4").data)
