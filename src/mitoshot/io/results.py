"""The names of the files in a result directory."""

from pathlib import Path
from typing import Literal, NamedTuple

from mitoshot.io.checks import reading

RESULT_FORMAT = "mitoshot-result"

# The purpose of a file. These strings are stored in result.json.
ArrayRole = Literal["mask", "objects", "cells", "nucleus", "excluded"]
ModelRole = Literal["model", "cell_model", "nucleus_model"]

RECORD_NAME = "result.json"
TABLE_NAME = "objects.csv"
REPORT_NAMES = {
    "table": TABLE_NAME,
    "summary": "objects_summary.csv",
    "overlay": "overlay.png",
    "report": "report.html",
}
MODEL_NAMES: dict[ModelRole, str] = {
    "model": "model.mitoshot",
    "cell_model": "cell.mitoshot",
    "nucleus_model": "nucleus.mitoshot",
}


class ArrayNames(NamedTuple):
    """The file or directory name of each `ArrayRole`."""

    mask: str
    objects: str
    cells: str
    nucleus: str
    excluded: str


_STEMS = ("mask", "objects", "cell_mask", "nucleus_mask", "excluded_mask")
TIFF_NAMES = ArrayNames(*(f"{stem}.tif" for stem in _STEMS))
ZARR_NAMES = ArrayNames(*(f"{stem}.ome.zarr" for stem in _STEMS))
DIRECTORY_NAMES = ArrayNames(*(f"{stem.removesuffix('s')}s" for stem in _STEMS))
ALL_ARRAY_NAMES = (TIFF_NAMES, ZARR_NAMES, DIRECTORY_NAMES)


def has_record(directory: Path) -> bool:
    """Whether `directory` has a result.json that mitoshot, and not another program, wrote."""
    path = directory / RECORD_NAME
    with reading(path):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return f'"{RESULT_FORMAT}"'.encode() in file.read(2**20)


def find_results(directory: Path) -> ArrayNames | None:
    """Return the names that the latest run into `directory` used, or None if there is none."""
    with reading(directory):
        if not ((directory / TABLE_NAME).is_file() or has_record(directory)):
            return None
        candidates = [
            names
            for names in ALL_ARRAY_NAMES
            if (directory / names.mask).exists() and (directory / names.objects).exists()
        ]
        return max(
            candidates, key=lambda names: (directory / names.mask).stat().st_mtime, default=None
        )
