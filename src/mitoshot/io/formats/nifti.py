"""NIfTI, plain or gzipped. Its x varies fastest, so the file is a C-ordered (z, y, x) array."""

import gzip
import io
import struct
import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import IO, Any

import imagecodecs
import nibabel
import numpy as np
from indexed_gzip import IndexedGzipFile

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Placement, Volume, VoxelSize
from mitoshot.core.mapper import Mapper
from mitoshot.core.progress import log
from mitoshot.io.cache import FileVersion
from mitoshot.io.checks import check_shape, make_truncation_error
from mitoshot.io.formats.registry import NIFTI
from mitoshot.io.formats.uncompressed import RawPixels, allocate_selection, read_raw
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import (
    Index,
    Pixels,
    RawArray,
    ResultKind,
    convert_length,
    encode_provenance,
    to_nanometres,
)
from mitoshot.io.strips import compress_strip, encode_strips

_PROVENANCE_PREFIX = b"mitoshot "
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_MAX_COMPRESSION_RATIO = 1032
# Up to this size, decompressing the whole file to detect truncation takes negligible time.
_MAX_VERIFIED_BYTES = 2**25
_SLAB_DEPTH = 32
_NIFTI_1_MAX_AXIS_LENGTH = 2**15 - 1
_UNITS_BY_CODE = {1: "m", 2: "mm", 3: "um"}
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code"),
    *(f"quatern_{name}" for name in "bcd"),
    *(f"{prefix}_{axis}" for prefix in ("qoffset", "srow") for axis in "xyz"),
)
# NIfTI's coordinates are RAS. ITK's are LPS, and it gives those to formats with no orientation.
_LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True)
class _GzipPixels:
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> Array:
        out = allocate_selection(index, self.dtype)
        file, lock = _open_indexed_gzip(FileVersion.of(self.path))
        with lock:
            read_raw(file, self.offset, self.shape, index, out)
        return out


@lru_cache(maxsize=4)
def _open_indexed_gzip(version: FileVersion) -> tuple[IO[bytes], threading.Lock]:
    """Open with a seek index, for random access. No file handle stays open between reads."""
    return IndexedGzipFile(str(version.path), spacing=2**20, drop_handles=True), threading.Lock()


@dataclass(frozen=True)
class _ScaledPixels:
    pixels: Pixels
    slope: float
    intercept: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.pixels.dtype, np.float32)

    def __getitem__(self, index: Index) -> Array:
        return self.pixels[index].astype(self.dtype) * self.slope + self.intercept


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    image: Any = nibabel.load(path)
    header, proxy = image.header, image.dataobj
    shape, dtype = tuple(map(int, proxy.shape[::-1])), proxy.dtype
    axes = "XYZTCQQ"[: len(shape)][::-1]
    if dtype.names:
        shape, axes, dtype = (*shape, len(dtype.names)), axes + "S", np.dtype(np.uint8)
    open_pixels = _open_gzipped if _is_gzipped(path) else RawPixels
    pixels: Pixels = open_pixels(path, int(proxy.offset), shape, dtype)
    if (proxy.slope, proxy.inter) != (1, 0):
        pixels = _ScaledPixels(pixels, float(proxy.slope), float(proxy.inter))
    comments = (extension.get_content() for extension in header.extensions if extension.code == 6)
    record = next(
        (
            comment.removeprefix(_PROVENANCE_PREFIX)
            for comment in comments
            if comment.startswith(_PROVENANCE_PREFIX)
        ),
        None,
    )
    # Threads request slices out of order, and backward seeks in a gzip stream are slow.
    chunks = (_SLAB_DEPTH,) * len(shape) if _is_gzipped(path) else None
    spacing = dict(zip("ZYX", _read_voxel_size(header), strict=True))
    placement = _read_placement(header)
    return RawArray(pixels, axes, spacing, chunks=chunks, record=record, placement=placement)


def _get_unit(header: Any) -> str | None:
    return _UNITS_BY_CODE.get(header["xyzt_units"] & 7)


def _read_voxel_size(header: Any) -> VoxelSize:
    steps = [*header.get_zooms()[:3], None, None][2::-1]
    return VoxelSize(*(to_nanometres(step, _get_unit(header)) for step in steps))


def _read_placement(header: Any) -> Placement:
    headers = {NIFTI.name: {name: header[name].tolist() for name in _GEOMETRY_FIELDS}}
    if not (header["qform_code"] or header["sform_code"]):
        return Placement(headers=headers)
    affine = header.get_best_affine()
    if not np.isfinite(affine).all() or not np.linalg.det(affine):
        return Placement()
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    placement = Placement.from_offset((affine[:3, 3] * _LPS_TO_RAS)[::-1], steps[::-1])
    affine[:3] *= convert_length(1, _get_unit(header) or "mm")
    rows = tuple(map(tuple, affine[:, [2, 1, 0, 3]].tolist()))
    return replace(placement, affine=rows, headers=headers)


def _write_geometry(header: Any, volume: Volume) -> None:
    """Copy the geometry of NIfTI images, since ITK pairs a mask with its image only if equal."""
    if copied_fields := volume.placement.headers.get(NIFTI.name):
        for name, value in copied_fields.items():
            header[name] = value
        pairs = zip(volume.voxel_size, _read_voxel_size(header), strict=True)
        if not all(size in (None, header_size) for size, header_size in pairs):
            log.info(
                "The NIfTI output keeps the header geometry of the images, to overlay them. Only "
                "mitoshot reads the corrected voxel size from it."
            )
        return
    steps = np.array([size / 1000 if size else 1 for size in volume.voxel_size[::-1]])
    signed_steps = _LPS_TO_RAS * steps
    offset = signed_steps * volume.placement.origin[::-1]
    affine = nibabel.affines.from_matvec(np.diag(signed_steps), offset)
    # ITK scales by the unit, and gives 1 mm to images of unknown size.
    header.set_xyzt_units("micron" if any(volume.voxel_size) else "unknown")
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open_gzipped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Pixels:
    check_shape(path, shape)
    end = offset + prod(shape) * dtype.itemsize
    if end > path.stat().st_size * _MAX_COMPRESSION_RATIO:
        raise make_truncation_error(path)
    if end <= _MAX_VERIFIED_BYTES + offset:
        with gzip.open(path) as file:
            if file.seek(end + 1) < end:
                raise make_truncation_error(path)
    return _GzipPixels(path, offset, shape, dtype)


def write_volume(path: Path, volume: Volume, mapper: Mapper, kind: ResultKind) -> None:
    needs_nifti_2 = max(volume.shape) > _NIFTI_1_MAX_AXIS_LENGTH
    header = nibabel.Nifti2Header() if needs_nifti_2 else nibabel.Nifti1Header()
    header.set_data_shape(volume.shape[::-1])
    header.set_data_dtype(volume.data.dtype)
    _write_geometry(header, volume)
    comment = _PROVENANCE_PREFIX + encode_provenance(volume, _read_voxel_size(header)).encode()
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", comment))
    header_buffer = io.BytesIO()
    header.write_to(header_buffer)
    # A gzip file may be a series of members, so workers compress independently.
    encode = _encode_gzip_member if _is_gzipped(path) else bytes
    with path.open("wb") as file:
        file.write(encode(header_buffer.getvalue()))
        file.writelines(encode_strips(volume.data, mapper, encode))


def _encode_gzip_member(data: Any) -> bytes:
    """Wrap the output of `deflate` (zlib-ng), which is faster than the gzip module."""
    checksum = imagecodecs.zlibng_crc32(data)
    return (
        _GZIP_HEADER
        + compress_strip(data)[2:-4]
        + struct.pack("<II", checksum, memoryview(data).nbytes)
    )
