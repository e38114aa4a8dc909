"""The inference stages, in order. Each is stored on the output grid; full-size arrays are lazy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod, sqrt

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import Stage, fit_block
from mitoshot.core.arrays import LazyArray
from mitoshot.core.box import ceil_div
from mitoshot.core.options import Compute
from mitoshot.inference.instances import separate_instances
from mitoshot.inference.network import run_network
from mitoshot.inference.prediction import Prediction, Region
from mitoshot.inference.size_limit import apply_min_size
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.inference.tiling import plan_layout
from mitoshot.models.manifest import ObjectSizes
from mitoshot.models.model import Model
from mitoshot.postprocessing.cleanup import Cleanup
from mitoshot.postprocessing.debris import DebrisInput, remove_debris
from mitoshot.postprocessing.optical_flow import OpticalFlowFusion
from mitoshot.postprocessing.output_grid import UINT8
from mitoshot.postprocessing.z_smoothing import NeighborWeights

_MAX_BLOCK_DEPTH = 64
_BYTES_PER_OUTPUT_PIXEL = 16


def predict(
    runner: Runner,
    statistics: Sequence[StackStatistics],
    model: Model,
    compute: Compute,
    *,
    regions: Sequence[Region] | None = None,
    z_context: bool = True,
    clean_up: bool = True,
    objects: bool = False,
    min_size: float | str | None = None,
    split_at_discontinuities: bool = True,
    title: str = "Segmenting",
) -> list[Prediction]:
    """Apply `model` to each volume of `statistics`. With `objects`, predictions have ids."""
    objects = objects or min_size is not None
    layouts = [
        plan_layout(volume, region, model, z_context=z_context)
        for volume, region in zip(statistics, regions or [Region()] * len(statistics), strict=True)
    ]
    predictions = run_network(runner, layouts, model, compute, edges=objects, title=title)
    predictions = _fuse_slices(runner, predictions)
    predictions = _interpolate_edges(runner, predictions)
    if clean_up:
        predictions = _clean_up(runner, predictions, model.manifest.sizes)
    if objects:
        predictions = separate_instances(runner, predictions, split_at_discontinuities)
    if min_size is not None:
        predictions = apply_min_size(runner, predictions, min_size)
    return predictions


def _fuse_slices(runner: Runner, predictions: list[Prediction]) -> list[Prediction]:
    weights = [
        NeighborWeights.for_smoothing(item.z_sampling, item.grid.geometry.output_pixel_size)
        for item in predictions
    ]
    if not any(neighbors.halo[0] for neighbors in weights):
        return predictions
    stages = [
        _create_stage(runner, prediction.grid_probability, neighbors)
        if prediction.guide_image is None
        else OpticalFlowFusion(prediction.grid_probability, prediction.guide_image, neighbors).stage
        for prediction, neighbors in zip(predictions, weights, strict=True)
    ]
    return [
        replace(prediction, grid_probability=fused, grid_cleaned=fused)
        for prediction, fused in zip(
            predictions, runner.run("Averaging slices", stages), strict=True
        )
    ]


def _interpolate_edges(runner: Runner, predictions: list[Prediction]) -> list[Prediction]:
    """Fill in the boundary and contact channels on the slices that the network skipped."""
    if all(prediction.z_sampling.is_predicted.all() for prediction in predictions):
        return predictions
    stages = []
    for prediction in predictions:
        size = prediction.grid.geometry.output_pixel_size
        weights = NeighborWeights.for_interpolation(prediction.z_sampling, size)
        stages += [
            _create_stage(runner, edges, weights) for edges in prediction.grid_edges.values()
        ]
    arrays = iter(runner.run("Interpolating boundaries", stages) if stages else ())
    return [
        replace(prediction, grid_edges={name: next(arrays) for name in prediction.grid_edges})
        for prediction in predictions
    ]


def _clean_up(
    runner: Runner, predictions: list[Prediction], sizes: ObjectSizes
) -> list[Prediction]:
    debris_inputs, cleanups = [], []
    for prediction in predictions:
        # The side of an output pixel, in pixels of the training images.
        side = sqrt(prod(prediction.grid.geometry.output_pixel_size))
        side *= sizes.width / prediction.object_width
        core_area = sizes.smallest_area / side**2
        debris_inputs.append(
            DebrisInput(prediction.grid_probability, core_area, prediction.discontinuities)
        )
        cleanups.append(Cleanup.from_object_sizes(sizes, side))
    stages = list(
        map(partial(_create_stage, runner), remove_debris(runner, debris_inputs), cleanups)
    )
    return [
        replace(prediction, grid_cleaned=cleaned)
        for prediction, cleaned in zip(predictions, runner.run("Cleaning up", stages), strict=True)
    ]


def _create_stage(runner: Runner, source: LazyArray, operation: Cleanup | NeighborWeights) -> Stage:
    depth = min(_MAX_BLOCK_DEPTH, max(ceil_div(source.shape[0], runner.workers), operation.halo[0]))
    voxels = runner.block_bytes / _BYTES_PER_OUTPUT_PIXEL
    block = fit_block(source.shape, voxels, depth=depth, halo=operation.halo)
    return Stage(source.shape, UINT8, block, partial(operation.compute, source))
