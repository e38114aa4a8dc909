"""Keeping the stored values that new measurements of a result cannot reproduce."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mitoshot.analysis.measurements import Measurements
from mitoshot.analysis.source import MeasureSource
from mitoshot.analysis.table import Table, row_count
from mitoshot.core.arrays import Array
from mitoshot.core.progress import log
from mitoshot.results.result import Result

# Equal values in these columns show that an object has not been edited.
_GEOMETRY_COLUMNS = ("volume_voxels", "area_px2", "centroid_z_px", "centroid_y_px", "centroid_x_px")
# The field of `MeasureSource` without which a column is empty.
_COLUMN_INPUTS = {
    "mean_intensity": "image",
    "cell": "cells",
    "nucleus_distance_um": "nucleus",
    "nucleus_distance_px": "nucleus",
}


def merge_stored_columns(
    result: Result, sources: Sequence[MeasureSource], measurements: Measurements
) -> Measurements:
    """Add the columns that were not measured, and fill those whose input is unavailable.

    An object keeps its stored values only if it is unchanged; otherwise they become empty.
    """
    if result.find_path("table") is None:
        return measurements
    rows = _match_unchanged_objects(measurements.objects, result.table)
    unmeasured = [
        column
        for column, field in _COLUMN_INPUTS.items()
        if all(getattr(source, field) is None for source in sources)
    ]
    table = _copy_columns(measurements.objects, result.table, rows, unmeasured)
    if result.find_path("summary") is None:
        return replace(measurements, objects=table)

    stored, summary, notes = result.summary, measurements.summary, measurements.notes
    lacks_cells = "cell" in unmeasured and any("cytoplasm" in name for name in stored)
    exclude = result.settings.segmenting.exclude or result.settings.nucleus_labels
    lacks_excluded = exclude is not None and all(source.excluded is None for source in sources)
    if (lacks_cells or lacks_excluded) and has_same_objects(result, measurements):
        return replace(measurements, objects=table, summary=stored)
    if lacks_cells or lacks_excluded:
        note = (
            "The result has no saved mask of --within or --exclude that fits its objects, so the "
            "summary now refers to the whole image. Give --cells or --nucleus to mitoshot measure."
        )
        log.info("%s", note)
        notes = (*notes, note)
    # Reference volumes of another kind would be stale, so their columns stay empty.
    stored = {
        name: np.full(len(column), np.nan) if "cytoplasm" in name or "imaged_" in name else column
        for name, column in stored.items()
    }
    summary = _copy_columns(summary, stored, _match_rows(summary, stored, "region"), [])
    return replace(measurements, objects=table, summary=summary, notes=notes)


def has_same_objects(result: Result, measurements: Measurements) -> bool:
    """Whether the stored table lists exactly the measured objects, all unchanged."""
    if result.find_path("table") is None:
        return False
    rows = _match_unchanged_objects(measurements.objects, result.table)
    return len(rows) == row_count(result.table) and bool((rows >= 0).all())


def _match_rows(table: Table, stored: Table, key: str) -> Array:
    """For each row of `table`, return the row of `stored` with the same image and `key`, or -1."""
    names = ["image", key] if "image" in table and "image" in stored else [key]
    keys, stored_keys = (
        zip(*(source[name].tolist() for name in names), strict=True) for source in (table, stored)
    )
    indices = {stored_key: index for index, stored_key in enumerate(stored_keys)}
    return np.array([indices.get(row_key, -1) for row_key in keys], np.int64)


def _match_unchanged_objects(table: Table, stored: Table) -> Array:
    """As `_match_rows` by id, with -1 also for an object whose size or centroid has changed."""
    rows = _match_rows(table, stored, "id")
    for name in _GEOMETRY_COLUMNS:
        if name in table and name in stored and stored[name].dtype.kind in "if":
            # The CSV file has seven significant digits.
            values = _take_rows(stored[name], rows)
            rows[~np.isclose(table[name], values, rtol=2e-6, atol=1e-6, equal_nan=True)] = -1
    return rows


def _copy_columns(table: Table, stored: Table, rows: Array, replaced: list[str]) -> Table:
    names = [name for name in stored if name not in table or name in replaced]
    return table | {name: _take_rows(stored[name], rows) for name in names}


def _take_rows(column: Array, rows: Array) -> Array:
    """Row -1 gives an empty value."""
    if (rows >= 0).all():
        return column[rows]
    if column.dtype.kind in "if":
        return np.append(column, np.nan)[rows]
    return np.append(column.astype(str), "")[rows]
