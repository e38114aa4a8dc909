"""False stops and detection rates of the checks on labels, on every real set."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import cc3d
import cv2
import numpy as np

from benchmarks.common import Protocol, print_table
from mitoshot import ImageOptions, LabelOptions, open_images
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.errors import LabelError
from mitoshot.io.labels.downsampling import select_evenly
from mitoshot.io.labels.reading import open_labels
from mitoshot.training.label_fit import check_label_fit

STRUCTURES = {
    "vnc": ("mito",),
    "lucchi": ("mito",),
    "cdeep3m": ("mito",),
    "heart": ("mito",),
    "hela": ("mito",),
    "platelet": ("mito", "cell", "alpha_granule", "dense_granule", "canalicular"),
    "lucchi-classes": ("mito", "psd", "vesicles", "membranes"),
}
STACKS, WITH_REGION = ("vnc", "lucchi", "cdeep3m"), ("heart", "hela")
SLICE_COUNT = 4

type Window = tuple[slice, slice]
type Masks = dict[int, np.ndarray]


@dataclass(frozen=True)
class Case:
    """`expected` matches the right outcome. With `windows`, each slice is a separate crop."""

    kind: str
    masks: Masks
    expected: str = "^accepted$"
    windows: tuple[Window, ...] = ()


@cache
def read_stack(name: str, directory: str) -> np.ndarray:
    protocol = Protocol(name, (), structure=directory)
    read = protocol.image if directory == "raw" else protocol.mask
    return np.stack([read(slice_name) for slice_name in protocol.names])


def keep_objects(mask: np.ndarray, max_row: float = 1, max_column: float = 1) -> np.ndarray:
    """Keep the objects whose centroids are before these fractions of the height and width."""
    objects = cc3d.connected_components(mask)
    centroids = cc3d.statistics(objects)["centroids"] / mask.shape
    return (centroids < (max_row, max_column)).all(axis=1)[objects] & mask


def keep_median_object(mask: np.ndarray) -> np.ndarray:
    objects = cc3d.connected_components(mask)
    order = np.argsort(np.bincount(objects.ravel())[1:])
    return objects == 1 + order[len(order) // 2]


def find_emptiest_window(mask: np.ndarray) -> Window:
    """Return the window of a third of each side with the fewest labels, such as a nucleus."""
    height, width = (length // 3 for length in mask.shape)
    windows = [
        np.s_[
            row * height // 4 : (row + 4) * height // 4,
            column * width // 4 : (column + 4) * width // 4,
        ]
        for row, column in product(range(1, 8), repeat=2)
    ]
    return min(windows, key=lambda window: mask[window].sum())


def roughen(mask: np.ndarray) -> np.ndarray:
    """Outlines that are smoothed, and drawn about 4 pixels outside the objects."""
    return cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 8) > 0.3


def generate_correct_cases(truth: np.ndarray, indices: list[int]) -> Iterator[Case]:
    height, width = truth.shape[1:]
    for z in indices:
        yield Case("one slice", {z: truth[z]})
        yield Case("rough outlines", {z: roughen(truth[z])})
    yield Case("several slices", {z: truth[z] for z in select_evenly(range(len(truth)), 20)})
    # Crops have few objects, natural clusters, and slices that are sparse or empty.
    for row, column in product(range(3), repeat=2):
        top, left = row * height // 4, column * width // 4
        window = np.s_[top : top + height // 2, left : left + width // 2]
        yield Case("crops", {z: truth[z] for z in (indices[0], indices[-1])}, windows=(window,) * 2)
    for z, other in zip(indices, np.roll(indices, 1).tolist(), strict=True):
        windows = np.s_[:, :], find_emptiest_window(truth[z])
        yield Case("emptiest ninth", {other: truth[other], z: truth[z]}, windows=windows)


def generate_misplaced_cases(truth: np.ndarray, indices: list[int]) -> Iterator[Case]:
    for z in (indices[0], indices[-1]):
        mask, direction = truth[z], 1 if z == 0 else -1
        yield Case("flipped", {z: mask[::-1]}, "upside down")
        yield Case("flipped", {z: mask[:, ::-1]}, "mirrored")
        yield Case("rotated", {z: mask[::-1, ::-1]}, "180°")
        if mask.shape[0] == mask.shape[1]:
            yield Case("rotated", {z: mask.T}, "transposed")
        yield Case("shifted", {z: np.roll(mask, (12, -16), (0, 1))}, "shifted")
        yield Case("next slice", {z: truth[z + direction]}, "belong to")
        yield Case("distant slice", {z: truth[z + direction * (len(truth) // 2)]}, "belong to")


def generate_incomplete_cases(truth: np.ndarray, indices: list[int]) -> Iterator[Case]:
    for z, other in zip(indices, np.roll(indices, 1).tolist(), strict=True):
        yield Case("half", {z: keep_objects(truth[z], max_column=0.5)}, "all lie")
        yield Case("half", {z: keep_objects(truth[z], max_row=0.5)}, "all lie")
        yield Case("quarter", {z: keep_objects(truth[z], 0.5, 0.5)}, "all lie")
        partial = {other: truth[other], z: keep_objects(truth[z], 0.5, 0.5)}
        yield Case("quarter, beside a full slice", partial, "all lie|Only some")
        partial = {other: truth[other], z: keep_median_object(truth[z])}
        yield Case("one object", partial, "Only some|left out")
        yield Case("empty mask", {other: truth[other], z: np.zeros_like(truth[z])}, "left out")


def check_case(name: str, structure: str, case: Case) -> tuple[str, float] | None:
    """Return the error message, "left out" or "accepted", and the checks' CPU seconds."""
    images, masks = read_stack(name, "raw"), case.masks
    regions = read_stack(name, "region") if name in WITH_REGION else None
    if case.windows:
        crops = [(z, *window) for z, window in zip(masks, case.windows, strict=True)]
        images = [images[crop] for crop in crops]
        regions = None if regions is None else [regions[crop] for crop in crops]
        masks = {index: masks[crop[0]][crop[1:]] for index, crop in enumerate(crops)}
    if not any(mask.any() for mask in masks.values()):
        return None
    is_stack = name in STACKS and not case.windows
    dataset = open_images(images if is_stack else list(images), ImageOptions(stack=is_stack))
    within = None if regions is None else [SlicedArray(region[None]) for region in regions]
    start = time.process_time()
    try:
        kind = "cell" if structure == "cell" else "mitochondria"
        labels = open_labels(masks, dataset, LabelOptions(label=1), kind)
        check_label_fit(labels.slices, dataset)
        outcome = "accepted" if len(labels.load(within)) == len(masks) else "left out"
    except LabelError as error:
        outcome = str(error)
    return outcome, time.process_time() - start


def measure_cases(
    title: str, generate_cases: Callable[..., Iterator[Case]], *, verbose: bool = False
) -> None:
    rows, kinds, seconds = [], {}, defaultdict(list)
    for name, structures in STRUCTURES.items():
        for structure in structures:
            truth = read_stack(name, structure)
            correct, other, totals = Counter(), Counter(), Counter()
            for case in generate_cases(truth, select_evenly(range(len(truth)), SLICE_COUNT)):
                if (result := check_case(name, structure, case)) is None:
                    continue
                outcome, duration = result
                is_correct = bool(re.search(case.expected, outcome))
                kinds[case.kind] = None
                totals[case.kind] += 1
                correct[case.kind] += is_correct
                other[case.kind] += not is_correct and outcome != "accepted"
                seconds[case.kind].append(duration)
                if verbose and not is_correct and outcome != "accepted":
                    print(name, structure, case.kind, list(case.masks), case.windows, outcome[:90])
            cells = {
                kind: f"{correct[kind]}/{total}" + (f" (+{other[kind]})" if other[kind] else "")
                for kind, total in totals.items()
            }
            rows.append((f"{name} {structure}", cells))
    times = [f"{np.median(seconds[kind]):.2f}, {max(seconds[kind]):.2f}" for kind in kinds]
    print_table(
        f"{title} (+ another stop, or a slice left out)",
        ["Set", *kinds],
        [
            *([label, *(cells.get(kind, "") for kind in kinds)] for label, cells in rows),
            ["CPU seconds: median, maximum", *times],
        ],
    )


def run(output_directory: Path) -> None:
    measure_cases("Correct labels that are accepted", generate_correct_cases)
    measure_cases("Misplaced labels whose fault is named", generate_misplaced_cases)
    measure_cases("Incomplete labels that are noticed", generate_incomplete_cases)
