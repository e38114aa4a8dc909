"""TIFF: plain, ImageJ, OME, BigTIFF, and as microscopes and their cameras write it."""

from collections.abc import Iterable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.core.mapper import Mapper
from mitoshot.io.formats.ome_xml import PlaneIndex, build_ome_xml, find_ome_planes
from mitoshot.io.formats.tiff_metadata import find_placement, find_spacing, find_specimen_rows
from mitoshot.io.formats.tiff_pages import find_keyframe, find_pixels, open_tiff
from mitoshot.io.grey import compute_luma
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import Pixels, RawArray, ResultKind, encode_provenance
from mitoshot.io.strips import compress_strip, encode_strips, get_rows_per_strip

# A private tag, which editors drop: stale provenance must not override a new calibration.
_PROVENANCE_TAG = 65113
# Noise grows by an eighth at deflate level 1, and the file must still end below 4 GiB.
_BIGTIFF_BYTES = 3.5 * 2**30
_JPEG_COMPRESSIONS = (6, 7, 34892)


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    with open_tiff(path) as tiff:
        if not tiff.pages:
            raise InputError(f"{path} is truncated: it holds no image.")
        pixels, axes = find_pixels(path, tiff)
        page = find_keyframe(tiff)
        is_supported = (
            page.photometric <= PHOTOMETRIC.PALETTE or page.compression in _JPEG_COMPRESSIONS
        )
        if not is_supported:
            raise InputError(f"{path} is not grey, RGB or a palette image. Save it as grey.")
        axes = axes.replace("I", "Q")
        if axes == "SYX" and tiff.is_shaped and not _is_grey_rgb(pixels):
            # tifffile marks any array of three or four slices as RGB by default.
            axes = "ZYX"
        elif "S" in axes and page.photometric < PHOTOMETRIC.RGB and page.samplesperpixel > 2:
            axes = axes.replace("S", "C")
        spacing = find_spacing(tiff)
        return RawArray(
            pixels,
            # Unnamed pages may be the rows of a (y, x, z) array, so the shape decides.
            None if axes == "QYX" else axes,
            spacing,
            palette=_read_palette(tiff),
            white=_get_white_level(page),
            specimen_rows=find_specimen_rows(tiff, pixels, axes),
            record=page.tags.valueof(_PROVENANCE_TAG),
            placement=find_placement(tiff, spacing),
        )


def read_ome_planes(path: Path) -> dict[str, list[PlaneIndex]]:
    """Return the planes in each file of the OME-TIFF set of `path`; empty for another TIFF."""
    with open_tiff(path) as tiff:
        return find_ome_planes(path, tiff.ome_metadata) if tiff.ome_metadata else {}


def _is_grey_rgb(planes: Pixels) -> bool:
    """Return whether three `planes` are identical, which the slices of a stack never are."""
    if planes.shape[0] < 3:
        return False
    window = (
        slice(max(length // 2 - 1024, 0), min(length // 2 + 1024, length))
        for length in planes.shape[1:]
    )
    sample = planes[(slice(0, 3), *window)]
    # Masks have few values, and can repeat from slice to slice.
    return bool((sample == sample[0]).all()) and len(np.unique(sample[0])) > 16


def _read_palette(tiff: tifffile.TiffFile) -> Array | None:
    page = find_keyframe(tiff)
    colors = page.colormap
    if page.photometric != PHOTOMETRIC.PALETTE or colors is None:
        return None
    if colors.shape[1] <= 256:
        colors = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
    # ImageJ's false colours, and those that Zeiss reserves for annotation, are for display only.
    if (tiff.is_imagej or tiff.is_sem) and (colors != colors[0]).any():
        return None
    return compute_luma(colors.T)


def _get_white_level(page: Any) -> int | None:
    if page.photometric != PHOTOMETRIC.MINISWHITE or "PhotometricInterpretation" not in page.tags:
        return None
    return {"i": -1, "f": 0}.get(page.dtype.kind, 2**page.bitspersample - 1)


def write_volume(path: Path, volume: Volume, mapper: Mapper, kind: ResultKind) -> None:
    strips = encode_strips(volume.data, mapper, compress_strip)
    write_strips(path, volume, strips, is_ome=path.stem.lower().endswith(".ome"))


def write_strips(
    path: Path, volume: Volume, strips: Iterable[bytes], *, is_ome: bool = False
) -> None:
    """Write deflated strips under OME-XML or ImageJ's header, either of which calibrates them."""
    depth, dtype = volume.shape[0], volume.data.dtype
    _, y, x = volume.voxel_size
    # ImageJ reads the tags in its description's unit, and other programs in the tags' own unit.
    in_centimetres = bool(is_ome and x and y)
    unit_nm = 1e7 if in_centimetres else 1e3
    tifffile.imwrite(
        path,
        iter(strips),
        shape=volume.shape if depth > 1 else volume.shape[1:],
        dtype=dtype,
        bigtiff=prod(volume.shape) * dtype.itemsize > _BIGTIFF_BYTES,
        ome=False,
        photometric="minisblack",
        compression="adobe_deflate",
        rowsperstrip=get_rows_per_strip(volume.data),
        resolution=(unit_nm / (x or unit_nm), unit_nm / (y or unit_nm)),
        resolutionunit="centimeter" if in_centimetres else "none",
        description=build_ome_xml(volume) if is_ome else _build_imagej_description(volume),
        metadata=None,
        software="mitoshot",
        extratags=[(_PROVENANCE_TAG, "s", 0, encode_provenance(volume), True)],
    )


def _build_imagej_description(volume: Volume) -> str:
    """Use micrometres: Bio-Formats reads `spacing` in that unit, whatever `unit` says."""
    z, y, x = volume.voxel_size
    depth = volume.shape[0]
    fields: dict[str, Any] = {"images": depth, "slices": depth, "unit": "micron" if x else "pixel"}
    for name, size in (("yunit", y), ("zunit", z)):
        if bool(size) != bool(x):
            fields[name] = "micron" if size else "pixel"
    if z:
        fields["spacing"] = f"{z / 1000:.12g}"
    for axis, origin in zip("zyx", volume.placement.origin, strict=True):
        if origin:
            fields[f"{axis}origin"] = f"{-origin:.12g}"
    return "ImageJ=1.11a\n" + "".join(f"{key}={value}\n" for key, value in fields.items())
