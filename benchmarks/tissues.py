"""Pixel and object scores on five tissues, and on labelled slices that were not tuned to.

python -m benchmarks.tissues --seeds 0 --effort low vnc heart   runs a part of it.
"""

import argparse
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

import mitoshot
from benchmarks.common import print_table, run_in_parallel, time_call
from benchmarks.protocols import CONFIRMATION, TISSUES, Scores

PROTOCOLS = TISSUES | CONFIRMATION
SEEDS = (0, 1, 2)
# Size classes of the true objects, relative to their median.
SIZE_LIMITS = (0.25, 1)


def run(directory: Path) -> None:
    score_protocols(list(PROTOCOLS), SEEDS, "normal")


def score_protocols(names: Sequence[str], seeds: Sequence[int], effort: str) -> None:
    jobs = [(name, seed, effort) for name in names for seed in seeds]
    results, rows = iter(run_in_parallel(run_trial, jobs)), []
    for name in names:
        scores, seconds = zip(*islice(results, len(seeds)), strict=True)
        means = np.mean([score[:4] for score in scores], axis=0)
        recalls = format_recalls(np.concatenate([score.matches for score in scores]))
        rows.append([name, *(f"{mean:.3f}" for mean in means), *recalls, f"{np.mean(seconds):.0f}"])
    header = ["Set", "IoU", "Object F1", "Count ratio", "Median size ratio"]
    header += ["Found: under 1/4 of the median", "up to the median", "larger", "Training (s)"]
    print_table(f"--effort {effort}, mean of seeds {list(seeds)}, on one thread", header, rows)


def format_recalls(matches: np.ndarray) -> list[str]:
    classes = np.digitize(matches[:, 0], SIZE_LIMITS)
    found = [matches[classes == index, 1] for index in range(len(SIZE_LIMITS) + 1)]
    return [f"{flags.sum():.0f} of {len(flags)}" for flags in found]


def run_trial(name: str, seed: int, effort: str) -> tuple[Scores, float]:
    protocol, compute = PROTOCOLS[name], mitoshot.Compute(threads=1)
    training = mitoshot.Training(seed=seed, effort=effort)
    model, seconds = time_call(lambda: protocol.train(training, compute))
    objects = mitoshot.segment(protocol.open_images(), model, objects=True, compute=compute).objects
    scores = protocol.score(objects)
    print(name, effort, seed, np.round(scores[:4], 3), file=sys.stderr, flush=True)
    return scores, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=PROTOCOLS)
    parser.add_argument("--seeds", type=lambda text: list(map(int, text.split(","))), default=SEEDS)
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()
    score_protocols(arguments.names or list(PROTOCOLS), arguments.seeds, arguments.effort)
