"""Measure every object of a stack, or of separate images, in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mitoshot.analysis.columns import (
    compute_position_columns,
    compute_shape_columns_2d,
    compute_shape_columns_3d,
)
from mitoshot.analysis.distances import compute_nucleus_distances
from mitoshot.analysis.hulls import measure_hulls
from mitoshot.analysis.miniature import downsample_ids
from mitoshot.analysis.object_statistics import compute_object_statistics
from mitoshot.analysis.runs import restore_ids
from mitoshot.analysis.skeleton import measure_skeletons
from mitoshot.analysis.source import MeasureSource
from mitoshot.analysis.summary import build_summary, count_reference_voxels
from mitoshot.analysis.table import Table, row_count, stack_tables, write_table
from mitoshot.core.arrays import Array
from mitoshot.core.mapper import Mapper
from mitoshot.core.progress import log


@dataclass(frozen=True)
class Measurements:
    """Tables as mappings of column names to arrays, with NaN for what cannot be known.

    Attributes
    ----------
    objects
        A row for each object.
    summary
        A row for each stack or image, and for each cell.
    notes
        What could not be measured, and how to get it.
    slice_pixels
        The object pixels on each slice of each volume, in order.
    miniature
        A stack's ids on a coarse isotropic grid, for the 3D preview.
    """

    objects: Table = field(repr=False)
    summary: Table
    notes: tuple[str, ...]
    slice_pixels: Array = field(repr=False)
    miniature: Array | None = field(repr=False)

    @property
    def count(self) -> int:
        return row_count(self.objects)

    def write_csv(self, path: Path, summary: Path | None = None) -> None:
        """Write the objects to `path`, and the summary beside it unless `summary` says where."""
        write_table(path, self.objects)
        write_table(summary or get_summary_path(path), self.summary)


def get_summary_path(table: Path) -> Path:
    return table.with_stem(f"{table.stem}_summary")


def measure_objects(mapper: Mapper, sources: Sequence[MeasureSource]) -> Measurements:
    """Read the ids once, in large blocks; the values do not depend on the block size."""
    notes = _build_calibration_notes(sources)
    for note in notes:
        log.info("%s", note)
    statistics = compute_object_statistics(mapper, sources)
    lengths, branches = measure_skeletons(mapper, statistics)
    hulls, ferets = measure_hulls(mapper, statistics)
    tables, summaries = [], []
    for source, rows, share_rows, voxel_counts in zip(
        sources,
        statistics.split_rows_by_source(statistics.objects),
        statistics.split_rows_by_source(statistics.shares),
        count_reference_voxels(mapper, statistics),
        strict=True,
    ):
        objects, shares = statistics.objects[rows], statistics.shares[share_rows]
        table = {"id": objects["id"]}
        if source.is_2d:
            table |= compute_shape_columns_2d(source, objects, hulls[rows], ferets[rows])
        else:
            table |= compute_shape_columns_3d(source, objects, lengths[rows], branches[rows])
        nucleus_distance = compute_nucleus_distances(mapper, source, objects["centre"])
        table |= compute_position_columns(source, objects, shares, nucleus_distance)
        if source.confidence is not None:
            table["confidence"] = source.confidence[objects["id"]]
        summary = build_summary(source, table, shares, voxel_counts)
        if len(sources) > 1:
            table, summary = _add_image_column(source, table), _add_image_column(source, summary)
        tables.append(table)
        summaries.append(summary)
    object_table = stack_tables(tables)
    for name in ("id", "cell"):
        object_table[name] = restore_ids(object_table[name])
    return Measurements(
        object_table,
        stack_tables(summaries),
        notes,
        np.concatenate(statistics.slice_pixels),
        downsample_ids(mapper, statistics),
    )


def _add_image_column(source: MeasureSource, table: Table) -> Table:
    return {"image": np.full(row_count(table), source.ids.name), **table}


def _build_calibration_notes(sources: Sequence[MeasureSource]) -> tuple[str, ...]:
    uncalibrated = [source for source in sources if not source.is_calibrated]
    if not uncalibrated:
        return ()
    first = uncalibrated[0]
    name = first.ids.name + (f" and {len(uncalibrated) - 1} more" if len(uncalibrated) > 1 else "")
    if first.is_2d:
        problem = f"The pixel size of {name} is unknown, so sizes are in pixels."
        return (f"{problem} Give --voxel-size Y,X in nm for micrometres.",)
    missing = "voxel size" if None in first.ids.voxel_size[1:] else "z step"
    problem = f"The {missing} of {name} is unknown, so the 3D shape columns are empty."
    return (f"{problem} Give --voxel-size Z,Y,X in nm to fill them.",)
