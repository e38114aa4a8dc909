"""One segmentation job: its checked inputs and its results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.inference.compatibility import check_compatibility, get_trained_polarity
from mitoshot.inference.contrast_groups import check_contrast_flips
from mitoshot.inference.options import Segmenting
from mitoshot.inference.prediction import Prediction
from mitoshot.inference.provenance import build_provenance
from mitoshot.inference.roi import RoiSelection
from mitoshot.inference.size_limit import convert_min_size
from mitoshot.inference.stack_statistics import StackStatistics, compute_stack_statistics
from mitoshot.inference.stages import predict
from mitoshot.io.raw_array import ResultKind
from mitoshot.models.model import Model


@dataclass(frozen=True)
class Job:
    """`images` are as the user gave them, and `dataset` is what the model sees."""

    images: Dataset
    segmenting: Segmenting
    rois: RoiSelection

    @classmethod
    def open(cls, images: Dataset, segmenting: Segmenting) -> Job:
        rois = RoiSelection.open(images, segmenting.within, segmenting.exclude, segmenting.cell)
        return cls(images, segmenting, rois)

    @property
    def dataset(self) -> Dataset:
        if not self.segmenting.invert:
            return self.images
        return replace(self.images, volumes=tuple(map(_invert_volume, self.images.volumes)))

    def check(self, models: Sequence[Model]) -> None:
        """Refuse whatever can be refused without reading the images."""
        self.rois.check_point(self.images)
        if self.segmenting.min_size is not None:
            for volume in self.images.volumes:
                convert_min_size(self.segmenting.min_size, volume)
        for model in (*models, *self.rois.models):
            for volume in self.images.volumes:
                model.get_pixel_size_ratio(volume.voxel_size)

    def compute_statistics(self, runner: Runner, models: Sequence[Model]) -> list[StackStatistics]:
        """Read the images once, and refuse those that do not suit the models."""
        statistics = compute_stack_statistics(runner, self.dataset.volumes)
        self.check_images(runner, statistics, (*models, *self.rois.models))
        return statistics

    def check_images(
        self, runner: Runner, statistics: Sequence[StackStatistics], models: Sequence[Model]
    ) -> None:
        """Refuse images that are unlike the training images of any of `models`."""
        if not self.segmenting.check_images:
            return
        if self.segmenting.invert is None:
            polarity = get_trained_polarity(models[0].manifest) if models else None
            check_contrast_flips(statistics, polarity)
        for model in models:
            check_compatibility(runner, statistics, model, self.segmenting.invert)

    def infer(
        self,
        runner: Runner,
        statistics: Sequence[StackStatistics],
        model: Model,
        compute: Compute,
        *,
        objects: bool,
    ) -> InferenceResult:
        predictions = predict(
            runner,
            statistics,
            model,
            compute,
            regions=self.rois.resolve(runner, statistics, compute, cell_ids=objects),
            z_context=self.segmenting.z_context,
            clean_up=self.segmenting.clean_up,
            objects=objects,
            min_size=self.segmenting.min_size,
        )
        result = InferenceResult(self.images, model, predictions)
        for note in result.notes:
            log.info(note)
        return result


@dataclass(frozen=True)
class InferenceResult:
    """A prediction for each volume of `images`, readable while the runner is open."""

    images: Dataset
    model: Model
    volumes: Sequence[Prediction]

    def get_dataset(self, kind: ResultKind) -> Dataset:
        return Dataset(tuple(self._get_volume(prediction, kind) for prediction in self.volumes))

    @property
    def notes(self) -> list[str]:
        return [
            note
            for prediction in self.volumes
            for note in prediction.statistics.describe_defects(prediction.object_width)
        ]

    def _get_volume(self, prediction: Prediction, kind: ResultKind) -> Volume:
        statistics = prediction.statistics
        provenance = build_provenance(
            kind, self.images, self.model, statistics, prediction.object_width
        )
        return replace(statistics.volume, data=getattr(prediction, kind), provenance=provenance)


def _invert_volume(volume: Volume) -> Volume:
    data = volume.data
    return replace(volume, data=ComputedArray(data.shape, data.dtype, partial(_read_inverse, data)))


def _read_inverse(data: LazyArray, box: Box) -> Array:
    values = data.read(box)
    return -values if values.dtype.kind == "f" else ~values
