"""How the groups of options appear on the command line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from mitoshot.core.options import Compute
from mitoshot.inference.options import Segmenting
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.options import ImageOptions
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.settings import Training


# These narrow to strings and paths the fields that in Python also take arrays, models or numbers.
@dataclass(frozen=True, kw_only=True)
class CliImageOptions(ImageOptions):
    voxel_size: str | None = None
    stack: Annotated[bool | None, Parameter(negative="--separate")] = None


@dataclass(frozen=True, kw_only=True)
class CliLabelOptions(LabelOptions):
    label: str | None = None
    region: str | None = None


@dataclass(frozen=True, kw_only=True)
class CliCompute(Compute):
    memory: str = "2GiB"
    scheduler: str | None = None


@dataclass(frozen=True, kw_only=True)
class CliSegmenting(Segmenting):
    exclude: Path | None = None
    within: Path | None = None
    min_size: str | None = None


def flatten_into_panel(title: str, *, position: int) -> Parameter:
    """Make each field of a dataclass an option, in one panel of --help. Positions ascend."""
    return Parameter(name="*", group=Group(title, sort_key=position))


TrainingGroup = Annotated[Training, flatten_into_panel("Training", position=1)]
SegmentingGroup = Annotated[CliSegmenting, flatten_into_panel("Segmenting", position=2)]
ReadingGroup = Annotated[CliImageOptions, flatten_into_panel("Reading images", position=3)]
LabellingGroup = Annotated[CliLabelOptions, flatten_into_panel("Reading labels", position=4)]
ComputeGroup = Annotated[CliCompute, flatten_into_panel("Speed and memory", position=5)]
# The --paper.* options are many and rarely needed, so they get the last panel. The decorator is
# applied here so that the models do not import cyclopts.
Parameter(group=Group("Advanced: settings of --method paper", sort_key=99))(PaperSettings)

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
# A string, because a Path would drop the trailing slash that marks a directory.
OutputName = Annotated[str, Parameter(name=["--output", "-o"])]
Start = Annotated[
    Path | None,
    Parameter(name="--from", help="An existing model to continue training. This takes seconds."),
]
Overwrite = Annotated[
    bool, Parameter(negative=(), help="Replace results that mitoshot wrote earlier.")
]
Json = Annotated[bool, Parameter(negative=(), help="Print JSON.")]
Flag = Annotated[bool, Parameter(negative=())]
