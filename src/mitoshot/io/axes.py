"""Identifying the z, y, x, time and colour axes of a raw array."""

from collections.abc import Sequence
from pathlib import Path

from mitoshot.core.errors import InputError
from mitoshot.io.checks import format_shape

_COLOR_SAMPLE_COUNTS = (3, 4)


def resolve_axes(
    source: Path | str, shape: Sequence[int], file_axes: str | None, user_axes: str | None
) -> str:
    """Return a letter per axis: Y, X, at most one of Z and T, S for colour, - for length 1.

    `user_axes` (the --axes option) overrides `file_axes`, in which Q marks an unnamed axis.
    """
    if len(shape) < 2:
        raise InputError(f"{source} is not an image: its shape is ({format_shape(shape)}).")
    letters = (
        _parse_user_axes(source, shape, user_axes) if user_axes else file_axes or _infer_axes(shape)
    )
    axes = "".join(
        axis if length > 1 or axis in "YX" else "-"
        for axis, length in zip(letters, shape, strict=True)
    )
    if axes.count("Q") == 1 and not set(axes) & set("ZT"):
        axes = axes.replace("Q", "Z")
    sizes = dict(zip(axes, shape, strict=True))
    active_axes = axes.replace("-", "")
    if "T" in sizes and ("Z" in sizes or "C" in sizes):
        description = f"{sizes['C']} channels" if "C" in sizes else "stacks"
        raise InputError(
            f"{source} is a time series of {description} ({active_axes}, {format_shape(shape)}), "
            "not a z-stack. Save one stack or channel separately, or correct the axes with --axes."
        )
    if "C" in sizes:
        advice = "Save the channel to segment as a separate file."
        if "Z" not in sizes:
            advice = f"If they are slices, give --axes {active_axes.replace('C', 'Z')}."
        if sizes["C"] in _COLOR_SAMPLE_COUNTS:
            advice += f" If they are the colours of one image, give --axes {active_axes}."
        raise InputError(f"{source} has {sizes['C']} channels ({format_shape(shape)}). {advice}")
    has_duplicates = len(set(active_axes)) < len(active_axes)
    if has_duplicates or not {"Y", "X"} <= set(active_axes) <= set("ZTYXS"):
        raise InputError(
            f"The axes of {source} ({format_shape(shape)}) are ambiguous. Name them in order with "
            "--axes, from Z, Y, X, T (time) and C (colour): --axes ZYX if the first axis counts "
            "slices, or --axes YXZ if the last does."
        )
    return axes


def _parse_user_axes(source: Path | str, shape: Sequence[int], user_axes: str) -> str:
    """Validate `user_axes`, which may omit axes of length 1, and return a letter per axis."""
    letters = user_axes.upper().replace("S", "C")
    if not {"Y", "X"} <= set(letters) <= set("TZYXC") or len(set(letters)) < len(letters):
        raise InputError(
            f"--axes {user_axes} must name Y and X, and may name Z, T and C, once each."
        )
    if len(letters) != len(shape):
        if len(letters) != sum(length > 1 for length in shape):
            raise InputError(
                f"--axes {user_axes} does not fit {source}, which is {format_shape(shape)}."
            )
        remaining_letters = iter(letters)
        letters = "".join(next(remaining_letters) if length > 1 else "-" for length in shape)
    is_color = "C" in letters and shape[letters.index("C")] in _COLOR_SAMPLE_COUNTS
    return letters.replace("C", "S") if is_color else letters


def _infer_axes(shape: Sequence[int]) -> str:
    """Apply the convention for unnamed axes: z first, colour last."""
    if len(shape) > 2:
        min_side = min(shape[-3:-1])
        if shape[-1] in (1, *_COLOR_SAMPLE_COUNTS) and min_side > 4 * shape[-1]:
            return "YXS".rjust(len(shape), "Q")
        # Far more slices than columns: more likely y, x, z, MATLAB's order for stacks.
        is_large_square = shape[-3] == shape[-2] >= max(4 * shape[-1], 256)
        if is_large_square or (shape[-1] < 64 and min_side >= 8 * shape[-1]):
            return "Q" * len(shape)
    return "YX".rjust(len(shape), "Q")
