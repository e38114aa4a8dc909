"""The labelled sets' protocols for pixel and object scores, as their README defines them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cc3d
import numpy as np
from PIL import Image

import mitoshot
from benchmarks.common import DATA


class Scores(NamedTuple):
    """`matches` has a row for each true object: its size over the median, and if it was found."""

    iou: float
    f1: float
    count_ratio: float
    size_ratio: float
    matches: np.ndarray


@dataclass(frozen=True)
class Tissue:
    """A set, the slices that are labelled, and those that are scored (by default, the rest)."""

    name: str
    labelled: tuple[str, ...]
    scored_names: tuple[str, ...] = ()
    separate: bool = False

    @cached_property
    def names(self) -> list[str]:
        return sorted(path.stem for path in (DATA / self.name / "raw").iterdir())

    @property
    def scored(self) -> list[str]:
        scored = list(self.scored_names) or [n for n in self.names if n not in self.labelled]
        assert not set(scored) & set(self.labelled), "a labelled slice is never scored"
        return scored

    def read(self, kind: str, name: str) -> np.ndarray | None:
        paths = list((DATA / self.name / kind).glob(f"{name}.*"))
        return np.asarray(Image.open(paths[0])) if paths else None

    def read_truth(self, name: str) -> np.ndarray:
        ids = self.read("ids", name)
        return self.read("mito", name) > 0 if ids is None else ids

    def open_images(self) -> mitoshot.Dataset:
        reading = mitoshot.ImageOptions(stack=not self.separate)
        return mitoshot.open_images(DATA / self.name / "raw", reading)

    def train(self, training: mitoshot.Training, compute: mitoshot.Compute) -> mitoshot.Model:
        labels = {name: self.read_truth(name) for name in self.labelled}
        region = DATA / self.name / "region"
        labelling = mitoshot.LabelOptions(
            label="ids" if (DATA / self.name / "ids").is_dir() else None,
            region=region if region.is_dir() else None,
        )
        return mitoshot.train(
            self.open_images(), labels, training=training, labelling=labelling, compute=compute
        )

    def score(self, ids: np.ndarray | list[np.ndarray]) -> Scores:
        """Score object ids, given for every slice of the set."""
        intersection = union = 0
        objects = []
        for name in self.scored:
            predicted, truth = ids[self.names.index(name)], self.read_truth(name)
            region = self.read("region", name)
            region = np.ones(truth.shape, bool) if region is None else region > 0
            # In hela, `mito` and `ids` are two different tracings.
            mask = self.read("mito", name) > 0
            intersection += np.count_nonzero((predicted > 0) & mask & region)
            union += np.count_nonzero(((predicted > 0) | mask) & region)
            if self.separate:
                objects.append(_match_objects(predicted, _label_binary(truth), region, 20))
        if not self.separate:
            truth = _label_binary(np.stack(list(map(self.read_truth, self.names))))
            objects.append(_match_objects(ids, truth, None, 100))
        predicted_sizes, true_sizes, found = map(np.concatenate, zip(*objects, strict=True))
        true_median = np.median(true_sizes)
        return Scores(
            intersection / union,
            2 * found.sum() / (len(predicted_sizes) + len(true_sizes)),
            len(predicted_sizes) / len(true_sizes),
            np.median(predicted_sizes) / true_median,
            np.c_[true_sizes / true_median, found],
        )


def _label_binary(truth: np.ndarray) -> np.ndarray:
    if truth.dtype != bool:
        return truth
    return cc3d.connected_components(truth, connectivity=2 * truth.ndim)


def _match_objects(predicted, truth, region, speck_size):
    """Return the sizes of the objects that count on each side, and which true ones are matched."""
    foreground = (predicted > 0) | (truth > 0)
    sides = [side[foreground].astype(np.int64) for side in (predicted, truth)]
    sizes = [np.bincount(side, minlength=1) for side in sides]
    shape = tuple(map(len, sizes))
    overlap = np.bincount(np.ravel_multi_index(sides, shape), minlength=np.prod(shape))
    overlap = overlap.reshape(shape)[1:, 1:]
    counted = []
    for side, size in zip(sides, sizes, strict=True):
        inside = size if region is None else np.bincount(side, region[foreground], len(size))
        counted.append((2 * inside > size)[1:])
    sizes = [size[1:] for size in sizes]
    matches = (3 * overlap >= np.add.outer(*sizes)) & np.outer(*counted)
    matched = matches.any(axis=1), matches.any(axis=0)
    kept = [c & (m | (s >= speck_size)) for c, m, s in zip(counted, matched, sizes, strict=True)]
    return sizes[0][kept[0]], sizes[1][kept[1]], matched[1][kept[1]]


TISSUES = {
    tissue.name: tissue
    for tissue in (
        Tissue("vnc", ("00", "19")),
        Tissue("lucchi", ("0000", "0099")),
        Tissue("cdeep3m", ("0010", "0019"), tuple(f"{z:04}" for z in range(20, 40))),
        Tissue("hela", ("z0030", "z0116"), ("z0060", "z0150"), separate=True),
        Tissue("heart", ("0001",), separate=True),
    )
}
# Labelled slices that the recipe was not tuned on.
CONFIRMATION = {
    "platelet 24": Tissue("platelet", ("24",), separate=True),
    "platelet 50": Tissue("platelet", ("50",), separate=True),
    "vnc 04, 14": replace(TISSUES["vnc"], labelled=("04", "14")),
    "lucchi 25, 75": replace(TISSUES["lucchi"], labelled=("0025", "0075")),
    "cdeep3m 30, 39": Tissue("cdeep3m", ("0030", "0039"), tuple(f"{z:04}" for z in range(10, 30))),
    "hela 60, 150": Tissue("hela", ("z0060", "z0150"), ("z0030", "z0116"), separate=True),
    "heart 0": replace(TISSUES["heart"], labelled=("0000",)),
}
