"""Instance separation on the output grid, and the upsampling of its ids."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod, sqrt
from statistics import median

import cv2
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import Stage, fit_block
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.inference.prediction import ObjectIds, Prediction, Region
from mitoshot.models.manifest import BOUNDARY, CONTACT
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL, UINT8, OutputGrid


def separate_instances(
    runner: Runner, predictions: Sequence[Prediction], split_at_discontinuities: bool
) -> list[Prediction]:
    """Give each prediction an id for every object of its mask."""
    from mitoshot.postprocessing.instances.separation import SeparationInput, separate_objects

    stages = [
        create_area_fraction_stage(
            runner, item.grid, partial(_read_foreground, item.grid_cleaned, item.grid, item.region)
        )
        for item in predictions
    ]
    inputs = []
    for prediction, mask in zip(predictions, runner.run("Preparing objects", stages), strict=True):
        inputs.append(
            SeparationInput(
                mask=mask,
                boundary=prediction.grid_edges.get(BOUNDARY),
                contact=prediction.grid_edges.get(CONTACT),
                spacing=(_estimate_z_step(prediction), *prediction.grid.geometry.output_pixel_size),
                width=prediction.object_width,
                discontinuities=prediction.discontinuities
                if split_at_discontinuities
                else frozenset(),
            )
        )
    return [
        replace(
            item,
            objects=ObjectIds(
                item.grid.upsample_ids(objects.ids, item.mask, objects.count),
                objects.ids,
                objects.count,
            ),
        )
        for item, objects in zip(predictions, separate_objects(runner, inputs), strict=True)
    ]


def create_area_fraction_stage(
    runner: Runner, grid: OutputGrid, compute: Callable[[Box], Array]
) -> Stage:
    """Return a stage on the output grid, sized for a `compute` that reads full-size masks."""
    pixel_count = runner.block_bytes / (16 * prod(grid.geometry.output_pixel_size))
    block = fit_block(grid.shape, min(pixel_count, 4e6), depth=8, grid=grid.geometry.output_step)
    return Stage(grid.shape, UINT8, block, compute)


def _estimate_z_step(prediction: Prediction) -> float:
    """Return the z step in pixels. An estimate of an unknown one serves only for separation."""
    z, y, x = prediction.statistics.volume.voxel_size
    if z and y and x:
        return z / sqrt(y * x)
    correlations = [pair.correlation for pair in prediction.statistics.correlations if pair.related]
    # Slices a quarter of an object apart correlate at about 0.45, and a fortieth at 0.98.
    return prediction.object_width * 0.35 * max(1 - median(correlations or [0]), 0.005) ** 0.67


def _read_foreground(probability: LazyArray, grid: OutputGrid, region: Region, box: Box) -> Array:
    foreground = probability.read(box) >= FOREGROUND_LEVEL
    if not region.is_restricted:
        return foreground
    # An output pixel just outside the region still interpolates into pixels inside, which need ids.
    context = box.grow((0, 1, 1)).clip(Box.of(grid.shape))
    kept = ComputedArray(grid.full_shape, np.dtype(bool), region.read)
    square = np.ones((3, 3), np.uint8)
    dilated = [cv2.dilate(plane, square) for plane in grid.compute_area_fraction(kept, context)]
    return foreground & (np.stack(dilated)[box.within(context)] > 0)
