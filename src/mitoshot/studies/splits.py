"""Repeated random splits into training slices and scored slices."""

from math import comb

import numpy as np

from mitoshot.core.progress import log
from mitoshot.studies.context import SCORE_NAMES, Row, StudyContext, StudyResult, get_scores
from mitoshot.studies.figures import SCORE_TITLES, create_figure, get_column
from mitoshot.training.training_set import build_training_set


def run_study(context: StudyContext) -> StudyResult:
    candidates, count = context.get_candidates(min_held_out=1), context.options.train_slices
    repeats = min(context.options.repeats, comb(len(candidates), count))
    if repeats < context.options.repeats:
        log.info(f"These slices allow only {repeats} different splits.")
    rng = np.random.default_rng(context.training.seed)
    splits: dict[tuple[int, ...], None] = {}
    while len(splits) < repeats:
        splits[tuple(sorted(rng.choice(len(candidates), count, replace=False)))] = None

    rows: list[Row] = []
    for split_number, split in enumerate(splits, 1):
        training_set = build_training_set([candidates[index] for index in split])
        counts = context.evaluate_model(
            context.train_model(training_set), context.select_held_out(training_set)
        )
        names = ", ".join(labels.name for labels in training_set.labels)
        rows.append({"split": str(split_number), "trained_on": names, **get_scores(counts)})
    means = {name: float(get_column(rows, name).mean()) for name in SCORE_NAMES}
    deviations = {
        name: float(get_column(rows, name).std(ddof=1)) if repeats > 1 else np.nan
        for name in SCORE_NAMES
    }

    figure, (axes,) = create_figure(1, width=6)
    for position, name in enumerate(SCORE_TITLES):
        axes.plot(position + np.linspace(-0.2, 0, repeats), get_column(rows, name), "o", alpha=0.7)
        axes.errorbar(position + 0.15, means[name], deviations[name], fmt="_k", ms=14, capsize=4)
    axes.set_xticks(range(len(SCORE_TITLES)), SCORE_TITLES.values())
    axes.set(ylim=(0, 1.03), title=f"{repeats} random splits, with mean and standard deviation")
    rows.append({"split": "mean", "trained_on": "", **means})
    rows.append({"split": "standard deviation", "trained_on": "", **deviations})
    return StudyResult(rows, figure)
