"""Matching of mask file names to slices."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from mitoshot.core.errors import LabelError

# Words that describe a file's content and do not identify its slice.
_MASK_WORDS = r"(mask|label|segmentation|annotation|scribble)s?|seg|segmented|simple|gt|lbl"
_AFFIX = re.compile(
    _MASK_WORDS + r"|(object|image|img|roi|region|cell|id)s?|mito|mitochondria|nucleus|nuclei"
    r"|ground|truth|groundtruth|cp|labeling|binary|roiset|raw|em|ome|tiff?|png|jpe?g"
)
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def pair_names(
    names: Sequence[str],
    slices: Sequence[str],
    *,
    source: str,
    first_slice: int | None = None,
    ignore_unmatched: bool = False,
) -> dict[str, int]:
    """Return the index in `slices` of each of `names`; raise `LabelError` if it is ambiguous.

    An unnamed slice is "". With `ignore_unmatched`, names that match no slice are skipped, provided
    that other names match by name.
    """
    if first_slice is not None:
        return _match_by_position(names, len(slices), first_slice, source)
    indices = match_by_name(names, slices)
    unmatched = [name for name in names if name not in indices]
    # Equal counts with an unmatched name suggest that the series have different index bases.
    if not unmatched or (ignore_unmatched and indices and len(names) != len(slices)):
        return indices
    if indices:
        raise _build_no_match_error(unmatched[0], slices, source)
    return _match_by_number(names, slices, source)


def match_by_name(names: Sequence[str], slices: Sequence[str]) -> dict[str, int]:
    """Return the index of each name that matches one slice, ignoring case and common affixes."""
    indices: dict[str, int] = {}
    for key in (str, _tokenize_name, _strip_mask_words, _strip_affixes):
        unique = _index_unique_slices(slices, key)
        indices |= {
            name: unique[key(name)] for name in names if name not in indices and key(name) in unique
        }
    return indices


def extract_numbers(name: str) -> tuple[int, ...]:
    return tuple(int(token) for token in _tokenize_name(name) if token.isdecimal())


def _tokenize_name(name: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(unicodedata.normalize("NFC", name).casefold()))


def _strip_mask_words(name: str) -> tuple[str, ...]:
    return tuple(token for token in _tokenize_name(name) if not re.fullmatch(_MASK_WORDS, token))


def _strip_affixes(name: str) -> tuple[str, ...]:
    return tuple(token for token in _tokenize_name(name) if not _AFFIX.fullmatch(token))


def _extract_words(name: str) -> set[str]:
    return {token for token in _strip_affixes(name) if not token.isdecimal()} - {"slice", "z"}


def _index_unique_slices(
    slices: Sequence[str], key: Callable[[str], Hashable]
) -> dict[Hashable, int]:
    indices_by_key = defaultdict(list)
    for index, name in enumerate(slices):
        if name:
            indices_by_key[key(name)].append(index)
    return {value: matches[0] for value, matches in indices_by_key.items() if len(matches) == 1}


def _match_by_number(names: Sequence[str], slices: Sequence[str], source: str) -> dict[str, int]:
    """Match each number to the number in a slice's name, or to a 0- or 1-based index."""
    slice_words = set().union(*map(_extract_words, slices))
    slice_series = {extract_numbers(name)[:-1] for name in slices} - {()}
    for name in names:
        # Words or leading numbers that the slices lack may identify a different specimen.
        series = extract_numbers(name)[:-1]
        is_other_series = (slice_words and _extract_words(name) - slice_words) or (
            slice_series and series and series not in slice_series
        )
        if is_other_series or not extract_numbers(name):
            raise _build_no_match_error(name, slices, source)
    mask_numbers = _extract_slice_numbers(names, source)
    slice_count, low, high = len(slices), min(mask_numbers), max(mask_numbers)
    possible_bases = [base for base in (0, 1) if base <= low and high < slice_count + base]
    index_by_number = _index_unique_slices(slices, lambda name: extract_numbers(name)[-1:])
    matched_indices = [index_by_number.get((number,)) for number in mask_numbers]
    if None not in matched_indices:
        shifts = {
            number - (index or 0)
            for number, index in zip(mask_numbers, matched_indices, strict=True)
        }
        # Zero-padded names come from an export, which may be 0-based even if the slices are not.
        is_zero_padded = any(re.search(r"(?<!\d)0\d", name) for name in names)
        if (
            not possible_bases
            or shifts == {0}
            or (shifts == {1} and not (is_zero_padded and 0 in possible_bases))
        ):
            return {
                name: index_by_number[(number,)]
                for name, number in zip(names, mask_numbers, strict=True)
            }
    elif not possible_bases or _share_name_pattern(names, slices):
        raise _build_no_match_error(names[matched_indices.index(None)], slices, source)
    elif len(possible_bases) == 1 and (len(names) == slice_count or set(matched_indices) == {None}):
        return _match_by_position(names, slice_count, possible_bases[0], source)
    raise LabelError(
        f"{source}: it is unclear which slice {names[-1]} is for. Give --first-slice 0 if its "
        "number counts from 0 (napari), or --first-slice 1 if from 1 (Fiji)"
        + (f"; or name the masks as their slices, such as {slices[-1]}." if slices[-1] else ".")
    )


def _share_name_pattern(names: Sequence[str], slices: Sequence[str]) -> bool:
    def get_pattern(name: str) -> str:
        return re.sub(r"\d", "0", " ".join(_strip_affixes(name)))

    return not set(map(get_pattern, names)).isdisjoint(map(get_pattern, slices))


def _extract_slice_numbers(names: Sequence[str], source: str) -> list[int]:
    """Return each name's last number; the preceding numbers must be the same in all names."""
    for name in names:
        if (
            not extract_numbers(name)
            or extract_numbers(name)[:-1] != extract_numbers(names[0])[:-1]
        ):
            raise LabelError(f"{source}: {name} is not named as a slice, nor by a slice number.")
    return [extract_numbers(name)[-1] for name in names]


def _match_by_position(
    names: Sequence[str], slice_count: int, base: int, source: str
) -> dict[str, int]:
    indices = {
        name: number - base
        for name, number in zip(names, _extract_slice_numbers(names, source), strict=True)
    }
    for name, index in indices.items():
        if not 0 <= index < slice_count:
            raise LabelError(
                f"{source}: {name} matches no slice; with --first-slice {base} they are "
                f"numbered {base} to {base + slice_count - 1}."
            )
    return indices


def _build_no_match_error(name: str, slices: Sequence[str], source: str) -> LabelError:
    if not slices[0]:
        advice = f"Name each mask by its slice's number; the stack has {len(slices)} slices."
    else:
        name_range = slices[0] if len(slices) == 1 else f"{slices[0]} to {slices[-1]}"
        advice = f"Name each mask as its image ({name_range})."
    return LabelError(f"{source}: {name} matches no slice. {advice}")
