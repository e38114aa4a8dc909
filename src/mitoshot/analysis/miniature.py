"""A downsampled label volume for the 3D preview."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mitoshot.analysis.grouping import expand_counts
from mitoshot.analysis.object_statistics import ObjectStatistics
from mitoshot.core.arrays import Array
from mitoshot.core.mapper import Mapper

_MAX_SIDE_LENGTH = 250
_MAX_VOXELS = 2_000_000


def downsample_ids(mapper: Mapper, statistics: ObjectStatistics) -> Array | None:
    """Sample the first source's ids on an isotropic grid; return None for single images.

    If the voxel size is unknown, the z step is taken to be one pixel.
    """
    source = statistics.sources[0]
    if source.is_2d:
        return None
    valid_box = source.ids.valid_box
    extent = valid_box.shape * (source.spacing if source.is_calibrated else np.ones(3))
    step = max(extent.max() / _MAX_SIDE_LENGTH, np.cbrt(extent.prod() / _MAX_VOXELS))
    shape = np.maximum(np.rint(extent / step), 1).astype(int)
    samples = [
        start + ((np.arange(count) + 0.5) * length / count).astype(int)
        for start, length, count in zip(valid_box.start, valid_box.shape, shape, strict=True)
    ]
    # A thick slice is sampled repeatedly, so look up only distinct coordinates.
    distinct, inverse = zip(
        *(np.unique(axis_samples, return_inverse=True) for axis_samples in samples), strict=True
    )
    ids = np.zeros([len(axis) for axis in distinct], np.int64)
    blocks = [
        index for index, (source_index, _) in enumerate(statistics.blocks) if source_index == 0
    ]
    for coordinates, block_ids in mapper.stream(
        "Downsampling objects", partial(_sample_block, statistics.runs, distinct), blocks
    ):
        ids[coordinates] = block_ids
    return ids[np.ix_(*inverse)]


def _sample_block(
    block_runs: Sequence[Array], samples: Sequence[Array], block: int
) -> tuple[tuple[Array, ...], Array]:
    runs = block_runs[block]
    for axis in (0, 1):
        runs = runs.compress(np.isin(runs["start"][:, axis], samples[axis]))
    z, y, x = (np.searchsorted(samples[axis], runs["start"][:, axis]) for axis in range(3))
    run_indices, offsets = expand_counts(
        np.searchsorted(samples[2], runs["start"][:, 2] + runs["length"]) - x
    )
    return (z[run_indices], y[run_indices], x[run_indices] + offsets), runs["id"][run_indices]
