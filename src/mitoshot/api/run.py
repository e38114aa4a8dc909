"""`run`: the whole job, from labelled slices to a result directory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from math import prod
from pathlib import Path
from typing import Any

from mitoshot.analysis.measurements import Measurements
from mitoshot.api.command_line import command_line
from mitoshot.api.job_description import describe_job, select_paths
from mitoshot.api.segment import check_not_among_images
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.inference.confidence import compute_confidence
from mitoshot.inference.job import InferenceResult, Job
from mitoshot.inference.options import Segmenting
from mitoshot.inference.uncertainty import compute_uncertainty
from mitoshot.io.images import Source, open_images
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import LabelSource
from mitoshot.io.options import ImageOptions
from mitoshot.io.results import (
    ALL_ARRAY_NAMES,
    DIRECTORY_NAMES,
    MODEL_NAMES,
    RECORD_NAME,
    REPORT_NAMES,
    TIFF_NAMES,
    ZARR_NAMES,
)
from mitoshot.io.writing import write_dataset
from mitoshot.models.model import Model, ModelSource, to_model
from mitoshot.models.settings import Structure, Training
from mitoshot.reports.build import write_reports
from mitoshot.results.record import (
    FileRecord,
    ResultRecord,
    Settings,
    build_volume_records,
    compute_images_digest,
    write_record,
)
from mitoshot.results.regions import record_excluded_nodata, to_region_dataset
from mitoshot.results.settings import build_settings
from mitoshot.results.sources import attach_confidence, build_sources
from mitoshot.training.plan import TrainingPlan

# Above this many voxels, viewers need a multiscale pyramid.
_MAX_TIFF_VOXELS = 2**33
_LIBRARIES = ("mitoshot", "numpy", "onnxruntime", "torch")


@dataclass(frozen=True)
class Run:
    """The files that `run` wrote, and its model and measurements."""

    model: Model
    measurements: Measurements
    mask: Path
    objects: Path
    report: Path
    paths: tuple[Path, ...]


def run(
    images: Source,
    labels: LabelSource | None,
    output: Path | str,
    *,
    model: ModelSource | None = None,
    nucleus_labels: LabelSource | None = None,
    cell_labels: LabelSource | None = None,
    training: Training = Training(),
    segmenting: Segmenting = Segmenting(),
    labelling: LabelOptions = LabelOptions(),
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> Run:
    """Train, segment, separate, measure and report, into a result directory.

    Parameters
    ----------
    images : path, array or Dataset
        A file, a directory, a (z, y, x) or (y, x) array, or a list of separate images.
    labels : path, array, dict or None
        As for `train`, such as a dict of slice index to (y, x) mask. None if `model` is given.
    output : Path or str
        The result directory, which `open_result` reopens.
    model : Model or path, optional
        A trained model to use instead of training on `labels`.
    nucleus_labels, cell_labels : path, array or dict, optional
        Binary masks or ids. A model is trained on each, and used as `exclude` and as `within`.
    training, segmenting, labelling, reading, compute
        The groups of options.
    overwrite : bool
        Replace an earlier result, and discard the work of a different unfinished run.

    Returns
    -------
    Run
        The `model`, the `measurements`, the paths `mask`, `objects` and `report`, and the `paths`
        of all written files.

    Examples
    --------
    >>> finished = mitoshot.run(stack, labels, "out")
    >>> finished.objects.name, finished.report.exists()
    ('objects.tif', True)
    """
    if (labels is None) == (model is None):
        raise InputError("Give either --labels to train on, or a --model to use.")
    pretrained = [] if model is None else [to_model(model)]
    directory, dataset = Path(output), open_images(images, reading)
    job = Job.open(dataset, segmenting)
    roi_labels: dict[Structure, Any] = {"nucleus": nucleus_labels, "cell": cell_labels}
    plan = TrainingPlan(job, labels, roi_labels, labelling, training, compute)
    replace(job, rois=plan.rois).check(pretrained)

    paths = _choose_paths(directory, job, plan, compute)
    check_not_among_images(paths.values(), images)
    # A region is either the path of a mask or coordinates.
    region_files = [path for path in select_paths(labelling.region) if path.exists()]
    label_sources = (labels, *roi_labels.values(), *region_files)
    description = describe_job(
        {"images": [dataset], "labels": label_sources, "model": pretrained},
        segmenting,
        (training, labelling, reading, compute.precision),
    )
    settings = build_settings(
        directory,
        {"images": images, "labels": labels, "model": model}
        | {"nucleus_labels": nucleus_labels, "cell_labels": cell_labels},
        training=training,
        segmenting=segmenting,
        labelling=labelling,
        reading=reading,
        precision=compute.precision,
    )
    inputs = [*dataset.files, *select_paths(*label_sources, segmenting.exclude, segmenting.within)]
    outputs = tuple(paths.values())
    with (
        open_workspace(outputs, inputs=inputs, job=description, overwrite=overwrite) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        statistics = job.compute_statistics(runner, pretrained)
        staged = {role: workspace.get_staged_path(path) for role, path in paths.items()}

        def load_or_train(role: str, train: Callable[[], Model]) -> Model:
            """The model is staged at once, so that a resumed run does not train again."""
            if not staged[role].exists():
                train().save(staged[role])
            workspace.resumable = True
            return Model.load(staged[role])

        rois = job.rois
        for name in plan.roi_sets:
            roi = load_or_train(f"{name}_model", partial(plan.train_roi, name))
            rois = replace(rois, within=roi) if name == "cell" else replace(rois, exclude=roi)
        trained = load_or_train("model", lambda: pretrained[0] if pretrained else plan.train(rois))
        if not pretrained:
            job.check_images(runner, statistics, [trained])
        job = replace(job, rois=rois)
        inference = job.infer(runner, statistics, trained, compute, objects=True)
        measurements = _write_result(runner, staged, inference, settings)
    array_paths = (directory / name for names in ALL_ARRAY_NAMES for name in names)
    if stale := [path.name for path in array_paths if path.exists() and path not in outputs]:
        log.info(f"{' and '.join(stale)} in {directory} did not come from this run.")
    return Run(trained, measurements, paths["mask"], paths["objects"], paths["report"], outputs)


def _choose_paths(
    directory: Path, job: Job, plan: TrainingPlan, compute: Compute
) -> dict[str, Path]:
    """Return each role's path. The mask is first, so it appears last, once all else is there."""
    voxel_count = prod(job.images.volumes[0].shape)
    is_large = compute.scheduler is not None or voxel_count > _MAX_TIFF_VOXELS
    arrays = DIRECTORY_NAMES if job.images.separate else ZARR_NAMES if is_large else TIFF_NAMES
    names = {"mask": arrays.mask, "objects": arrays.objects}
    if plan.rois.within is not None:
        names["cells"] = arrays.cells
    exclude = plan.rois.exclude
    is_nucleus_model = isinstance(exclude, Model) and exclude.manifest.structure == "nucleus"
    if is_nucleus_model or "nucleus" in plan.roi_sets:
        names["nucleus"] = arrays.nucleus
    elif exclude is not None:
        names["excluded"] = arrays.excluded
    model_roles = ("model", *(f"{name}_model" for name in plan.roi_sets))
    names |= {role: name for role, name in MODEL_NAMES.items() if role in model_roles}
    names |= REPORT_NAMES | {"record": RECORD_NAME}
    return {role: directory / name for role, name in names.items()}


def _write_result(
    runner: Runner, paths: Mapping[str, Path], inference: InferenceResult, settings: Settings
) -> Measurements:
    objects, predictions = inference.get_dataset("ids"), inference.volumes
    cells = to_region_dataset(objects, [volume.cells for volume in predictions], "ids")
    excluded = to_region_dataset(objects, [volume.excluded for volume in predictions], "mask")
    write_dataset(paths["mask"], inference.get_dataset("mask"), runner, kind="mask")
    write_dataset(paths["objects"], objects, runner, kind="ids")
    if cells is not None:
        write_dataset(paths["cells"], cells, runner, kind="ids")
    if excluded is not None:
        write_dataset(paths.get("nucleus") or paths["excluded"], excluded, runner, kind="mask")
        statistics = [volume.statistics for volume in predictions]
        objects = record_excluded_nodata(runner, objects, statistics, excluded)

    files = {role: path for role, path in paths.items() if role != "record"}
    record = _build_record(runner, files, inference, objects, settings)
    sources = build_sources(
        objects,
        images=inference.images,
        cells=cells,
        nucleus=excluded if "nucleus" in paths else None,
        excluded=excluded,
    )
    record = record.with_confidence(compute_confidence(runner, predictions))
    sources = attach_confidence(sources, record)
    measurements = write_reports(runner, paths, record, sources)
    write_record(paths["record"], record.with_files(files))
    return measurements


def _build_record(
    runner: Runner,
    files: Mapping[str, Path],
    inference: InferenceResult,
    objects: Dataset,
    settings: Settings,
) -> ResultRecord:
    manifest = inference.model.manifest
    details = {"method": manifest.method, "working scale": manifest.scale, **manifest.recipe}
    return ResultRecord(
        command=_format_command(settings),
        versions={name: version(name) for name in _LIBRARIES},
        settings=settings,
        model_digest=inference.model.digest,
        model_details={name: str(value) for name, value in details.items()},
        validation=manifest.validation,
        notes=tuple(inference.notes),
        images_digest=compute_images_digest(inference.images),
        files={role: FileRecord(path.name) for role, path in files.items()},
        volumes=build_volume_records(objects, compute_uncertainty(runner, inference.volumes)),
    )


def _format_command(settings: Settings) -> str:
    options = {
        "--labels": settings.labels,
        "--model": settings.model,
        "-o": ".",
        "--nucleus-labels": settings.nucleus_labels,
        "--cell-labels": settings.cell_labels,
    }
    groups = settings.training, settings.segmenting, settings.labelling, settings.reading
    precision = Compute(precision=settings.precision)
    return command_line("run", settings.images, options, *groups, precision)
