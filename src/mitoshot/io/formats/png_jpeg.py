"""PNG and JPEG: formats that can only be decoded in full."""

import io
import struct
import zlib
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ImageFile, JpegImagePlugin, PngImagePlugin

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Volume
from mitoshot.core.mapper import Mapper
from mitoshot.io.cache import FileVersion, get_or_decode
from mitoshot.io.checks import check_chunk_size, check_shape, make_truncation_error
from mitoshot.io.formats.registry import PNG, get_format
from mitoshot.io.grey import compute_luma
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import Index, RawArray, ResultKind, encode_provenance
from mitoshot.io.strips import encode_strips

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_JPEG_END = b"\xff\xd9"
# Neither format stores more pixels than this per byte, even at one bit per pixel.
_MAX_COMPRESSION_RATIO = 8 * 1032


@dataclass(frozen=True)
class _DecodedPixels:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> Array:
        if tuple(axis_slice.stop - axis_slice.start for axis_slice in index) == self.shape:
            return self.decode()
        byte_count = prod(self.shape) * self.dtype.itemsize
        return get_or_decode(FileVersion.of(self.path), byte_count, self.decode)[index]

    def decode(self) -> Array:
        with _open_image(self.path) as image:
            if self.dtype == np.uint16 and len(self.shape) == 3:
                # Pillow would keep only the upper 8 bits.
                pixels = imagecodecs.png_decode(self.path.read_bytes())[..., : self.shape[2]]
            else:
                pixels = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
        if pixels.shape != self.shape:
            raise ValueError("it has changed since it was opened")
        return pixels


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    with _open_image(path) as image, path.open("rb") as file:
        header_bytes = file.read(26)
        byte_count = file.seek(0, io.SEEK_END)
        file.seek(max(byte_count - 64, 0))
        has_end_marker = (_PNG_END if image.format == "PNG" else _JPEG_END) in file.read()
        is_16_bit = image.format == "PNG" and header_bytes[24] == 16
        dtype = np.dtype(np.uint16 if is_16_bit else bool if image.mode == "1" else np.uint8)
        sample_count = 3 if image.mode == "CMYK" else len(image.getbands())
        if is_16_bit and header_bytes[25] == 4:
            sample_count = 2
        shape = (image.height, image.width, sample_count)[: 3 if sample_count > 1 else 2]
        check_shape(path, shape)
        if image.height * image.width > byte_count * _MAX_COMPRESSION_RATIO:
            raise make_truncation_error(path)
        check_chunk_size(path, prod(shape) * dtype.itemsize)
        pixels = _DecodedPixels(path, shape, dtype)
        if not has_end_marker:
            # Either truncated or followed by instrument metadata; decoding fails only if truncated.
            pixels.decode()
        palette = None
        if image.mode == "P" and image.palette is not None:
            colors = bytes(image.palette.palette).ljust(768, b"\0")
            palette = compute_luma(np.frombuffer(colors, np.uint8).reshape(-1, 3))
        record = image.info.get("mitoshot")
    return RawArray(pixels, "YXS"[: len(shape)], palette=palette, record=record)


def _open_image(path: Path) -> ImageFile.ImageFile:
    # Not Image.open, which refuses sizes that are ordinary in microscopy.
    if get_format(path) is PNG:
        return PngImagePlugin.PngImageFile(path)
    return JpegImagePlugin.JpegImageFile(path)


def write_volume(path: Path, volume: Volume, mapper: Mapper, kind: ResultKind) -> None:
    """Write an 8-bit PNG strip by strip.

    Pillow and imagecodecs need the whole image in memory. Pillow is also slower, and imagecodecs
    cannot write the provenance chunk: see benchmarks/formats.py.
    """
    _, rows, columns = volume.shape
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    with path.open("wb") as file:
        file.write(_PNG_SIGNATURE)
        file.write(_encode_chunk(b"IHDR", struct.pack(">IIBBBBB", columns, rows, 8, 0, 0, 0, 0)))
        file.write(_encode_chunk(b"tEXt", b"mitoshot\0" + encode_provenance(volume).encode()))
        for strip in encode_strips(volume.data, mapper, _encode_scanlines):
            if compressed := compressor.compress(strip):
                file.write(_encode_chunk(b"IDAT", compressed))
        file.write(_encode_chunk(b"IDAT", compressor.flush()) + _encode_chunk(b"IEND", b""))


def _encode_scanlines(strip: Array) -> bytes:
    """Prefix each row with filter type 0 (none)."""
    return np.pad(strip, ((0, 0), (1, 0))).tobytes()


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return (
        struct.pack(">I", len(data))
        + chunk_type
        + data
        + struct.pack(">I", zlib.crc32(chunk_type + data))
    )
