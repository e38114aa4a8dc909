"""From a training set to a model, by either method."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod, sqrt

import numpy as np

from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import Array, SlicedArray, read_slice
from mitoshot.core.dataset import Volume, VoxelSize
from mitoshot.core.messages import format_first_few
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.imaging.polarity import MIN_RELIABLE_POLARITY
from mitoshot.imaging.resampling import fill_nodata
from mitoshot.inference.model_fit import FitSampler, is_fit_measurable
from mitoshot.inference.stack_statistics import StackStatistics
from mitoshot.inference.stages import predict
from mitoshot.models.example import Example
from mitoshot.models.finetune.hyperparameters import WORKING_WIDTH
from mitoshot.models.manifest import ObjectSizes
from mitoshot.models.model import Model
from mitoshot.models.scale import compute_object_width, compute_working_scale
from mitoshot.models.settings import Training
from mitoshot.postprocessing.cleanup import compute_object_sizes
from mitoshot.training.training_set import TrainingSet

_BOOTSTRAP_SIDE = 400
_UNKNOWN_SIZES = ObjectSizes(width=1, smallest_area=0, largest_hole=0, closing_radius=0)


def train_model(
    training_set: TrainingSet, training: Training, compute: Compute, *, start: Model | None = None
) -> Model:
    """Training always runs in this process, whatever cluster segments afterwards."""
    compute = replace(compute, scheduler=None)
    with (
        open_workspace([]) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        if training.method == "paper":
            return _train_paper(runner, training_set, training, compute)
        model = _train_finetune(runner, training_set, training, compute, start)
        return _record_confidence(runner, training_set, model)


def _record_confidence(runner: Runner, training_set: TrainingSet, model: Model) -> Model:
    """Store the confidence on the training images, with which that on other images is compared."""
    if model.manifest.profile is None or not is_fit_measurable(model.manifest):
        return model
    slices = [(index, 0) for index in range(len(training_set.examples))]
    statistics = _to_statistics(training_set.examples, training_set.voxel_size)
    fit = FitSampler(runner, statistics, model).measure_fit(slices)
    profile = replace(model.manifest.profile, confidence=fit.confidence)
    return Model(replace(model.manifest, profile=profile), model.files)


def _train_paper(
    runner: Runner, training_set: TrainingSet, training: Training, compute: Compute
) -> Model:
    from mitoshot.models.paper.training import fit

    trained = fit(training_set.examples, training, compute)
    outlined = training_set.outlined
    if not outlined:
        # The model is its own bootstrap: torch must not be loaded beside XGBoost.
        bootstrap = training_set.build_model(trained, _UNKNOWN_SIZES, training)
        outlined = _outline_scribbles(runner, training_set, bootstrap, compute, snap=True)
    sizes = _measure_sizes(outlined)
    _log_training_set(training_set, sizes, trained.network.scale)
    return training_set.build_model(trained, sizes, training)


def _train_finetune(
    runner: Runner,
    training_set: TrainingSet,
    training: Training,
    compute: Compute,
    start: Model | None,
) -> Model:
    from mitoshot.training.rounds import run_rounds

    outlined = training_set.outlined
    if not outlined:
        side = max(min(example.image.shape) for example in training_set.examples)
        scale = training.scale or float(np.clip(round(side / _BOOTSTRAP_SIDE), 1, 4))
        quick = replace(training, effort="low")
        bootstrap = start or run_rounds(runner, training_set, _UNKNOWN_SIZES, scale, quick, compute)
        # An earlier model already draws its edges where its labels did.
        outlined = _outline_scribbles(runner, training_set, bootstrap, compute, snap=not start)
        training_set = replace(training_set, examples=tuple(outlined))
    sizes = _measure_sizes(outlined)
    if start and not training.scale:
        ratios = start.get_pixel_size_ratio(training_set.voxel_size)
        scale = max(start.manifest.scale * sqrt(prod(ratios)), 1)
    else:
        scale = training.scale or compute_working_scale(outlined, width=WORKING_WIDTH)
    _log_training_set(training_set, sizes, scale)
    return run_rounds(runner, training_set, sizes, scale, training, compute, start)


def _measure_sizes(examples: Sequence[Example]) -> ObjectSizes:
    ids = [example.ids for example in examples]
    return compute_object_sizes(ids, compute_object_width(examples))


def segment_examples(
    runner: Runner,
    examples: Sequence[Example],
    voxel_size: VoxelSize,
    model: Model,
    compute: Compute,
    title: str = "Segmenting",
) -> list[Array]:
    """Return the boolean mask of each example's image, without its neighbouring slices."""
    predictions = predict(runner, _to_statistics(examples, voxel_size), model, compute, title=title)
    return [read_slice(prediction.mask, 0) > 0 for prediction in predictions]


def _to_statistics(examples: Sequence[Example], voxel_size: VoxelSize) -> list[StackStatistics]:
    """Return each example as a volume of one slice."""
    return [
        StackStatistics(
            Volume(example.name, SlicedArray(example.image[None]), voxel_size), (example.stats,), ()
        )
        for example in examples
    ]


def _outline_scribbles(
    runner: Runner, training_set: TrainingSet, bootstrap: Model, compute: Compute, *, snap: bool
) -> list[Example]:
    """Scribbles show neither the objects' size nor their edges, so `bootstrap` outlines them."""
    from mitoshot.training.scribbles import propagate_scribbles, snap_to_membranes

    examples = training_set.examples
    masks = segment_examples(runner, examples, training_set.voxel_size, bootstrap, compute)
    pairs = list(zip(examples, masks, strict=True))
    width = compute_object_width([propagate_scribbles(*pair, 0) for pair in pairs])
    if snap:
        sign = np.float32(-1 if training_set.polarity > MIN_RELIABLE_POLARITY else 1)
        pairs = [
            (item, snap_to_membranes(mask, sign * fill_nodata(item.image, item.stats), width))
            for item, mask in pairs
        ]
    return [propagate_scribbles(*pair, width) for pair in pairs]


def _log_training_set(training_set: TrainingSet, sizes: ObjectSizes, scale: float) -> None:
    examples, pixel_size = training_set.examples, training_set.pixel_size
    names = format_first_few([example.name for example in examples])
    count = sum(np.count_nonzero(np.bincount(example.ids.ravel())[1:]) for example in examples)
    objects = "scribbled objects" if examples[0].scribbled else "objects"
    width = f"{sizes.width:.0f} pixels"
    width += f" ({sizes.width * pixel_size[1]:.0f} nm)" if pixel_size else ""
    log.info(
        f"Learning from slice{'s' * (len(examples) > 1)} {names}: {count} {objects}, typically "
        f"{width} wide. The working scale is {scale:g}."
    )
