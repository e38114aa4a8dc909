"""Amira and Avizo files (.am) on a regular lattice: raw, HxByteRLE or HxZip."""

import mmap
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Triple, to_triple
from mitoshot.core.errors import InputError
from mitoshot.io.cache import FileVersion
from mitoshot.io.checks import format_shape
from mitoshot.io.formats.uncompressed import RawPixels, allocate_selection
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import Index, Pixels, RawArray, convert_length

_MAX_HEADER_BYTES = 2**20
_MAX_SLICE_BYTES = 2**30
_MAX_SLICE_COUNT = 2**16
_DTYPES = {"byte": "u1", "short": "i2", "ushort": "u2", "int": "i4", "float": "f4", "double": "f8"}
_MAX_COMPRESSION_RATIO = {"": 1, "HxByteRLE": 64, "HxZip": 1032}
_READ_BYTES = 2**16

_MAGIC = re.compile(r"# (?:AmiraMesh|Avizo)(?: 3D)? (BINARY-LITTLE-ENDIAN|BINARY|ASCII)\b")
_LATTICE = re.compile(r"^define Lattice (\d{1,9}) +(\d{1,9}) +(\d{1,9})\b", re.MULTILINE)
_FIELD = re.compile(
    r"^Lattice *\{ *(\w+) +\w+ *\} *(?:= *)?@1(?: *\((\w+), *(\d{1,18})\))?", re.MULTILINE
)
_DATA_START = re.compile(rb"\n@1 ?\r?\n")
_EQUAL_RUNS = re.compile(rb"(..)\1{0,4095}", re.DOTALL)


@dataclass(frozen=True)
class _CompressedLattice:
    """Compressed voxels, `length` bytes from `offset`."""

    path: Path
    shape: Triple
    dtype: np.dtype[Any]
    encoding: str
    offset: int
    length: int

    @property
    def slice_bytes(self) -> int:
        return prod(self.shape[1:]) * self.dtype.itemsize

    def __getitem__(self, index: Index) -> Array:
        out = allocate_selection(index, self.dtype)
        decoders = _build_seek_index(self, FileVersion.of(self.path))[index[0]]
        with self.open_stream() as stream:
            for target, decoder in zip(out, decoders, strict=True):
                decoded = decoder.copy().read(stream, self.slice_bytes)
                target[:] = np.frombuffer(decoded, self.dtype).reshape(self.shape[1:])[index[1:]]
        return out

    @contextmanager
    def open_stream(self) -> Iterator[mmap.mmap]:
        with self.path.open("rb") as file:
            end = self.offset + self.length
            with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as stream:
                try:
                    yield stream
                except EOFError, zlib.error:
                    message = f"{self.path} is damaged: its data cannot be decompressed."
                    raise InputError(message) from None


@dataclass
class _RunLengthDecoder:
    """A byte n is followed by one value to repeat n times, or, above 127, by n - 128 values."""

    position: int
    leftover: bytes = b""

    def copy(self) -> _RunLengthDecoder:
        return _RunLengthDecoder(self.position, self.leftover)

    def read(self, stream: mmap.mmap, size: int) -> bytearray:
        decoded, position, end = bytearray(self.leftover), self.position, len(stream)
        while (remaining := size - len(decoded)) > 0:
            if position + 1 >= end:
                raise EOFError
            count, position = stream[position], position + 1
            if count > 127:
                decoded += stream[position : position + count - 128]
                position += count - 128
                continue
            run_count = 1
            # Background is thousands of consecutive full runs, which are decoded in one step.
            if count == 127 and (repeated_runs := _EQUAL_RUNS.match(stream, position - 1)):
                run_count = min(
                    (repeated_runs.end() - repeated_runs.start()) // 2, remaining // 127 + 1
                )
            decoded += stream[position : position + 1] * (count * run_count)
            position += 2 * run_count - 1
        self.position, self.leftover = position, bytes(decoded[size:])
        del decoded[size:]
        return decoded


@dataclass
class _ZlibDecoder:
    position: int
    decompressor: Any

    def copy(self) -> _ZlibDecoder:
        return _ZlibDecoder(self.position, self.decompressor.copy())

    def read(self, stream: mmap.mmap, size: int) -> bytearray:
        decoded = bytearray()
        while (remaining := size - len(decoded)) > 0:
            chunk = stream[self.position : self.position + _READ_BYTES]
            output = self.decompressor.decompress(chunk, remaining)
            if not output and (not chunk or self.decompressor.eof):
                raise EOFError
            decoded += output
            self.position += len(chunk) - len(self.decompressor.unconsumed_tail)
        return decoded


@lru_cache(maxsize=4)
def _build_seek_index(
    lattice: _CompressedLattice, version: FileVersion
) -> list[_RunLengthDecoder | _ZlibDecoder]:
    """Return a decoder positioned at each slice, for random access. `version` keys the cache."""
    decoder: _RunLengthDecoder | _ZlibDecoder = _RunLengthDecoder(lattice.offset)
    if lattice.encoding == "HxZip":
        decoder = _ZlibDecoder(lattice.offset, zlib.decompressobj())
    decoders = []
    with lattice.open_stream() as stream:
        for _ in range(lattice.shape[0]):
            decoders.append(decoder.copy())
            decoder.read(stream, lattice.slice_bytes)
    return decoders


def open_raw_array(path: Path, options: ImageOptions) -> RawArray:
    header, offset = _read_header(path)
    magic, dimensions, field = _MAGIC.match(header), _LATTICE.search(header), _FIELD.search(header)
    if magic and magic[1] == "ASCII":
        raise InputError(f"{path} is Amira ASCII. Export it as Amira binary, RLE or ZIP.")
    if not (magic and dimensions and field) or field[1] not in _DTYPES:
        raise InputError(f"{path} is not an Amira image or label field with one value per voxel.")
    shape = to_triple(map(int, dimensions.groups()[::-1]))
    dtype = np.dtype(("<" if "LITTLE" in magic[1] else ">") + _DTYPES[field[1]])
    encoding, size = field[2] or "", prod(shape) * dtype.itemsize
    if encoding not in _MAX_COMPRESSION_RATIO:
        raise InputError(f"{path} is encoded as {encoding}. Export it as Amira binary, RLE or ZIP.")
    length = int(field[3] or size)
    claim = f"its header claims {format_shape(shape)} voxels"
    if (
        not 0 < size <= length * _MAX_COMPRESSION_RATIO[encoding]
        or offset + length > path.stat().st_size
    ):
        raise InputError(f"{path} is cut short or damaged: {claim}, which it cannot hold.")
    if encoding and (size // shape[0] > _MAX_SLICE_BYTES or shape[0] > _MAX_SLICE_COUNT):
        raise InputError(
            f"{path}: {claim}. Compressed Amira files are limited to {_MAX_SLICE_COUNT} slices of "
            f"{_MAX_SLICE_BYTES >> 30} GiB; export it as Amira binary."
        )
    pixels: Pixels
    if encoding:
        pixels = _CompressedLattice(path, shape, dtype, encoding, offset, length)
    else:
        pixels = RawPixels(path, offset, shape, dtype)
    return RawArray(pixels, "ZYX", _parse_spacing(header, shape))


def read_materials(path: Path) -> dict[str, int]:
    """Map material names to voxel values. The value is the list index, not the Id field."""
    _, _, materials = re.sub(r'"[^"\n]*"', "", _read_header(path)[0]).partition("Materials {")
    names: list[str] = []
    depth, previous_token = 0, ""
    for token in re.findall(r"[{}]|[^\s{}]+", materials):
        if token == "{" and depth == 0:
            names.append(previous_token)
        depth, previous_token = depth + (token == "{") - (token == "}"), token
        if depth < 0:
            break
    return {name: value for value, name in enumerate(names)}


def _read_header(path: Path) -> tuple[str, int]:
    with path.open("rb") as file:
        header_bytes = file.read(_MAX_HEADER_BYTES)
    start = _DATA_START.search(header_bytes)
    if not start:
        raise InputError(f"{path} is not an Amira file, or is cut short: it has no data section.")
    return header_bytes[: start.start()].decode(errors="replace"), start.end()


def _parse_spacing(header: str, shape: Triple) -> dict[str, float | None]:
    """The bounding box spans the centres of the outer voxels. It is ignored without a unit."""
    unit = re.search(r'\bCoordinates +"([^"\n]{1,8})"', header)
    box = re.search(r"\bBoundingBox" + r" +([-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?)" * 6, header)
    if not (unit and box):
        return {}
    bounds = list(map(float, box.groups()))
    steps = [
        (high - low) / (count - 1) if count > 1 else 0
        for low, high, count in zip(bounds[4::-2], bounds[5::-2], shape, strict=True)
    ]
    if all(step in (0, 1) for step in steps):
        return {}
    return {axis: convert_length(step, unit[1]) for axis, step in zip("ZYX", steps, strict=True)}
