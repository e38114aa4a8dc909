"""The classifier of mask encodings, for every command and option that reads a mask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import LabelError
from mitoshot.core.progress import log
from mitoshot.io.labels.appearance import (
    find_blurred_level,
    resembles_background,
    resembles_lines,
    resembles_objects,
)
from mitoshot.io.labels.encoding import (
    BINARY,
    OBJECT_IDS,
    SCRIBBLES,
    LabelEncoding,
    build_id_encoding,
    build_threshold_encoding,
    build_value_encoding,
)
from mitoshot.io.labels.histogram import LabelHistogram, collect_values, has_fractions
from mitoshot.io.labels.options import IDS
from mitoshot.io.labels.roles import MaskRole
from mitoshot.io.labels.values import format_value, format_values, parse_value

WHITE_VALUES = (0xFF, 0xFFFF, 0xFFFFFF)
#: A mask with more distinct values than this does not contain classes.
MAX_CLASS_COUNT = 32
# Labels with more distinct values than this are unlikely to be manually painted classes.
_MAX_PAINTED_CLASS_COUNT = 8
# Where objects fill the whole mask, none covers more than this fraction of it.
_MAX_OBJECT_FRACTION = 0.2


@dataclass(frozen=True)
class MaskSample:
    """The evidence from which a mask is classified.

    Attributes
    ----------
    histograms
        The histograms of some or all slices.
    other_values
        Values of the slices that have no histogram.
    materials
        The value of each named class.
    has_object_ids
        Whether the file's format or provenance specifies that its values are object ids.
    confirm_classes
        Returns whether values that look like classes in 2D also do in 3D, where the profiles of a
        branched object are connected.
    """

    name: str
    histograms: Sequence[LabelHistogram]
    other_values: Array | None = None
    materials: Mapping[str, int] = field(default_factory=dict)
    has_object_ids: bool = False
    confirm_classes: Callable[[Array], bool] | None = None


def classify_mask(
    sample: MaskSample,
    role: MaskRole,
    *,
    label: str | int | None = None,
    scribbles: str | None = None,
) -> LabelEncoding:
    """Return the encoding of a mask: binary, one class, object ids or scribbles.

    `label` and `scribbles` are as in `LabelOptions`. An ambiguous mask raises `LabelError`, or logs
    a warning if `role` has no option that could resolve the ambiguity.
    """
    if not sample.histograms:
        return BINARY if scribbles is None else SCRIBBLES
    classifier = _Classifier(sample, role)
    if not classifier.nonzero_values.size:
        return BINARY if scribbles is None else SCRIBBLES
    if scribbles is None:
        return classifier.classify(None if label is None else str(label))
    if label is not None:
        raise LabelError("Give --label or --scribbles, not both.")
    return classifier.parse_scribbles(scribbles)


class _Classifier:
    def __init__(self, sample: MaskSample, role: MaskRole):
        self.sample, self.role = sample, role
        self.name, self.histograms = sample.name, sample.histograms
        self.values = collect_values(sample.histograms)
        if sample.other_values is not None:
            self.values = np.union1d(self.values, sample.other_values)
        self.nonzero_values = self.values[self.values != 0]
        self.listing = format_values(self.values, sample.materials)
        self.option = role.label_option or "--label"

    def classify(self, label: str | None) -> LabelEncoding:
        # Cell labels are read with --label ids by default, so that does not rule out soft edges.
        is_explicit = label == IDS and not self.role.allows_full_coverage
        if is_explicit or (label in (None, IDS) and self.sample.has_object_ids):
            return self._accept_ids()
        value = None if label is None or label == IDS else self._parse_value(label, self.option)
        level = find_blurred_level(self.histograms)
        if level and (value is None or not 0.15 * level < value < 0.85 * level):
            return self._classify_blurred(level, value)
        if label == IDS:
            return self._accept_ids()
        # A directory may mix 1-bit and 8-bit files, which have different white values.
        is_black_and_white = (
            not self.sample.materials
            and all(np.count_nonzero(histogram.values) <= 1 for histogram in self.histograms)
            and bool(np.isin(self.nonzero_values, (1, *WHITE_VALUES)).all())
        )
        if label is not None:
            value = self._resolve_value(label, self.option)
            white_level = value if is_black_and_white and value else None
            return build_value_encoding(value, white_level=white_level)
        if is_black_and_white or self.nonzero_values.size == 1:
            return self._classify_binary()
        if has_fractions(self.values):
            raise LabelError(
                f"{self.name} contains fractions, such as probabilities. Threshold it."
            )
        return self._classify_several_values()

    def parse_scribbles(self, text: str) -> LabelEncoding:
        stroke_values = [self._resolve_value(part, "--scribbles") for part in text.split(",")]
        if len(stroke_values) < 2 or 0 in stroke_values or stroke_values[0] in stroke_values[1:]:
            raise LabelError(
                f"--scribbles {text} must be OBJECT,BACKGROUND, such as 1,2, without 0."
            )
        if (unlisted_values := np.setdiff1d(self.values, [0, *stroke_values])).size:
            raise LabelError(
                f"{self.name} also contains "
                f"{format_values(unlisted_values, self.sample.materials)}. Add any background "
                f"values: --scribbles {text},{format_value(unlisted_values[0])}."
            )
        return replace(build_value_encoding(stroke_values[0]), scribbled=True)

    def _classify_blurred(self, level: float, value: float | None) -> LabelEncoding:
        encoding = build_threshold_encoding(level, is_bright=value is None or value > level / 2)
        if value is None:
            self._check_polarity(encoding, level)
        if not self.role.is_validated:
            log.info("%s: edges are blurred; thresholding at half the brightness.", self.name)
        return encoding

    def _classify_binary(self) -> LabelEncoding:
        if self.values.size == 1 and not self.role.is_annotation:
            self._check_uniform_value()
        self._check_polarity(BINARY, self.values[-1])
        if self.role.is_validated or not resembles_lines(self.histograms):
            return BINARY
        message = f"{self.name} contains thin lines, not filled objects."
        if self.role.is_annotation:
            raise LabelError(
                f"{message} Fill each outline; or add background strokes and give --scribbles "
                "OBJECT,BACKGROUND; or, if the objects are that thin, give --label "
                f"{format_value(self.values[-1])}."
            )
        log.warning("%s Only the lines are used, not what they enclose.", message)
        return BINARY

    def _check_uniform_value(self) -> None:
        """A mask that excludes everything may be a sample of the background of another."""
        if self.role.is_validated or self.role.allows_full_coverage or self.role.label_option:
            return
        message = f"{self.name} is {format_value(self.values[0])} wherever it was sampled."
        if self.values[0].item() not in (1, *WHITE_VALUES):
            raise LabelError(f"{message} {self._format_advice()}")
        log.warning("%s All of that is read as foreground.", message)

    def _check_polarity(self, encoding: LabelEncoding, foreground_value: float) -> None:
        """Check that the foreground of a binary mask is not its background."""
        if self.role.is_validated or not resembles_background(
            self.histograms, encoding.decode, self.role
        ):
            return
        value = format_value(foreground_value)
        message = f"{self.name}: {value} covers most of a mask and of its border"
        if self.role.allows_full_coverage:
            if self.values.size > 1:
                log.warning("%s. It is read as the foreground; if 0 is, invert the mask.", message)
            return
        advice = (
            f"Give {self.option} 0 if the objects are 0, or {self.option} {value} if they are "
            f"{value}."
            if self.role.label_option
            else "Invert the mask. To keep only its region of 0, give the inverse as --within."
        )
        raise LabelError(f"{message}, so objects and background may be swapped. {advice}")

    def _classify_several_values(self) -> LabelEncoding:
        """Accept several values as object ids only if no other encoding is plausible."""
        if self.role.is_annotation and self.values.size == 3 and self.nonzero_values.size == 2:
            first, second = map(format_value, self.nonzero_values)
            raise LabelError(
                f"{self.name} contains {self.listing}, which could be scribbles, classes or object "
                f"ids. Give --scribbles OBJECT,BACKGROUND ({first},{second} or {second},{first}) "
                "if 0 is unlabelled, --label VALUE for one class, or --label ids."
            )
        background = self._find_background()
        if not self.role.is_validated and (self.sample.materials or self._resembles_classes()):
            message = f"{self.name} contains {self.listing}, which look like classes."
            if self.role.label_option:
                raise LabelError(f"{message} {self._format_advice()}")
            log.warning("%s Every value but the background is read as foreground.", message)
        encoding = self._accept_ids()
        return build_id_encoding(background) if background else encoding

    def _find_background(self) -> float:
        """Return 0, or white for colours on white; any other background is ambiguous."""
        role, has_zero = self.role, 0 in self.values
        values = np.concatenate([histogram.values for histogram in self.histograms])
        distinct_values, indices = np.unique(values, return_inverse=True)
        areas = np.bincount(
            indices, np.concatenate([histogram.counts for histogram in self.histograms])
        )
        mode = distinct_values[areas.argmax()].item()
        is_background = mode != 0 and resembles_background(
            self.histograms, build_value_encoding(mode).decode, role
        )
        if is_background and mode in WHITE_VALUES and not has_zero and self.values.size > 2:
            return int(mode)
        if role.is_validated:
            return 0
        cause = (
            f"{format_value(mode)} may be the background"
            if is_background
            else f"{'few pixels have' if has_zero else 'none is'} the background value 0"
        )
        message = f"{self.name} contains {self.listing}, which may be classes: {cause}."
        if has_zero:
            coverage = min(histogram.foreground_fraction or 1 for histogram in self.histograms)
            is_doubtful = is_background
            is_error = not role.allows_full_coverage and (
                is_background or (role.is_annotation and coverage > 0.7)
            )
        else:
            is_doubtful = bool(areas.max() > _MAX_OBJECT_FRACTION * areas.sum())
            is_error = (
                role.requires_zero
                or is_background
                or (is_doubtful and not role.allows_full_coverage)
            )
        if is_error:
            raise LabelError(f"{message} {self._format_advice()}")
        if is_doubtful:
            log.warning("%s Every value but 0 is read as foreground.", message)
        return 0

    def _resembles_classes(self) -> bool:
        count = self.nonzero_values.size
        if self.role.is_annotation:
            has_few_values = count <= _MAX_PAINTED_CLASS_COUNT
            return not resembles_objects(self.histograms, has_few_values=has_few_values)
        confirm = self.sample.confirm_classes
        return (
            count <= MAX_CLASS_COUNT
            and not resembles_objects(self.histograms, has_few_values=False)
            and (confirm is None or confirm(self.nonzero_values))
        )

    def _format_advice(self) -> str:
        if self.role.label_option is None:
            return "Save the mask with 0 for the background."
        advice = f"Specify the objects' value with {self.option} VALUE"
        if self.values.size > 2 or not self.role.is_annotation:
            advice += f"; or give {self.option} ids if every value but 0 is an object"
        if self.role.is_annotation and 2 < self.values.size <= _MAX_PAINTED_CLASS_COUNT + 1:
            advice += ", or --scribbles OBJECT,BACKGROUND if 0 is unlabelled"
        return f"{advice}."

    def _accept_ids(self) -> LabelEncoding:
        if self.values[0] < 0 or has_fractions(self.values):
            advice = (
                f"Specify the objects' value with {self.option} VALUE."
                if self.role.label_option
                else "Save the mask with 0 for the background, and positive integers."
            )
            raise LabelError(
                f"{self.name} contains {self.listing}, which cannot be object ids. {advice}"
            )
        is_binary = self.role.is_annotation and self.nonzero_values.size == 1
        return BINARY if is_binary else OBJECT_IDS

    def _parse_value(self, text: str, option: str) -> int:
        return parse_value(text, option, self.name, self.sample.materials)

    def _resolve_value(self, text: str, option: str) -> int:
        value = self._parse_value(text, option)
        if value not in self.values.tolist():
            raise LabelError(
                f"{self.name}: nothing is marked {text} ({option}); it contains {self.listing}."
            )
        return value
