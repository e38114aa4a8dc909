"""The inputs of the overlay and the HTML report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mitoshot.analysis.measurements import Measurements
from mitoshot.core.arrays import Array, LazyArray
from mitoshot.core.dataset import Dataset
from mitoshot.core.object_scores import ObjectScores
from mitoshot.models.manifest import Validation


class TruthScores(NamedTuple):
    """Scores against a truth on the `slice_indices` of the images, and the PNG of the errors."""

    iou: float
    f1: float
    measured_objects: ObjectScores | None
    slice_indices: Sequence[int]
    error_figure: bytes | None


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    """What the report shows.

    Attributes
    ----------
    ids
        The objects of each of `images.volumes`.
    uncertainty
        A value for each of `images.slices`; higher is less certain. Empty if unknown.
    trained
        The indices in `images.slices` of the slices that the model was trained on.
    score
        The cross-validation of the model, if any. A fit to the training labels is never shown.
    truth_scores
        The scores against labels that the model was not trained on, if any were given.
    settings
        What is needed to repeat the run: the command, the hyperparameters and the versions.
    backgrounds
        8-bit thumbnails, by slice name, that replace images that are no longer available.
    """

    images: Dataset
    ids: Sequence[LazyArray]
    measurements: Measurements
    uncertainty: Sequence[float] | Array
    trained: Collection[int] = ()
    notes: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    score: Validation | None = None
    truth_scores: TruthScores | None = None
    backgrounds: Mapping[str, Array] = field(default_factory=dict)
