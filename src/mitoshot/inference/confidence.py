"""Each object's confidence: its mean probability, disregarding the ramp at its edge."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import fit_block
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box
from mitoshot.inference.prediction import Prediction

_SQUARE = np.ones((3, 3), np.uint8)


def compute_confidence(runner: Runner, predictions: Sequence[Prediction]) -> list[Array]:
    """Return, for each volume, an array of values from 0 to 1 that is indexed by object id."""
    objects = [prediction.get_objects() for prediction in predictions]
    arrays = [(o.grid_ids, p.grid_probability) for o, p in zip(objects, predictions, strict=True)]
    items = [
        (index, box)
        for index, (ids, _) in enumerate(arrays)
        for box in Box.of(ids.shape).split(fit_block(ids.shape, 2**21, depth=32))
    ]
    totals = [np.zeros((2, item.count + 1)) for item in objects]
    blocks = runner.stream("Measuring confidence", partial(_sum_block, arrays), items)
    for (ids, sums), (index, _) in zip(blocks, items, strict=True):
        totals[index][:, ids] += sums
    return [(levels / 255 / np.maximum(counts, 1)).round(3) for levels, counts in totals]


def _sum_block(
    arrays: Sequence[tuple[LazyArray, LazyArray]], item: tuple[int, Box]
) -> tuple[Array, Array]:
    """Return the block's ids, and for each the sum of its levels and its voxel count."""
    (ids, probability), box = arrays[item[0]], item[1]
    context = box.grow((0, 1, 1)).clip(Box.of(ids.shape))
    # Without the maximum filter, small objects would score low for being mostly edge.
    dilated = np.stack([cv2.dilate(plane, _SQUARE) for plane in probability.read(context)])
    values = ids.read(box)
    foreground = values != 0
    unique, inverse = np.unique(values[foreground], return_inverse=True)
    levels = dilated[box.within(context)][foreground]
    return unique, np.stack([np.bincount(inverse, levels), np.bincount(inverse)])
