"""The paper's Drosophila result: train on one image, with all images resized to 224 × 224."""

from dataclasses import replace

import numpy as np

from mitoshot.analysis.metrics import PixelCounts
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.models.scale import resize_example
from mitoshot.studies.context import (
    Row,
    StudyContext,
    StudyResult,
    get_scores,
    read_labelled_image,
    to_example,
)
from mitoshot.studies.figures import (
    PREDICTION_COLOR,
    TRUTH_COLOR,
    create_figure,
    draw_image,
    draw_outline,
)
from mitoshot.training.held_out import pool_counts, segment_unseen

_SHAPE = (224, 224)


def run_study(context: StudyContext) -> StudyResult:
    context = replace(
        context,
        labels=list(map(_resize_labels, context.labels)),
        options=replace(context.options, train_slices=1),
        training=replace(context.training, scale=context.training.scale or 1),
    )
    training_set = context.build_training_set()
    with segment_unseen(
        context.train_model(training_set), context.select_held_out(training_set), context.compute
    ) as predictions:
        counts, middle = pool_counts(predictions), predictions[len(predictions) // 2]
        shown_labels, mask = middle.labels, middle.mask()
    (training_labels,) = training_set.labels
    # Most pixels are background, so accuracy means little without this baseline.
    empty_counts = PixelCounts(fn=counts.tp + counts.fn, tn=counts.fp + counts.tn)
    rows: list[Row] = [
        {
            "mask": name,
            "trained_on": trained_on,
            "slices_scored": len(predictions),
            **get_scores(mask_counts),
        }
        for name, trained_on, mask_counts in (
            (context.training.method, training_labels.name, counts),
            ("empty", "", empty_counts),
        )
    ]

    figure, panels = create_figure(3, width=4, height=4.3)
    contents = (
        (
            f"Trained on {training_labels.name}",
            training_labels,
            training_labels.ids > 0,
            TRUTH_COLOR,
        ),
        (f"Predicted in {shown_labels.name}", shown_labels, mask, PREDICTION_COLOR),
        (f"Truth of {shown_labels.name}", shown_labels, shown_labels.ids > 0, TRUTH_COLOR),
    )
    for axes, (title, labels, panel_mask, color) in zip(panels, contents, strict=True):
        draw_image(axes, title, read_labelled_image(labels))
        draw_outline(axes, panel_mask, color)
    return StudyResult(rows, figure)


def _resize_labels(labels: SliceLabels) -> SliceLabels:
    resized = resize_example(to_example(labels), _SHAPE)
    eight_bit = labels.volume.data.dtype == np.uint8
    pixels = np.rint(resized.image).astype(np.uint8) if eight_bit else resized.image
    volume = Volume(labels.name, SlicedArray(pixels[None]))
    return SliceLabels(
        volume, labels.slice_index, Box.of(volume.shape), resized.ids, resized.label_mask
    )
