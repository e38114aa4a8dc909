"""The default method on the protocols, and with fewer or other labels. About half an hour."""

import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cc3d
import numpy as np
from scipy import ndimage
from skimage.draw import line
from skimage.morphology import skeletonize

import mitoshot
from benchmarks.artefacts import ARTEFACTS
from benchmarks.common import (
    LUCCHI,
    VNC,
    Protocol,
    compute_pooled_iou,
    print_table,
    run_in_parallel,
    time_call,
)
from mitoshot import Compute, LabelOptions, Training

DENSE = LabelOptions()
SEEDS = (0, 1, 2)
OTHER_PAIRS = {VNC: ("04", "14"), LUCCHI: ("0025", "0075")}
SCRIBBLED_FRACTION = 0.03
AREAS = (0, 250, 1000, 4000, np.inf)
ONE_THREAD = Compute(threads=1)


def run(directory: Path) -> None:
    cases = []
    for protocol in (VNC, LUCCHI):
        half = f"0:{protocol.image(protocol.names[0]).shape[0]},0:512"
        cases += [
            ("default", protocol, "normal", DENSE),
            ("--effort low", protocol, "low", DENSE),
            ("another pair", replace(protocol, labelled=OTHER_PAIRS[protocol]), "normal", DENSE),
            ("scribbles on 3%", protocol, "normal", LabelOptions(scribbles="1,2")),
            ("left halves; right scored", protocol, "normal", LabelOptions(region=half)),
        ]
    cases.append(("one slice", replace(VNC, labelled=VNC.labelled[:1]), "normal", DENSE))
    defaults = [
        (protocol, models)
        for (name, protocol, *_), models in zip(cases, score_cases(cases), strict=True)
        if name == "default"
    ]
    describe_models(defaults)


def describe_models(trained: list[tuple[Protocol, tuple[mitoshot.Model, ...]]]) -> None:
    print_table(
        "IoU on images with artefacts that the models were not trained on",
        ["Set", *(artefact.__name__ for artefact in ARTEFACTS)],
        [_score_with_artefacts(*item) for item in trained],
    )
    sizes = ["Under 250 px", "250 to 1,000", "1,000 to 4,000", "Larger"]
    print_table(
        "Objects, slice by slice (seed 0): F1, and the fraction of true profiles half covered",
        ["Set", "F1, separated", "F1, connected components", *sizes],
        [_score_objects(protocol, models[0]) for protocol, models in trained],
    )


def score_cases(cases: list[tuple]) -> list[tuple[mitoshot.Model, ...]]:
    """Print each (name, protocol, effort, labelling)'s scores, and return its models."""
    jobs = [(protocol, seed, *options) for _, protocol, *options in cases for seed in SEEDS]
    results, rows, models = iter(run_in_parallel(run_trial, jobs)), [], []
    for name, protocol, *_ in cases:
        scores, seconds, item = zip(*islice(results, len(SEEDS)), strict=True)
        mean, each = f"{np.mean(scores):.4f}", ", ".join(f"{score:.3f}" for score in scores)
        rows.append([protocol.name, name, mean, each, f"{np.mean(seconds):.0f}"])
        models.append(item)
    header = ["Set", "Labels and settings", "Mean", "Each seed", "Training on one thread (s)"]
    print_table("IoU", header, rows)
    return models


def run_trial(protocol: Protocol, seed: int, effort: str, labelling: LabelOptions):
    """IoU on the unlabelled slices, the seconds of training, and the model."""
    labels = {name: protocol.mask(name) for name in protocol.labelled}
    if labelling.scribbles:
        labels = {name: draw_scribbles(mask, seed) for name, mask in labels.items()}
    training = Training(seed=seed, effort=effort)
    model, seconds = time_call(
        lambda: mitoshot.train(
            protocol.raw, labels, training=training, labelling=labelling, compute=ONE_THREAD
        )
    )
    masks = dict(zip(protocol.names, mitoshot.segment(protocol.raw, model).mask, strict=True))
    part = np.s_[:, 512:] if labelling.region else np.s_[:]
    result = [masks[name][part] for name in protocol.scored]
    score = compute_pooled_iou(result, (protocol.mask(name)[part] for name in protocol.scored))
    print(f"{protocol.name}, {effort}, seed {seed}: {score:.4f}", file=sys.stderr, flush=True)
    return score, seconds, model


def draw_scribbles(mask: np.ndarray, seed: int) -> np.ndarray:
    """Centre lines (1) and random straight strokes on the background (2), three pixels wide."""
    random, brush = np.random.default_rng(seed), np.ones((3, 3), bool)
    scribbles = (ndimage.binary_dilation(skeletonize(mask), brush) & mask).astype(np.uint8)
    while np.count_nonzero(scribbles) < SCRIBBLED_FRACTION * mask.size:
        start = random.integers(1, np.subtract(mask.shape, 1))
        end = (start + random.integers(-100, 101, 2)).clip(1, np.subtract(mask.shape, 2))
        rows, columns = line(*start, *end)
        for dy, dx in np.argwhere(brush) - 1:
            free = ~mask[rows + dy, columns + dx]
            scribbles[rows[free] + dy, columns[free] + dx] = 2
    return scribbles


def _score_with_artefacts(protocol: Protocol, models) -> list[str]:
    stack, row = np.stack(list(map(protocol.image, protocol.names))), [protocol.name]
    for images in (artefact(stack) for artefact in ARTEFACTS):
        masks = (mitoshot.segment(images, model).mask for model in models)
        row.append(f"{np.mean([protocol.iou(item, protocol.scored) for item in masks]):.3f}")
    return row


def _score_objects(protocol: Protocol, model: mitoshot.Model) -> list[str]:
    result = mitoshot.segment(protocol.raw, model, objects=True)
    truth = {protocol.names.index(name): protocol.mask(name) for name in protocol.scored}
    f1 = [mitoshot.evaluate(item, truth).object_f1 for item in (result.objects, result.mask)]
    areas, covered = [], []
    for z, mask in truth.items():
        ids = cc3d.connected_components(mask).ravel()
        areas += list(np.bincount(ids)[1:])
        covered += list(np.bincount(ids, result.mask[z].ravel() > 0)[1:])
    hit, bins = np.divide(covered, areas) >= 0.5, np.digitize(areas, AREAS)
    recalls = [f"{hit[bins == n].mean():.2f} of {(bins == n).sum()}" for n in range(1, len(AREAS))]
    return [protocol.name, *(f"{score:.3f}" for score in f1), *recalls]
