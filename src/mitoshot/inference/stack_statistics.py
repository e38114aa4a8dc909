"""The first pass over the images: each slice's statistics, and its correlation with the next."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import prod
from statistics import median

import msgspec
import numpy as np

from mitoshot.core.arrays import Array, SlicedArray, read_all
from mitoshot.core.box import Box, ceil_div, to_triple
from mitoshot.core.dataset import Volume
from mitoshot.core.mapper import Mapper
from mitoshot.core.messages import format_discontinuity_note, format_first_few
from mitoshot.imaging.intensity import FilledArray, SliceStats, measure_slice
from mitoshot.imaging.polarity import compute_polarity
from mitoshot.imaging.similarity import (
    SliceCorrelation,
    Thumbnail,
    correlate_thumbnails,
    make_thumbnail,
)
from mitoshot.io.calibration import check_voxel_size
from mitoshot.postprocessing.z_smoothing import ZSampling

_SLICES_PER_CALL = 16
_CHUNK_LAYERS_PER_CALL, _MIN_CALLS = 8, 2
# A slice's statistics, its correlation with the previous slice, and its polarity.
_Row = tuple[SliceStats, SliceCorrelation, float]


@dataclass(frozen=True)
class StackStatistics:
    """`correlations[z]` compares slice z with z + 1. In `volume`, no-data pixels are filled."""

    volume: Volume
    stats: tuple[SliceStats, ...]
    correlations: tuple[SliceCorrelation, ...]
    polarities: tuple[float, ...] = ()

    def get_z_sampling(self, object_width: float, *, skip_slices: bool) -> ZSampling:
        depth = self.volume.shape[0]
        return ZSampling.measure(self.correlations, depth, object_width, skip_slices=skip_slices)

    def has_neighbor(self, z: int) -> bool:
        return any(pair.related for pair in self.correlations[max(z - 1, 0) : z + 1])

    def find_discontinuities(self, object_width: float) -> dict[int, str]:
        """Return each z whose slice does not continue slice z - 1, with the reason."""
        reasons = {}
        for z, pair in enumerate(self.correlations, 1):
            shift = np.hypot(pair.dy, pair.dx)
            if self.stats[z].blank or self.stats[z - 1].blank:
                reasons[z] = "one of them is blank"
            elif pair.inverted:
                reasons[z] = "one of them is inverted"
            elif pair.unrelated:
                reasons[z] = "they are not alike"
            elif pair.related and shift > object_width / 2:
                reasons[z] = f"the image shifts by {shift:.0f} pixels"
        return reasons

    def describe_defects(self, object_width: float) -> list[str]:
        """Return what a user must know of the stack before trusting 3D shapes or counts."""
        get_name, notes = self.volume.slice_name, []
        if discontinuities := self.find_discontinuities(object_width):
            notes.append(format_discontinuity_note(self.volume, discontinuities))
        shifts = [np.hypot(pair.dy, pair.dx) for pair in self.correlations if pair.related]
        if shifts and median(shifts) > object_width / 10:
            notes.append(
                f"Slices shift by typically {median(shifts):.0f} pixels from one to the next, "
                "which roughens 3D shapes and overstates surfaces. Align the stack to measure them."
            )
        if gaps := _find_numbering_gaps(self.volume):
            pairs = format_first_few([f"{get_name(z - 1)} and {get_name(z)}" for z in gaps])
            notes.append(
                f"By their numbers, slices are missing between {pairs}. Volumes and distances "
                "along z leave them out."
            )
        return notes


def _find_numbering_gaps(volume: Volume) -> list[int]:
    """Return each z at which the file numbers skip, if they mostly advance by one step."""
    numbers = [re.findall(r"[0-9]{1,9}", name) for name in volume.slice_names]
    if len(numbers) < 4 or len(set(map(len, numbers))) > 1 or not numbers[0]:
        return []
    steps = np.diff(np.array(numbers, int), axis=0)
    counter = steps[:, np.count_nonzero(steps > 0, axis=0).argmax()]
    step = median(counter)
    is_regular = step > 0 and np.mean(counter == step) > 0.7
    return (np.flatnonzero(counter >= 2 * step) + 1).tolist() if is_regular else []


def compute_stack_statistics(mapper: Mapper, volumes: Sequence[Volume]) -> list[StackStatistics]:
    items = []
    for index, volume in enumerate(volumes):
        check_voxel_size(volume)
        read_depth = volume.get_read_depth(
            prod(volume.shape[1:]), max_bytes=mapper.block_bytes / 3, max_slices=volume.shape[0]
        )
        # Each call also reads the slice before its first, and so a whole layer of deep chunks.
        layers = min(ceil_div(volume.shape[0], _MIN_CALLS * read_depth), _CHUNK_LAYERS_PER_CALL)
        depth = read_depth * max(ceil_div(_SLICES_PER_CALL, read_depth), layers)
        boxes = Box.of(volume.shape).split((depth, *volume.shape[1:]))
        items += [(index, box, read_depth) for box in boxes]
    tables = mapper.map("Reading", partial(_measure_slices, volumes), items)
    statistics = []
    for index, pairs in groupby(zip(items, tables, strict=True), key=lambda pair: pair[0][0]):
        rows = [
            row
            for _, table in pairs
            for row in msgspec.msgpack.decode(table.tobytes(), type=list[_Row])
        ]
        stats, correlations, polarities = zip(*rows, strict=True)
        volume, stats = _remove_frame(volumes[index], stats)
        if any(slice_stats.nodata_count for slice_stats in stats):
            volume = replace(volume, data=FilledArray(volume.data, stats))
        statistics.append(StackStatistics(volume, stats, correlations[1:], polarities))
    return statistics


def _remove_frame(
    volume: Volume, stats: tuple[SliceStats, ...]
) -> tuple[Volume, tuple[SliceStats, ...]]:
    """Leave out the padding that all slices share, so that it cannot shift the output grid."""
    margins = [slice_stats.margins for slice_stats in stats if not slice_stats.blank]
    if not margins or not (frame := np.min(margins, axis=0)).any():
        return volume, stats
    top, left, bottom, right = frame
    outer = volume.valid_box
    inner = Box(
        to_triple(np.add(outer.start, (0, top, left))),
        to_triple(np.subtract(outer.stop, (0, bottom, right))),
    )
    frame_area = prod(outer.shape[1:]) - prod(inner.shape[1:])
    cropped = []
    for item in stats:
        top, left, bottom, right = np.maximum(item.margins - frame, 0).tolist()
        count = item.nodata_count - frame_area
        cropped.append(
            item._replace(nodata_count=count, top=top, left=left, bottom=bottom, right=right)
        )
    return replace(volume, region=inner), tuple(cropped)


def _measure_slices(volumes: Sequence[Volume], item: tuple[int, Box, int]) -> Array:
    """Return a `_Row` for each slice, encoded as bytes, since a mapper stores only arrays."""
    index, box, read_depth = item
    volume, rows = volumes[index], []
    previous = _measure_thumbnail(volume, box.start[0] - 1)[1] if box.start[0] else None
    for part in box.split((read_depth, *box.shape[1:])):
        slab = volume.crop(part)
        if read_depth > 1:
            slab = replace(slab, data=SlicedArray(read_all(slab.data)))
        for z in range(part.shape[0]):
            stats, current, polarity = _measure_thumbnail(slab, z)
            pair = (
                correlate_thumbnails(previous, current)
                if previous and current
                else SliceCorrelation()
            )
            rows.append((stats, pair, polarity))
            previous = current
    return np.frombuffer(msgspec.msgpack.encode(rows), np.uint8)


def _measure_thumbnail(volume: Volume, z: int) -> tuple[SliceStats, Thumbnail | None, float]:
    """Return the statistics, the thumbnail and the polarity of slice `z`."""
    stats, tile = measure_slice(volume, z)
    if stats.blank:
        return stats, None, 0
    return stats, make_thumbnail(tile, stats), compute_polarity(tile, stats)
