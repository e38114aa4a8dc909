"""The kinds of study, and their options."""

import math
from dataclasses import dataclass
from typing import Literal

from mitoshot.core.errors import InputError

StudyKind = Literal["splits", "ablation", "curve", "sparsity", "grid", "panels", "oneshot"]


@dataclass(frozen=True, kw_only=True)
class StudyOptions:
    """The size of a study.

    Parameters
    ----------
    train_slices
        The number of labelled slices to train on. They are evenly spaced from the first to the
        last, except in splits, which samples them at random.
    score_slices
        Score only this many of the other labelled slices, evenly spaced. By default, all.
    repeats
        splits: the number of random splits.
    patch_counts
        curve: the numbers of patches to train on.
    c_values
        sparsity: the values of C.
    tree_counts
        grid: the numbers of trees.
    depths
        grid: the depths of the trees.
    """

    train_slices: int = 2
    score_slices: int | None = None
    repeats: int = 10
    patch_counts: tuple[int, ...] = (1, 2, 4, 6, 10, 20)
    c_values: tuple[float, ...] = (0.01, 0.1, 1.0, 10.0)
    tree_counts: tuple[int, ...] = (100, 300, 500)
    depths: tuple[int, ...] = (3, 5, 7)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            values = value if isinstance(value, tuple | list) else [value]
            if value is not None and not (values and all(0 < item < math.inf for item in values)):
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
