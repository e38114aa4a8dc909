"""From labelled slices to training examples, reading little else of the images."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from statistics import median

import cc3d
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, VoxelSize
from mitoshot.core.errors import LabelError
from mitoshot.core.mapper import Mapper
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.imaging.intensity import measure_slice
from mitoshot.imaging.polarity import compute_polarity
from mitoshot.imaging.resampling import resample
from mitoshot.inference.neighbor_mean import NeighborMean, read_in_tiles
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.models.example import Example
from mitoshot.models.manifest import (
    Manifest,
    NetworkDescription,
    ObjectSizes,
    TrainedSlice,
    TrainingProfile,
)
from mitoshot.models.method import TrainingResult
from mitoshot.models.model import Model
from mitoshot.models.scale import resize_example
from mitoshot.models.settings import Training
from mitoshot.postprocessing.z_smoothing import MAX_Z_RADIUS

# Unlabelled pixels around a labelled region still give the network its context.
_CONTEXT_PIXELS = 256
_MAX_EXAMPLE_PIXELS = 400_000_000


@dataclass(frozen=True)
class TrainingSet:
    """An example for each of `labels`, all at one pixel size, and the dataset that has them."""

    examples: tuple[Example, ...]
    labels: tuple[SliceLabels, ...]
    pixel_size: tuple[float, float] | None
    polarity: float
    dataset: Dataset | None = None

    @property
    def voxel_size(self) -> VoxelSize:
        return VoxelSize(None, *(self.pixel_size or ()))

    @property
    def outlined(self) -> list[Example]:
        return [example for example in self.examples if not example.scribbled]

    @property
    def object_fraction(self) -> float:
        """The fraction of the labelled pixels that are objects."""
        object_count = sum(np.count_nonzero(e.ids[e.label_mask]) for e in self.examples)
        return float(object_count / max(sum(e.label_mask.sum() for e in self.examples), 1))

    def select(self, indices: Sequence[int]) -> TrainingSet:
        return replace(
            self,
            examples=tuple(self.examples[index] for index in indices),
            labels=tuple(self.labels[index] for index in indices),
        )

    def add_neighbor_means(self, mapper: Mapper, object_width: float) -> TrainingSet:
        """Give a neighbour mean to each example whose slice correlates with a neighbour."""
        examples = []
        for example, labels in zip(self.examples, self.labels, strict=True):
            box = _get_example_box(labels)
            slab = box.grow((MAX_Z_RADIUS, 0, 0)).clip(labels.volume.valid_box)
            (statistics,) = compute_stack_statistics(mapper, [labels.volume.crop(slab)])
            if statistics.has_neighbor(z := box.start[0] - slab.start[0]):
                width = object_width * box.shape[1] / example.image.shape[0]
                z_sampling = statistics.get_z_sampling(width, skip_slices=False)
                mean = read_in_tiles(NeighborMean.create(statistics, z_sampling).open_reader(), z)
                example = replace(example, neighbor_mean=resample(mean, example.image.shape))
            examples.append(example)
        return replace(self, examples=tuple(examples))

    def build_model(
        self,
        trained: TrainingResult,
        sizes: ObjectSizes,
        training: Training,
        start: Model | None = None,
    ) -> Model:
        """Complete the manifest of a network that was trained on this set, from `start`."""
        network = {
            field.name: getattr(trained.network, field.name) for field in fields(NetworkDescription)
        }
        slices = [TrainedSlice(name=e.name, digest=int(e.stats.digest)) for e in self.examples]
        if start:
            network["recipe"] = network["recipe"] | {"from": start.digest}
            slices = [*start.manifest.trained_on, *slices]
        manifest = Manifest(
            **network,
            method=training.method,
            structure=training.structure,
            pixel_size_nm=self.pixel_size,
            sizes=sizes,
            polarity=self.polarity,
            trained_on=tuple(dict.fromkeys(slices)),
            profile=TrainingProfile(object_fraction=self.object_fraction),
        )
        return Model(manifest, trained.files)


def build_training_set(
    slices: Sequence[SliceLabels], dataset: Dataset | None = None
) -> TrainingSet:
    sizes = [labels.volume.voxel_size for labels in slices]
    pixel_sizes = sorted((size.y, size.x) for size in sizes if size.y and size.x)
    pixel_size = pixel_sizes[len(pixel_sizes) // 2] if pixel_sizes else None
    examples, used, polarities = [], [], []
    for labels in slices:
        stats, tile = measure_slice(labels.volume, labels.box.start[0])
        if stats.blank and labels.ids.any():
            raise LabelError(f"Slice {labels.name} is blank, but its labels hold objects.")
        if stats.blank:
            continue
        box = _get_example_box(labels)
        if np.prod(box.shape) > _MAX_EXAMPLE_PIXELS:
            raise LabelError(
                f"The labels of {labels.name} cover more than {_MAX_EXAMPLE_PIXELS:,} pixels. A "
                "few thousand pixels square are plenty: choose them with --region."
            )
        image = stats.fill(labels.volume.data.read(box)[0], box)
        ids, label_mask = np.zeros(image.shape, np.int32), np.zeros(image.shape, bool)
        ids[labels.box.within(box)[1:]] = label_objects(labels.ids)
        label_mask[labels.box.within(box)[1:]] = labels.label_mask
        if (nodata := stats.read_nodata(box)) is not None:
            label_mask &= ~nodata
        if label_mask.any():
            ids *= label_mask
            example = Example(
                labels.name, image, ids, label_mask, stats.drop_nodata(), labels.scribbled
            )
            examples.append(resample_to_pixel_size(example, labels.volume.voxel_size, pixel_size))
            used.append(labels)
            polarities.append(compute_polarity(tile, stats))
    if not any(example.ids.any() for example in examples):
        raise LabelError("Every labelled object lies where the images hold no data.")
    return TrainingSet(tuple(examples), tuple(used), pixel_size, median(polarities), dataset)


def _get_example_box(labels: SliceLabels) -> Box:
    return labels.box.grow((0, _CONTEXT_PIXELS, _CONTEXT_PIXELS)).clip(labels.volume.valid_box)


def label_objects(ids: Array) -> Array:
    """Give one id to each connected component of equal value."""
    return cc3d.connected_components(np.ascontiguousarray(ids), connectivity=8).astype(np.int32)


def resample_to_pixel_size(
    example: Example, source: VoxelSize, target: tuple[float, float] | None
) -> Example:
    if target is None or not (source.y and source.x):
        return example
    height, width = example.image.shape
    rows, columns = height * source.y / target[0], width * source.x / target[1]
    shape = max(round(rows), 1), max(round(columns), 1)
    if shape == (height, width):
        return example
    if shape[0] * shape[1] > max(_MAX_EXAMPLE_PIXELS // 4, height * width):
        raise LabelError(
            f"The pixels of {example.name} ({source.x:g} nm) are too unlike those of the other "
            f"labelled images ({target[1]:g} nm). If a file is wrong, give --voxel-size."
        )
    return resize_example(example, shape)
