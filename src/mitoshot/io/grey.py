"""A lazy single-channel (z, y, x) view of a raw array with any axis order and colours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple, to_triple
from mitoshot.io.checks import reading
from mitoshot.io.raw_array import Pixels


@dataclass(frozen=True, eq=False)
class GreyArray:
    """A `LazyArray` that transposes `pixels` and reduces its colour samples to one value.

    Attributes
    ----------
    source
        The name used in error messages.
    axes
        The letter of each axis of `pixels`, with time relabelled as Z.
    exact
        Whether to return label values instead of luma.
    palette, white, has_byte_offset
        As in `RawArray`.
    alpha_is_label
        Whether the labels are black on a transparent background, so that alpha is the label.
    alpha_threshold
        A label pixel is 0 unless its alpha exceeds this.
    """

    source: Path | str
    pixels: Pixels
    axes: str
    exact: bool
    palette: Array | None = None
    white: int | None = None
    alpha_is_label: bool = False
    alpha_threshold: float = 0
    has_byte_offset: bool = False

    @property
    def shape(self) -> Triple:
        return to_triple(map(self.get_axis_length, "ZYX"))

    @property
    def dtype(self) -> np.dtype[Any]:
        stored_dtype = np.dtype(self.pixels.dtype).newbyteorder("=")
        if self.exact and self.get_axis_length("S") > 2:
            return np.dtype(np.uint32 if stored_dtype.itemsize == 1 else np.uint64)
        if self.has_byte_offset:
            return np.dtype(np.uint8)
        if self.palette is not None:
            return self.palette.dtype
        return np.dtype({"b1": "u1", "f2": "f4"}.get(stored_dtype.str[1:], stored_dtype))

    def get_axis_length(self, axis: str) -> int:
        return self.pixels.shape[self.axes.index(axis)] if axis in self.axes else 1

    def read(self, box: Box) -> Array:
        if 0 in box.shape:
            return np.empty(box.shape, self.dtype)
        samples = self.read_samples(box)
        data = self._to_label_values(samples) if self.exact else compute_luma(samples)
        if self.palette is not None:
            data = self.palette[data.view(np.uint8) if data.dtype == bool else data]
        data = np.ascontiguousarray(data, self.dtype)
        return data if self.white is None else self.white - data

    def read_samples(self, box: Box) -> Array:
        """Return the stored values with shape (z, y, x, colour)."""
        axis_slices = dict(zip("ZYX", box.slices, strict=True))
        axis_lengths = zip(self.axes, self.pixels.shape, strict=True)
        index = tuple(axis_slices.get(axis, slice(0, length)) for axis, length in axis_lengths)
        with reading(self.source):
            data = np.asarray(self.pixels[index])
        order = sorted(range(data.ndim), key=lambda n: "-ZYXS".index(self.axes[n]))
        return data.transpose(order).reshape(*box.shape, -1)

    def _to_label_values(self, samples: Array) -> Array:
        if self.has_byte_offset:
            return samples[..., 0].view(np.uint8) ^ 128
        if self.alpha_is_label:
            return samples[..., -1]
        sample_count = samples.shape[-1]
        values = _pack_rgb(samples, self.dtype) if sample_count > 2 else samples[..., 0]
        return (
            values * (samples[..., -1] > self.alpha_threshold) if sample_count in (2, 4) else values
        )


def compute_luma(samples: Array) -> Array:
    """Return the luma of (..., colour) `samples` in their dtype, exact for grey. Ignore alpha."""
    if samples.shape[-1] < 3:
        return samples[..., 0]
    red, green, blue = (np.ascontiguousarray(samples[..., n]) for n in range(3))
    if np.array_equal(red, green) and np.array_equal(blue, green):
        return green
    float_green = green.astype(np.result_type(green.dtype, np.float32))
    luma = float_green + 0.299 * (red - float_green) + 0.114 * (blue - float_green)
    return (luma if samples.dtype.kind == "f" else np.rint(luma)).astype(samples.dtype)


def _pack_rgb(samples: Array, dtype: np.dtype[Any]) -> Array:
    """Encode each colour as 0xRRGGBB, and each grey as its level."""
    if samples.dtype.kind == "f":
        samples = np.rint(samples * 255)
    channel_bits = dtype.itemsize * 2
    red, green, blue = (samples[..., n].astype(dtype) for n in range(3))
    packed = red << 2 * channel_bits | green << channel_bits | blue
    # Pure blues would otherwise collide with grey levels.
    packed[packed < 1 << channel_bits] += 1 << 3 * channel_bits
    return np.where((red == green) & (green == blue), green, packed)
