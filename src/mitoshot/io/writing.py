"""Writing masks, probabilities and ids in the format of the output's suffix."""

import os
from dataclasses import replace
from pathlib import Path

from mitoshot.core.atomic import get_final_path
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import OutputError
from mitoshot.core.mapper import Mapper
from mitoshot.io.formats.registry import FORMATS, PNG, Format, get_format, get_suffix
from mitoshot.io.raw_array import ResultKind
from mitoshot.io.records import relativize_images_path


def check_output(name: Path | str, dataset: Dataset, *, kind: ResultKind) -> None:
    """Raise OutputError unless `name` selects a format that can hold `kind` for `dataset`."""
    path = Path(name)
    file_format = _get_output_format(path)
    if file_format is None:
        if path.suffix and not (str(name).endswith(("/", os.sep)) or path.is_dir()):
            suffixes = ", ".join(suffix for entry in FORMATS for suffix in entry.writable_suffixes)
            raise OutputError(
                f"Cannot write {path}: the name must end in {suffixes}, or in / for a directory."
            )
        return
    if dataset.separate:
        raise OutputError(
            f"{path} cannot hold {len(dataset.volumes)} separate images. Name a directory (a "
            "name with no extension), or give --stack if they are slices of one volume."
        )
    depth = dataset.volumes[0].shape[0]
    if file_format is PNG and depth > 1:
        raise OutputError(f"{path} cannot hold {depth} slices. Name a .tif file or a directory.")
    if file_format is PNG and kind == "ids":
        raise OutputError(f"{path} cannot hold ids above 65,535. Name a .tif file.")


def write_dataset(path: Path, dataset: Dataset, mapper: Mapper, *, kind: ResultKind) -> None:
    """Write under a name that `check_output` has passed. A full disk raises OSError."""
    file_format = _get_output_format(path)
    final_path = get_final_path(path.resolve())
    base_directory = final_path if file_format is None else final_path.parent
    volumes = (
        replace(volume, provenance=relativize_images_path(volume.provenance, base_directory))
        for volume in dataset.volumes
    )
    dataset = Dataset(tuple(volumes))
    if file_format is None:
        from mitoshot.io.directory_writing import write_directory

        write_directory(path, dataset, mapper)
    else:
        file_format.import_module().write_volume(path, dataset.volumes[0], mapper, kind)


def _get_output_format(path: Path) -> Format | None:
    """Return None for a directory of TIFFs."""
    file_format = get_format(path)
    return (
        file_format if file_format and get_suffix(path) in file_format.writable_suffixes else None
    )
