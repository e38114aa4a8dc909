"""The stage that runs the network."""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.blocks.stage import Stage
from mitoshot.core.arrays import Array, CroppedArray, LazyArray, read_padded
from mitoshot.core.box import Box
from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Compute
from mitoshot.imaging.resampling import quantize_image, to_working_image
from mitoshot.inference.prediction import Prediction, VolumeLayout
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.inference.tiling import Tiling, plan_compute, plan_tilings
from mitoshot.models.manifest import BOUNDARY, CONTACT, OBJECT
from mitoshot.models.model import Model
from mitoshot.models.predictor import Predictor
from mitoshot.postprocessing.output_grid import UINT8, OutputGrid

# A stored channel that holds the quantised image, not a probability.
_GUIDE_IMAGE = "guide image"


class PredictorCache:
    """Loads a model's predictors on first use, once in each process."""

    def __init__(self, model: Model, compute: Compute) -> None:
        self._model, self._compute = model, compute
        self._lock = threading.Lock()
        self._load = lru_cache(2)(partial(model.load_predictor, compute=compute))

    def __reduce__(self) -> tuple[type, tuple[Model, Compute]]:
        return PredictorCache, (self._model, self._compute)

    def get_predictor(self, geometry: Geometry) -> Predictor:
        with self._lock:
            return self._load(geometry)


def run_network(
    runner: Runner,
    layouts: Sequence[VolumeLayout],
    model: Model,
    compute: Compute,
    *,
    edges: bool,
    title: str,
) -> list[Prediction]:
    edge_channels = [
        name for name in (BOUNDARY, CONTACT) if edges and name in model.manifest.channels
    ]
    channels = [OBJECT, *edge_channels]
    if model.manifest.inference.z_fusion == "optical-flow":
        channels.append(_GUIDE_IMAGE)
    per_call = plan_compute(runner, layouts, model, compute)
    predictors = PredictorCache(model, per_call)
    stages = []
    for layout, tiling in zip(layouts, plan_tilings(runner, layouts, model, per_call), strict=True):
        volume = layout.statistics, layout.grid, layout.z_sampling.is_predicted
        compute_block = partial(_predict_block, predictors, channels, *volume, tiling)
        stages.append(Stage(layout.grid.shape, UINT8, tiling.block, compute_block))
    predictions = []
    for layout, stored in zip(layouts, runner.run(title, stages), strict=True):
        arrays: dict[str, LazyArray] = {name: stored.channel(i) for i, name in enumerate(channels)}
        predictions.append(
            Prediction(
                **vars(layout),
                grid_probability=arrays[OBJECT],
                grid_cleaned=arrays[OBJECT],
                grid_edges={name: arrays[name] for name in edge_channels},
                guide_image=arrays.get(_GUIDE_IMAGE),
            )
        )
    return predictions


def _predict_block(
    predictors: PredictorCache,
    channels: Sequence[str],
    statistics: StackStatistics,
    grid: OutputGrid,
    is_predicted: Array,
    tiling: Tiling,
    box: Box,
) -> Array:
    geometry = grid.geometry
    sources: list[LazyArray] = [CroppedArray(statistics.volume.data, grid.valid_box)]
    if tiling.neighbor_mean:
        sources.append(tiling.neighbor_mean.open_reader(tiling.read_depth))
    # Only the image's far edges are mirrored, up to the grid, so a tile sees what the whole does.
    padded = Box.of(grid.valid_box.shape).snap(geometry.grid)
    context = grid.to_raw_box(box).grow(geometry.halo).clip(padded)
    window = box.within(grid.to_output_box(context))[1:]
    predictor = predictors.get_predictor(geometry)
    result = np.zeros((len(channels), *box.shape), np.uint8)
    for part in context.split((tiling.read_depth, *context.shape[1:])):
        indices = np.flatnonzero(is_predicted[part.slices[0]])
        if not indices.size:
            continue
        selection = slice(None) if indices.size == part.shape[0] else indices
        inputs = [read_padded(source, part, "symmetric")[selection] for source in sources]
        stats = [statistics.stats[part.start[0] + z] for z in indices]
        outputs = dict(zip(predictor.channels, predictor.predict(inputs, stats), strict=True))
        if _GUIDE_IMAGE in channels:
            shape = outputs[OBJECT].shape[1:]
            outputs[_GUIDE_IMAGE] = np.stack(
                [
                    quantize_image(to_working_image(image, slice_stats, shape), slice_stats)
                    for image, slice_stats in zip(inputs[0], stats, strict=True)
                ]
            )
        for plane, name in zip(result, channels, strict=True):
            plane[part.start[0] - box.start[0] + indices] = outputs[name][:, *window]
    return result
