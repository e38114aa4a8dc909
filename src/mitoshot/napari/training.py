"""The training job: a picklable snapshot of a project's labels, to be run in a child process."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import mitoshot
from mitoshot import Structure
from mitoshot.napari.annotation import BACKGROUND, OBJECT
from mitoshot.napari.project import MITOCHONDRIA
from mitoshot.napari.stacks import Array

# A finished slice is fully labelled, so the check for partial labels does not apply. It was painted
# on its image, so it cannot be flipped or wrongly paired either.
_OUTLINE_OPTIONS = mitoshot.LabelOptions(label="ids", region="all", check_fit=False)
_SCRIBBLE_OPTIONS = mitoshot.LabelOptions(scribbles=f"{OBJECT},{BACKGROUND}")


@dataclass(frozen=True)
class StructureLabels:
    """The labelled slices of one structure, keyed by slice index."""

    structure: Structure
    masks: dict[int, Array]
    scribbled: bool

    def compute_digest(self) -> int:
        checksums = [(index, zlib.crc32(mask.data)) for index, mask in self.masks.items()]
        return zlib.crc32(repr((self.scribbled, checksums)).encode())

    def check_values(self) -> None:
        """`train` also rejects these, but its messages name options that the panel lacks."""
        values = {value for mask in self.masks.values() for value in np.unique(mask).tolist()} - {0}
        if not values:
            raise mitoshot.LabelError(
                f"Nothing is painted on the slices labelled for {self.structure}."
            )
        if self.scribbled and values != {OBJECT, BACKGROUND}:
            raise mitoshot.LabelError(
                f"Scribbles for {self.structure} need strokes with both the Object and the "
                "Background brush, and with no other."
            )


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """Trains a model for each item of `labels`, in order, and writes no file.

    `start_models` are warm starts. Mitochondria are trained inside `cells`, or inside the cell
    model that this job trains; `cell` selects among those cells.
    """

    images: Path
    reading: mitoshot.ImageOptions
    training: mitoshot.Training
    labels: list[StructureLabels]
    start_models: dict[Structure, mitoshot.Model]
    cells: Path | None
    cell: str

    def __call__(self) -> dict[Structure, mitoshot.Model]:
        dataset = mitoshot.open_images(self.images, self.reading)
        models: dict[Structure, mitoshot.Model] = {}
        for labels in self.labels:
            structure = labels.structure
            cells = models.get("cell", self.cells) if structure == MITOCHONDRIA else None
            models[structure] = mitoshot.train(
                dataset,
                labels.masks,
                training=replace(self.training, structure=structure),
                start=self.start_models.get(structure),
                within=cells,
                cell=self.cell if cells else "all",
                labelling=_SCRIBBLE_OPTIONS if labels.scribbled else _OUTLINE_OPTIONS,
            )
        return models
