"""Opening one file in the format that its extension names."""

from pathlib import Path

from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.io.checks import reading
from mitoshot.io.formats.registry import (
    FORMATS,
    HDF5,
    N5,
    ZARR,
    Format,
    get_format,
    get_stem,
    get_store_format,
    is_zarr,
)
from mitoshot.io.options import DEFAULT_OPTIONS, ImageOptions, apply_options
from mitoshot.io.unsupported import reject_known_format
from mitoshot.io.volumes import build_volumes


def open_file(
    path: Path, options: ImageOptions = DEFAULT_OPTIONS, *, exact: bool = False
) -> Volume:
    """Open one image or stack. `exact` preserves the stored values, for masks and ids."""
    volume, *other_volumes = open_volumes(to_absolute_path(path), options, exact=exact)
    if other_volumes:
        raise InputError(f"{path} is a time series, where one image or z-stack is needed.")
    return apply_options(volume, options)


def to_absolute_path(path: Path | str) -> Path:
    # A symlink is not resolved: its own name determines the format and the label pairing.
    path = Path(path).expanduser().absolute()
    return path.parent.resolve() / path.name if path.name != ".." else path.resolve()


def open_volumes(path: Path, options: ImageOptions, *, exact: bool) -> list[Volume]:
    """Open a file's volumes without applying `options.voxel_size` or `options.ignore_strip`."""
    with reading(path):
        file_format = _detect_format(path)
        if options.key and file_format not in (HDF5, N5, ZARR):
            raise InputError(
                f"--key selects an array in HDF5, N5 or Zarr, but {path} is {file_format.name}."
            )
        raw_array = file_format.import_module().open_raw_array(path, options)
        return build_volumes(path, get_stem(path), raw_array, options, exact=exact)


def _detect_format(path: Path) -> Format:
    """Return the format of the extension, unless the magic bytes contradict it."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        if get_store_format(path) is N5:
            return N5
        if not is_zarr(path):
            raise InputError(f"{path} is a directory, but not a Zarr store.")
        return ZARR
    reject_known_format(path)
    with path.open("rb") as file:
        header_bytes = file.read(512)
    if not header_bytes:
        raise InputError(f"{path} is empty.")
    named_format = get_format(path)
    if named_format is not None and named_format.matches(header_bytes):
        return named_format
    detected_format = next(
        (candidate for candidate in FORMATS if candidate.matches(header_bytes)), None
    )
    # Old MRC files, compressed NIfTI and some HDF5 files have no magic bytes at the usual offset.
    if (
        named_format is not None
        and not named_format.requires_magic
        and not (detected_format and detected_format.requires_magic)
    ):
        return named_format
    if detected_format is not None:
        suffix = detected_format.suffixes[0]
        raise InputError(f"{path} holds {detected_format.name} data: rename it to end in {suffix}.")
    if named_format is not None:
        raise InputError(f"{path} is not in {named_format.name} format, despite its extension.")
    names = ", ".join(candidate.name for candidate in FORMATS)
    raise InputError(f"{path} is not in a supported format: {names}.")
