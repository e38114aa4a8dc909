"""Pseudo-labels: the network draws the edges, and the teacher decides which objects exist."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cc3d
import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.options import Compute
from mitoshot.imaging.resampling import resample
from mitoshot.inference.neighbor_mean import NeighborMean
from mitoshot.inference.prediction import Prediction
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.inference.stages import predict
from mitoshot.models.example import Example
from mitoshot.models.finetune.conventions import standardize
from mitoshot.models.finetune.teacher import Teacher
from mitoshot.models.model import Model
from mitoshot.models.scale import resize_example
from mitoshot.training.unlabelled import Slab, Window, choose_windows

# A profile is rejected if the teacher's mean probability inside it is at most this.
_MAX_REJECTED_SCORE = 0.45
# With no neighbouring slice to restore a true profile, rejection needs a score this low.
_MAX_REJECTED_SINGLE_SCORE = 0.2
# A rejected profile takes its surroundings with it, down to this probability.
_FRINGE_PROBABILITY = 0.3
# The teacher's tokens cannot resolve a profile of fewer working pixels.
_MIN_RESOLVED_AREA = 200


class PseudoLabeller:
    """Makes examples from windows of `slabs`, which the teacher evaluates only once."""

    def __init__(
        self,
        runner: Runner,
        slabs: Sequence[Slab],
        teacher: Teacher,
        pixel_count: int,
        compute: Compute,
    ) -> None:
        self._runner, self._slabs, self._teacher = runner, slabs, teacher
        self._pixel_count, self._compute = pixel_count, compute
        self._statistics = compute_stack_statistics(runner, [slab.volume for slab in slabs])
        self._teacher_probabilities: dict[Window, Array] = {}

    def create_examples(self, models: Sequence[Model], input_depth: int) -> Iterator[Example]:
        """Yield examples at the working scale, from the mean prediction of `models`."""
        predictions = list(zip(*map(self._predict, models), strict=True))
        windows = list(self._teacher_probabilities) or choose_windows(
            self._slabs, [first for first, *_ in predictions], self._pixel_count
        )
        examples = [_read_window(predictions[index], box, input_depth) for index, box in windows]
        if not self._teacher_probabilities:
            images = [standardize(example.image, example.stats) for example in examples]
            probabilities = self._teacher.predict_all(images)
            self._teacher_probabilities = dict(zip(windows, probabilities, strict=True))
        # The probabilities of a high-effort model are calibrated well enough to be targets.
        is_soft = models[0].manifest.inference.tta_rotations > 1
        for window, example in zip(windows, examples, strict=True):
            yield apply_teacher(
                example,
                resample(self._teacher_probabilities[window], example.image.shape),
                in_stack=self._statistics[window.slab_index].has_neighbor(window.box.start[0]),
                is_soft=is_soft,
            )

    def _predict(self, model: Model) -> list[Prediction]:
        inference = replace(model.manifest.inference, tta_rotations=4)
        model = Model(replace(model.manifest, inference=inference), model.files)
        return predict(
            self._runner, self._statistics, model, self._compute, title="Pseudo-labelling"
        )


def apply_teacher(example: Example, teacher: Array, *, in_stack: bool, is_soft: bool) -> Example:
    """Turn the profiles of `example` that the teacher rejects into background.

    Uncertain rejections get no label. `ids` keeps the rejected profiles, so that training
    crops are drawn around them too.
    """
    assert example.probability is not None
    foreground = example.probability > 0.5
    profiles, count = cc3d.connected_components(
        example.probability > _FRINGE_PROBABILITY, connectivity=4, return_N=True
    )
    areas = np.bincount(profiles[foreground], minlength=count + 1)
    scores = np.bincount(profiles[foreground], teacher[foreground], count + 1)
    is_rejected = scores <= _MAX_REJECTED_SCORE * areas
    is_rejected[0] = False
    if in_stack:
        # A small profile may be the tip of a true object.
        is_ignored = is_rejected & (areas < _MIN_RESOLVED_AREA)
    else:
        is_ignored = is_rejected & (scores > _MAX_REJECTED_SINGLE_SCORE * areas)
    # A mask would entrench the errors that no neighbouring slice has corrected.
    target = example.probability if is_soft or not in_stack else foreground
    target = target * ~is_rejected[profiles]
    return replace(
        example,
        ids=foreground.astype(np.int32),
        probability=target.astype(np.float32),
        label_mask=example.label_mask & ~is_ignored[profiles],
    )


def _read_window(predictions: Sequence[Prediction], box: Box, input_depth: int) -> Example:
    """Return the image of `box` and the mean of `predictions`, at the working scale."""
    first = predictions[0]
    volume, stats = first.statistics.volume, first.statistics.stats[box.start[0]]
    image = volume.data.read(box)[0]
    in_stack = first.statistics.has_neighbor(box.start[0])
    planes = [
        item.grid.upsample(item.grid_cleaned if in_stack else item.grid_probability).read(box)[0]
        for item in predictions
    ]
    nodata = stats.read_nodata(box)
    neighbor_mean = None
    if input_depth > 1:
        reader = NeighborMean.create(first.statistics, first.z_sampling).open_reader()
        neighbor_mean = reader.read(box.move(-start for start in volume.valid_box.start))[0]
    example = Example(
        volume.name,
        image,
        np.zeros(image.shape, np.uint8),
        np.ones(image.shape, bool) if nodata is None else ~nodata,
        stats.drop_nodata(),
        pseudo_labelled=True,
        probability=np.stack(planes).mean(axis=0, dtype=np.float32) / 255,
        neighbor_mean=neighbor_mean,
    )
    geometry = first.grid.geometry
    rows, columns = (
        max(round(length / size), 1) * geometry.output_stride
        for length, size in zip(image.shape, geometry.output_pixel_size, strict=True)
    )
    return resize_example(example, (rows, columns))
