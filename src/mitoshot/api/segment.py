"""`segment`: apply a model to images."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.api.job_description import describe_job, select_paths
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.stage import fit_block
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.arrays import Array
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute
from mitoshot.inference.job import Job
from mitoshot.inference.options import Segmenting
from mitoshot.io.formats.registry import get_format
from mitoshot.io.images import Source, open_images
from mitoshot.io.options import ImageOptions
from mitoshot.io.raw_array import ResultKind
from mitoshot.io.writing import check_output, write_dataset
from mitoshot.models.model import ModelSource, to_model

Result = Path | Array | list[Array]
_TITLES = {"mask": "mask", "probability": "probabilities", "ids": "objects"}


@dataclass(frozen=True)
class Segmentation:
    """Each result is the path that it was written to, or else an array of the images' shape.

    Separate images give a list of arrays. What was not asked for is None.
    """

    mask: Result
    objects: Result | None = None
    probability: Result | None = None


def segment(
    images: Source,
    model: ModelSource,
    output: Path | str | None = None,
    *,
    objects: Path | str | bool = False,
    probability: Path | str | bool = False,
    segmenting: Segmenting = Segmenting(),
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> Segmentation:
    """Segment images with a trained model.

    Parameters
    ----------
    images
        A file, a directory, a (z, y, x) or (y, x) array, or a list of separate images.
    model
        A model, or the path of its file.
    output
        Where to write the mask (uint8, 0 and 255). By default it is returned as an array.
    objects, probability
        Where to write an id for each object, and the probabilities (uint8, 0 to 255). True
        returns an array instead.
    segmenting, reading, compute
        Groups of options.
    overwrite
        Replace finished results, and drop the work of a different unfinished run.

    Returns
    -------
    Segmentation
        `mask`, `objects` and `probability`, each a path, an array of the images' shape, a list of
        arrays for separate images, or None.

    Examples
    --------
    >>> mitoshot.segment(stack, model, objects=True).objects.shape
    (12, 384, 400)
    """
    loaded = to_model(model)
    dataset = open_images(images, reading)
    job = Job.open(dataset, segmenting)
    job.check([loaded])
    kinds, paths = resolve_outputs(dataset, output, objects, probability)
    check_not_among_images(paths.values(), images)
    if compute.scheduler is not None and not paths:
        raise InputError("A cluster needs an output path, on a disk that its workers share.")

    outputs = (kinds, {kind: path.resolve() for kind, path in paths.items()})
    description = describe_job(
        {"images": [dataset], "model": [loaded]}, segmenting, (reading, compute.precision, outputs)
    )
    inputs = [*dataset.files, *select_paths(model, segmenting.exclude, segmenting.within)]
    with (
        open_workspace(
            list(paths.values()), inputs=inputs, job=description, overwrite=overwrite
        ) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        statistics = job.compute_statistics(runner, [loaded])
        workspace.resumable = True
        results = job.infer(runner, statistics, loaded, compute, objects="ids" in kinds)
        results_by_kind: dict[ResultKind, Result] = {**paths}
        for kind in kinds:
            if kind in paths:
                write_dataset(
                    workspace.get_staged_path(paths[kind]),
                    results.get_dataset(kind),
                    runner,
                    kind=kind,
                )
            else:
                results_by_kind[kind] = _collect_arrays(
                    runner, results.get_dataset(kind), images, kind
                )
    return Segmentation(
        results_by_kind["mask"], results_by_kind.get("ids"), results_by_kind.get("probability")
    )


def resolve_outputs(
    dataset: Dataset,
    output: Path | str | None,
    objects: Path | str | bool,
    probability: Path | str | bool,
) -> tuple[list[ResultKind], dict[ResultKind, Path]]:
    """Return the requested kinds of result, and the checked paths of those to be written."""
    mask = True if output is None else output
    targets: dict[ResultKind, Any] = {"mask": mask, "ids": objects, "probability": probability}
    kinds = [kind for kind, target in targets.items() if target not in (False, None)]
    written = [kind for kind in kinds if targets[kind] is not True]
    for kind in written:
        check_output(targets[kind], dataset, kind=kind)
    return kinds, {kind: Path(targets[kind]) for kind in written}


def check_not_among_images(outputs: Iterable[Path], images: Source) -> None:
    directories = [path.resolve() for path in select_paths(images) if path.is_dir()]
    for output in outputs:
        if get_format(output) and output.resolve().parent in directories:
            raise InputError(
                f"{output} would be taken for one of the images beside it. Write it elsewhere."
            )


def _collect_arrays(
    runner: Runner, results: Dataset, images: Source, kind: ResultKind
) -> Array | list[Array]:
    arrays = [np.empty(volume.shape, volume.data.dtype) for volume in results.volumes]
    items = [
        (index, box)
        for index, array in enumerate(arrays)
        for box in Box.of(array.shape).split(
            fit_block(results.volumes[index].shape, 2**24, depth=4)
        )
    ]
    blocks = runner.stream(f"Collecting the {_TITLES[kind]}", partial(_read_block, results), items)
    for block, (index, box) in zip(blocks, items, strict=True):
        arrays[index][box.slices] = block
    if results.separate or (isinstance(images, list | tuple) and len(images) == 1):
        return [array[0] if len(array) == 1 else array for array in arrays]
    stacked = len(arrays[0]) > 1 or getattr(images, "shape", None) == arrays[0].shape
    return arrays[0] if stacked else arrays[0][0]


def _read_block(results: Dataset, item: tuple[int, Box]) -> Array:
    return results.volumes[item[0]].data.read(item[1])
