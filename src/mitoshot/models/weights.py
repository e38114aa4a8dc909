"""Pretrained ImageNet weights, at pinned revisions."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from mitoshot.core.arrays import Array
from mitoshot.core.errors import ModelError
from mitoshot.core.progress import log

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Pretrained:
    repository: str
    revision: str
    megabytes: int

    @property
    def name(self) -> str:
        return self.repository.split("/")[1]

    @property
    def advice(self) -> str:
        return (
            f"Download https://huggingface.co/{self.repository}/resolve/{self.revision}/{_FILE}, "
            f"save it in a directory as {self.name}.safetensors, and name that with --weights."
        )


RESNET18 = Pretrained("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", 47)
DINOV2 = Pretrained("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 88)
VGG16 = Pretrained("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", 553)


def load_weights(
    weights: Pretrained, directory: Path | None, prefixes: tuple[str, ...]
) -> dict[str, Array]:
    """The tensors whose names start with `prefixes`, from `directory` or else from the hub."""
    path = _download_file(weights) if directory is None else _find_file(weights, Path(directory))
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names if name.startswith(prefixes)}
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is damaged ({error}). {weights.advice}") from error
    if not all(any(name.startswith(prefix) for name in tensors) for prefix in prefixes):
        raise ModelError(f"{path} does not hold the weights of {weights.name}. {weights.advice}")
    return tensors


def _find_file(weights: Pretrained, directory: Path) -> Path:
    for name in (f"{weights.name}.safetensors", f"{weights.name}/{_FILE}", _FILE):
        if (directory / name).is_file():
            return directory / name
    raise ModelError(f"{directory} holds no weights for {weights.name}. {weights.advice}")


def _download_file(weights: Pretrained) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(weights.repository, _FILE, revision=weights.revision)
    if isinstance(cached, str):
        return Path(cached)
    log.info(f"Downloading {weights.repository} ({weights.megabytes} MB); this happens once.")
    try:
        return Path(hf_hub_download(weights.repository, _FILE, revision=weights.revision))
    except (PermissionError, NotADirectoryError) as error:
        raise ModelError(
            f"The pretrained weights cannot be saved in {error.filename}. Set HF_HOME to a "
            f"writable directory, or: {weights.advice}"
        ) from error
    except Exception as error:  # The hub's client raises its HTTP library's own errors too.
        raise ModelError(
            f"The pretrained weights could not be downloaded ({type(error).__name__}). "
            f"Connect to the network and try again, or use another machine: {weights.advice}"
        ) from error
