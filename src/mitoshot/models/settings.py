"""Training options. Importing them loads neither method."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from mitoshot.core.errors import InputError
from mitoshot.models.paper.settings import PaperSettings

MethodName = Literal["finetune", "paper"]
Structure = Literal["mitochondria", "nucleus", "cell"]
Effort = Literal["low", "normal", "high"]


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a model is trained.

    Parameters
    ----------
    method
        finetune is fast and accurate; paper is the pipeline of Dietlmeier et al. 2019.
    structure
        What the labels outline. Only the checks on them differ: cells may fill a slice, and a
        nucleus may stand alone in a corner.
    seed
        The same seed gives the same model on one machine.
    effort
        How long finetune trains. A model of high effort also segments much more slowly.
    scale
        Shrink the images by this factor. By default it follows from the labelled objects' size.
    validate
        With three or more fully labelled slices, also score each with a model that did not see its
        labels. This trains three more models.
    weights
        A directory with the pretrained weights, for machines with no network.
    paper
        The settings of --method paper.
    """

    method: MethodName = "finetune"
    structure: Structure = "mitochondria"
    seed: int = 0
    effort: Effort = "normal"
    scale: float | None = None
    validate: bool = False
    weights: Path | None = None
    paper: PaperSettings = field(default_factory=PaperSettings)

    def __post_init__(self) -> None:
        for name, kind in (("method", MethodName), ("structure", Structure), ("effort", Effort)):
            if (value := getattr(self, name)) not in get_args(kind):
                choices = ", ".join(get_args(kind))
                raise InputError(f"--{name} must be one of {choices}, not {value}.")
        if self.scale is not None and not 1 <= self.scale <= 64:
            raise InputError(f"--scale must be from 1 to 64, not {self.scale}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be from 0 to {2**31 - 1}, not {self.seed}.")
