"""OME-XML: which planes each file of an OME-TIFF set holds, and the description of an output."""

from collections import defaultdict
from math import prod
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from mitoshot.core.dataset import Volume
from mitoshot.io.checks import check_shape


class PlaneIndex(NamedTuple):
    time: int
    channel: int
    z: int


def find_ome_planes(path: Path, xml: str) -> dict[str, list[PlaneIndex]]:
    """Return the planes in each file, by file name, for the first image that `xml` describes."""
    root = ElementTree.fromstring(xml)
    own_uuid = root.get("UUID")
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        companion = path.parent / Path(pointer.get("MetadataFile", "")).name
        if companion.is_file():
            is_tiff = companion.suffix.lower().startswith(".tif")
            text = tifffile.tiffcomment(companion) if is_tiff else companion.read_bytes()
            root = ElementTree.fromstring(text or xml)
    pixels = root.find(".//{*}Pixels")
    if pixels is None:
        return {}
    order = pixels.get("DimensionOrder", "XYZCT")[:1:-1]
    shape = [int(pixels.get(f"Size{axis}", 1)) for axis in order]
    check_shape(path, [prod(shape)])
    planes: dict[str, list[PlaneIndex]] = defaultdict(list)
    for entry in pixels.iterfind("{*}TiffData"):
        uuid = entry.find("{*}UUID")
        name = path.name if uuid is None or uuid.text == own_uuid else uuid.get("FileName", "")
        first = [int(entry.get(f"First{axis}", 0)) for axis in order]
        start = int(np.ravel_multi_index(first, shape, mode="clip"))
        stop = min(start + int(entry.get("PlaneCount", 1)), prod(shape))
        positions = dict(zip(order, np.unravel_index(np.arange(start, stop), shape), strict=True))
        planes[name] += map(PlaneIndex, *(positions[axis].tolist() for axis in "TCZ"))
    return planes


def build_ome_xml(volume: Volume) -> str:
    """Describe `volume`, with its voxel size in micrometres, OME's default unit."""
    depth, rows, columns = volume.shape
    metadata: dict[str, object] = {}
    positions = {}
    for axis, size, origin in zip("ZYX", volume.voxel_size, volume.placement.origin, strict=True):
        if size:
            metadata[f"PhysicalSize{axis}"] = size / 1000
            indices = origin + np.arange(depth) * (axis == "Z")
            positions[f"Position{axis}"] = (indices * size).tolist()
            # A description is ASCII, and Bio-Formats rejects an escaped "µm".
            positions[f"Position{axis}Unit"] = ["nm"] * depth
    if positions and any(volume.placement.origin):
        metadata["Plane"] = positions
    document = tifffile.OmeXml(Creator="mitoshot")
    document.addimage(
        volume.data.dtype, volume.shape, (depth, 1, 1, rows, columns, 1), axes="ZYX", **metadata
    )
    return document.tostring(declaration=True)
