"""ImageJ ROIs: in a file, a ZIP archive or the overlay of a TIFF."""

import re
import zipfile
from math import comb
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.io.labels.outlines.geometry import Outline, build_rectangle, is_closed, to_paths

MAX_ROI_BYTES = 2**26
# The ROI Manager names a ROI in a stack as slice-row-column.
_MANAGER_NAME = re.compile(r"(\d{4,})-\d{4,}-\d{4,}(-\d+)?")
_SCALE_BAR_NAME = "|SB|"
_CURVE_STEP_COUNT = 24
# The segment types of java.awt.geom.PathIterator. Types 1 to 3 are Bézier curves of that degree.
_MOVE, _CLOSE = 0, 4


def read_outlines(path: Path) -> list[Outline]:
    from roifile import ImagejRoi

    rois = map(ImagejRoi.frombytes, _read_records(path))
    return [
        Outline(to_paths(_build_paths(roi)), _get_slice_index(roi), roi.name)
        for roi in rois
        if roi.name != _SCALE_BAR_NAME
    ]


def read_overlay(path: Path) -> list[bytes]:
    """Return the encoded ROIs in the overlay of a TIFF."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        records = (tiff.imagej_metadata or {}).get("Overlays", [])
    return [records] if isinstance(records, bytes) else list(records)


def _read_records(path: Path) -> list[bytes]:
    size_error = ValueError(f"it contains more than {MAX_ROI_BYTES >> 20} MiB.")
    if path.suffix.lower() == ".roi":
        if path.stat().st_size > MAX_ROI_BYTES:
            raise size_error
        return [path.read_bytes()]
    if path.suffix.lower() != ".zip":
        return read_overlay(path)
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename.lower().endswith(".roi") and Path(member.filename).name[0] != "."
        ]
        if sum(member.file_size for member in members) > MAX_ROI_BYTES:
            raise size_error
        return [archive.open(member).read(member.file_size) for member in members]


def _get_slice_index(roi: Any) -> int | None:
    name_match = _MANAGER_NAME.fullmatch(roi.name)
    position = roi.z_position or roi.position or (int(name_match[1]) if name_match else 0)
    return position - 1 if position > 0 else None


def _build_paths(roi: Any) -> list[Array]:
    from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE

    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE, ROI_SUBTYPE.ARROW):
        return []
    if roi.composite:
        return _flatten_segments(roi.multi_coordinates)
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        diameter = np.inf if roi.roitype == ROI_TYPE.OVAL else roi.rounded_rect_arc_size
        return [build_rectangle((roi.left, roi.top), (roi.right, roi.bottom), diameter)]
    if roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED) or (
        roi.roitype in (ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE) and is_closed(roi.coordinates())
    ):
        paths = to_paths([roi.coordinates()])
        return list(map(_fit_spline, paths)) if roi.options & ROI_OPTIONS.SPLINE_FIT else paths
    return []


def _fit_spline(nodes: Array) -> Array:
    """Return ImageJ's closed cubic spline, whose parameter grows by the root of each distance."""
    from scipy.interpolate import CubicSpline

    nodes = np.vstack([nodes, nodes[:1]])
    steps = np.sqrt(np.linalg.norm(np.diff(nodes, axis=0), axis=1)).clip(0.001)
    knots = np.r_[0, np.cumsum(steps)]
    parameters = np.linspace(0, knots[-1], len(steps) * _CURVE_STEP_COUNT, endpoint=False)
    return np.asarray(CubicSpline(knots, nodes, bc_type="periodic")(parameters))


def _flatten_segments(segments: Array) -> list[Array]:
    """Convert the lines and curves of a composite ROI to paths; roifile reads only lines."""
    paths: list[list[Array]] = []
    index = 0
    while index < len(segments):
        segment_type = int(segments[index])
        if not _MOVE <= segment_type <= _CLOSE:
            raise ValueError(f"a composite ROI has the unknown segment type {segment_type}.")
        point_count = 0 if segment_type == _CLOSE else max(segment_type, 1)
        points = segments[index + 1 : index + 1 + 2 * point_count].reshape(point_count, 2)
        index += 1 + 2 * point_count
        if segment_type == _MOVE:
            paths.append([points])
        elif point_count == 1:
            paths[-1].append(points)
        elif point_count:
            paths[-1].append(_flatten_curve(np.vstack([paths[-1][-1][-1], points])))
    return list(map(np.concatenate, paths))


def _flatten_curve(control_points: Array) -> Array:
    """Return points along a Bézier curve, without its start."""
    degree = len(control_points) - 1
    t = np.linspace(0, 1, _CURVE_STEP_COUNT + 1)[1:]
    weights = [comb(degree, k) * t**k * (1 - t) ** (degree - k) for k in range(degree + 1)]
    return np.asarray(np.transpose(weights) @ control_points)
