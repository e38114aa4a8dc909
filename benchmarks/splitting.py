"""Instance separation by shape against connected components, and its scaling with the count."""

from itertools import count
from pathlib import Path

import nibabel
import numpy as np

from benchmarks.common import DATA, print_table, time_call
from benchmarks.measuring import generate_ellipsoids
from mitoshot.analysis.metrics import ObjectCounts, count_overlaps, match_objects
from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import SlicedArray, read_all
from mitoshot.core.dataset import VoxelSize
from mitoshot.core.options import Compute
from mitoshot.postprocessing.instances.by_component import PlainMask, separate_components
from mitoshot.postprocessing.instances.components import label_components
from mitoshot.samples.synthetic import generate

_scratch_index = count()


def separate_by_connectivity(runner, masks, spacing):
    return label_components(runner, masks)


def separate_by_shape(runner, masks, spacing):
    sources = [PlainMask(mask, VoxelSize(*spacing)) for mask in masks]
    return [objects.ids for objects in separate_components(runner, sources)]


def score_method(directory: Path, method, truths, spacing) -> list[object]:
    masks = [SlicedArray(truth > 0) for truth in truths]
    with open_runner(directory / str(next(_scratch_index)), Compute()) as runner:
        predicted_ids, seconds = time_call(lambda: method(runner, masks, spacing))
    overlaps = map(count_overlaps, map(read_all, predicted_ids), truths)
    total = sum(map(match_objects, overlaps), ObjectCounts())
    return [total.true_count, f"{total.f1:.3f}", total.splits, total.merges, f"{seconds:.2f}"]


def run(directory: Path) -> None:
    urocell = sorted((DATA / "urocell-instances").glob("*.nii.gz"))
    stacks = [generate(seed=seed) for seed in (10, 11, 12)]
    datasets = {
        "urocell-instances": (
            [np.asarray(nibabel.load(path).dataobj).T.astype(np.uint16) for path in urocell],
            (15, 16, 16),
        ),
        "three generated stacks": ([stack.mitochondria for stack in stacks], stacks[0].voxel_size),
        "10,000 ellipsoids": ([generate_ellipsoids(10_000)], (1, 1, 1)),
        "100,000 ellipsoids": ([generate_ellipsoids(100_000)], (1, 1, 1)),
    }
    print_table(
        "Objects from true ids made binary (3D, matched at IoU 0.5)",
        ["Data", "Method", "True objects", "F1", "Splits", "Merges", "Seconds"],
        [
            [name, title, *score_method(directory, method, truths, spacing)]
            for name, (truths, spacing) in datasets.items()
            for title, method in (
                ("connected components", separate_by_connectivity),
                ("by shape", separate_by_shape),
            )
        ],
    )
