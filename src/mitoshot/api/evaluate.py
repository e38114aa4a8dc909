"""Score a mask against the truth."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path
from typing import Literal

import numpy as np

from mitoshot.analysis.comparison import compare_sections
from mitoshot.analysis.metrics import (
    ObjectCounts,
    Overlaps,
    PixelCounts,
    count_overlaps,
    count_pixels,
    match_objects,
    match_regions,
    pool_overlaps,
)
from mitoshot.analysis.object_matching import pool_matchings
from mitoshot.analysis.sections import SlicePair, plan_sections
from mitoshot.api.job_description import select_paths
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError, LabelError
from mitoshot.core.messages import format_first_few
from mitoshot.core.object_scores import ObjectScores
from mitoshot.core.options import Compute
from mitoshot.core.progress import log, track_progress
from mitoshot.io.images import Source, open_images, open_masks
from mitoshot.io.labels.classification import MaskSample, classify_mask
from mitoshot.io.labels.encoding import BINARY, OBJECT_IDS, LabelEncoding
from mitoshot.io.labels.histogram import LabelHistogram, compute_label_histogram
from mitoshot.io.labels.label_slice import LabelSlice, split_bands
from mitoshot.io.labels.labelled import LabelledSlice, find_labelled_slices
from mitoshot.io.labels.numbering import is_numbered_per_slice
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.roles import EVALUATED, EVALUATED_CELLS
from mitoshot.io.labels.sources import LabelSource, pair_source
from mitoshot.io.options import ImageOptions
from mitoshot.reports.error_figure import draw_errors
from mitoshot.reports.formatting import get_slice_names
from mitoshot.results.result import Result, is_result, open_result
from mitoshot.results.sources import resolve_objects

# A mask that covers more than this is of a structure, such as cells, that may fill a slice.
_LARGE_STRUCTURE_FRACTION = 0.35


@dataclass(frozen=True)
class Evaluation:
    """Scores pooled over the scored slices. Scribbles give no object scores.

    Attributes
    ----------
    measured_objects
        The F1 and the biases of the objects that `measure` reports. Use these to judge a table.
    object_f1
        F1 of the regions or ids as they are stored, specks included, matched at an IoU of 0.5.
    splits, merges
        The excess fragments that true objects are split into, and the reverse.
    objects_in
        "3D" if mask and truth are both id volumes; "2D" if objects were matched slice by slice.
    scored, unlabelled, trained
        The names of the slices scored, and of those left out for either reason.
    """

    accuracy: float
    precision: float
    recall: float
    f1: float
    iou: float
    object_f1: float | None
    splits: int | None
    merges: int | None
    objects_in: Literal["2D", "3D"] | None
    scored: tuple[str, ...]
    unlabelled: tuple[str, ...]
    trained: tuple[str, ...]
    measured_objects: ObjectScores | None


def evaluate(
    mask: Source,
    truth: LabelSource,
    *,
    labelling: LabelOptions = LabelOptions(),
    reading: ImageOptions = ImageOptions(),
    mask_label: str | int | None = None,
    include_trained: bool = False,
    errors: str | Path | None = None,
    images: Source | None = None,
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> Evaluation:
    """Score a mask against the truth, on the slices and pixels that the truth labels.

    Parameters
    ----------
    mask : path, array or Dataset
        A mask or object ids of shape (z, y, x) or (y, x), or a directory that `run` wrote. Of a
        result, the objects are scored, or the mask if only that was edited.
    truth : path, array or dict
        Labels, in any form that `train` takes.
    labelling : LabelOptions
        How to read `truth`.
    reading : ImageOptions
        How to read `mask`.
    mask_label : str or int, optional
        The objects' value or colour in `mask`, or "ids" if every non-zero value is an object id.
    include_trained : bool
        Also score the slices that the model was trained on, which overstates its accuracy.
    errors : Path or str, optional
        A .png file for the true and false positives, misses, splits and merges of the worst slices.
    images : path, array or Dataset, optional
        The grey images to draw the errors on. A result directory supplies its own.
    compute : Compute
        Threads and memory.
    overwrite : bool
        Replace `errors` if it exists.

    Returns
    -------
    Evaluation
        Pixel scores and object scores from 0 to 1, the biases of the `measured_objects`, and the
        names of the scored slices.

    Examples
    --------
    >>> scores = mitoshot.evaluate(truth, labels)
    >>> scores.iou, scores.scored
    (1.0, ('0', '11'))
    >>> objects = mitoshot.evaluate(truth, truth).measured_objects
    >>> objects.matched_in, objects.f1, objects.count_ratio
    ('3D', 1.0, 1.0)
    """
    if errors is not None and Path(errors).suffix.lower() != ".png":
        raise InputError(f"The errors are drawn as PNG: end {errors} in .png.")
    if errors is None and images is not None:
        raise InputError("--images is the background of the error figure. Give --errors too.")
    name = str(mask) if isinstance(mask, str | os.PathLike) else "The mask"
    result = open_result(str(mask), images=images) if is_result(mask) else None
    dataset = (
        result.open_array(result.current_role, reading) if result else _open_mask(mask, reading)
    )
    image_dataset = None if errors is None else _open_background(images, result, dataset, reading)
    outputs = [] if errors is None else [Path(errors)]
    inputs = [*dataset.files, *(image_dataset.files if image_dataset else ())]
    with (
        open_workspace(
            outputs, inputs=inputs + select_paths(truth), overwrite=overwrite
        ) as workspace,
        open_runner(workspace.scratch_directory, replace(compute, scheduler=None)) as runner,
    ):
        slices = select_scored_slices(name, dataset, truth, labelling, mask_label, include_trained)
        if outputs and slices.scribbled:
            raise LabelError("--errors needs complete masks as the truth, not scribbles.")
        objects = None
        if result is not None and mask_label is None and not slices.scribbled:
            objects, _ = resolve_objects(runner, result, reading)
        evaluation, figure = score_slices(
            runner, slices, objects, draw=bool(outputs), images=image_dataset
        )
        if figure is not None:
            workspace.get_staged_path(outputs[0]).write_bytes(figure)
    return evaluation


@dataclass(frozen=True)
class ScoredSlices:
    """The `labelled` slices of the mask `dataset`, and those of them that are `scored`."""

    dataset: Dataset
    labelled: Sequence[SlicePair]
    scored: Sequence[SlicePair]
    is_truth_stacked: bool
    unlabelled_names: tuple[str, ...]
    trained_names: tuple[str, ...]

    @property
    def scribbled(self) -> bool:
        return any(pair.truth.encoding.scribbled for pair in self.scored)


def select_scored_slices(
    name: str,
    dataset: Dataset,
    truth: LabelSource,
    labelling: LabelOptions,
    mask_label: str | int | None = None,
    include_trained: bool = False,
) -> ScoredSlices:
    """Pair `truth` with the mask `dataset`, and log which slices are left out."""
    paired = pair_source(
        truth,
        dataset,
        label=labelling.label,
        first_slice=labelling.first_slice,
        ignore_unmatched=True,
    )
    slices = dataset.slices
    if any(volume.typed_provenance.kind == "probability" for volume in dataset.volumes):
        raise InputError(f"{name} holds probabilities. Evaluate the mask instead.")
    volume, z = slices[list(paired.label_slices)[len(paired.label_slices) // 2]]
    is_large_structure = (
        mask_label is None
        and _compute_histogram(name, volume, z).foreground_fraction > _LARGE_STRUCTURE_FRACTION
    )
    labelled = find_labelled_slices(
        paired, dataset, labelling, allow_full_coverage=is_large_structure
    )
    trained_slices = [entry for entry in labelled if _was_trained_on(entry)]
    if len(trained_slices) == len(labelled) and not include_trained:
        raise LabelError(
            f"Nothing is left to score: {paired.name} labels only slices that the model was "
            "trained on. Label another slice, or give evaluate --include-trained."
        )
    labelled_indices = {entry.slice_index for entry in labelled}
    unlabelled = tuple(
        v.slice_name(z) for n, (v, z) in enumerate(slices) if n not in labelled_indices
    )
    trained = tuple(entry.name for entry in trained_slices)
    _log_slices("Left out %s, which the truth does not label.", unlabelled)
    if include_trained:
        _log_slices("The scores include %s, which the model was trained on.", trained)
    else:
        _log_slices("Left out %s, which the model was trained on.", trained)

    encodings = _classify_prediction(name, labelled, mask_label)
    pairs = [
        SlicePair(entry, entry.volume, encoding)
        for entry, encoding in zip(labelled, encodings, strict=True)
    ]
    scored = [pair for pair in pairs if include_trained or not _was_trained_on(pair.truth)]
    return ScoredSlices(
        dataset, pairs, scored, paired.stacked, unlabelled, () if include_trained else trained
    )


def score_slices(
    runner: Runner,
    slices: ScoredSlices,
    object_ids: Dataset | None,
    *,
    draw: bool,
    images: Dataset | None,
) -> tuple[Evaluation, bytes | None]:
    """Return the scores and, with `draw`, the PNG of the errors on `images`.

    `object_ids` are the measured objects of a result. Without them, they are derived from the mask.
    """
    scored = [pair.truth for pair in slices.scored]
    encodings = [pair.encoding for pair in slices.scored]
    accumulator = _ScoreAccumulator(
        in_3d=slices.is_truth_stacked and _has_3d_ids(scored, encodings)
    )
    for pair in track_progress("Scoring", slices.scored, len(scored)):
        accumulator.add(pair.truth, pair.encoding)
    pixels = accumulator.pixels
    objects = objects_in = measured_objects = figure = None
    if not slices.scribbled:
        objects, objects_in = accumulator.count_objects()
        pairs = slices.labelled
        if object_ids is not None:
            volumes = [volume for volume, _ in object_ids.slices]
            pairs = [
                SlicePair(entry, volumes[entry.slice_index], OBJECT_IDS) for entry, *_ in pairs
            ]
        sections = plan_sections(pairs, {entry.slice_index for entry in scored})
        comparisons = compare_sections(runner, sections)
        measured_objects = pool_matchings([comparison.matching for comparison in comparisons])
        if draw:
            figure = draw_errors(runner, comparisons, get_slice_names(slices.dataset), images)
    evaluation = Evaluation(
        accuracy=pixels.accuracy,
        precision=pixels.precision,
        recall=pixels.recall,
        f1=pixels.f1,
        iou=pixels.iou,
        object_f1=objects.f1 if objects else None,
        splits=objects.splits if objects else None,
        merges=objects.merges if objects else None,
        objects_in=objects_in,
        scored=tuple(entry.name for entry in scored),
        unlabelled=slices.unlabelled_names,
        trained=slices.trained_names,
        measured_objects=measured_objects,
    )
    return evaluation, figure


@dataclass
class _ScoreAccumulator:
    """Counts pixels, and matches objects either in 3D or slice by slice."""

    in_3d: bool
    pixels: PixelCounts = field(default_factory=PixelCounts)
    regions: ObjectCounts = field(default_factory=ObjectCounts)
    tables: dict[str, list[Overlaps]] = field(default_factory=dict)

    def add(self, entry: LabelledSlice, encoding: LabelEncoding) -> None:
        bands = self._count_bands(entry, encoding)
        if self.in_3d:
            self.tables.setdefault(entry.volume.name, []).extend(starmap(count_overlaps, bands))
        else:
            self.regions += match_regions(bands)

    def _count_bands(
        self, entry: LabelledSlice, encoding: LabelEncoding
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each band's mask and truth, and count their pixels so that they are read once."""
        plane = LabelSlice(entry.name, entry.volume.data, entry.box.start[0])
        for band in split_bands(entry.box):
            ids, label_mask = entry.read(band)
            prediction = encoding.decode(plane.read(band)) * label_mask
            self.pixels += count_pixels(prediction, ids, label_mask)
            yield prediction, ids

    def count_objects(self) -> tuple[ObjectCounts, Literal["2D", "3D"]]:
        if not self.in_3d:
            return self.regions, "2D"
        tables = map(pool_overlaps, self.tables.values())
        return sum(map(match_objects, tables), ObjectCounts()), "3D"


def _classify_prediction(
    name: str, scored: Sequence[LabelledSlice], label: str | int | None
) -> list[LabelEncoding]:
    """Return the encoding of the mask on each of the `scored` slices."""
    kinds = [entry.volume.typed_provenance.kind for entry in scored]
    if label is None and None not in kinds:
        return [OBJECT_IDS if kind == "ids" else BINARY for kind in kinds]
    histograms = [_compute_histogram(name, entry.volume, entry.box.start[0]) for entry in scored]
    truth = scored[len(scored) // 2]
    truth_fraction = np.average(
        truth.encoding.decode(truth.histogram.values) != 0, weights=truth.histogram.counts
    )
    may_fill = truth.encoding.scribbled or truth_fraction > _LARGE_STRUCTURE_FRACTION
    role = EVALUATED_CELLS if may_fill else EVALUATED
    encoding = classify_mask(MaskSample(name, histograms), role, label=label)
    return list(map(encoding.for_slice, histograms))


def _compute_histogram(name: str, volume: Volume, z: int) -> LabelHistogram:
    return compute_label_histogram(LabelSlice(name, volume.data, z), volume.valid_box.plane(z))


def _has_3d_ids(scored: Sequence[LabelledSlice], encodings: Sequence[LabelEncoding]) -> bool:
    """Return whether the mask and the truth both give an object the same id on every slice."""
    if not (scored[0].encoding.has_object_ids and encodings[0].has_object_ids):
        return False
    for entry in {entry.volume.name: entry for entry in scored}.values():
        truth = entry.histogram.label_slice
        for volume in (entry.volume, Volume(truth.name, truth.data)):
            if volume.typed_provenance.kind is None and is_numbered_per_slice(volume):
                log.info("The ids of %s change from slice to slice; matching in 2D.", volume.name)
                return False
    return True


def _open_background(
    images: Source | None, result: Result | None, masks: Dataset, reading: ImageOptions
) -> Dataset | None:
    """Open the images to draw on, which have a slice for each of `masks.slices`."""
    if result is not None:
        return match_background(result.find_images(reading), masks)
    if images is None:
        return None
    is_stack = any(volume.shape[0] > 1 for volume in masks.volumes)
    stack = None if is_stack == masks.separate else is_stack
    dataset = match_background(open_images(images, replace(reading, stack=stack, key=None)), masks)
    if dataset is None:
        raise InputError("--images differs from the mask in the number or the size of its slices.")
    return dataset


def match_background(images: Dataset | None, masks: Dataset) -> Dataset | None:
    """Return `images` if its slices have the shapes of those of `masks`."""
    if images is None:
        return None
    image_shapes, mask_shapes = ([v.shape[1:] for v, _ in side.slices] for side in (images, masks))
    return images if image_shapes == mask_shapes else None


def _open_mask(mask: Source, reading: ImageOptions) -> Dataset:
    try:
        return open_masks(mask, reading)
    except InputError:
        if reading.stack is not None:
            raise
        # Masks that may or may not be a stack can still be scored one by one.
        return open_masks(mask, replace(reading, stack=False))


def _was_trained_on(entry: LabelledSlice) -> bool:
    return entry.box.start[0] in entry.volume.typed_provenance.trained_slices


def _log_slices(message: str, names: Sequence[str]) -> None:
    if names:
        listing = format_first_few(names)
        log.info(
            message, f"slice {listing}" if len(names) == 1 else f"{len(names)} slices ({listing})"
        )
