"""How the values of a mask map to object ids."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.io.labels.appearance import compute_brightness
from mitoshot.io.labels.histogram import LabelHistogram
from mitoshot.io.labels.metadata import OBJECT


@dataclass(frozen=True)
class LabelEncoding:
    """How label values map to object ids. Instances can be pickled.

    Attributes
    ----------
    decode
        Converts label values to object ids.
    has_object_ids
        Whether objects have distinct ids; otherwise every object has id 1.
    scribbled
        Whether 0 means unlabelled instead of background.
    white_level
        The higher of two values, if `decode` depends on it.
    """

    decode: Callable[[Array], Array]
    has_object_ids: bool = False
    scribbled: bool = False
    white_level: float | None = None

    def for_slice(self, histogram: LabelHistogram) -> LabelEncoding:
        """Specialise for a slice that has metadata, or is a 1-bit mask among 8-bit masks."""
        if metadata := histogram.label_slice.metadata:
            return SCRIBBLES if metadata.scribbled else OBJECT_IDS
        return self.for_one_bit() if np.isin(histogram.values, (0, 1)).all() else self

    def for_one_bit(self) -> LabelEncoding:
        """Specialise for a slice in which white is 1."""
        if self.white_level is None:
            return self
        return replace(self, decode=partial(_decode_one_bit, self.decode, self.white_level))


def build_value_encoding(value: float, *, white_level: float | None = None) -> LabelEncoding:
    return LabelEncoding(partial(_select_value, value), white_level=white_level)


def build_threshold_encoding(level: float, *, is_bright: bool = True) -> LabelEncoding:
    """Threshold at half the brightness of `level`, which is a grey level or a packed colour."""
    return LabelEncoding(partial(_apply_threshold, level, is_bright), white_level=level)


def build_id_encoding(background: float) -> LabelEncoding:
    return LabelEncoding(partial(_replace_background, background), has_object_ids=True)


def _select_value(value: float, pixels: Array) -> Array:
    return np.equal(pixels, value).view(np.uint8)


def _select_nonzero(pixels: Array) -> Array:
    return np.not_equal(pixels, 0).view(np.uint8)


def _apply_threshold(level: float, is_bright: bool, pixels: Array) -> Array:
    brightness, white_level = compute_brightness(pixels, level)
    return np.equal(brightness > white_level / 2, is_bright).view(np.uint8)


def _decode_one_bit(decode: Callable[[Array], Array], level: float, pixels: Array) -> Array:
    return decode(pixels * np.float32(level))


def _convert_to_integers(pixels: Array) -> Array:
    dtype = pixels.dtype.newbyteorder("=") if pixels.dtype.kind in "iu" else np.dtype(np.int64)
    return pixels.astype(dtype, copy=False)


def _replace_background(background: float, pixels: Array) -> Array:
    return _convert_to_integers(pixels * (pixels != background))


BINARY = LabelEncoding(_select_nonzero)
OBJECT_IDS = LabelEncoding(_convert_to_integers, has_object_ids=True)
SCRIBBLES = replace(build_value_encoding(OBJECT), scribbled=True)
