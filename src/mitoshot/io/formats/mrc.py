"""MRC, as IMOD, SerialEM, Thermo Fisher and the EMDB write it."""

import re
from dataclasses import replace
from math import isclose, prod
from pathlib import Path
from typing import Any

import numpy as np
from mrcfile.dtypes import HEADER_DTYPE

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Placement, Volume
from mitoshot.core.errors import InputError, OutputError
from mitoshot.core.mapper import Mapper
from mitoshot.io.checks import make_truncation_error
from mitoshot.io.formats.registry import MRC
from mitoshot.io.formats.uncompressed import RawPixels
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import RawArray, ResultKind, Spacing, encode_provenance, to_nanometres
from mitoshot.io.strips import encode_strips

_RGB_MODE = 16
_DTYPES_BY_MODE = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2", _RGB_MODE: "u1"}
_PROVENANCE_LABEL = b"mitoshot: the extended header is a JSON record"
_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152
_MAX_EXACT_FLOAT32 = 2**24
# In SerialEM's extended header: the offset of (bytes per section, flags), and two of the flags.
_SERIALEM_FIELDS_OFFSET, _TILT_FLAG, _MONTAGE_FLAG = 128, 1, 2
_SERIALEM_BYTES_PER_FLAG = (2, 6, 4, 2, 2, 4, 2, 4, 2, 4, 2)
_MAX_MDOC_BYTES = 2**20
_START_FIELDS, _AXIS_FIELDS = ("nxstart", "nystart", "nzstart"), ("mapc", "mapr", "maps")


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    with path.open("rb") as file:
        header_bytes = file.read(HEADER_DTYPE.itemsize)
        if len(header_bytes) < HEADER_DTYPE.itemsize:
            raise make_truncation_error(path)
        # Many writers omit the byte-order stamp, but mode and axis numbers are always small.
        order = "<" if np.frombuffer(header_bytes, "<u4")[[3, 16]].max() < 2**16 else ">"
        header = np.frombuffer(header_bytes, HEADER_DTYPE.newbyteorder(order))[0]
        mode, extended_bytes = int(header["mode"]), int(header["nsymbt"])
        if mode not in _DTYPES_BY_MODE or extended_bytes < 0:
            raise InputError(f"{path} is not an MRC file of grey levels: its mode is {mode}.")
        is_uint8 = mode == 0 and _is_unsigned(header_bytes, header, order)
        dtype = np.dtype(order + ("u1" if is_uint8 else _DTYPES_BY_MODE[mode]))
        axes = "TYX" if path.suffix.lower() == ".mrcs" else "ZYX"
        if mode == _RGB_MODE:
            axes += "S"
        shape = (int(header["nz"]), int(header["ny"]), int(header["nx"]), 3)[: len(axes)]
        pixels = RawPixels(path, len(header_bytes) + extended_bytes, shape, dtype)
        has_provenance = header["label"][0] == _PROVENANCE_LABEL and header["exttyp"] == b"MRCO"
        record = file.read(extended_bytes) if has_provenance else None
        if options.stack is None and shape[0] > 1 and not has_provenance:
            fields = np.frombuffer(header_bytes, order + "i2", 2, _SERIALEM_FIELDS_OFFSET).tolist()
            extended_header = file.read(min(extended_bytes, shape[0] * max(fields[0], 0)))
            _check_sections(
                path,
                np.frombuffer(extended_header[: len(extended_header) // 2 * 2], order + "i2"),
                *fields,
            )
    spacing = _read_spacing(header)
    placement = _read_placement(header, spacing)
    # Space group 0 denotes a stack of images, whose writers fill z with the pixel size.
    if header["ispg"] == 0 and isclose(spacing["Z"] or 0, spacing["X"] or 0, rel_tol=1e-4):
        spacing["Z"] = None
    # IMOD subtracts 128 from bytes. Those that it only copied from another program keep their 0.
    stamp = np.frombuffer(header_bytes, order + "i4", 1, _IMOD_STAMP_OFFSET)[0]
    has_byte_offset = bool(dtype == np.int8 and stamp == _IMOD_STAMP and header["dmin"] < 0)
    return RawArray(
        pixels, axes, spacing, record=record, placement=placement, has_byte_offset=has_byte_offset
    )


def _check_sections(path: Path, values: Array, section_bytes: int, flags: int) -> None:
    """Refuse montage tiles and tilts, as SerialEM's extended header or .mdoc file lists them."""
    is_montage = is_tilt_series = False
    flag_bytes = sum(size for bit, size in enumerate(_SERIALEM_BYTES_PER_FLAG) if flags >> bit & 1)
    # Other programs use the same two fields as counts, which then do not add up.
    if 0 < section_bytes == flag_bytes and values.size % (section_bytes // 2) == 0 < values.size:
        sections = values.reshape(-1, section_bytes // 2)
        # The tilt angle is in hundredths of a degree, and the tile's (x, y, z) follow it.
        is_tilt_series = bool(flags & _TILT_FLAG and np.ptp(sections[:, 0].astype(int)) > 500)
        tile_positions = sections[:, flags & _TILT_FLAG :][:, :2]
        is_montage = bool(flags & _MONTAGE_FLAG and (tile_positions != tile_positions[0]).any())
    if (mdoc_path := path.with_name(f"{path.name}.mdoc")).is_file():
        with mdoc_path.open("rb") as file:
            tiles = re.findall(rb"PieceCoordinates *= *(\S+ +\S+)", file.read(_MAX_MDOC_BYTES))
        is_montage |= len(set(tiles)) > 1
    if is_montage or is_tilt_series:
        content, remedy = (
            ("the tiles of a montage", "Stitch them, for example with IMOD's blendmont")
            if is_montage
            else ("a tilt series", "Reconstruct the tomogram")
        )
        raise InputError(
            f"{path} holds {content}, not the slices of a stack. {remedy}, or give --separate "
            "to process each image alone."
        )


def _read_placement(header: Any, spacing: Spacing) -> Placement:
    """The origin is in ångströms along x, y and z. Where it is 0, the start indices apply."""
    fields = {name: header[name].tolist() for name in ("origin", *_START_FIELDS)}
    order = _read_axis_order(header)
    fields |= {name: axis + 1 for name, axis in zip(_AXIS_FIELDS, order, strict=True)}
    if any(fields["origin"]):
        offset = [fields["origin"][axis] for axis in order[::-1]]
        placement = Placement.from_offset(offset, [10 * (spacing[axis] or 0.1) for axis in "ZYX"])
    else:
        placement = Placement(tuple(float(fields[name]) for name in _START_FIELDS[::-1]))
    return replace(placement, headers={MRC.name: fields})


def _read_axis_order(header: Any) -> list[int]:
    """Return the spatial axis (0 for x) of the columns, rows and sections."""
    order = [int(header[name]) - 1 for name in _AXIS_FIELDS]
    return order if sorted(order) == [0, 1, 2] else [0, 1, 2]


def _is_unsigned(header_bytes: bytes, header: Any, order: str) -> bool:
    """Bytes are signed in the standard, but not in older files, nor where IMOD says otherwise."""
    stamp, flags = np.frombuffer(header_bytes, order + "i4", 2, _IMOD_STAMP_OFFSET)
    if stamp == _IMOD_STAMP:
        return not flags & 1
    return bool(header["dmax"] > 127 or (header["nversion"] < 20140 and header["dmin"] >= 0))


def _read_spacing(header: Any) -> Spacing:
    """The unit cell is given along x, y and z, which need not be the columns, rows and sections."""
    counts = (int(header[name]) for name in ("mx", "my", "mz"))
    sizes = [
        to_nanometres(length / count, "angstrom") if count else None
        for length, count in zip(header["cella"].tolist(), counts, strict=True)
    ]
    return dict(zip("XYZ", (sizes[axis] for axis in _read_axis_order(header)), strict=True))


def write_volume(path: Path, volume: Volume, mapper: Mapper, kind: ResultKind) -> None:
    """MRC has no unsigned bytes and no 32-bit integers, so those become uint16 and float32."""
    record = encode_provenance(volume).encode()
    record += b" " * (-len(record) % 80)
    low, high, total = np.inf, 0, 0
    with path.open("wb") as file:
        file.write(bytes(HEADER_DTYPE.itemsize) + record)
        strips = encode_strips(volume.data, mapper, _convert_strip)
        for strip, strip_min, strip_max, strip_sum in strips:
            if strip_max > _MAX_EXACT_FLOAT32:
                raise OutputError(
                    f"MRC cannot hold ids above {_MAX_EXACT_FLOAT32:,}. Name a .zarr or .tif."
                )
            file.write(strip.data)
            low, high, total = min(low, strip_min), max(high, strip_max), total + strip_sum
        header = _build_header(volume, len(record))
        header["dmin"], header["dmax"], header["dmean"] = low, high, total / prod(volume.shape)
        file.seek(0)
        file.write(header.tobytes())


def _convert_strip(strip: Array) -> tuple[Array, int, int, int]:
    """Return `strip` in an MRC dtype, with its minimum, maximum and sum."""
    converted = strip.astype("<f4" if strip.itemsize > 2 else "<u2")
    return converted, int(strip.min()), int(strip.max()), int(strip.sum(dtype=np.uint64))


def _build_header(volume: Volume, extended_bytes: int) -> Array:
    header = np.zeros((), HEADER_DTYPE.newbyteorder("<"))
    copied_fields = volume.placement.headers.get(MRC.name, {})
    for name, value in copied_fields.items():
        header[name] = value
    order = _read_axis_order(header)
    for index, (name, axis) in enumerate(zip(_AXIS_FIELDS, order, strict=True)):
        count, size = volume.shape[2 - index], volume.voxel_size[2 - index]
        step = 10 * size if size else 1
        header[name] = axis + 1
        header[f"n{'xyz'[index]}"] = header[f"m{'xyz'[axis]}"] = count
        header["cella"]["xyz"[axis]] = count * step
        if not copied_fields or any(copied_fields["origin"]):
            header["origin"]["xyz"[axis]] = volume.placement.origin[2 - index] * step
    header["label"][0] = _PROVENANCE_LABEL
    fields = {
        "mode": 2 if volume.data.dtype.itemsize > 2 else 6,
        "cellb": (90, 90, 90),
        "ispg": int(volume.shape[0] > 1),
        "nsymbt": extended_bytes,
        "exttyp": b"MRCO",
        "nversion": 20141,
        "map": b"MAP ",
        "machst": (0x44, 0x44, 0, 0),
        "rms": -1,
        "nlabl": 1,
    }
    for name, value in fields.items():
        header[name] = value
    return header
