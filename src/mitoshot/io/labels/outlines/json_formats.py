"""Annotations in JSON: GeoJSON from QuPath, and labelme's files."""

import base64
import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import LabelError
from mitoshot.io.labels.outlines.geometry import (
    Outline,
    build_rectangle,
    is_closed,
    strip_number,
    to_paths,
)

_LABELME_BACKGROUND = "_background_"


def read_outlines(path: Path, dataset: Dataset) -> list[Outline]:
    # Unlike msgspec, json accepts the NaN that QuPath writes in measurements.
    document = json.loads(path.read_bytes())
    if isinstance(document, list) or "type" in document:
        return _read_geojson(document)
    if "shapes" not in document:
        raise LabelError(
            f"{path} is neither GeoJSON from QuPath nor a labelme file. Export the annotations in "
            "one of those formats, or as a PNG or TIFF mask for each image."
        )
    size = (document.get("imageHeight"), document.get("imageWidth"))
    if None not in size and all(volume.shape[1:] != size for volume in dataset.volumes):
        raise LabelError(
            f"{path} was drawn on an image of {size[0]} × {size[1]} pixels, which these are not."
        )
    return list(map(_read_labelme_shape, document["shapes"]))


def _read_geojson(document: Any) -> list[Outline]:
    features = document if isinstance(document, list) else document.get("features", [document])
    outlines = []
    for feature in features:
        geometry, properties = feature.get("geometry", feature), feature.get("properties") or {}
        classification = properties.get("classification") or {}
        if isinstance(classification, str):
            classification = {"name": classification}
        name = classification.get("name") or ": ".join(classification.get("names", ()))
        plane = (geometry or {}).get("plane")
        # QuPath shows the slices of some stacks as time points.
        z = plane and int(plane.get("z") or plane.get("t") or 0)
        paths = to_paths(_get_rings(geometry)) if geometry else []
        outlines.append(Outline(paths, z, name or properties.get("name", ""), name.casefold()))
    if all(outline.z is None for outline in outlines):
        return outlines
    # QuPath omits the plane of the first slice.
    return [replace(outline, z=outline.z or 0) for outline in outlines]


def _get_rings(geometry: Any) -> Iterator[Any]:
    match geometry["type"]:
        case "Polygon":
            yield from geometry["coordinates"]
        case "MultiPolygon":
            yield from (ring for polygon in geometry["coordinates"] for ring in polygon)
        case "LineString" if is_closed(np.array(geometry["coordinates"], float)):
            yield geometry["coordinates"]
        case "GeometryCollection":
            yield from (ring for member in geometry["geometries"] for ring in _get_rings(member))


def _read_labelme_shape(shape: Any) -> Outline:
    points, name = np.array(shape["points"], float), shape["label"]
    match shape.get("shape_type") or "polygon":
        case "rectangle" if len(points) == 2:
            paths = [build_rectangle(points[0], points[1])]
        case "polygon" | "rectangle" | "oriented_rectangle":
            paths = [points]
        case "linestrip" if is_closed(points):
            paths = [points]
        case "circle":
            radius = np.linalg.norm(points[1] - points[0])
            paths = [build_rectangle(points[0] - radius, points[0] + radius, np.inf)]
        case "mask":
            paths = [path + points[0].astype(int) for path in _trace_runs(shape["mask"])]
        case _:
            paths = []
    return Outline(
        to_paths(paths),
        name=name,
        class_name=strip_number(name),
        group=None if shape.get("group_id") is None else (name, str(shape["group_id"])),
        is_background=name == _LABELME_BACKGROUND,
    )


def _trace_runs(encoded_mask: str) -> list[Array]:
    """Return a rectangle for each horizontal run of a base64 PNG."""
    mask = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded_mask))).convert("L")) != 0
    rows, columns = np.nonzero(np.diff(mask, prepend=False, append=False))
    return [
        build_rectangle((left, row), (right, row + 1))
        for row, (left, right) in zip(rows[::2], columns.reshape(-1, 2), strict=True)
    ]
