"""Detection of directories that hold each slice several times: once per detector or channel."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

# The digits of a channel or detector, as in _ch0 or _C1, belong to the name of the series.
_SLICE_NUMBER = re.compile(r"((?<![a-z])(?:c|ch|channel|det|detector)[ _-]?\d{1,2}(?!\d))|(\d+)")


def find_parallel_series(stems: Sequence[str]) -> tuple[list[int], list[int]] | None:
    """Return the indices in `stems` of two series with different names and the same numbers."""
    rows_by_pattern: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for index, stem in enumerate(map(str.casefold, stems)):
        pattern = _SLICE_NUMBER.sub(lambda match: match[1] or "#", stem)
        numbers = [int(digits) for _, digits in _SLICE_NUMBER.findall(stem) if digits]
        rows_by_pattern[pattern][index] = numbers
    series = []
    for rows in sorted(rows_by_pattern.values(), key=len, reverse=True)[:8]:
        columns = (set(column) for column in zip(*rows.values(), strict=False))
        slice_numbers = next((column for column in columns if len(column) == len(rows) > 1), None)
        if slice_numbers:
            series.append((list(rows), slice_numbers))
    for (first, first_numbers), (second, second_numbers) in combinations(series, 2):
        if 2 * len(first_numbers & second_numbers) > len(first_numbers):
            return (first, second) if first < second else (second, first)
    return None
