"""Reading of outline files in any format, and selection of one class from them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import LabelError
from mitoshot.core.messages import format_first_few
from mitoshot.core.progress import log
from mitoshot.io.labels.label_slice import LabelSlice
from mitoshot.io.labels.options import IDS
from mitoshot.io.labels.outlines import imagej, imod, json_formats
from mitoshot.io.labels.outlines.geometry import (
    MAX_FILE_BYTES,
    Outline,
    RasterizedOutlines,
    find_enclosed,
    strip_number,
)

ROI_SUFFIXES = (".roi", ".zip")
_READERS = {
    ".mod": ("an IMOD model", imod.read_outlines),
    ".geojson": ("GeoJSON", json_formats.read_outlines),
    ".json": ("GeoJSON or a labelme file", json_formats.read_outlines),
}
OUTLINE_SUFFIXES = (*ROI_SUFFIXES, *_READERS)
# An outline around a single one may be that of a ring, unless it covers this much of the image.
_MAX_RING_FRACTION = 0.25


def is_imagej_file(path: Path) -> bool:
    """Return whether a file of outlines contains ImageJ ROIs."""
    return path.suffix.lower() not in _READERS


def read_outline_files(
    paths: Sequence[Path], dataset: Dataset, label: str | int | None
) -> dict[Path, list[Outline]]:
    """Return the outlines of the class `label` that have an area, for each file that has any."""
    files = {path: _read_outlines(path, dataset) for path in paths}
    outlines = [outline for file in files.values() for outline in file if not outline.is_background]
    source = paths[0] if len(paths) == 1 else paths[0].parent
    if skipped_count := sum(not outline.paths for outline in outlines):
        log.info(
            "%s: skipped %d shapes that enclose no area (points, lines).", source, skipped_count
        )
    outlines = [outline for outline in outlines if outline.paths]
    if not outlines:
        raise LabelError(f"{source} contains no ROI with an area. Outline each object.")
    selected = set(_select_class(outlines, None if label is None else str(label), source))
    return {
        path: [
            outline
            for outline in file
            if outline in selected or (outline.is_background and outline.paths)
        ]
        for path, file in files.items()
        if not selected.isdisjoint(file)
    }


def draw_outlines(source: str, outlines: Sequence[Outline], shape: Sequence[int]) -> LabelSlice:
    _, height, width = shape
    if any((outline.bounds[0] >= (width, height)).any() for outline in outlines):
        raise LabelError(f"{source} has a ROI outside the {height} × {width} pixel images.")
    return LabelSlice(source, RasterizedOutlines((1, height, width), outlines))


def check_nesting(label_slices: Mapping[int, LabelSlice], dataset: Dataset) -> None:
    """Reject an outline around other objects, such as that of their cell."""
    slices = dataset.slices
    for slice_index, label_slice in label_slices.items():
        if not isinstance(data := label_slice.data, RasterizedOutlines):
            continue
        outlines = [outline for outline in data.outlines if not outline.is_background]
        for index, enclosed in (find_enclosed(outlines) if outlines else {}).items():
            fraction = np.ptp(outlines[index].bounds, axis=0).prod() / np.prod(data.shape)
            if len(enclosed) > 1 or fraction > _MAX_RING_FRACTION:
                volume, z = slices[slice_index]
                raise LabelError(
                    f'{label_slice.name}: the outline "{outlines[index].name}" on slice '
                    f"{volume.slice_name(z)} encloses {len(enclosed)} of the others, as that of a "
                    "cell does. Save it separately and give it as --region, select the others by "
                    "name with --label NAME, or give --label ids if it is an object too."
                )


def _read_outlines(path: Path, dataset: Dataset) -> list[Outline]:
    description, read = _READERS.get(path.suffix.lower(), ("ImageJ ROIs", None))
    try:
        if read is None:
            return imagej.read_outlines(path)
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB.")
        return read(path, dataset)
    except LabelError:
        raise
    except Exception as error:  # Parsers raise arbitrary types for corrupt data.
        raise LabelError(f"{path} cannot be read as {description}: {error}") from error


def _select_class(outlines: list[Outline], label: str | None, source: Path) -> list[Outline]:
    class_names = sorted({outline.class_name for outline in outlines})
    if label == IDS or (label is None and len(class_names) == 1):
        return outlines
    if label is None:
        names = format_first_few([name or "unclassified" for name in class_names])
        raise LabelError(
            f"{source} contains the classes {names}. Select one with --label NAME, or save it "
            "separately. Give --label ids if every outline is an object."
        )
    key = label.strip().casefold()
    selected = [
        outline
        for outline in outlines
        if key in (str(outline.name).casefold(), strip_number(str(outline.name)))
        or key == (outline.class_name or "unclassified")
    ]
    if not selected:
        names = format_first_few(sorted({str(outline.name) for outline in outlines}))
        raise LabelError(f"{source} has no outline named {label} (--label), only {names}.")
    return selected
