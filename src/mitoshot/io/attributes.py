"""Array selection and attribute conventions shared by HDF5, N5 and Zarr."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.dataset import Placement
from mitoshot.core.errors import InputError
from mitoshot.io.raw_array import Pixels, RawArray, Spacing, to_nanometres

_AXIS_LETTERS = {"time": "T", "channel": "C", "c^": "C"} | {
    letter.lower(): letter for letter in "TCZYX"
}


def select_key(path: Path, keys: Sequence[str], requested_key: str | None) -> str:
    """Return the only key, or raise an error that lists `keys` if the user must choose."""
    if not keys:
        raise InputError(f"{path} holds no image.")
    if len(keys) == 1 and requested_key is None:
        return keys[0]
    listing = ", ".join(keys[:8]) + (f" and {len(keys) - 8} more" if len(keys) > 8 else "")
    problem = "several arrays" if requested_key is None else f"no image called {requested_key}"
    raise InputError(f"{path} holds {problem}. Choose one with --key: {listing}.")


def decode_text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def parse_axis_names(names: Any, ndim: int) -> str | None:
    """Convert names such as "zyx" or ["time", "y", "x"] to letters; None without y and x."""
    if names is None:
        return None
    names = decode_text(names) if isinstance(names, bytes) else names
    letters = "".join(_AXIS_LETTERS.get(decode_text(name).lower(), "Q") for name in names)
    return letters if len(letters) == ndim and {"Y", "X"} <= set(letters) else None


def _parse_axes_attributes(attributes: Mapping[str, Any], ndim: int) -> str | None:
    if "axistags" in attributes:
        tags = json.loads(attributes["axistags"])["axes"]
        return parse_axis_names([tag["key"] for tag in tags], ndim)
    keys = ("DIMENSION_LABELS", "_ARRAY_DIMENSIONS", "axis_names", "axes")
    candidates = (parse_axis_names(attributes.get(key), ndim) for key in keys)
    return next(filter(None, candidates), None)


def describe_array(
    pixels: Pixels, attributes: Mapping[str, Any], axis_names: Any = None
) -> RawArray:
    """Return `pixels` with the axes, voxel size and origin that `attributes` state."""
    ndim = len(pixels.shape)
    axes = parse_axis_names(axis_names, ndim) or _parse_axes_attributes(attributes, ndim)

    # OpenOrganelle's transform names the order of its own values.
    transform = attributes.get("transform")
    if isinstance(transform, Mapping) and (order := parse_axis_names(transform.get("axes"), ndim)):
        scale, units = transform.get("scale", ()), transform.get("units", "nm")
        placement = parse_placement(order, transform.get("translate", ()), scale)
        spacing = _parse_spacing(order, scale, units)
        return RawArray(pixels, axes or order, spacing, placement=placement)
    # Fiji's N5 viewer lists x first, and its HDF5 plugin z first, whatever the array's order.
    if resolution := attributes.get("pixelResolution"):
        if not isinstance(resolution, Mapping):
            resolution = {"dimensions": resolution}
        sizes, unit = resolution.get("dimensions", ()), resolution.get("unit", "um")
        return RawArray(pixels, axes, _parse_spacing("XYZ", sizes, unit))
    sizes = np.ravel(attributes.get("element_size_um", ()))
    if sizes.size in (2, 3):
        return RawArray(pixels, axes, _parse_spacing("ZYX"[-sizes.size :], sizes, "um"))

    # CREMI, daisy and others list sizes in the array's order, for all axes or the spatial ones.
    sizes = np.ravel(attributes.get("voxel_size", attributes.get("resolution", ())))
    spatial_axes = "".join(axis for axis in axes or "" if axis in "ZYX")
    orders = (axes or "", spatial_axes, "ZYX", "YX")
    order = next((order for order in orders if 1 < len(order) == sizes.size), "")
    order = order if "Z" in order else order.replace("Q", "Z")
    spacing = _parse_spacing(order, sizes, attributes.get("units", attributes.get("unit", "nm")))
    placement = parse_placement(order, np.ravel(attributes.get("offset", ())), sizes)
    if axes is None and len(order) == ndim and min(pixels.shape) > 1:
        # By position, so that the sizes follow --axes.
        return RawArray(pixels, steps=tuple(spacing.values()), placement=placement)
    return RawArray(pixels, axes, spacing, placement=placement)


def parse_placement(order: str, offset: Any, steps: Any) -> Placement:
    """Return the placement for an `offset` and `steps` along the axis letters `order`."""
    if np.asarray(offset).dtype.kind not in "uif" or len(offset) != len(order):
        return Placement()
    offsets, sizes = (dict(zip(order, values, strict=False)) for values in (offset, steps))
    return Placement.from_offset(map(offsets.get, "ZYX"), map(sizes.get, "ZYX"))


def _parse_spacing(order: str, sizes: Any, units: Any) -> Spacing:
    unit_names = map(decode_text, np.resize(units, len(sizes)))
    return dict(zip(order, map(to_nanometres, sizes, unit_names), strict=False))
