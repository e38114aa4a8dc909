"""The scores of measured objects, which evaluations, models and results all store."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class ObjectScores:
    """How the objects that `measure` reports compare with the true objects.

    Each ratio is the predicted value over the true one, so 1 means no bias. A ratio is None if
    either value is undefined, or if the true value is 0.

    Attributes
    ----------
    matched_in
        "3D" for objects of consecutive slices; "2D" for the profiles of each slice.
    slice_count
        The number of slices that the objects were compared on.
    f1
        2 * `matched_count` / (`predicted_count` + `true_count`). A match has an IoU of 0.5 or more.
    count_ratio, median_size_ratio, volume_fraction_ratio
        The bias of the object count, of the median volume or area, and of the foreground fraction.
    splits, merges
        The excess fragments that true objects are split into, and the reverse.
    speck_count
        The predicted objects that were left out for being tiny and unmatched.
    """

    matched_in: Literal["2D", "3D"]
    slice_count: int
    f1: float
    count_ratio: float | None
    median_size_ratio: float | None
    volume_fraction_ratio: float | None
    predicted_count: int
    true_count: int
    matched_count: int
    splits: int
    merges: int
    speck_count: int

    def format_summary(self) -> str:
        """Return one sentence with the F1 and the three biases."""
        ratios = (self.count_ratio, self.median_size_ratio, self.volume_fraction_ratio)
        count, size, fraction = map(format_bias, ratios)
        return (
            f"Object F1 {self.f1:.3f} in {self.matched_in}, with {self.predicted_count:,} objects "
            f"for {self.true_count:,} true ones. Bias: count {count}, median size {size}, "
            f"volume fraction {fraction}."
        )


def format_bias(ratio: float | None) -> str:
    """Format a ratio as a signed percentage.

    >>> format_bias(1.27), format_bias(0.999), format_bias(None)
    ('+27%', '+0%', 'undefined')
    """
    return "undefined" if ratio is None else f"{ratio - 1:+z.0%}"
