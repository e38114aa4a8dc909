"""Recognition of mitoshot's outputs by their content, so that nothing else is overwritten.

A new output format needs a rule here. Without one, --overwrite refuses to replace it.
"""

import csv
import json
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mitoshot.io.directory import list_images
from mitoshot.io.directory_record import RECORD_NAME, find_late_edits, read_directory_record
from mitoshot.io.formats.registry import HDF5, TIFF, ZARR, get_format, get_stem, is_zarr
from mitoshot.io.options import ImageOptions
from mitoshot.io.volumes import build_volumes

type OutputType = Literal["mask", "model", "table", "mesh", "report", "figure", "result record"]

# The "Software" text of a PNG figure whose name the user chooses.
FIGURE_SOFTWARE = "mitoshot figure"

_FOREIGN = "was not written by mitoshot"
_EDITED = "was edited after mitoshot wrote it"
_HEADER_BYTES = 2**14
_SYSTEM_FILES = re.compile(r"\.DS_Store|\._.*|\.nfs[0-9a-f]+|Thumbs\.db|desktop\.ini")
_PLY_HEADER = b"ply\nformat binary_little_endian 1.0\ncomment lengths in micrometres\n"
_ZARR_METADATA = {".zgroup", ".zarray", ".zattrs", "zarr.json"}
_ZARR_ATTRIBUTES = {"mitoshot", "multiscales", "image-label", "ome"}
_HDF5_ATTRIBUTES = {"mitoshot", "element_size_um", "DIMENSION_LABELS"}

# A table has every column of one of these sets, and no column that a user added.
_REQUIRED_COLUMNS = (
    {"id", "centroid_y_px", "centroid_x_px", "cut_by_border"},
    {"region", "count", "count_uncut"},
    {"accuracy", "precision", "recall", "f1", "iou"},
    {"c", "block", "features", "kept"},
)
_OPTIONAL_COLUMNS = re.compile(
    r"""
    (mean_|sd_|median_|total_|imaged_|cytoplasm_)?(volume|area)_(um[23]|px[23]|voxels)
    | (surface|perimeter|m(ajor|iddle|inor)_axis|feret_diameter|skeleton_length|centroid_[zyx]
       |nearest_neighbour|nucleus_distance|cytoplasm|number_density_per)_(um|px|voxels)[23]?
    | (volume|area)_fraction_of_\w+ | (median_)?(sphericity|circularity)
    | image | complexity_index | branches | slices | aspect_ratio | solidity | mean_intensity
    | confidence
    | cell | component | train_s | image_224_s | patches | depth | trees | best | mask | split
    | trained_on | slices_scored | slice | area | dropped_share | mean_abs_coefficient
    """,
    re.VERBOSE,
)
_STUDY_NAMES = {"ablation", "curve", "grid", "oneshot", "panels", "sparsity", "splits"}
_STUDY_DPI = 130
_OVERLAY_SIBLINGS = ("result.json", "report.html", "objects.csv", "mask.tif", "masks")


class ForeignContentError(Exception):
    """A path holds data that mitoshot did not write. The message continues "PATH ..."."""


def list_entries(directory: Path) -> list[Path]:
    """List `directory`, excluding the files that file managers and file systems create."""
    return sorted(path for path in directory.iterdir() if not _SYSTEM_FILES.fullmatch(path.name))


def identify_output(path: Path) -> OutputType:
    """Return the type of the output at `path`, all of which mitoshot wrote.

    Raises ForeignContentError for anything else, including unreadable content.
    """
    try:
        if not path.is_dir():
            return _identify_file(path)
        if is_zarr(path):
            _check_zarr(path)
        else:
            _check_directory(path)
    except ForeignContentError, MemoryError, PermissionError:
        raise
    except Exception as error:  # Parsers raise every type of error on unexpected content.
        raise ForeignContentError(f"{_FOREIGN}, or is damaged") from error
    return "mask"


def _identify_file(path: Path) -> OutputType:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if header.startswith(b"PK\3\4"):
        with zipfile.ZipFile(path) as archive:
            if json.loads(archive.read("manifest.json"))["format"] == "mitoshot-model":
                return "model"
    if header.startswith(_PLY_HEADER):
        return "mesh"
    match path.suffix.lower():
        case ".csv" if _is_table(header):
            return "table"
        case ".html" if b"mitoshot report</title>" in header:
            return "report"
        case ".json" if json.loads(path.read_bytes()).get("format") == "mitoshot-result":
            return "result record"
        case ".png" if _is_figure(path):
            return "figure"
    _check_volume(path)
    return "mask"


def _is_table(header: bytes) -> bool:
    columns = set(next(csv.reader(header.decode("utf-8-sig", "replace").splitlines()[:1])))
    for required in _REQUIRED_COLUMNS:
        if required <= columns:
            for column in sorted(columns - required):
                if not _OPTIONAL_COLUMNS.fullmatch(column):
                    raise ForeignContentError(f'has a column "{column}" that {_FOREIGN}')
            return True
    return False


def _is_figure(path: Path) -> bool:
    """Figures hold no record, so they are recognised by name and by how they are drawn."""
    from PIL import Image

    with Image.open(path) as image:
        if image.info.get("Software") == FIGURE_SOFTWARE:
            return True
        if path.stem not in {"overlay", *_STUDY_NAMES}:
            return False
        if path.stem in _STUDY_NAMES:
            dpi = round(image.info.get("dpi", [0])[0])
            return dpi == _STUDY_DPI and "Matplotlib" in image.info.get("Software", "")
        has_light_margin = np.asarray(image.crop((0, 0, image.width, 1))).min() > 200
        if image.mode != "RGB" or image.info or not has_light_margin:
            return False
    for name in _OVERLAY_SIBLINGS:
        with suppress(ForeignContentError):
            return bool(identify_output(path.with_name(name)))
    return False


def _check_volume(path: Path) -> None:
    file_format = ZARR if path.is_dir() else get_format(path)
    if file_format is None:
        raise ForeignContentError(_FOREIGN)
    if file_format is HDF5:
        _check_hdf5(path)
    raw_array = file_format.import_module().open_raw_array(path, ImageOptions())
    if not raw_array.record:
        raise ForeignContentError(_FOREIGN)
    (volume,) = build_volumes(path, get_stem(path), raw_array, ImageOptions(), exact=True)
    if volume.typed_provenance.labels is not None:
        raise ForeignContentError("holds saved labels")
    if volume.typed_provenance.modified:
        raise ForeignContentError(_EDITED)
    if file_format is TIFF:
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            if len(tiff.pages) != volume.shape[0]:
                raise ForeignContentError(_EDITED)


def _check_hdf5(path: Path) -> None:
    import h5py

    # A file object avoids HDF5's file lock, which some network file systems refuse.
    with path.open("rb") as stream, h5py.File(stream) as file:
        for name, item in file.items():
            if not (isinstance(item, h5py.Dataset) and "mitoshot" in item.attrs):
                raise ForeignContentError(f"holds {name}, which {_FOREIGN}")
            if len(file) == 1 and (file.attrs or set(item.attrs) - _HDF5_ATTRIBUTES):
                raise ForeignContentError(_EDITED)
        if len(file) != 1:
            raise ForeignContentError(_EDITED)


def _check_zarr(path: Path) -> None:
    import zarr

    attributes: dict[str, Any] = dict(
        zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r").attrs
    )
    if "mitoshot" not in attributes:
        raise ForeignContentError(f"is a Zarr store that {_FOREIGN}")
    if set(attributes) - _ZARR_ATTRIBUTES:
        raise ForeignContentError(_EDITED)
    (pyramid,) = attributes["multiscales"]
    level_names = {level["path"] for level in pyramid["datasets"]}
    chunks = []
    for entry in path.rglob("*"):
        if _SYSTEM_FILES.fullmatch(entry.name):
            continue
        is_data = entry.name in level_names if entry.parent == path else entry.name.isdecimal()
        if not is_data and entry.name not in _ZARR_METADATA:
            raise ForeignContentError(f"holds {entry.relative_to(path)}, which {_FOREIGN}")
        if is_data and entry.is_file():
            chunks.append(entry)
    # Viewers such as napari paint into a Zarr store in place.
    if find_late_edits(path / ".zattrs", chunks):
        raise ForeignContentError(_EDITED)
    _check_volume(path)


def _check_directory(directory: Path) -> None:
    paths = list_images(directory)
    record = read_directory_record(directory, paths)
    if record is None:
        raise ForeignContentError("is a directory with other files in it")
    index_by_path = dict(zip(paths, record.indices, strict=True))
    edited = set(record.edited)
    for entry in list_entries(directory):
        if entry.name == RECORD_NAME:
            continue
        if index_by_path.get(entry) is None or entry.suffix != ".tif":
            raise ForeignContentError(f"holds {entry.name}, which {_FOREIGN}")
        if entry in edited:
            raise ForeignContentError(f"holds {entry.name}, which {_EDITED}")
        try:
            _check_volume(entry)
        except ForeignContentError as error:
            raise ForeignContentError(f"holds {entry.name}, which {error}") from error
