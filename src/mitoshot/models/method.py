"""What every method provides, and how one is found without importing the others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module

from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Compute
from mitoshot.models.manifest import NetworkDescription
from mitoshot.models.predictor import Predictor
from mitoshot.models.settings import MethodName


@dataclass(frozen=True)
class TrainingResult:
    """A trained network. `files` are archive entries: ONNX, safetensors or XGBoost's JSON."""

    network: NetworkDescription
    files: Mapping[str, bytes]


def get_loader(method: MethodName) -> Callable[[TrainingResult, Geometry, Compute], Predictor]:
    return import_module(f"mitoshot.models.{method}.inference").load_predictor
