"""Axis-aligned (z, y, x) regions."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import gcd
from operator import add, sub
from typing import NamedTuple

Triple = tuple[int, int, int]


def to_triple(values: Iterable[float]) -> Triple:
    z, y, x = values
    return int(z), int(y), int(x)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def choose_read_depth(chunk_depth: int, max_depth: int) -> int:
    """Return the slice count per read, up to `max_depth`, that decompresses the fewest chunks."""
    depths = range(1, max(min(max_depth, chunk_depth), 1) + 1)
    # Reads of n slices decompress each chunk this many times, on average.
    return min(depths, key=lambda n: (n + chunk_depth - gcd(n, chunk_depth)) / n)


class Box(NamedTuple):
    """The half-open region from `start` (inclusive) to `stop` (exclusive)."""

    start: Triple
    stop: Triple

    @classmethod
    def of(cls, shape: Iterable[int]) -> Box:
        """Return the box that covers an array of `shape`."""
        return cls((0, 0, 0), to_triple(shape))

    @property
    def shape(self) -> Triple:
        return to_triple(max(length, 0) for length in map(sub, self.stop, self.start))

    @property
    def slices(self) -> tuple[slice, slice, slice]:
        z, y, x = map(slice, self.start, self.stop)
        return z, y, x

    def plane(self, z: int) -> Box:
        """Return the box with the same rows and columns on slice `z` only."""
        return Box((z, *self.start[1:]), (z + 1, *self.stop[1:]))

    def grow(self, halo: Triple) -> Box:
        return Box(
            to_triple(map(sub, self.start, halo, strict=True)),
            to_triple(map(add, self.stop, halo, strict=True)),
        )

    def move(self, offset: Iterable[int]) -> Box:
        start = to_triple(map(add, self.start, offset, strict=True))
        return Box(start, to_triple(map(add, start, self.shape)))

    def clip(self, other: Box) -> Box:
        """Return the intersection; its shape contains a zero if the boxes are disjoint."""
        start = to_triple(map(max, self.start, other.start))
        return Box(start, to_triple(map(max, start, map(min, self.stop, other.stop))))

    def within(self, outer: Box) -> tuple[slice, slice, slice]:
        """Return the slices that select this box from an array that covers `outer`."""
        return self.move(-start for start in outer.start).slices

    def snap(self, grid: Triple) -> Box:
        """Return the smallest enclosing box whose corners are multiples of `grid`."""
        return Box(
            to_triple(start // step * step for start, step in zip(self.start, grid, strict=True)),
            to_triple(
                ceil_div(stop, step) * step for stop, step in zip(self.stop, grid, strict=True)
            ),
        )

    def split(self, block: Triple) -> Iterator[Box]:
        """Yield boxes of shape `block` in z, y, x order; the last on each axis may be smaller."""
        for origin in product(*map(range, self.start, self.stop, block)):
            yield Box.of(block).move(origin).clip(self)
