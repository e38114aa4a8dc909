"""Whether the third slice that `suggest` selects helps more than a random one. Eight minutes."""

from pathlib import Path

import numpy as np

import mitoshot
from benchmarks.accuracy import ONE_THREAD
from benchmarks.artefacts import curtaining, defocus
from benchmarks.common import LUCCHI, VNC, compute_pooled_iou, print_table, run_in_parallel

SEEDS = range(4)
DEGRADED_RANGE = (0.65, 0.85)


def run(directory: Path) -> None:
    rows = []
    for protocol in (VNC, LUCCHI):
        stack, truth = (
            np.stack(list(map(read, protocol.names))) for read in (protocol.image, protocol.mask)
        )
        degraded, z_range = (
            stack.copy(),
            slice(*(round(fraction * len(stack)) for fraction in DEGRADED_RANGE)),
        )
        degraded[z_range] = curtaining(defocus(stack[z_range]))
        for name, images in (("as it is", stack), ("a fifth blurred and curtained", degraded)):
            jobs = [(images, truth, seed) for seed in SEEDS]
            added_slices, scores = zip(*run_in_parallel(_run_trial, jobs), strict=True)
            baseline, suggested, control = np.transpose(scores)
            means = (f"{values.mean():.3f}" for values in (baseline, suggested, control))
            wins = f"{np.count_nonzero(suggested > control)} of {len(SEEDS)}"
            rows.append([protocol.name, name, *means, wins, added_slices])
    header = ["Set", "Images", "Two slices", "With the suggested", "With a random one", "Wins"]
    print_table("IoU at --effort low, mean of the seeds", [*header, "Slices added"], rows)


def _run_trial(images: np.ndarray, truth: np.ndarray, seed: int):
    """The suggested and the random slice, and each model's IoU on the held-out slices."""
    end_indices = (0, len(images) - 1)

    def train(*extra_indices: int) -> mitoshot.Model:
        labels = {z: truth[z] for z in (*end_indices, *extra_indices)}
        training = mitoshot.Training(seed=seed, effort="low")
        return mitoshot.train(images, labels, training=training, compute=ONE_THREAD)

    baseline_model = train()
    (suggested,) = mitoshot.suggest(images, baseline_model, count=1)
    added_slices = suggested.number, int(np.random.default_rng(seed).integers(1, end_indices[1]))
    scored = np.setdiff1d(range(len(images)), (*end_indices, *added_slices))
    return added_slices, [
        compute_pooled_iou(mitoshot.segment(images, model).mask[scored], truth[scored])
        for model in (baseline_model, *map(train, added_slices))
    ]
