"""Message formatting shared by several stages."""

from collections.abc import Mapping, Sequence

from mitoshot.core.dataset import Volume

_MAX_LISTED_NAMES = 6


def format_first_few(names: Sequence[str]) -> str:
    """Join the first `names` with commas, followed by the count of those omitted."""
    listing, omitted_count = ", ".join(names[:_MAX_LISTED_NAMES]), len(names) - _MAX_LISTED_NAMES
    return f"{listing}, and {omitted_count} more" if omitted_count > 0 else listing


def format_discontinuity_note(
    volume: Volume, reasons: Mapping[int, str], *, joined: bool = False
) -> str:
    """Describe the z discontinuities ("jumps" in the manual) of `volume`.

    `reasons` maps each z that is discontinuous with z - 1 to its cause, or to "" if unknown.
    `joined` is true for user-supplied ids, which may continue across a discontinuity.
    """
    slice_pairs = [
        f"{volume.slice_name(z - 1)} and {volume.slice_name(z)}"
        + (f" ({reason})" if reason else "")
        for z, reason in sorted(reasons.items())
    ]
    consequence = (
        "The shapes of ids that continue across a jump are distorted, and those that end at one "
        "count as cut."
        if joined
        else "Objects are not joined across a jump, so one that crosses it counts as two cut ones."
    )
    return (
        f"{volume.name} jumps between slices {format_first_few(slice_pairs)}. {consequence} "
        "If the slices are shifted, align the stack."
    )
