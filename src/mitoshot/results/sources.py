"""From a result's files, as they are now, to the inputs of `measure_objects`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mitoshot.analysis.instances import separate_instances
from mitoshot.analysis.runs import Block, plan_blocks
from mitoshot.analysis.source import MeasureSource
from mitoshot.analysis.values import inspect_values
from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, ComputedArray, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.io.options import DEFAULT_OPTIONS, ImageOptions
from mitoshot.results.record import ResultRecord
from mitoshot.results.result import Result


def build_sources(
    objects: Dataset,
    *,
    images: Dataset | None,
    cells: Dataset | None,
    nucleus: Dataset | None,
    excluded: Dataset | None,
) -> list[MeasureSource]:
    """Pair each volume of `objects` with the arrays that have its name and shape."""
    arrays = {
        name: {(volume.name, volume.shape): volume.data for volume in dataset.volumes}
        for name, dataset in (
            ("image", images),
            ("cells", cells),
            ("nucleus", nucleus),
            ("excluded", excluded),
        )
        if dataset is not None
    }
    sources = []
    for volume in objects.volumes:
        paired = {name: data.get((volume.name, volume.shape)) for name, data in arrays.items()}
        discontinuities = frozenset(volume.typed_provenance.discontinuities or ())
        sources.append(MeasureSource(volume, breaks=discontinuities, confidence=None, **paired))
    return sources


def attach_confidence(
    sources: Sequence[MeasureSource], record: ResultRecord
) -> list[MeasureSource]:
    """Give `sources`, whose ids must be those of the run, the confidence that it recorded."""
    confidences = {
        item.name: np.array(item.confidence) for item in record.volumes if item.confidence
    }
    return [replace(source, confidence=confidences.get(source.ids.name)) for source in sources]


def open_sources(
    result: Result,
    objects: Dataset,
    images: Dataset | None,
    reading: ImageOptions = DEFAULT_OPTIONS,
) -> list[MeasureSource]:
    """`build_sources` with the result's saved masks."""
    cells, nucleus, excluded = (
        result.open_array(role, reading) if result.find_path(role) else None
        for role in ("cells", "nucleus", "excluded")
    )
    return build_sources(
        objects, images=images, cells=cells, nucleus=nucleus, excluded=excluded or nucleus
    )


def resolve_objects(
    runner: Runner, result: Result, reading: ImageOptions = DEFAULT_OPTIONS
) -> tuple[Dataset, list[str]]:
    """Return the current object ids, and notes on any edits by another program.

    If only the mask was edited, the ids follow it: they are kept if whole objects were erased,
    and otherwise the mask is separated by shape.
    """
    mask_name, objects_name = (result.record.files[role].name for role in ("mask", "objects"))
    if result.current_role == "objects":
        objects = result.open_array("objects", reading)
        if not result.is_changed("objects"):
            return objects, []
        notes = [f"{objects_name} was edited after the run, and is measured as it is now."]
        if result.find_path("mask") and result.is_changed("mask"):
            notes.append(f"The edits to {mask_name} are ignored, in favour of {objects_name}.")
        # Wider integers are ids. Anything else may be a binary mask or a grey image.
        dtypes = {volume.data.dtype for volume in objects.volumes}
        if not all(dtype.kind in "iu" and dtype.itemsize > 1 for dtype in dtypes):
            objects = _separate_masks(runner, _inspect_masks(runner, objects))
        return objects, notes

    mask = _inspect_masks(runner, result.open_array("mask", reading))
    if result.find_path("objects") is None:
        note = f"{objects_name} was missing, so {mask_name} was separated into objects by shape."
        return _separate_masks(runner, mask), [note]
    objects = result.open_array("objects", reading)
    if _erases_whole_objects(runner, mask, objects):
        volumes = map(_apply_mask, objects.volumes, mask.volumes)
        note = f"{mask_name} was edited after the run. The objects erased from it are left out."
        return replace(objects, volumes=tuple(volumes)), [note]
    note = f"{mask_name} was edited after the run, so it was separated into new objects by shape."
    return _separate_masks(runner, mask), [note]


def _inspect_masks(runner: Runner, masks: Dataset) -> Dataset:
    """Derive each volume's kind from its values: the stored kind predates the edit."""
    volumes = []
    for inspected in inspect_values(runner, [_with_kind(volume, None) for volume in masks.volumes]):
        # Ids that have no record are another program's, so they keep no kind and are validated.
        kind = "mask" if inspected.binary else "ids"
        has_record = inspected.volume.typed_provenance.discontinuities is not None
        volumes.append(_with_kind(inspected.volume, kind if has_record else None))
    return replace(masks, volumes=tuple(volumes))


def _separate_masks(runner: Runner, masks: Dataset) -> Dataset:
    sources, _ = separate_instances(runner, list(map(MeasureSource, masks.volumes)))
    volumes = (_with_kind(source.ids, "ids", breaks=sorted(source.breaks)) for source in sources)
    return replace(masks, volumes=tuple(volumes))


def _with_kind(volume: Volume, kind: str | None, **entries: object) -> Volume:
    provenance = {key: value for key, value in volume.provenance.items() if key != "kind"}
    return replace(volume, provenance=provenance | entries | ({"kind": kind} if kind else {}))


def _erases_whole_objects(runner: Runner, mask: Dataset, objects: Dataset) -> bool:
    """Whether `mask` is the union of some of the `objects`."""
    mask_keys, object_keys = (
        [(volume.name, volume.shape) for volume in dataset.volumes] for dataset in (mask, objects)
    )
    if mask_keys != object_keys:
        return False
    blocks = plan_blocks(list(map(MeasureSource, objects.volumes)), runner.block_bytes)
    find_ids = partial(_find_kept_and_erased_ids, mask.volumes, objects.volumes)
    kept: set[tuple[int, int]] = set()
    erased = {(index, 0) for index in range(len(objects.volumes))}
    block_ids = runner.stream("Comparing the mask with the objects", find_ids, blocks)
    for (kept_ids, erased_ids), (index, _) in zip(block_ids, blocks, strict=True):
        kept.update((index, object_id) for object_id in kept_ids)
        erased.update((index, object_id) for object_id in erased_ids)
    return kept.isdisjoint(erased)


def _find_kept_and_erased_ids(
    masks: Sequence[Volume], objects: Sequence[Volume], block: Block
) -> tuple[list[int], list[int]]:
    index, box = block
    is_inside, ids = masks[index].data.read(box) != 0, objects[index].data.read(box)
    return np.unique(ids[is_inside]).tolist(), np.unique(ids[~is_inside & (ids != 0)]).tolist()


def _apply_mask(objects: Volume, mask: Volume) -> Volume:
    read = partial(_read_masked, objects.data, mask.data)
    return replace(objects, data=ComputedArray(objects.shape, objects.data.dtype, read))


def _read_masked(ids: LazyArray, mask: LazyArray, box: Box) -> Array:
    return ids.read(box) * (mask.read(box) != 0)
