"""Converting the arguments of `run` to the `Settings` that a result stores."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from mitoshot.core.dataset import Dataset
from mitoshot.core.options import Precision
from mitoshot.inference.options import Segmenting
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.options import ImageOptions, parse_voxel_size
from mitoshot.models.settings import Training
from mitoshot.results.record import Settings, StoredLabelOptions, to_relative_path


def describe_input(source: Any, directory: Path) -> str | None:
    """Return the path of `source` relative to `directory`, or its type if it is in memory."""
    if isinstance(source, Dataset):
        source = source.source_path or source
    if isinstance(source, str | os.PathLike):
        return to_relative_path(os.fspath(source), directory)
    return None if source is None else f"<{type(source).__name__} from Python>"


def build_settings(
    directory: Path,
    inputs: dict[str, Any],
    *,
    training: Training,
    segmenting: Segmenting,
    labelling: LabelOptions,
    reading: ImageOptions,
    precision: Precision,
) -> Settings:
    """`inputs` maps the fields of `Settings` that name an input to their arguments."""
    if training.weights is not None:
        training = replace(training, weights=Path(to_relative_path(training.weights, directory)))
    if reading.voxel_size is not None and not isinstance(reading.voxel_size, str):
        reading = replace(reading, voxel_size=parse_voxel_size(reading.voxel_size))
    label_values = {field.name: getattr(labelling, field.name) for field in fields(labelling)}
    # Text that names no file holds coordinates, or is "all".
    if not isinstance(labelling.region, str) or Path(labelling.region).exists():
        label_values["region"] = describe_input(labelling.region, directory)
    return Settings(
        **{name: describe_input(source, directory) for name, source in inputs.items()},
        training=training,
        segmenting=replace(
            segmenting,
            exclude=describe_input(segmenting.exclude, directory),
            within=describe_input(segmenting.within, directory),
        ),
        labelling=StoredLabelOptions(**label_values),
        reading=reading,
        precision=precision,
    )
