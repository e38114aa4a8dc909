"""The paper's Table 3: each classifier alone, both together, and `finetune` beside them."""

from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np

from mitoshot.models.model import Model
from mitoshot.models.paper.training import extract_features
from mitoshot.studies.context import Row, StudyContext, StudyResult, get_scores
from mitoshot.studies.figures import SCORE_TITLES, create_figure, get_column
from mitoshot.training.model_training import train_model
from mitoshot.training.training_set import TrainingSet

_LINEAR_C = 10
_IMAGE_PIXELS = 224 * 224


def run_study(context: StudyContext) -> StudyResult:
    training_set = context.build_training_set()
    held_out = context.select_held_out(training_set)
    pixel_count = sum(int(np.prod(labels.volume.valid_box.shape)) for labels in held_out)
    rows: list[Row] = []
    for name, model, training_seconds in _train_models(context, training_set):
        start = perf_counter()
        counts = context.evaluate_model(model, held_out)
        image_seconds = (perf_counter() - start) * _IMAGE_PIXELS / pixel_count
        seconds = {"train_s": training_seconds, "image_224_s": image_seconds}
        rows.append({"component": name, **get_scores(counts), **seconds})

    figure, (score_axes, *time_axes) = create_figure(3)
    positions = np.arange(len(rows))
    for offset, (name, label) in zip(np.linspace(-0.3, 0.3, 4), SCORE_TITLES.items(), strict=True):
        score_axes.barh(positions + offset, get_column(rows, name), 0.2, label=label)
    score_axes.set(xlim=(0, 1), title="Scores")
    figure.legend(loc="outside lower left", ncols=4, frameon=False)
    titles = {"train_s": "Training (s)", "image_224_s": "Segmenting 224 × 224 pixels (s)"}
    for axes, (name, title) in zip(time_axes, titles.items(), strict=True):
        bars = axes.barh(positions, get_column(rows, name), color="grey")
        axes.bar_label(bars, fmt="%.3g", padding=2)
        axes.set(title=title, yticks=[], xmargin=0.2)
    score_axes.set_yticks(positions, get_column(rows, "component"))
    for axes in (score_axes, *time_axes):
        axes.invert_yaxis()
    return StudyResult(rows, figure)


def _train_models(
    context: StudyContext, training_set: TrainingSet
) -> Iterator[tuple[str, Model, float]]:
    """Each model and its training time, which includes all of the shared feature extraction."""
    start = perf_counter()
    extracted = extract_features(training_set.examples, context.training, context.thread_count)
    extraction_seconds, paper = perf_counter() - start, context.training.paper
    for name, settings in {
        f"L1-LR only (C = {_LINEAR_C})": replace(paper, classifier="linear", c=_LINEAR_C),
        "XGB only": replace(paper, classifier="trees"),
        "L1-LR + XGB": replace(paper, classifier="both"),
    }.items():
        start = perf_counter()
        training = replace(context.training, method="paper", paper=settings)
        model = context.train_from_features(training_set, extracted, training)
        yield name, model, extraction_seconds + perf_counter() - start
    del extracted
    start = perf_counter()
    model = train_model(training_set, replace(context.training, method="finetune"), context.compute)
    yield "finetune", model, perf_counter() - start
