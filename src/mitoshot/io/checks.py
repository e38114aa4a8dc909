"""Limits on the sizes that a header may declare, and the formatting of read errors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

from mitoshot.core.errors import InputError, MitoshotError

MAX_AXIS_LENGTH = 2**22
MAX_VOXEL_COUNT = 2**48
# A PNG, a JPEG, a strip or a chunk can only be decompressed in full.
MAX_CHUNK_BYTES = 2**32


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Convert any exception to an InputError naming `path`: parsers raise arbitrary types."""
    try:
        yield
    except MitoshotError, MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        detail = str(error).partition("\n")[0][:120] or type(error).__name__
        raise InputError(f"Cannot read {path}: it is damaged or truncated ({detail}).") from error


def make_truncation_error(path: Path) -> InputError:
    return InputError(f"{path} is truncated: it holds less data than its header declares.")


def format_shape(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


def check_shape(path: Path | str, shape: Sequence[int]) -> None:
    if min(shape, default=0) < 1:
        raise InputError(f"{path} holds no pixels: its shape is ({format_shape(shape)}).")
    if max(shape) > MAX_AXIS_LENGTH or prod(shape) > MAX_VOXEL_COUNT:
        raise InputError(
            f"{path} claims a size of {format_shape(shape)}, above the limits of "
            f"{MAX_AXIS_LENGTH:,} pixels per axis and 2^48 in total. Its header may be damaged."
        )


def check_chunk_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_CHUNK_BYTES:
        raise InputError(
            f"{path} claims {byte_count / 2**30:,.0f} GiB in one compressed chunk; the limit "
            f"is {MAX_CHUNK_BYTES // 2**30} GiB. If that is correct, save it as tiled TIFF or Zarr."
        )
