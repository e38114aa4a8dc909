"""Reading a result's CSV tables."""

import csv
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from mitoshot.analysis.table import Table
from mitoshot.core.arrays import Array
from mitoshot.core.errors import InputError
from mitoshot.io.checks import reading

_TEXT_COLUMNS = ("image", "region")
# `write_table` puts an apostrophe before text that a spreadsheet would run as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@\t\r])")
_ZERO_PADDED = re.compile(r"0\d")


def read_table(path: Path, key: str) -> Table:
    """Read a CSV file that must have the column `key`. An empty number is NaN."""
    with reading(path), path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if key not in header or any(len(row) != len(header) for row in rows):
        raise InputError(
            f"{path} is not a comma-separated table with a column named {key}. Restore it, or "
            "move it away and run mitoshot report."
        )
    return {
        name: _parse_column(name, [row[index] for row in rows]) for index, name in enumerate(header)
    }


def _parse_column(name: str, texts: list[str]) -> Array:
    if name not in _TEXT_COLUMNS and not any(map(_ZERO_PADDED.match, texts)):
        if texts and all(text.lower() in ("true", "false") for text in texts):
            return np.array([text.lower() == "true" for text in texts])
        with suppress(ValueError, OverflowError):
            return np.array(list(map(int, texts)), np.int64)
        with suppress(ValueError):
            return np.array([float(text or "nan") for text in texts])
    return np.array([_FORMULA_ESCAPE.sub("", text) for text in texts], str)
