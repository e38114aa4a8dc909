"""--min-size: removing objects by their exact size in the full-size ids."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import fit_block
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.core.progress import log
from mitoshot.inference.prediction import ObjectIds, Prediction

_SIZE = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) *(?:([uµμn])m\^?([23²³]))?", re.I)


def convert_min_size(min_size: float | str, volume: Volume) -> float:
    """Return `min_size` in the voxels of `volume`, or its pixels if it is one image."""
    match = _SIZE.fullmatch(str(min_size).strip())
    if match is None:
        raise InputError(
            f"--min-size must be a number of voxels, or a size such as 0.001um3, not {min_size}."
        )
    number, prefix, power = match.groups()
    if prefix is None:
        return float(number)
    steps = volume.voxel_size[volume.shape[0] == 1 :]
    if (power in "2²") != (len(steps) == 2):
        raise InputError(
            f"{volume.name} is measured in {len(steps)}D, so give --min-size in um{len(steps)}."
        )
    if None in steps:
        raise InputError(
            f"The voxel size of {volume.name} is unknown. Give --voxel-size, or --min-size as a "
            "number of voxels."
        )
    nanometres_per_unit = 1 if prefix.lower() == "n" else 1000
    return float(number) * nanometres_per_unit ** len(steps) / prod(filter(None, steps))


def apply_min_size(
    runner: Runner, predictions: Sequence[Prediction], min_size: float | str
) -> list[Prediction]:
    """Remove the smaller objects from the ids and the masks, and renumber the others."""
    objects = [prediction.get_objects() for prediction in predictions]
    items = [
        (index, box)
        for index, item in enumerate(objects)
        for box in Box.of(item.ids.shape).split(fit_block(item.ids.shape, 2**22, depth=8))
    ]
    sizes = [np.zeros(item.count + 1, np.int64) for item in objects]
    count_block = partial(_count_voxels, [item.ids for item in objects])
    for (ids, counts), (index, _) in zip(
        runner.stream("Measuring sizes", count_block, items), items, strict=True
    ):
        sizes[index][ids] += counts
    limited, removed_count = [], 0
    for prediction, item, size in zip(predictions, objects, sizes, strict=True):
        is_kept = size >= max(convert_min_size(min_size, prediction.statistics.volume), 1)
        removed_count += int(np.count_nonzero(size[~is_kept]))
        table = np.cumsum(is_kept) * is_kept
        kept = ObjectIds(
            _relabel(item.ids, table),
            _relabel(item.grid_ids, table),
            int(table.max()),
            defines_mask=True,
        )
        limited.append(replace(prediction, objects=kept))
    log.info(f"Objects removed by --min-size: {removed_count}.")
    return limited


def _count_voxels(arrays: Sequence[LazyArray], item: tuple[int, Box]) -> tuple[Array, Array]:
    ids = arrays[item[0]].read(item[1])
    return np.unique(ids[ids != 0], return_counts=True)


def _relabel(ids: LazyArray, table: Array) -> LazyArray:
    return ComputedArray(ids.shape, ids.dtype, partial(_look_up, ids, table.astype(ids.dtype)))


def _look_up(ids: LazyArray, table: Array, box: Box) -> Array:
    return table[ids.read(box)]
