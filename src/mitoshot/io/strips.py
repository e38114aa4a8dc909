"""Splitting a lazy array into strips of whole rows, which the workers read and compress."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import imagecodecs
import numpy as np

from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.box import Box
from mitoshot.core.mapper import Mapper

_STRIP_BYTES = 2**18
# Small enough that computing and writing overlap.
_MAX_BOX_BYTES = 32 * 2**20
# Computing a box takes about this many times its size in memory.
_WORKING_COPIES = 6


def get_max_box_bytes(mapper: Mapper) -> int:
    return min(mapper.block_bytes // _WORKING_COPIES, _MAX_BOX_BYTES)


def get_rows_per_strip(data: LazyArray) -> int:
    _, rows, columns = data.shape
    return min(max(_STRIP_BYTES // (columns * data.dtype.itemsize), 1), rows)


def plan_strip_boxes(data: LazyArray, mapper: Mapper) -> list[Box]:
    """Return boxes in file order: whole slices where they fit, else bands of whole strips."""
    _, rows, columns = data.shape
    max_rows = get_max_box_bytes(mapper) // (columns * data.dtype.itemsize)
    rows_per_strip = get_rows_per_strip(data)
    rows_per_box = rows if max_rows >= rows else max(max_rows // rows_per_strip, 1) * rows_per_strip
    return list(Box.of(data.shape).split((max(max_rows // rows, 1), rows_per_box, columns)))


def encode_box[T](data: LazyArray, encode: Callable[[Array], T], box: Box) -> list[T]:
    rows_per_strip = get_rows_per_strip(data)
    block = np.ascontiguousarray(data.read(box), data.dtype)
    return [
        encode(plane[y : y + rows_per_strip])
        for plane in block
        for y in range(0, len(plane), rows_per_strip)
    ]


def encode_strips[T](data: LazyArray, mapper: Mapper, encode: Callable[[Array], T]) -> Iterator[T]:
    """Yield `encode(strip)` for each (y, x) strip, in file order."""
    boxes = plan_strip_boxes(data, mapper)
    return chain.from_iterable(mapper.stream("Writing", partial(encode_box, data, encode), boxes))


def compress_strip(strip: Any) -> bytes:
    return bytes(imagecodecs.zlibng_encode(strip, level=1))
