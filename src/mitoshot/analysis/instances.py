"""Conversion of a binary mask or id volume from any program to measurable object ids."""

from collections.abc import Sequence
from dataclasses import replace

from mitoshot.analysis.continuity import find_discontinuities
from mitoshot.analysis.source import MeasureSource
from mitoshot.analysis.values import inspect_values
from mitoshot.blocks.runner import Runner
from mitoshot.core.errors import InputError
from mitoshot.core.messages import format_discontinuity_note
from mitoshot.core.progress import log
from mitoshot.io.labels.numbering import is_numbered_per_slice
from mitoshot.io.labels.roles import MEASURED
from mitoshot.postprocessing.instances.by_component import PlainMask, separate_components


def separate_instances(
    runner: Runner, sources: Sequence[MeasureSource], label: str | int | None = None
) -> tuple[list[MeasureSource], list[str]]:
    """Separate binary masks into objects and detect z discontinuities.

    `label` is as in `LabelOptions`. Returns the updated sources, and a note for each source
    that has discontinuities.
    """
    separated, notes = [], []
    masks: dict[int, PlainMask] = {}
    inspected = inspect_values(runner, [source.ids for source in sources], MEASURED, label)
    for index, (source, mask) in enumerate(zip(sources, inspected, strict=True)):
        volume = mask.volume
        is_foreign_ids = not mask.binary and volume.typed_provenance.kind is None
        discontinuities = find_discontinuities(runner, volume)
        if mask.binary:
            masks[index] = PlainMask(volume.data, volume.voxel_size, discontinuities)
        elif is_foreign_ids and is_numbered_per_slice(volume):
            raise InputError(
                f"The ids of {volume.name} change from slice to slice. Give --separate to measure "
                "each slice in 2D, or a binary mask to have the objects joined in 3D."
            )
        if discontinuities:
            notes.append(
                format_discontinuity_note(
                    volume, dict.fromkeys(discontinuities, ""), joined=is_foreign_ids
                )
            )
            log.info("%s", notes[-1])
        separated.append(replace(source, ids=volume, breaks=discontinuities))
    for index, objects in zip(
        masks, separate_components(runner, list(masks.values())), strict=True
    ):
        source = separated[index]
        separated[index] = replace(source, ids=replace(source.ids, data=objects.ids))
    return separated, notes
