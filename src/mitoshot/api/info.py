"""`info`: describe images, a model or a result."""

import json
from dataclasses import asdict
from typing import Any

from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.progress import log
from mitoshot.io.calibration import describe_implausible_size
from mitoshot.io.images import Source, open_images
from mitoshot.io.options import ImageOptions
from mitoshot.models.model import ModelSource, is_model, to_model
from mitoshot.results.result import is_result, open_result


def info(source: Source | ModelSource, *, reading: ImageOptions = ImageOptions()) -> dict[str, Any]:
    """Describe images, a model or a result directory.

    Parameters
    ----------
    source : path, array, Dataset or Model
        What to describe.
    reading : ImageOptions
        How to read images.

    Returns
    -------
    dict
        JSON values. A model gives its manifest. A stack or an image gives `shape` and
        `voxel_size_nm` as (z, y, x), `dtype`, and `region`, the rows and columns in use. Separate
        images give a list of those under `images`. A result gives the description of its mask,
        and its `command`, `settings`, `notes` and `changed_files`.

    Examples
    --------
    >>> mitoshot.info(stack)["shape"]
    [12, 384, 400]
    """
    value: Any = source
    if is_model(value):
        return json.loads(to_model(value).manifest.to_json())
    if not is_result(value):
        return _describe_dataset(open_images(value, reading))
    result = open_result(value)
    masks = result.open_array("mask" if result.find_path("mask") else "objects", reading)
    return _describe_dataset(masks) | {
        "command": result.record.command,
        "settings": json.loads(json.dumps(asdict(result.settings), default=str)),
        "notes": list(result.notes),
        "changed_files": list(result.changed_files),
    }


def _describe_dataset(dataset: Dataset) -> dict[str, Any]:
    if message := next(filter(None, map(describe_implausible_size, dataset.volumes)), None):
        log.warning(message)
    if dataset.separate:
        return {"layout": dataset.layout, "images": list(map(_describe_volume, dataset.volumes))}
    return {"layout": dataset.layout, **_describe_volume(dataset.volumes[0])}


def _describe_volume(volume: Volume) -> dict[str, Any]:
    (_, top, left), (_, bottom, right) = volume.valid_box
    return {
        "name": volume.name,
        "shape": list(volume.shape),
        "dtype": volume.data.dtype.name,
        "voxel_size_nm": list(volume.voxel_size),
        "region": f"{top}:{bottom},{left}:{right}",
        **{key: value for key, value in volume.provenance.items() if key in ("kind", "model")},
    }
