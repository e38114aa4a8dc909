"""The measurements formatted for the report: summary cards, histograms and tables."""

from typing import NamedTuple

import numpy as np

from mitoshot.analysis.measurements import Measurements
from mitoshot.analysis.table import Table, row_count
from mitoshot.core.arrays import Array
from mitoshot.reports.charts import Chart, build_histogram
from mitoshot.reports.formatting import format_heading, format_number

_SIZE_COLUMNS = ("volume_um3", "volume_voxels", "area_um2", "area_px2")
_SHAPE_COLUMNS = ("sphericity", "skeleton_length_um", "circularity", "aspect_ratio")
_MAX_OBJECT_ROWS, _MAX_SUMMARY_ROWS = 1000, 200


class FormattedTable(NamedTuple):
    """The first rows of a table, as text."""

    headings: list[str]
    numeric: list[bool]
    rows: list[tuple[str, ...]]
    total_row_count: int


def build_cards(measurements: Measurements) -> list[tuple[str, str, str]]:
    """Return the (value, label, caption) of each card at the top of the page."""
    objects, summary = measurements.objects, measurements.summary
    uncut = ~objects["cut_by_border"]
    cards = [
        (f"{measurements.count:,}", "Objects", f"{np.count_nonzero(~uncut):,} cut by the border")
    ]
    for name in summary:
        kind, is_fraction, reference = name.partition("_fraction_of_")
        if is_fraction and (is_total := (summary["region"] == "all") & (summary[name] >= 0)).any():
            caption = f"of the {reference.replace('_', ' ')}"
            caption += ", on average" if is_total.sum() > 1 else ""
            percentage = format_number(100 * summary[name][is_total].mean())
            cards.append((f"{percentage}%", format_heading(f"{kind}_fraction"), caption))
    for name in _select_plotted_columns(objects)[:2] if measurements.count else []:
        if len(values := objects[name][uncut & np.isfinite(objects[name])]):
            caption = f"of {len(values):,} uncut object{'s' if len(values) > 1 else ''}"
            cards.append(
                (format_number(np.median(values)), format_heading(f"median_{name}"), caption)
            )
    return cards


def build_warnings(measurements: Measurements) -> list[str]:
    cut_count = np.count_nonzero(measurements.objects["cut_by_border"])
    if cut_count <= measurements.count / 2:
        return []
    return [
        f"The border cuts {cut_count:,} of the {measurements.count:,} objects. Size statistics "
        "describe only the others, which tend to be the smallest."
    ]


def build_histograms(measurements: Measurements) -> list[Chart]:
    objects = measurements.objects
    names = _select_plotted_columns(objects) if measurements.count else []
    return [
        build_histogram(format_heading(name), objects[name], objects["cut_by_border"])
        for name in names
    ]


def format_object_table(measurements: Measurements) -> FormattedTable:
    """Sort by descending size. Columns in pixels are omitted if physical units are known."""
    objects = dict(measurements.objects)
    size = _select_plotted_columns(objects)[0]
    order = np.argsort(-objects[size], kind="stable")[:_MAX_OBJECT_ROWS]
    if "_um" in size:
        objects = {k: v for k, v in objects.items() if not k.endswith(("_px", "_px2", "_voxels"))}
    return _format_table(objects, order)


def format_summary_table(measurements: Measurements) -> FormattedTable:
    return _format_table(
        measurements.summary, np.arange(min(row_count(measurements.summary), _MAX_SUMMARY_ROWS))
    )


def _select_plotted_columns(objects: Table) -> list[str]:
    """Return the size column with the most values, then each shape column that has any."""
    value_counts = {
        name: np.isfinite(objects[name]).sum()
        for name in _SIZE_COLUMNS + _SHAPE_COLUMNS
        if name in objects
    }
    size = max(
        (name for name in _SIZE_COLUMNS if name in value_counts), key=value_counts.__getitem__
    )
    return [size, *([name for name in _SHAPE_COLUMNS if value_counts.get(name)] or ["slices"])]


def _format_table(table: Table, rows: Array) -> FormattedTable:
    columns = {
        name: column[rows]
        for name, column in table.items()
        if column.dtype.kind != "f" or np.isfinite(column).any()
    }
    return FormattedTable(
        [format_heading(name) for name in columns],
        [column.dtype.kind in "fiu" for column in columns.values()],
        list(zip(*(_format_column(name, column) for name, column in columns.items()), strict=True)),
        row_count(table),
    )


def _format_column(name: str, column: Array) -> list[str]:
    if column.dtype == bool:
        return ["yes" if value else "no" for value in column]
    is_verbatim = column.dtype.kind == "U" or name in ("id", "cell")
    return [str(value) if is_verbatim else format_number(value) for value in column.tolist()]
