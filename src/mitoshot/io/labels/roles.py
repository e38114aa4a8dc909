"""What each command or option expects of a mask. `classify_mask` applies these expectations."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MaskRole:
    """The purpose for which a mask is read.

    Attributes
    ----------
    label_option
        The option that selects the foreground value, if there is one.
    is_annotation
        Whether a person drew the mask, so that it may contain scribbles or unfilled outlines.
    max_border_fraction
        A value that covers most of the mask, and more than this fraction of its border, may be
        the background.
    allows_full_coverage
        Whether such a value is accepted as foreground, as a cell may fill the image.
    requires_zero
        Whether several values without any 0 are an error.
    is_validated
        Whether the mask, of which this may be a part, already passed the checks of another role.
    """

    label_option: str | None = None
    is_annotation: bool = False
    max_border_fraction: float = 0.9
    allows_full_coverage: bool = False
    requires_zero: bool = True
    is_validated: bool = False


LABELS = MaskRole("--label", is_annotation=True, max_border_fraction=0.5)
CELL_LABELS = MaskRole("--label", is_annotation=True, allows_full_coverage=True)
MEASURED = MaskRole("--label", max_border_fraction=0.5, requires_zero=False)
EVALUATED = MaskRole("--mask-label", max_border_fraction=0.5, requires_zero=False)
#: The mask of `evaluate`, if the truth covers much of a slice.
EVALUATED_CELLS = MaskRole("--mask-label", allows_full_coverage=True)
_CELLS = MaskRole(allows_full_coverage=True, requires_zero=False)
ROLES_BY_OPTION = {
    "--within": _CELLS,
    "--cells": _CELLS,
    "--exclude": MaskRole(),
    "--nucleus": MaskRole(),
    "--region": MaskRole(allows_full_coverage=True),
}
VALIDATED = MaskRole(is_validated=True)
