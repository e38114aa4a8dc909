"""Pixel sizes and data bars, from the TIFF tags of ImageJ, OME and instrument makers."""

import math
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from mitoshot.core.dataset import Placement
from mitoshot.io.formats.tiff_pages import find_keyframe
from mitoshot.io.raw_array import Pixels, Spacing, convert_length, to_nanometres

# Zeiss states the pixel size for an image of this width, regardless of the stored width.
_ZEISS_REFERENCE_WIDTH = 1024
# DigitalMicrograph's private tags for the step and the unit of each axis.
_GATAN_TAGS = {"X": (65009, 65003), "Y": (65010, 65004), "Z": (65011, 65005)}
_AMT_CALIBRATION = re.compile(r"XpixCal=([\d.]+)\W*YpixCal=([\d.]+)\W*Unit=([a-zµμ]+)")
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


def find_spacing(tiff: tifffile.TiffFile) -> Spacing:
    """Return each axis's spacing from the first source that has it; ImageJ's takes precedence."""
    sources = [
        read(tiff)
        for read in (
            _read_imagej_spacing,
            _read_ome_spacing,
            _read_thermo_fisher_spacing,
            _read_zeiss_spacing,
            _read_fibics_spacing,
            _read_gatan_spacing,
            _read_amt_spacing,
            _read_jeol_spacing,
            _read_olympus_spacing,
            _read_resolution_spacing,
        )
    ]
    return {
        axis: next((spacing[axis] for spacing in sources if spacing.get(axis)), None)
        for axis in "ZYX"
    }


def find_placement(tiff: tifffile.TiffFile, spacing: Spacing) -> Placement:
    """Return the origin from OME's first plane, or from ImageJ's description."""
    xml = tiff.ome_metadata
    plane = ElementTree.fromstring(xml).find(".//{*}Plane") if xml else None
    if plane is not None:
        offset = (
            float(plane.get(f"Position{axis}", 0))
            * (convert_length(1, plane.get(f"Position{axis}Unit", "um")) or 0)
            for axis in "ZYX"
        )
        return Placement.from_offset(offset, map(spacing.get, "ZYX"))
    # ImageJ states the pixel at which the coordinate is 0.
    metadata = tiff.imagej_metadata or {}
    return Placement.from_offset((metadata.get(f"{axis}origin") for axis in "zyx"), (-1, -1, -1))


def find_specimen_rows(tiff: tifffile.TiffFile, pixels: Pixels, axes: str) -> int | None:
    """Return the number of rows above the data bar."""
    if tiff.is_fei:
        scan = (tiff.fei_metadata or {}).get("Image", {})
        # Another width means that the image was cropped or resized after acquisition.
        if scan.get("ResolutionX") == tiff.pages.first.imagewidth:
            return scan.get("ResolutionY") or None
    return (
        _detect_zeiss_data_bar(pixels, axes)
        if tiff.is_sem and tiff.pages.first.imagelength > 16
        else None
    )


def _detect_zeiss_data_bar(pixels: Pixels, axes: str) -> int | None:
    """Return the first row of the framed panel that Zeiss draws; no tag gives its position."""
    rows = pixels.shape[axes.index("Y")]
    start_row = rows - min(rows // 4, 4096)
    index = tuple(
        slice(start_row, length) if axis == "Y" else slice(0, length if axis == "X" else 1)
        for axis, length in zip(axes, pixels.shape, strict=True)
    )
    bottom_rows = np.asarray(pixels[index]).reshape(rows - start_row, -1)
    bottom_rows = bottom_rows[:, :: max(bottom_rows.shape[1] // 256, 1)]
    center_column = bottom_rows[:, bottom_rows.shape[1] // 2, None]
    is_constant = (bottom_rows == center_column).mean(axis=1) > 0.95
    values, counts = np.unique(bottom_rows[-max(len(bottom_rows) // 4, 1) :], return_counts=True)
    background_fraction = (bottom_rows == values[counts.argmax()]).mean(axis=1)
    # Below the top of the frame, most pixels have the panel's background value.
    background_below = np.cumsum(background_fraction[::-1])[::-1] / np.arange(
        len(bottom_rows), 0, -1
    )
    # The panel starts abruptly, unlike a dark trench or a blank image.
    is_edge = (bottom_rows[:-1] == center_column[1:]).mean(axis=1) < 0.5
    top_rows = np.flatnonzero(is_constant[1:] & is_edge & (background_below[1:] > 0.5))
    return start_row + 1 + int(top_rows[0]) if top_rows.size else None


def _read_pixel_size(tiff: tifffile.TiffFile) -> list[float]:
    """Return the (y, x) pixel size in the resolution unit."""
    pairs = (tiff.pages.first.tags.valueof(tag, (0, 0)) for tag in ("YResolution", "XResolution"))
    return [pair[1] / pair[0] if isinstance(pair, tuple) and pair[0] else 0 for pair in pairs]


def _read_imagej_spacing(tiff: tifffile.TiffFile) -> Spacing:
    metadata = tiff.imagej_metadata or {}
    sizes = (metadata.get("spacing"), *_read_pixel_size(tiff))
    return {
        axis: to_nanometres(size, metadata.get(f"{axis.lower()}unit", metadata.get("unit")))
        for axis, size in zip("ZYX", sizes, strict=True)
    }


def _read_ome_spacing(tiff: tifffile.TiffFile) -> Spacing:
    xml = tiff.ome_metadata
    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels") if xml else None
    metadata = {} if pixels is None else pixels.attrib
    return {
        axis: to_nanometres(
            metadata.get(f"PhysicalSize{axis}"), metadata.get(f"PhysicalSize{axis}Unit", "um")
        )
        for axis in "ZYX"
    }


def _read_thermo_fisher_spacing(tiff: tifffile.TiffFile) -> Spacing:
    scan = (tiff.fei_metadata or {}).get("Scan", {})
    return {
        "Y": to_nanometres(scan.get("PixelHeight"), "m"),
        "X": to_nanometres(scan.get("PixelWidth"), "m"),
    }


def _read_zeiss_spacing(tiff: tifffile.TiffFile) -> Spacing:
    metadata: dict[str, Any] = tiff.sem_metadata or {}
    header_values = metadata.get("", ())
    if len(header_values) < 4:
        return {}
    size = to_nanometres(
        header_values[3] * _ZEISS_REFERENCE_WIDTH / tiff.pages.first.imagewidth, "m"
    )
    return {"Y": size, "X": size}


def _read_fibics_spacing(tiff: tifffile.TiffFile) -> Spacing:
    """Zeiss Atlas, the usual source of FIB-SEM stacks, gives a pixel's step in micrometres."""
    xml = tiff.pages.first.tags.valueof(51023)
    if not isinstance(xml, str) or "<Fibics" not in xml:
        return {}
    root = ElementTree.fromstring(xml[xml.index("<Fibics") :])
    # U and V are the steps along a row and down a column, as vectors in a rotated scan.
    return {
        axis: to_nanometres(
            math.hypot(*(float(root.findtext(f"Scan/{vector}{part}") or 0) for part in "xy")), "um"
        )
        for axis, vector in (("Y", "V"), ("X", "U"))
    }


def _read_gatan_spacing(tiff: tifffile.TiffFile) -> Spacing:
    tags = tiff.pages.first.tags
    # An uncalibrated axis has no unit, so a step of 1 is not a placeholder.
    return {axis: convert_length(*map(tags.valueof, codes)) for axis, codes in _GATAN_TAGS.items()}


def _read_amt_spacing(tiff: tifffile.TiffFile) -> Spacing:
    """AMT cameras state pixels per unit in the description."""
    match = _AMT_CALIBRATION.search(tiff.pages.first.description)
    if match is None:
        return {}
    counts = {"X": float(match[1]), "Y": float(match[2])}
    return {axis: to_nanometres(1 / count, match[3]) for axis, count in counts.items() if count}


def _read_jeol_spacing(tiff: tifffile.TiffFile) -> Spacing:
    """In JEOL's SightX files, the resolution tags describe the magnified image."""
    page = tiff.pages.first
    system = re.search(r"<ImageFormingSystem>(.*?)</ImageFormingSystem>", page.description, re.S)
    fields = dict(re.findall(r"<(\w+)>([^<]*)</", system[1])[::-1]) if system else {}
    # In diffraction mode, the selector holds a camera length.
    is_tem_image = "<EosMode>eosTEM<" in page.description and "MAG" in fields.get("ModeString", "")
    magnification = float(fields.get("SelectorValue", 0)) if is_tem_image else 0
    if not magnification:
        return {}
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    sizes = (convert_length(size / magnification, unit) for size in _read_pixel_size(tiff))
    return dict(zip("YX", sizes, strict=True))


def _read_olympus_spacing(tiff: tifffile.TiffFile) -> Spacing:
    metadata = find_keyframe(tiff).tags.valueof(33560)
    if not isinstance(metadata, dict):
        return {}
    return {axis: to_nanometres(metadata.get(f"pixelsize{axis.lower()}"), "m") for axis in "YX"}


def _read_resolution_spacing(tiff: tifffile.TiffFile) -> Spacing:
    unit = _RESOLUTION_UNITS.get(tiff.pages.first.resolutionunit)
    return {
        axis: to_nanometres(size, unit)
        for axis, size in zip("YX", _read_pixel_size(tiff), strict=True)
    }
