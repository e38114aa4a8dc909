"""Chart geometry for the page's inline SVG. Positions run from 0 to 1 along each axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.sampling import sample_evenly
from mitoshot.reports.formatting import format_number

Ticks = list[tuple[float, str]]

_MAX_POINT_COUNT = 500


@dataclass(frozen=True)
class Chart:
    """A bar is (left, right, height of the dark part, total height)."""

    x_label: str
    y_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    bars: list[tuple[float, float, float, float]] = field(default_factory=list)
    line: list[tuple[float, float]] = field(default_factory=list)
    marks: list[float] = field(default_factory=list)


def round_up_step(minimum: float) -> float:
    """Return the smallest of 1, 2 or 5 times a power of ten that is at least `minimum`."""
    power = 10.0 ** floor(log10(minimum))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= minimum)


def build_histogram(label: str, values: Array, is_cut: Array) -> Chart:
    """Stack cut objects on uncut ones. A range above 100 to 1 gets a logarithmic x axis."""
    is_finite = np.isfinite(values)
    values, is_cut = values[is_finite], is_cut[is_finite]
    low, high = float(values.min()), float(values.max())
    if high > 100 * low > 0:
        values, low, high = np.log10(values), floor(log10(low)), ceil(log10(high))
        powers = range(int(low), int(high) + 1, ceil((high - low) / 4))
        x_ticks = [((p - low) / (high - low), format_number(10.0**p)) for p in powers]
        label += ", log scale"
    else:
        low = 0
        high, x_ticks = _compute_axis(high)
    edges = np.linspace(low, high, 21 if len(values) < 500 else 41)
    uncut_counts, total_counts = (
        np.histogram(part, edges)[0] for part in (values[~is_cut], values)
    )
    y_max, y_ticks = _compute_axis(max(int(total_counts.max()), 4))
    positions = np.linspace(0, 1, len(edges))
    bars = list(
        zip(positions[:-1], positions[1:], uncut_counts / y_max, total_counts / y_max, strict=True)
    )
    return Chart(label, "Objects", x_ticks, y_ticks, bars=bars)


def build_slice_profile(
    label: str,
    values: Array,
    names: Sequence[str],
    marked_indices: Sequence[int],
    *,
    separate: bool,
) -> Chart:
    """Plot one value per slice: a line for a stack, bars for separate images."""
    slice_count = len(values)
    edges = np.array(sample_evenly(slice_count + 1, _MAX_POINT_COUNT + 1))
    means = np.add.reduceat(np.nan_to_num(values), edges[:-1]) / np.diff(edges)
    y_max, y_ticks = _compute_axis(means.max())
    lefts, rights, heights = edges[:-1] / slice_count, edges[1:] / slice_count, means / y_max
    return Chart(
        "Image" if separate else "Slice",
        label,
        [
            ((n + 0.5) / slice_count, _truncate_name(names[n]))
            for n in sample_evenly(slice_count, 5)
        ],
        y_ticks,
        bars=list(zip(lefts, rights, heights, heights, strict=True)) if separate else [],
        line=[] if separate else list(zip((lefts + rights) / 2, heights, strict=True)),
        marks=[
            (marked_indices[i] + 0.5) / slice_count
            for i in sample_evenly(len(marked_indices), _MAX_POINT_COUNT)
        ],
    )


def _compute_axis(max_value: float) -> tuple[float, Ticks]:
    """Return the upper limit and the ticks of an axis from 0 that includes `max_value`."""
    step = round_up_step(max_value / 5) if max_value > 0 else 1
    tick_count = max(ceil(max_value / step - 1e-9), 1)
    return max(tick_count * step, max_value), [
        (i / tick_count, format_number(i * step)) for i in range(tick_count + 1)
    ]


def _truncate_name(name: str) -> str:
    """Keep the end, where file names usually differ."""
    return name if len(name) <= 12 else f"…{name[-11:]}"
