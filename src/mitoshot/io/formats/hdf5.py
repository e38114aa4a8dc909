"""HDF5: plain, ilastik, Fiji, BigDataViewer, Imaris, and Berkeley and Velox EMD."""

import io
import json
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import h5py
import imagecodecs
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, to_triple
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.core.mapper import Mapper
from mitoshot.io.attributes import (
    decode_text,
    describe_array,
    parse_axis_names,
    select_key,
)
from mitoshot.io.checks import check_chunk_size, check_shape, make_truncation_error
from mitoshot.io.formats.bigdataviewer import BDV_KEY, describe_bdv_dataset
from mitoshot.io.formats.imaris import IMARIS_KEY, describe_imaris_dataset
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import Index, RawArray, ResultKind, encode_provenance, to_nanometres
from mitoshot.io.strips import compress_strip, encode_strips, get_rows_per_strip


@dataclass(frozen=True)
class _Hdf5Pixels:
    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> Array:
        with h5py.File(self.path) as file:
            array = file[self.key]
            filter_codes = [code for code, *_ in _get_filters(array)]
            is_gzip_only = array.ndim == 3 and filter_codes == [h5py.h5z.FILTER_DEFLATE]
            data = _read_gzip_chunks(array, index) if is_gzip_only else array[index]
        return data.view(self.dtype)


def _get_filters(array: Any) -> list[tuple[Any, ...]]:
    properties = array.id.get_create_plist()
    return [properties.get_filter(index) for index in range(properties.get_nfilters())]


def _read_gzip_chunks(array: Any, index: Index) -> Array:
    """Decompress with libdeflate on the calling thread.

    h5py is slower, and holds a global lock while it decompresses: see benchmarks/formats.py.
    """
    box = Box(
        to_triple(axis_slice.start for axis_slice in index),
        to_triple(axis_slice.stop for axis_slice in index),
    )
    out, shape, size = np.empty(box.shape, array.dtype), array.chunks, prod(array.chunks)
    for chunk in box.snap(shape).split(shape):
        overlap = chunk.clip(box)
        try:
            needs_library, compressed = array.id.read_direct_chunk(chunk.start)
        except RuntimeError, OSError, KeyError:
            # Unallocated chunk: h5py supplies the fill value.
            needs_library = True
        if needs_library:
            out[overlap.within(box)] = array[overlap.slices]
        else:
            data = imagecodecs.deflate_decode(compressed, out=size * out.itemsize)
            voxels = np.frombuffer(data, out.dtype).reshape(shape)
            out[overlap.within(box)] = voxels[overlap.within(chunk)]
    return out


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    with h5py.File(path) as file:
        array: Any = file.get(options.key) if options.key else None
        if not _is_image(array):
            keys: list[str] = []
            file.visititems(lambda key, item: keys.append(key) if _is_image(item) else None)
            array = file[select_key(path, _select_full_resolution(keys), options.key)]
        _check_dataset(path, array)
        pixels = _Hdf5Pixels(path, array.name, array.shape, array.dtype)
        if _is_velox(array):
            return RawArray(pixels, "YXT", _read_velox_spacing(array.parent["Metadata"]))
        if "emd_group_type" in array.parent.attrs:
            axes, steps = _read_berkeley_axes(array)
            return RawArray(pixels, axes, steps=steps, chunks=array.chunks)
        if BDV_KEY.fullmatch(array.name):
            dtype, spacing = describe_bdv_dataset(path, array)
            return RawArray(replace(pixels, dtype=dtype), "ZYX", spacing, chunks=array.chunks)
        if IMARIS_KEY.fullmatch(array.name):
            shape, spacing, placement = describe_imaris_dataset(array)
            pixels = replace(pixels, shape=shape)
            return RawArray(pixels, "ZYX", spacing, chunks=array.chunks, placement=placement)
        raw_array = describe_array(pixels, array.attrs)
        return replace(raw_array, chunks=array.chunks, record=array.attrs.get("mitoshot"))


def _select_full_resolution(keys: list[str]) -> list[str]:
    """In a BigDataViewer or Imaris file, omit pyramid levels, tables and thumbnails."""
    matches = (BDV_KEY.fullmatch(f"/{key}") or IMARIS_KEY.fullmatch(f"/{key}") for key in keys)
    return [match[0][1:] for match in matches if match and match["level"] == "0"] or keys


def _is_image(item: Any) -> bool:
    numeric = isinstance(item, h5py.Dataset) and item.dtype.kind in "buif"
    if not numeric or sum(n > 1 for n in item.shape or ()) < 2:
        return False
    return _is_velox(item) or not item.name.startswith("/Data/Image/")


def _is_velox(array: Any) -> bool:
    name = array.name
    return name.startswith("/Data/Image/") and name.endswith("/Data") and "Metadata" in array.parent


def _check_dataset(path: Path, array: Any) -> None:
    check_shape(path, array.shape)
    check_chunk_size(path, prod(array.chunks or ()) * array.dtype.itemsize)
    if not (array.id.get_storage_size() or array.is_virtual or array.chunks):
        raise make_truncation_error(path)
    for code, _, _, name in _get_filters(array):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{path} is compressed with the HDF5 plugin {decode_text(name) or code}. Set "
                "HDF5_PLUGIN_PATH to the plugin's directory, or save the file with gzip."
            )


def _read_velox_spacing(metadata: Any) -> dict[str, float | None]:
    document = json.loads(metadata[: 2**24, 0].tobytes().rstrip(b"\0"))
    result_metadata = document.get("BinaryResult", {})
    return {
        axis: to_nanometres(
            result_metadata.get("PixelSize", {}).get(dimension),
            result_metadata.get(f"PixelUnit{axis}"),
        )
        for axis, dimension in (("Y", "height"), ("X", "width"))
    }


def _read_berkeley_axes(array: Any) -> tuple[str | None, tuple[float | None, ...]]:
    """Read each axis's name and spacing from the sibling datasets dim1, dim2 and so on."""
    dims = [array.parent.get(f"dim{n + 1}") for n in range(array.ndim)]
    if not all(dims):
        return None, ()
    steps = tuple(
        to_nanometres(abs(dim[1] - dim[0]), decode_text(dim.attrs.get("units")))
        if len(dim) > 1
        else None
        for dim in dims
    )
    return parse_axis_names([dim.attrs.get("name") for dim in dims], array.ndim), steps


class _DeferredErrorFile(io.FileIO):
    """A file that defers write errors: HDF5 can crash when it closes a file after one."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        remaining = memoryview(data).cast("B")
        size = len(remaining)
        try:
            while len(remaining) and self.error is None:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error


def write_volume(path: Path, volume: Volume, mapper: Mapper, kind: ResultKind) -> None:
    depth, rows, columns = volume.shape
    rows_per_strip = get_rows_per_strip(volume.data)
    with _DeferredErrorFile(path, "w+") as output_file:
        with h5py.File(output_file, "w") as file:
            array = file.create_dataset(
                kind,
                volume.shape,
                volume.data.dtype,
                chunks=(1, rows_per_strip, columns),
                compression="gzip",
            )
            for axis, label in zip(array.dims, "zyx", strict=True):
                axis.label = label
            if any(volume.voxel_size):
                array.attrs["element_size_um"] = [(n or 1000) / 1000 for n in volume.voxel_size]
            array.attrs["mitoshot"] = encode_provenance(volume)
            origins = product(range(depth), range(0, rows, rows_per_strip), [0])
            chunks = encode_strips(volume.data, mapper, partial(_encode_chunk, rows_per_strip))
            for origin, chunk in zip(origins, chunks, strict=True):
                array.id.write_direct_chunk(origin, chunk)
                output_file.raise_error()
        output_file.raise_error()


def _encode_chunk(rows: int, strip: Array) -> bytes:
    return compress_strip(
        np.pad(strip, ((0, rows - len(strip)), (0, 0))) if len(strip) < rows else strip
    )
