"""The masks of --within and --exclude, in the form that a result stores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset
from mitoshot.core.mapper import Mapper
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.io.raw_array import ResultKind

_TILE_SHAPE = (1, 4096, 4096)


def to_region_dataset(
    objects: Dataset, arrays: Sequence[LazyArray | None], kind: ResultKind
) -> Dataset | None:
    """Give `arrays` the geometry of `objects`: a mask of 0 and 255, or unsigned ids."""
    volumes = []
    for volume, array in zip(objects.volumes, arrays, strict=True):
        if array is None:
            return None
        if kind == "mask":
            array = ComputedArray(array.shape, np.dtype(np.uint8), partial(_read_binary, array))
        elif array.dtype.kind != "u":
            dtype = np.dtype(np.uint64 if array.dtype.itemsize == 8 else np.uint32)
            array = ComputedArray(array.shape, dtype, partial(_read_as, array, dtype))
        # The model and its training slices are those of the objects, not of this mask.
        provenance = {
            key: value
            for key, value in volume.provenance.items()
            if key in ("mitoshot", "layout", "slice_names", "region")
        }
        volumes.append(replace(volume, data=array, provenance=provenance | {"kind": kind}))
    return Dataset(tuple(volumes))


def _read_binary(array: LazyArray, box: Box) -> Array:
    return (array.read(box) != 0) * np.uint8(255)


def _read_as(array: LazyArray, dtype: np.dtype[Any], box: Box) -> Array:
    return array.read(box).astype(dtype)


def record_excluded_nodata(
    mapper: Mapper, objects: Dataset, statistics: Sequence[StackStatistics], excluded: Dataset
) -> Dataset:
    """Add to the provenance how many no-data voxels are excluded, so that none counts twice."""
    tiles = [
        (index, box)
        for index, volume in enumerate(objects.volumes)
        for z, stats in enumerate(statistics[index].stats)
        if stats.nodata_count
        for box in volume.valid_box.plane(z).split(_TILE_SHAPE)
    ]
    if not tiles:
        return objects
    counts = [0] * len(objects.volumes)
    count_tile = partial(_count_excluded_nodata, statistics, excluded)
    tile_counts = mapper.stream("Measuring padding", count_tile, tiles)
    for count, (index, _) in zip(tile_counts, tiles, strict=True):
        counts[index] += count
    volumes = (
        replace(volume, provenance={**volume.provenance, "excluded_no_data_voxels": count})
        for volume, count in zip(objects.volumes, counts, strict=True)
    )
    return replace(objects, volumes=tuple(volumes))


def _count_excluded_nodata(
    statistics: Sequence[StackStatistics], excluded: Dataset, tile: tuple[int, Box]
) -> int:
    index, box = tile
    stats = statistics[index].stats[box.start[0]]
    is_excluded = excluded.volumes[index].data.read(box)[0] != 0
    if stats.blank:
        return int(is_excluded.sum())
    nodata = stats.read_nodata(box)
    return 0 if nodata is None else int((is_excluded & nodata).sum())
