"""The paper's Figure 7: the score against the number of labelled patches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mitoshot.models.model import Model
from mitoshot.models.paper.samples import sample_patches
from mitoshot.models.paper.training import extract_features
from mitoshot.studies.context import Row, StudyContext, StudyResult, get_scores
from mitoshot.studies.figures import SCORE_TITLES, create_figure, get_column
from mitoshot.training.training_set import TrainingSet


def run_study(context: StudyContext) -> StudyResult:
    """Each point's patches include those of the previous point."""
    patch_counts = sorted(set(context.options.patch_counts))
    settings = replace(context.training.paper, patches=patch_counts[-1])
    context = replace(context, training=replace(context.training, paper=settings))
    training_set = context.build_training_set()
    held_out = context.select_held_out(training_set)
    is_paper = context.training.method == "paper"
    train_models = _train_paper_models if is_paper else _train_finetune_models
    models = train_models(context, training_set, patch_counts)
    rows: list[Row] = [
        {"patches": count, **get_scores(context.evaluate_model(model, held_out))}
        for count, model in zip(patch_counts, models, strict=True)
    ]

    figure, (accuracy_axes, other_axes) = create_figure(2)
    for index, (name, label) in enumerate(SCORE_TITLES.items()):
        axes = accuracy_axes if name == "accuracy" else other_axes
        axes.plot(patch_counts, get_column(rows, name), f"o-C{index}", label=label)
        axes.set(xlabel="Labelled patches", xticks=patch_counts)
        axes.legend(frameon=False, loc="lower right")
    other_axes.set_ylim(0, 1.03)
    figure.suptitle(f"Learning curve of --method {context.training.method}")
    return StudyResult(rows, figure)


def _train_paper_models(
    context: StudyContext, training_set: TrainingSet, patch_counts: Sequence[int]
) -> Iterator[Model]:
    extracted = extract_features(training_set.examples, context.training, context.thread_count)
    for count in patch_counts:
        subset = replace(extracted, samples=extracted.samples.select_patches(range(count)))
        yield context.train_from_features(training_set, subset, context.training)


def _train_finetune_models(
    context: StudyContext, training_set: TrainingSet, patch_counts: Sequence[int]
) -> Iterator[Model]:
    patches = sample_patches(training_set.examples, context.training.paper, context.training.seed)
    for count in patch_counts:
        examples, labels = [], []
        for index, example in enumerate(training_set.examples):
            label_mask = np.zeros_like(example.label_mask)
            for patch in patches[:count]:
                if patch.example_index == index:
                    label_mask[patch.box.slices[1:]] = True
            label_mask &= example.label_mask
            if label_mask.any():
                examples.append(
                    replace(example, ids=example.ids * label_mask, label_mask=label_mask)
                )
                labels.append(training_set.labels[index])
        yield context.train_model(
            replace(training_set, examples=tuple(examples), labels=tuple(labels))
        )
