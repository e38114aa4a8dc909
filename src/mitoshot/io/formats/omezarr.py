"""Reading Zarr and OME-Zarr, of either version."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from mitoshot.io.attributes import describe_array, parse_axis_names, parse_placement, select_key
from mitoshot.io.checks import check_chunk_size
from mitoshot.io.formats.omezarr_writing import write_volume
from mitoshot.io.formats.registry import ZARR, is_zarr
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import RawArray, to_nanometres

__all__ = ["open_raw_array", "write_volume"]


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    directory = path / options.key.strip("/") if options.key else path
    if not is_zarr(directory) or not _is_image(_open_node(directory)):
        keys = [image_path.relative_to(path).as_posix() for image_path in _find_images(path)]
        directory = path / select_key(path, keys, options.key)
    node = _open_node(directory)
    if isinstance(node, zarr.Group):
        directory /= _get_multiscales(node)[0]["datasets"][0]["path"]
    array = _open_node(directory)
    check_chunk_size(path, prod(array.chunks) * array.dtype.itemsize)
    # A level that is named directly still has its axes and scale in its parent group.
    for parent in filter(is_zarr, directory.parents[:2]):
        group = _open_node(parent)
        for multiscale in _get_multiscales(group):
            for level_index, level in enumerate(multiscale["datasets"]):
                if parent / level["path"] == directory:
                    record = None if level_index else group.attrs.get("mitoshot")
                    return _open_level(array, multiscale, level, record)
    names = getattr(array.metadata, "dimension_names", None)
    return replace(describe_array(array, array.attrs, names), chunks=array.chunks)


def _open_node(directory: Path) -> Any:
    # A store object, since zarr would read a name that holds "::" or "://" as a URL.
    return zarr.open(store=zarr.storage.LocalStore(directory, read_only=True), mode="r")


def _get_multiscales(node: Any) -> list[dict[str, Any]]:
    return node.attrs.get("ome", node.attrs).get("multiscales", [])


def _is_image(node: Any) -> bool:
    return node.ndim >= 2 if isinstance(node, zarr.Array) else bool(_get_multiscales(node))


def _find_images(directory: Path) -> Iterator[Path]:
    """Yield arrays and multiscale groups, but not the levels or labels inside such a group."""
    node = _open_node(directory)
    if _is_image(node):
        yield directory
    elif isinstance(node, zarr.Group):
        for child in filter(is_zarr, sorted(directory.iterdir())):
            yield from _find_images(child)


def _open_level(
    array: Any, multiscale: dict[str, Any], level: dict[str, Any], record: Any
) -> RawArray:
    axes = _find_axes(multiscale, level, array.ndim)
    transforms = list(level.get("coordinateTransformations", ()))
    # From version 0.6, the group's transformations lead to other coordinate systems.
    if "coordinateSystems" not in multiscale:
        transforms += multiscale.get("coordinateTransformations", ())
    scale, offset = np.ones(array.ndim), np.zeros(array.ndim)
    for transform in _flatten_transforms(transforms):
        factors = transform.get("scale", 1)
        scale, offset = scale * factors, offset * factors + transform.get("translation", 0)
    names = [
        axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in axes
    ]
    units = [axis.get("unit") for axis in axes]
    letters = parse_axis_names(names, array.ndim)
    order = letters or "TCZYX"[-array.ndim :]
    scales = dict(zip(order, zip(scale.tolist(), units, strict=True), strict=False))
    return RawArray(
        array,
        letters,
        steps=tuple(map(to_nanometres, scale, units)),
        chunks=array.chunks,
        record=record,
        placement=replace(parse_placement(order, offset, scale), headers={ZARR.name: scales}),
    )


def _find_axes(
    multiscale: dict[str, Any], level: dict[str, Any], ndim: int
) -> list[dict[str, Any]]:
    if systems := multiscale.get("coordinateSystems"):
        # Version 0.6: the axes of the system that the level maps to. Drafts give a bare name.
        output = level["coordinateTransformations"][0].get("output")
        name = output.get("name") if isinstance(output, dict) else output
        return next((system for system in systems if system["name"] == name), systems[0])["axes"]
    # Before version 0.3 the axes were fixed, and before 0.4 they were bare names.
    entries = multiscale.get("axes", "tczyx"[-ndim:])
    return [axis if isinstance(axis, dict) else {"name": axis} for axis in entries]


def _flatten_transforms(transforms: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for transform in transforms:
        if transform.get("type") == "sequence":
            yield from _flatten_transforms(transform["transformations"])
        else:
            yield transform
