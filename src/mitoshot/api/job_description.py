"""The description by which an interrupted job is recognised and resumed."""

import os
from collections.abc import Sequence
from dataclasses import astuple, is_dataclass, replace
from pathlib import Path
from typing import Any

from mitoshot.blocks.inputs import compute_signature
from mitoshot.core.dataset import Dataset
from mitoshot.inference.options import Segmenting
from mitoshot.models.model import Model


def select_paths(*sources: Any) -> list[Path]:
    """Return those of `sources` that are paths."""
    return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]


def _identify_input(source: Any) -> str | None:
    """Return a signature of an input, or None for an array in memory, which has none."""
    if isinstance(source, Dataset):
        geometry = [(volume.shape, volume.voxel_size, volume.region) for volume in source.volumes]
        return compute_signature(source.files, geometry) if source.files else None
    if isinstance(source, Model):
        return source.digest
    if source is None:
        return "none"
    return compute_signature(select_paths(source)) if select_paths(source) else None


def describe_job(
    inputs: dict[str, Sequence[Any]], segmenting: Segmenting, settings: Sequence[Any]
) -> dict[str, str] | None:
    """Return the `job` argument of `open_workspace`, or None if an input has no signature."""
    inputs = inputs | {"--exclude or --within": (segmenting.exclude, segmenting.within)}
    # Overriding a check changes no result, so a refused run resumes with its trained model.
    unchecked = replace(segmenting, invert=bool(segmenting.invert), check_images=False)
    settings = (replace(unchecked, exclude=None, within=None), *settings)
    signatures = {name: list(map(_identify_input, sources)) for name, sources in inputs.items()}
    if any(None in entries for entries in signatures.values()):
        return None
    # Class names are omitted because they differ between Python and the command line.
    values = [astuple(group) if is_dataclass(type(group)) else group for group in settings]
    return {name: repr(value) for name, value in (signatures | {"settings": values}).items()}
