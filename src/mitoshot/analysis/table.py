"""Tables as mappings of column names to arrays, compatible with `pandas.DataFrame`."""

import csv
from collections.abc import Sequence
from itertools import chain
from math import isnan
from pathlib import Path

import numpy as np

from mitoshot.core.arrays import Array

Table = dict[str, Array]

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_ROW_BATCH_SIZE = 10_000


def row_count(table: Table) -> int:
    return len(next(iter(table.values())))


def stack_tables(tables: Sequence[Table]) -> Table:
    """Concatenate the rows of `tables`, filling missing columns with NaN."""
    names = dict.fromkeys(name for table in tables for name in table)
    return {
        name: np.concatenate(
            [
                table[name] if name in table else np.full(row_count(table), np.nan)
                for table in tables
            ]
        )
        for name in names
    }


def write_table(path: Path, table: Table) -> None:
    # Excel decodes UTF-8 only after a byte-order mark. ASCII needs none, and readers that do not
    # expect the mark would take it for part of the first column's name.
    text_columns = (column.tolist() for column in table.values() if column.dtype.kind in "UO")
    is_ascii = all(str(text).isascii() for text in chain(table, *text_columns))
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    with path.open("w", newline="", encoding=encoding, errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(table)
        for start in range(0, row_count(table), _ROW_BATCH_SIZE):
            columns = (
                _format_column(column[start : start + _ROW_BATCH_SIZE]) for column in table.values()
            )
            writer.writerows(zip(*columns, strict=True))


def _format_column(column: Array) -> list[object]:
    values = column.tolist()
    if column.dtype.kind == "f":
        return ["" if isnan(value) else f"{value:.7g}" for value in values]
    if column.dtype.kind == "U":
        # A leading apostrophe prevents spreadsheets from evaluating the text as a formula.
        return ["'" + text if text.startswith(_FORMULA_PREFIXES) else text for text in values]
    return values
