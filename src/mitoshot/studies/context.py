"""What the studies share: the labelled slices, and how a model is trained and scored on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from matplotlib.figure import Figure

from mitoshot.analysis.metrics import PixelCounts
from mitoshot.blocks.resources import get_thread_count
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.errors import LabelError
from mitoshot.core.options import Compute
from mitoshot.core.sampling import sample_evenly, sample_midpoints
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.imaging.intensity import measure_slice
from mitoshot.models.example import Example
from mitoshot.models.model import Model
from mitoshot.models.paper.training import ExtractedFeatures, fit_extracted
from mitoshot.models.scale import compute_object_width
from mitoshot.models.settings import Training
from mitoshot.postprocessing.cleanup import compute_object_sizes
from mitoshot.studies.options import StudyOptions
from mitoshot.training.held_out import pool_counts, segment_unseen
from mitoshot.training.model_training import train_model
from mitoshot.training.training_set import TrainingSet, build_training_set

Row = dict[str, str | int | float]
SCORE_NAMES = ("accuracy", "precision", "recall", "f1", "iou")


class StudyResult(NamedTuple):
    rows: list[Row]
    figure: Figure


@dataclass(frozen=True)
class StudyContext:
    """Each of `labels` is on a one-slice volume, so that training cannot read the other slices."""

    labels: Sequence[SliceLabels]
    options: StudyOptions
    training: Training
    compute: Compute

    @property
    def thread_count(self) -> int:
        return get_thread_count(self.compute)

    def get_candidates(self, *, min_held_out: int) -> list[SliceLabels]:
        """The slices with an object. Raises unless `min_held_out` slices remain for scoring."""
        candidates = [labels for labels in self.labels if labels.ids.any()]
        count = self.options.train_slices
        if len(candidates) < count or len(self.labels) < count + min_held_out:
            raise LabelError(
                f"This study needs {count + min_held_out} labelled slices, {count} of them with "
                f"objects to train on; the truth has {len(self.labels)}, and {len(candidates)} "
                "with objects. Label more, or lower --train-slices."
            )
        return candidates

    def build_training_set(self, *, min_held_out: int = 1) -> TrainingSet:
        """Evenly spaced labelled slices: by default the first and the last, as in the paper."""
        candidates = self.get_candidates(min_held_out=min_held_out)
        count = self.options.train_slices
        indices = sample_evenly(len(candidates), count) if count > 1 else [0]
        return build_training_set([candidates[index] for index in indices])

    def select_held_out(self, training_set: TrainingSet) -> list[SliceLabels]:
        trained_indices = {labels.slice_index for labels in training_set.labels}
        held_out = [labels for labels in self.labels if labels.slice_index not in trained_indices]
        count = self.options.score_slices or len(held_out)
        # Midpoints, since the slices adjacent to the training slices would inflate the scores.
        return [held_out[index] for index in sample_midpoints(len(held_out), count)]

    def train_model(self, training_set: TrainingSet) -> Model:
        return train_model(training_set, self.training, self.compute)

    def train_from_features(
        self, training_set: TrainingSet, extracted: ExtractedFeatures, training: Training
    ) -> Model:
        """A paper model, from features that several models share."""
        examples = training_set.examples
        sizes = compute_object_sizes(
            [example.ids for example in examples], compute_object_width(examples)
        )
        return training_set.build_model(
            fit_extracted(extracted, training, self.thread_count), sizes, training
        )

    def evaluate_model(self, model: Model, slices: Sequence[SliceLabels]) -> PixelCounts:
        with segment_unseen(model, slices, self.compute) as predictions:
            return pool_counts(predictions)


def isolate_slice(labels: SliceLabels) -> SliceLabels:
    """The same labels, on a volume of that one slice."""
    z = labels.box.start[0]
    plane = Box.of(labels.volume.shape).plane(z)
    return replace(labels, volume=labels.volume.crop(plane), box=labels.box.plane(0))


def read_labelled_image(labels: SliceLabels) -> Array:
    """The (y, x) part of the slice that the labels cover."""
    return labels.volume.data.read(labels.box)[0]


def to_example(labels: SliceLabels) -> Example:
    stats, _ = measure_slice(labels.volume, 0)
    return Example(labels.name, read_labelled_image(labels), labels.ids, labels.label_mask, stats)


def get_scores(counts: PixelCounts) -> Row:
    return {name: getattr(counts, name) for name in SCORE_NAMES}
