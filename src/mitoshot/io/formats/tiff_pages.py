"""Reading boxes of a TIFF file one segment (strip or tile) at a time.

tifffile parses the file and decodes each segment. Its own ways to read a box either decode the
whole page or go through zarr, which is slower: see benchmarks/formats.py.
"""

import json
import logging
import struct
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from math import prod
from operator import add
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple, ceil_div
from mitoshot.core.errors import InputError
from mitoshot.io.cache import FileVersion, get_or_decode
from mitoshot.io.checks import check_chunk_size, check_shape, format_shape, make_truncation_error
from mitoshot.io.formats.ome_xml import find_ome_planes
from mitoshot.io.formats.uncompressed import RawPixels, allocate_selection, read_raw
from mitoshot.io.raw_array import Index, Pixels

# The damage that tifffile logs is detected here and raised as an error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MIN_CACHED_SEGMENT_BYTES = 4 * 2**20
# No codec exceeds this ratio, even zstd on a blank image.
_MAX_COMPRESSION_RATIO = 2**18


class _SegmentTable(NamedTuple):
    """The file positions of one page's segments. `keyframe` is the page that can decode them."""

    keyframe: Any
    offsets: Array
    byte_counts: Array


@dataclass(frozen=True)
class _PagedPixels:
    """An array whose leading axes index pages, followed by `page_axes`."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    page_axes: str

    def __getitem__(self, index: Index) -> Array:
        leading_ndim = len(self.shape) - len(self.page_axes)
        version = FileVersion.of(self.path)
        tables = _read_segment_tables(version)
        out = allocate_selection(index, self.dtype)
        pages = out.reshape(-1, *out.shape[leading_ndim:])
        positions = product(
            *(range(axis_slice.start, axis_slice.stop) for axis_slice in index[:leading_ndim])
        )
        with self.path.open("rb", buffering=0) as file:
            for page, position in zip(pages, positions, strict=True):
                table = tables[
                    np.ravel_multi_index(position, self.shape[:leading_ndim]) if leading_ndim else 0
                ]
                if _is_contiguous(table) and table.keyframe.dtype == self.dtype:
                    file_order_view = page.view(
                        self.dtype.newbyteorder(table.keyframe.parent.byteorder)
                    )
                    read_raw(
                        file,
                        int(table.offsets[0]),
                        self.shape[leading_ndim:],
                        index[leading_ndim:],
                        file_order_view,
                    )
                    if not file_order_view.dtype.isnative:
                        page.byteswap(inplace=True)
                else:
                    _read_segments(file, version, table, index[leading_ndim:], page)
        return out


def open_tiff(path: Path) -> tifffile.TiffFile:
    # An OME-TIFF may reference other files; read only the pages of this one.
    return tifffile.TiffFile(path, _multifile=False)


def find_keyframe(tiff: tifffile.TiffFile) -> Any:
    """Return the image's first page, which may follow a thumbnail or a colour preview."""
    first = tiff.pages.first
    if (first.is_reduced or first.samplesperpixel > 2) and len(tiff.pages) > 1:
        second: Any = tiff.pages.get(1)
        is_grey = second.keyframe.samplesperpixel == 1 and second.size * 16 > first.size
        if not second.keyframe.is_reduced and (first.is_reduced or is_grey):
            return second.keyframe
    return first


def find_pixels(path: Path, tiff: tifffile.TiffFile) -> tuple[Pixels, str]:
    """Return the file's image and its axis letters."""
    keyframe = find_keyframe(tiff)
    check_shape(path, keyframe.shape)
    _check_description(path, keyframe)
    if keyframe.dtype is None:
        raise InputError(f"{path} holds {keyframe.bitspersample}-bit values of an unknown type.")
    pages, shape, axes = _find_pages(path, tiff)
    offset = tiff.series[0].dataoffset if len(tiff.series) == 1 else None
    if offset is not None and shape == tiff.series[0].shape:
        return RawPixels(path, offset, shape, keyframe.dtype.newbyteorder(tiff.byteorder)), axes
    if prod(shape) != len(pages) * keyframe.size:
        raise make_truncation_error(path)
    for page in pages:
        _check_page(path, page, tiff.filehandle.size)
    dtype = np.result_type(*{page.dtype for page in pages})
    return _PagedPixels(path, shape, dtype, keyframe.axes), axes


def _check_description(path: Path, keyframe: Any) -> None:
    """Validate the declared page count first: tifffile allocates a list of that length."""
    if keyframe.is_ome:
        for element in ElementTree.fromstring(keyframe.description).iter():
            planes = prod(int(element.get(f"Size{axis}", 1)) for axis in "ZCT")
            plane_count = int(element.get("PlaneCount", 1))
            sides = [int(element.get(f"Size{axis}", 1)) for axis in "YX"]
            check_shape(path, (max(planes, plane_count), *sides))
    elif (keyframe.shaped_description or "").startswith("{"):
        check_shape(path, json.loads(keyframe.shaped_description)["shape"])


def _find_pages(path: Path, tiff: tifffile.TiffFile) -> tuple[Any, tuple[int, ...], str]:
    """Return the image's pages in order, excluding thumbnails, and its shape and axes."""
    keyframe, series = find_keyframe(tiff), tiff.series[0]
    declared_count = (tiff.imagej_metadata or {}).get("images", 1)
    if series.kind != "imagej" and declared_count > len(tiff.pages):
        raise make_truncation_error(path)
    if series.dataoffset is None or series.kind not in ("imagej", "shaped"):
        # tifffile stops silently at a broken link in the page chain.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        next_offset = tiff.filehandle.read(tiff.tiff.offsetsize)
        if (
            len(next_offset) < tiff.tiff.offsetsize
            or struct.unpack(tiff.tiff.offsetformat, next_offset)[0]
        ):
            raise make_truncation_error(path)
    matches_description = series.kind not in ("generic", "uniform") and len(tiff.series) == 1
    matches_description = matches_description and series.size >= len(tiff.pages) * keyframe.size
    if matches_description and series.dataoffset is not None:
        return series, series.shape, series.axes
    if (
        matches_description
        and series.shape[-keyframe.ndim :] == keyframe.shape
        and None not in list(series)
    ):
        return series, series.shape, series.axes
    if series.kind == "ome" and len(tiff.series) > 1:
        raise InputError(f"{path} holds {len(tiff.series)} images. Save each in its own file.")
    pages: list[Any] = [tiff.pages.get(index) for index in range(keyframe.index, len(tiff.pages))]
    pages = [keyframe, *(page for page in pages[1:] if not page.keyframe.is_reduced)]
    if len(pages) == 2 and pages[1].size * 16 <= keyframe.size:
        del pages[1]
    for page in pages:
        if page.shape != keyframe.shape:
            raise InputError(
                f"Page {page.index + 1} of {path} is {format_shape(page.shape)}, but the first is "
                f"{format_shape(keyframe.shape)}. The slices of a stack must all have one size."
            )
    if len(pages) == 1:
        return pages, keyframe.shape, keyframe.axes
    return pages, (len(pages), *keyframe.shape), _find_page_axis(path, tiff) + keyframe.axes


def _find_page_axis(path: Path, tiff: tifffile.TiffFile) -> str:
    """Return the letter of the axis along the pages of one file of a multi-file OME-TIFF."""
    planes = find_ome_planes(path, tiff.ome_metadata).get(path.name) if tiff.ome_metadata else None
    columns = zip("TCZ", zip(*planes or (), strict=True), strict=False)
    axes = "".join(axis for axis, indices in columns if len(set(indices)) > 1)
    if len(axes) > 1:
        raise InputError(
            f"{path} is part of a multi-file OME-TIFF, and holds several channels or time points "
            f"({axes}). Save the stack to segment as a separate file."
        )
    return axes or "Q"


def _check_page(path: Path, page: Any, file_size: int) -> None:
    keyframe = page.keyframe
    offsets, byte_counts = page.dataoffsets, page.databytecounts
    if len(offsets) < prod(keyframe.chunked) or max(map(add, offsets, byte_counts)) > file_size:
        raise make_truncation_error(path)
    if not keyframe.is_final:
        segment_bytes = prod(keyframe.chunks) * keyframe.dtype.itemsize
        check_chunk_size(path, segment_bytes)
        if segment_bytes > max(
            max(byte_counts) * _MAX_COMPRESSION_RATIO, _MIN_CACHED_SEGMENT_BYTES
        ):
            raise make_truncation_error(path)
    elif offsets[0] + keyframe.nbytes > file_size:
        raise make_truncation_error(path)


@lru_cache(maxsize=16)
def _read_segment_tables(version: FileVersion) -> list[_SegmentTable]:
    with open_tiff(version.path) as tiff:
        pages = list(_find_pages(version.path, tiff)[0])
        for page in pages:
            page.keyframe.init_decode()
        return [
            _SegmentTable(page.keyframe, np.array(page.dataoffsets), np.array(page.databytecounts))
            for page in pages
        ]


def _is_contiguous(table: _SegmentTable) -> bool:
    """Return whether the page is stored uncompressed in one contiguous byte range."""
    is_adjacent = np.array_equal(table.offsets[1:], table.offsets[:-1] + table.byte_counts[:-1])
    return table.keyframe.is_final and is_adjacent


def _read_segments(
    file: IO[bytes], version: FileVersion, table: _SegmentTable, index: Index, out: Array
) -> None:
    keyframe = table.keyframe
    if keyframe.imagedepth > 1:
        raise InputError(f"{version.path} has tiles in three dimensions, which cannot be read.")
    axis_slices = dict(zip(keyframe.axes, index, strict=True))
    samples = axis_slices.get("S", slice(0, 1))
    is_planar = keyframe.axes.startswith("S")
    planes = samples if is_planar else slice(0, 1)
    box = Box(
        *zip(
            *(
                (axis_slice.start, axis_slice.stop)
                for axis_slice in (planes, axis_slices["Y"], axis_slices["X"])
            ),
            strict=True,
        )
    )
    out = out.reshape(*box.shape, -1)
    segment_shape: Triple = (1, keyframe.rowsperstrip, keyframe.imagewidth)
    if keyframe.is_tiled:
        segment_shape = (1, keyframe.tilelength, keyframe.tilewidth)
    segment_rows, segment_columns = (
        ceil_div(keyframe.imagelength, segment_shape[1]),
        ceil_div(keyframe.imagewidth, segment_shape[2]),
    )
    segment_bytes = prod(keyframe.chunks) * keyframe.dtype.itemsize
    for segment in box.snap(segment_shape).split(segment_shape):
        plane, y, x = segment.start
        segment_index = (
            plane * segment_rows + y // segment_shape[1]
        ) * segment_columns + x // segment_shape[2]
        overlap = segment.clip(box)
        if not table.byte_counts[segment_index]:
            out[overlap.within(box)] = 0
            continue
        decode = partial(_decode_segment, file, table, segment_index)
        if segment_bytes >= _MIN_CACHED_SEGMENT_BYTES and overlap != segment:
            data = get_or_decode((version, table.offsets[segment_index]), segment_bytes, decode)
        else:
            data = decode()
        out[overlap.within(box)] = data[
            (*overlap.within(segment), slice(None) if is_planar else samples)
        ]


def _decode_segment(file: IO[bytes], table: _SegmentTable, segment_index: int) -> Array:
    compressed = np.empty(table.byte_counts[segment_index], np.uint8)
    read_raw(
        file,
        int(table.offsets[segment_index]),
        compressed.shape,
        (slice(0, compressed.size),),
        compressed,
    )
    keyframe = table.keyframe
    return keyframe.decode(compressed.tobytes(), segment_index, jpegtables=keyframe.jpegtables)[0]
