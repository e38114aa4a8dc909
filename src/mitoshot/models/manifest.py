"""The manifest of a model file, in the current format. See docs/model-format.md."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from mitoshot.core.object_scores import ObjectScores
from mitoshot.core.version import __version__
from mitoshot.models.settings import MethodName

FORMAT_VERSION = 2
# The channel that every model has, and optional ones for object edges and where two meet.
OBJECT, BOUNDARY, CONTACT = "object", "boundary", "contact"
MAX_SCALE = 256

Size = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The network that the stored tensors belong to. `width` is its first layer's channel count."""

    name: Literal["resnet18-fpn", "vgg16-hypercolumns"]
    width: Annotated[int, msgspec.Meta(ge=1, le=256)]


@dataclass(frozen=True, kw_only=True)
class NetworkGeometry:
    """The side of an output pixel, and the radius of its receptive field, in working pixels."""

    output_stride: Literal[1, 2, 4, 8]
    receptive_radius: Annotated[int, msgspec.Meta(ge=0, le=1024)]


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    """How the network is applied.

    Attributes
    ----------
    tta_rotations
        The number of quarter turns that test-time augmentation averages.
    z_fusion
        How the probabilities of neighbouring slices are aligned before they are averaged.
    skip_slices
        Whether the network may skip slices that their neighbours can interpolate.
    """

    tta_rotations: Literal[1, 2, 4] = 1
    z_fusion: Literal["translation", "optical-flow"] = "translation"
    skip_slices: bool = True


@dataclass(frozen=True, kw_only=True)
class ObjectSizes:
    """The labelled objects' median width and the clean-up sizes, in pixels of their images."""

    width: Annotated[float, msgspec.Meta(gt=0, le=100_000)]
    smallest_area: Size
    largest_hole: Size
    closing_radius: Annotated[float, msgspec.Meta(ge=0, le=10_000)]


@dataclass(frozen=True, kw_only=True)
class TrainingProfile:
    """What the training data were like, beside the manifest's `sizes` and `polarity`.

    Attributes
    ----------
    object_fraction
        The fraction of the labelled pixels that are objects.
    confidence
        The model's confidence on the training images, if its method and structure define one.
    """

    object_fraction: Fraction
    confidence: Fraction | None = None


@dataclass(frozen=True, kw_only=True)
class TrainedSlice:
    name: str
    digest: int


@dataclass(frozen=True, kw_only=True)
class Validation:
    """Scores on `slices`, each from a model that was trained without its labels.

    `measured_objects` is None in a format 1 model.
    """

    iou: float
    f1: float
    slices: tuple[str, ...]
    measured_objects: ObjectScores | None = None


@dataclass(frozen=True, kw_only=True)
class Header:
    """The fields that every format version has."""

    format: Literal["mitoshot-model"] = "mitoshot-model"
    format_version: int


@dataclass(frozen=True, kw_only=True)
class NetworkDescription:
    """What a method must state about a trained network for it to be run."""

    architecture: Architecture
    geometry: NetworkGeometry
    normalization: Literal["slice-z-score", "grey-range"]
    channels: tuple[str, ...]
    input_depth: Literal[1, 2] = 1
    scale: Annotated[float, msgspec.Meta(ge=1, le=MAX_SCALE)]
    inference: InferenceSettings = InferenceSettings()
    recipe: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Manifest(NetworkDescription, Header):
    format_version: int = FORMAT_VERSION
    made_with: str = __version__
    method: MethodName
    structure: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    pixel_size_nm: tuple[Positive, Positive] | None
    sizes: ObjectSizes
    polarity: float
    trained_on: tuple[TrainedSlice, ...]
    validation: Validation | None = None
    profile: TrainingProfile | None = None

    @property
    def trained_digests(self) -> frozenset[int]:
        return frozenset(trained.digest for trained in self.trained_on)

    def to_json(self) -> bytes:
        # enc_hook converts NumPy's scalars.
        return msgspec.json.format(msgspec.json.encode(self, enc_hook=float), indent=2)

    def check_consistency(self) -> None:
        """Raise ValueError if fields that are each valid contradict one another."""
        if self.channels[:1] != (OBJECT,):
            raise ValueError(f"its first channel is not {OBJECT}")
        if (self.architecture.name, self.normalization) != _NETWORKS[self.method]:
            raise ValueError(f"its architecture or normalization is not that of {self.method}")
        if self.method == "paper" and self.input_depth != 1:
            raise ValueError("a paper model has an input_depth of 1")


_NETWORKS = {
    "finetune": ("resnet18-fpn", "slice-z-score"),
    "paper": ("vgg16-hypercolumns", "grey-range"),
}
