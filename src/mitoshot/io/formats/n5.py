"""N5, as Fiji, BigDataViewer, Paintera and OpenOrganelle write it, through TensorStore.

N5 lists the fastest axis first (x, y, z), so shapes and attributes are reversed here.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore

from mitoshot.core.arrays import Array
from mitoshot.core.errors import InputError
from mitoshot.io.attributes import describe_array, select_key
from mitoshot.io.cache import FileVersion
from mitoshot.io.checks import check_chunk_size
from mitoshot.io.formats.bigdataviewer import read_bdv_spacing
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import Index, RawArray

_ATTRIBUTES_NAME = "attributes.json"
_PER_AXIS_KEYS = ("axes", "axis_names", "resolution", "voxel_size", "offset", "units")
_COMPRESSIONS = ("raw", "gzip", "bzip2", "xz", "blosc", "zstd")


@dataclass(frozen=True)
class _N5Pixels:
    directory: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> Array:
        store = _open_store(FileVersion.of(self.directory / _ATTRIBUTES_NAME))
        return store[index].read().result()


@lru_cache(maxsize=8)
def _open_store(version: FileVersion) -> Any:
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": f"{version.path.parent}/"}}
    return tensorstore.open(spec, read=True).result().T


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    start = path / options.key.strip("/") if options.key else path
    directories = list(_find_datasets(start)) if start.is_dir() else []
    if len(directories) != 1:
        keys = [directory.relative_to(path).as_posix() for directory in _find_datasets(path)]
        directories = [path / select_key(path, keys, options.key)]
    directory = directories[0]
    attributes = _read_attributes(directory)
    compression = attributes.get("compression", {}).get("type")
    if compression not in _COMPRESSIONS:
        raise InputError(
            f"{path} uses the N5 compression {compression}, which cannot be read. Save it with "
            f"one of {', '.join(_COMPRESSIONS)}."
        )
    shape, chunks = (tuple(attributes[key][::-1]) for key in ("dimensions", "blockSize"))
    pixels = _N5Pixels(directory, shape, np.dtype(attributes["dataType"]))
    check_chunk_size(path, prod(chunks) * pixels.dtype.itemsize)

    # The group of a pyramid states the size of level 0, and each level its downsampling factors.
    is_level = re.fullmatch(r"s\d+", directory.name)
    merged = (_read_attributes(directory.parent) if is_level else {}) | attributes
    for key in _PER_AXIS_KEYS:
        if isinstance(merged.get(key), list):
            merged[key] = merged[key][::-1]
    merged.setdefault("axes", "zyx"[-len(shape) :])
    raw_array = replace(describe_array(pixels, merged), chunks=chunks)
    if setup := re.search(r"/setup(\d+)/timepoint\d+/s\d+$", directory.as_posix()):
        spacing = read_bdv_spacing(directory.parents[2], int(setup[1]))
        raw_array = replace(raw_array, spacing=spacing or raw_array.spacing)
    if attributes.keys() & {"transform", "resolution", "voxel_size"}:
        return raw_array
    factors = dict(zip("XYZ", attributes.get("downsamplingFactors", ()), strict=False))
    spacing = {
        axis: size and size * factors.get(axis, 1) for axis, size in raw_array.spacing.items()
    }
    return replace(raw_array, spacing=spacing)


def _read_attributes(directory: Path) -> dict[str, Any]:
    path = directory / _ATTRIBUTES_NAME
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _find_datasets(directory: Path) -> Iterator[Path]:
    """Yield the datasets of two or more axes; of a pyramid, only the full resolution."""
    attributes = _read_attributes(directory)
    if "blockSize" in attributes and "dimensions" in attributes:
        if len(attributes["dimensions"]) > 1:
            yield directory
    elif "blockSize" in _read_attributes(directory / "s0"):
        yield directory / "s0"
    else:
        for child in sorted(filter(Path.is_dir, directory.iterdir())):
            yield from _find_datasets(child)
