"""The table of file formats. Each format's module is imported on first use."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Format(NamedTuple):
    """A file format, whose files have one of `magic_bytes` at byte `magic_offset`.

    `module` defines `open_raw_array`, and also `write_volume` if it has `writable_suffixes`.
    """

    name: str
    module: str
    writable_suffixes: tuple[str, ...]
    read_only_suffixes: tuple[str, ...] = ()
    magic_bytes: tuple[bytes, ...] = ()
    magic_offset: int = 0

    def import_module(self) -> ModuleType:
        return importlib.import_module(f"mitoshot.io.formats.{self.module}")

    @property
    def suffixes(self) -> tuple[str, ...]:
        return self.writable_suffixes + self.read_only_suffixes

    @property
    def is_store(self) -> bool:
        """Whether a "file" of this format is a directory."""
        return self in (ZARR, N5)

    @property
    def requires_magic(self) -> bool:
        return self in (TIFF, PNG, JPEG, ZARR, N5)

    def matches(self, header_bytes: bytes) -> bool:
        return header_bytes.startswith(self.magic_bytes, self.magic_offset)


TIFF = Format(
    "TIFF", "tiff", (".tif", ".tiff"), (".btf", ".tf8"), (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
)
PNG = Format("PNG", "png_jpeg", (".png",), (), (b"\x89PNG",))
JPEG = Format("JPEG", "png_jpeg", (), (".jpg", ".jpeg"), (b"\xff\xd8\xff",))
ZARR = Format("Zarr", "omezarr", (".zarr",))
N5 = Format("N5", "n5", (), (".n5",))
MRC = Format("MRC", "mrc", (".mrc",), (".map", ".rec", ".mrcs", ".st", ".ali"), (b"MAP",), 208)
HDF5 = Format("HDF5", "hdf5", (".h5", ".hdf5"), (".hdf", ".emd", ".ims"), (b"\x89HDF",))
NIFTI = Format("NIfTI", "nifti", (".nii", ".nii.gz"), (), (b"n+1\0",), 344)
DM = Format("DigitalMicrograph", "dm", (), (".dm3", ".dm4"), (b"\0\0\0\3", b"\0\0\0\4"))
AMIRA = Format("Amira", "amira", (), (".am",), (b"# AmiraMesh", b"# Avizo"))
FORMATS = (TIFF, PNG, JPEG, ZARR, N5, MRC, HDF5, NIFTI, DM, AMIRA)

_FORMATS_BY_SUFFIX = {
    suffix: file_format for file_format in FORMATS for suffix in file_format.suffixes
}


def get_suffix(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def get_format(path: Path) -> Format | None:
    return _FORMATS_BY_SUFFIX.get(get_suffix(path))


def get_stem(path: Path) -> str:
    """Return the name without its extension, including compound ones (.ome.tif, .nii.gz)."""
    if get_format(path) is None:
        return path.name
    stem = path.name[: -len(get_suffix(path))]
    return stem[:-4] if stem[1:].lower().endswith(".ome") else stem


def get_store_format(directory: Path) -> Format | None:
    """Return Zarr or N5 by the content or name of `directory`; None for a directory of images."""
    if is_zarr(directory):
        return ZARR
    if (named_format := get_format(directory)) and named_format.is_store:
        return named_format
    if any(get_format(parent) is N5 for parent in directory.parents):
        return N5
    attributes = directory / "attributes.json"
    text = attributes.read_bytes() if attributes.is_file() else b""
    return N5 if b'"n5"' in text or b'"blockSize"' in text else None


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))
