"""The check that a model reproduces the labels that it was trained on."""

from dataclasses import replace

import numpy as np

from mitoshot.analysis.metrics import PixelCounts, count_pixels
from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.errors import LabelError
from mitoshot.core.messages import format_first_few
from mitoshot.core.options import Compute
from mitoshot.io.labels.downsampling import select_evenly
from mitoshot.models.example import Example
from mitoshot.models.model import Model
from mitoshot.training.model_training import segment_examples
from mitoshot.training.training_set import TrainingSet

_MIN_IOU = 0.3
# In working pixels. They bound the cost of the check.
_MAX_SIDE, _MAX_PIXELS = 512, 3 * 512**2


def check_training_score(model: Model, training_set: TrainingSet, compute: Compute) -> None:
    counts = score_training_examples(model, training_set, compute)
    total = sum((item for _, item in counts), PixelCounts())
    if total.iou >= _MIN_IOU:
        return
    names = format_first_few([name for name, item in counts if item.iou < _MIN_IOU])
    cause = (
        f"It finds only {total.recall:.0%} of what is labelled. Check that every object is "
        "labelled on each labelled slice, that no empty mask is an unlabelled slice, and"
        if total.recall < total.precision or not total.tp
        else f"Only {total.precision:.0%} of what it finds is labelled. Check that no object is "
        "left out, and"
    )
    raise LabelError(
        f"Training failed: the model does not reproduce its own labels (IoU {total.iou:.2f}; under "
        f"{_MIN_IOU} on {names}). {cause} that the labels belong to these images. If they are "
        "right, label more objects, or try another --scale or a higher --effort."
    )


def score_training_examples(
    model: Model, training_set: TrainingSet, compute: Compute
) -> list[tuple[str, PixelCounts]]:
    """Return the name and counts of a sample of the examples that have objects."""
    scale = model.manifest.scale
    crops = [
        _crop_example(example, round(_MAX_SIDE * scale))
        for example in training_set.examples
        if example.ids.any()
    ]
    mean_size = np.mean([crop.image.size for crop in crops]) / scale**2
    crops = select_evenly(crops, max(int(_MAX_PIXELS / mean_size), 1))
    compute = replace(compute, scheduler=None)
    with (
        open_workspace([]) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        masks = segment_examples(
            runner, crops, training_set.voxel_size, model, compute, "Checking the model"
        )
    return [
        (crop.name, count_pixels(mask, crop.ids, crop.label_mask))
        for crop, mask in zip(crops, masks, strict=True)
    ]


def _crop_example(example: Example, side: int) -> Example:
    """Return at most `side` pixels square, around the labelled pixel nearest to their median."""
    shape = np.array(example.image.shape)
    if shape.max() <= side:
        return example
    points = np.argwhere(example.ids)
    center = points[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]
    top, left = np.clip(center - side // 2, 0, np.maximum(shape - side, 0))
    window = np.s_[top : top + side, left : left + side]
    return replace(
        example,
        image=example.image[window],
        ids=example.ids[window],
        label_mask=example.label_mask[window],
    )
