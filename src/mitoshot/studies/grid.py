"""The paper's two-fold grid search over the number and depth of the trees."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mitoshot.analysis.metrics import PixelCounts, count_pixels
from mitoshot.core.errors import InputError
from mitoshot.models.paper.boosting import train_trees
from mitoshot.models.paper.forest import read_forest
from mitoshot.models.paper.samples import Patch
from mitoshot.models.paper.training import extract_features, select_features
from mitoshot.studies.context import Row, StudyContext, StudyResult, get_scores
from mitoshot.studies.figures import create_figure, get_column


def run_study(context: StudyContext) -> StudyResult:
    training, threads = context.training, context.thread_count
    if min(context.options.train_slices, training.paper.patches) < 2:
        raise InputError("Two folds need --train-slices and --paper.patches of 2 or more.")
    tree_counts = sorted(set(context.options.tree_counts))
    # A smaller forest is a prefix of the largest, so each depth is trained once.
    depth_settings = [
        replace(training.paper, depth=depth, trees=tree_counts[-1])
        for depth in sorted(set(context.options.depths))
    ]
    training_set = context.build_training_set(min_held_out=0)
    extracted = extract_features(training_set.examples, training, threads)
    folds = [extracted.samples.select_patches(fold) for fold in split_folds(extracted.patches)]
    del extracted
    counts: dict[tuple[int, int], PixelCounts] = defaultdict(PixelCounts)
    for training_fold, test_fold in (folds, folds[::-1]):
        # Selection is part of training, so it never sees the other fold either.
        linear = select_features(
            training_fold.features, training_fold.targets, training.paper, threads
        )
        features = training_fold.features.take(linear.selected_features, axis=1)
        for settings in depth_settings:
            trees_json = train_trees(
                features, training_fold.targets, settings, seed=training.seed, threads=threads
            )
            for trees in tree_counts:
                forest = read_forest(trees_json, linear.selected_features, tree_count=trees)
                logits = forest.predict_matrix_logits(test_fold.features)
                counts[settings.depth, trees] += count_pixels(logits > 0, test_fold.targets)
    best = max(counts, key=lambda point: counts[point].accuracy)
    rows: list[Row] = [
        {
            "depth": depth,
            "trees": trees,
            **get_scores(point_counts),
            "best": "yes" if (depth, trees) == best else "",
        }
        for (depth, trees), point_counts in counts.items()
    ]

    figure, panels = create_figure(2)
    for axes, name, title in zip(panels, ("accuracy", "iou"), ("Accuracy", "IoU"), strict=True):
        values = get_column(rows, name).reshape(len(depth_settings), len(tree_counts))
        axes.imshow(values, cmap="Blues", alpha=0.6, aspect="auto")
        for (y, x), value in np.ndenumerate(values):
            weight = "bold" if (depth_settings[y].depth, tree_counts[x]) == best else "normal"
            axes.text(x, y, f"{value:.4f}", ha="center", va="center", weight=weight)
        axes.set_xticks(range(len(tree_counts)), tree_counts)
        axes.set_yticks(range(len(depth_settings)), [settings.depth for settings in depth_settings])
        axes.set(title=f"{title} on the other fold", xlabel="Trees", ylabel="Depth")
    return StudyResult(rows, figure)


def split_folds(patches: Sequence[Patch]) -> list[list[int]]:
    """The patches of one image stay together, since they may overlap."""
    example_indices = sorted({patch.example_index for patch in patches})
    return [
        [
            index
            for index, patch in enumerate(patches)
            if patch.example_index in example_indices[fold::2]
        ]
        for fold in (0, 1)
    ]
