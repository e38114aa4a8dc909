"""Segmenting labelled slices that a model was not trained on, as `segment` would."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mitoshot.analysis.comparison import ObjectRule, Section, compare_sections
from mitoshot.analysis.metrics import PixelCounts, count_pixels
from mitoshot.analysis.object_matching import ObjectMatching
from mitoshot.analysis.sections import WINDOW_MARGIN
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import Array, CroppedArray, SlicedArray, read_padded
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import LabelError
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.inference.prediction import Prediction
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.inference.stages import predict
from mitoshot.models.model import Model
from mitoshot.postprocessing.z_smoothing import MAX_Z_RADIUS


class HeldOutSlice(NamedTuple):
    """The prediction for a slice and its neighbours, of which `box` is the labelled part."""

    labels: SliceLabels
    prediction: Prediction
    box: Box
    runner: Runner

    def mask(self) -> Array:
        return self.prediction.mask.read(self.box)[0] > 0

    def probability(self) -> Array:
        """From 0 to 255, before the clean-up."""
        return self.prediction.probability.read(self.box)[0]

    def match_objects(self) -> ObjectMatching:
        """Match the profiles of the predicted objects in 2D. Needs `objects=True`."""
        labels, volume, ids = self.labels, self.prediction.statistics.volume, self.prediction.ids
        assert ids is not None
        window = self.box.grow(WINDOW_MARGIN).clip(volume.valid_box)
        label_window = window.move(-start for start in self.box.start)
        truth, label_mask = (
            SlicedArray(read_padded(SlicedArray(array[None]), label_window))
            for array in (labels.ids, labels.label_mask)
        )
        # In a slice of a stack, one id may have several profiles.
        is_flat = labels.volume.shape[0] == 1
        has_true_ids = is_flat and labels.ids.max() > 1
        section = Section(
            predicted=Volume(volume.name, CroppedArray(ids, window)),
            predicted_rule=ObjectRule.IDS if is_flat else ObjectRule.COMPONENTS,
            truth=truth,
            truth_rule=ObjectRule.IDS if has_true_ids else ObjectRule.COMPONENTS,
            label_mask=label_mask,
            slice_indices={0: labels.slice_index},
            window=window,
        )
        return compare_sections(self.runner, [section])[0].matching


@contextmanager
def segment_unseen(
    model: Model, slices: Sequence[SliceLabels], compute: Compute, *, objects: bool = False
) -> Iterator[list[HeldOutSlice]]:
    """Leaves out copies of the model's training slices. Read the results inside the context."""
    slabs, boxes = [], []
    for labels in slices:
        valid = labels.volume.valid_box
        slab = valid.plane(labels.box.start[0]).grow((MAX_Z_RADIUS, 0, 0)).clip(valid)
        slabs.append(labels.volume.crop(slab))
        boxes.append(labels.box.move(-start for start in slab.start))
    with (
        open_workspace([]) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        statistics, unseen = compute_stack_statistics(runner, slabs), []
        for index, labels in enumerate(slices):
            digest = statistics[index].stats[boxes[index].start[0]].digest
            if digest in model.manifest.trained_digests:
                log.info(f"Left out slice {labels.name}, a copy of one that was trained on.")
            else:
                unseen.append(index)
        if not unseen:
            raise LabelError("Every slice to score is a copy of one that was trained on.")
        predictions = predict(
            runner, [statistics[index] for index in unseen], model, compute, objects=objects
        )
        yield [
            HeldOutSlice(slices[index], prediction, boxes[index], runner)
            for index, prediction in zip(unseen, predictions, strict=True)
        ]


def pool_counts(slices: Sequence[HeldOutSlice]) -> PixelCounts:
    counts = (count_pixels(s.mask(), s.labels.ids, s.labels.label_mask) for s in slices)
    return sum(counts, PixelCounts())
