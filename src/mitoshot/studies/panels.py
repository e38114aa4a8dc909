"""The paper's Figure 5: one unseen patch before and after clean-up, beside its truth."""

from dataclasses import replace

from mitoshot.analysis.metrics import count_pixels
from mitoshot.core.errors import LabelError
from mitoshot.models.paper.samples import sample_patches
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL
from mitoshot.studies.context import Row, StudyContext, StudyResult, get_scores, to_example
from mitoshot.studies.figures import (
    PREDICTION_COLOR,
    TRUTH_COLOR,
    create_figure,
    draw_image,
    draw_outline,
)
from mitoshot.training.held_out import segment_unseen


def run_study(context: StudyContext) -> StudyResult:
    training_set = context.build_training_set()
    held_out = [labels for labels in context.select_held_out(training_set) if labels.ids.any()]
    if not held_out:
        raise LabelError("No slice with an object is left to show. Label another.")
    labels = held_out[len(held_out) // 2]
    model = context.train_model(training_set)
    with segment_unseen(model, [labels], context.compute) as (prediction,):
        masks = {
            "prediction": prediction.probability() >= FOREGROUND_LEVEL,
            "cleaned up": prediction.mask(),
        }
    # The patch depends on the seed and the truth, not on the prediction.
    example = to_example(labels)
    settings = replace(context.training.paper, patches=1)
    window = sample_patches([example], settings, context.training.seed)[0].box.slices[1:]
    rows: list[Row] = [
        {
            "slice": labels.name,
            "area": area,
            "mask": name,
            **get_scores(count_pixels(mask[region], labels.ids[region], labels.label_mask[region])),
        }
        for area, region in (("patch", window), ("slice", (slice(None), slice(None))))
        for name, mask in masks.items()
    ]

    figure, axes = create_figure(5, width=2.8, height=3.1)
    images = {
        "Image": example.image,
        "Prediction": masks["prediction"],
        "Cleaned up": masks["cleaned up"],
        "Predicted outlines": example.image,
        "True outlines": example.image,
    }
    for panel, (title, image) in zip(axes, images.items(), strict=True):
        draw_image(panel, title, image[window])
    draw_outline(axes[3], masks["cleaned up"][window], PREDICTION_COLOR)
    draw_outline(axes[4], labels.ids[window] > 0, TRUTH_COLOR)
    return StudyResult(rows, figure)
