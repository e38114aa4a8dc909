"""`report`: rebuild the tables, the overlay and the report of a result."""

import shutil
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from mitoshot.analysis.measurements import Measurements
from mitoshot.api.evaluate import (
    Evaluation,
    ScoredSlices,
    match_background,
    score_slices,
    select_scored_slices,
)
from mitoshot.api.job_description import select_paths
from mitoshot.blocks.runner import Runner, open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.atomic import write_whole
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import InputError, OutputError
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.io.images import Source
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.sources import LabelSource
from mitoshot.io.results import RECORD_NAME, REPORT_NAMES
from mitoshot.io.writing import write_dataset
from mitoshot.reports.build import write_reports
from mitoshot.reports.content import TruthScores
from mitoshot.results.record import ResultRecord, compute_images_digest, write_record
from mitoshot.results.result import Result, open_result
from mitoshot.results.settings import describe_input
from mitoshot.results.sources import attach_confidence, open_sources, resolve_objects


@dataclass(frozen=True)
class Report:
    """The measurements, the path of report.html, and the paths of all that `report` wrote.

    `evaluation` has the scores against the truth, if one was given.
    """

    measurements: Measurements
    report: Path
    paths: tuple[Path, ...]
    evaluation: Evaluation | None = None


def report(
    result: Path | str,
    *,
    truth: LabelSource | None = None,
    images: Source | None = None,
    labelling: LabelOptions = LabelOptions(),
    compute: Compute = Compute(),
) -> Report:
    """Measure a result again, and replace its tables, overlay and report.

    Objects or masks that another program has edited are measured as they are now. A stored
    column that cannot be measured again, such as one that you added, keeps its values for every
    unchanged object. If only the mask was edited, the objects are replaced to match it, and the
    previous ones are kept as a backup file.

    Parameters
    ----------
    result : Path or str
        A directory that `run` wrote.
    truth : path, array or dict, optional
        Labels, in any form that `train` takes. The report then shows the scores and errors of
        `evaluate`, on the slices that the model was not trained on.
    images : path, array or Dataset, optional
        The images of the run, if they have moved or were given as an array. Without any images,
        the stored intensities and thumbnails are reused.
    labelling : LabelOptions
        How to read `truth`.
    compute : Compute
        Threads and memory.

    Returns
    -------
    Report
        `measurements`, the path `report`, the `paths` of all written files, and the `evaluation`.

    Examples
    --------
    >>> count = mitoshot.run(stack, None, "out", model=model).measurements.count
    >>> rebuilt = mitoshot.report("out", images=stack)
    >>> rebuilt.report.name, rebuilt.measurements.count == count
    ('report.html', True)
    """
    opened = open_result(result, images=images)
    dataset = opened.find_images()
    slices = None
    if truth is not None:
        masks = opened.open_array(opened.current_role)
        slices = select_scored_slices(str(result), masks, truth, labelling)
    elif vars(labelling) != vars(LabelOptions()):
        raise InputError("The options for reading labels apply to --truth. Give it too.")
    record = _update_record(opened, dataset)
    if opened.current_role == "mask" or opened.is_changed("objects"):
        # The ids may have changed. Unchanged objects keep their confidence through the table.
        record = record.with_confidence([()] * len(record.volumes))
    paths = {role: Path(result).expanduser() / name for role, name in REPORT_NAMES.items()}
    record_path = paths["report"].with_name(RECORD_NAME)
    # A workspace refuses to replace a table with added columns. Here they are carried over, so
    # the tables are replaced separately.
    tables = {role: paths[role] for role in ("table", "summary")}
    outputs = [record_path, paths["overlay"], paths["report"]]
    objects_path = record_path.with_name(record.files["objects"].name)
    replaces_objects = opened.current_role == "mask"
    backup_path = None
    if replaces_objects:
        backup_path = _choose_backup_path(objects_path) if objects_path.exists() else None
        outputs += filter(None, (objects_path, backup_path))
    inputs = select_paths(opened.find_path(opened.current_role))
    with (
        open_workspace(outputs, inputs=inputs, overwrite=True) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        objects, notes = resolve_objects(runner, opened)
        staged = {role: workspace.get_staged_path(path) for role, path in paths.items()}
        staged |= {role: workspace.scratch_directory / path.name for role, path in tables.items()}
        if backup_path is not None:
            copy = shutil.copytree if objects_path.is_dir() else shutil.copyfile
            copy(objects_path, workspace.get_staged_path(backup_path))
            notes.append(f"The previous objects are in {backup_path.name}.")
        for note in notes:
            log.info("%s", note)
        if replaces_objects:
            staged["objects"] = workspace.get_staged_path(objects_path)
            write_dataset(staged["objects"], objects, runner, kind="ids")
            # The new hashes no longer show this edit, so the record keeps its notes.
            record = record.with_files({"mask": opened.directory / record.files["mask"].name})
            record, notes = replace(record, notes=(*record.notes, *notes)), []
        if dataset is None:
            notes.append("The images were not found. Intensities and thumbnails are stored ones.")
        evaluation = truth_scores = None
        if slices is not None:
            # The truth is read in this process, even if `compute` names a cluster.
            with open_runner(
                workspace.scratch_directory / "scores", replace(compute, scheduler=None)
            ) as local:
                evaluation, truth_scores = _score_objects(local, slices, objects, dataset)
        measurements = write_reports(
            runner,
            staged,
            replace(record, notes=(*record.notes, *notes)),
            attach_confidence(open_sources(opened, objects, dataset), record),
            previous=opened,
            truth_scores=truth_scores,
        )
        write_record(workspace.get_staged_path(record_path), record.with_files(staged))
        contents = {path: staged[role].read_bytes() for role, path in tables.items()}
    for path, content in contents.items():
        try:
            write_whole(path.resolve(), content)
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
    return Report(measurements, paths["report"], (*tables.values(), *outputs), evaluation)


def _score_objects(
    runner: Runner, slices: ScoredSlices, objects: Dataset, images: Dataset | None
) -> tuple[Evaluation, TruthScores]:
    background = match_background(images, objects)
    evaluation, figure = score_slices(runner, slices, objects, draw=True, images=background)
    if evaluation.measured_objects is not None:
        log.info("%s", evaluation.measured_objects.format_summary())
    indices = [pair.truth.slice_index for pair in slices.scored]
    return evaluation, TruthScores(
        evaluation.iou, evaluation.f1, evaluation.measured_objects, indices, figure
    )


def _update_record(result: Result, images: Dataset | None) -> ResultRecord:
    """Add the hashes that a migrated record lacks, and the new location of moved images."""
    record = result.record
    unhashed = {role: file for role, file in record.files.items() if file.sha256 is None}
    record = record.with_files({role: result.directory / f.name for role, f in unhashed.items()})
    if images is None or not images.files:
        return record
    if result.image_source is not None:
        location = describe_input(result.image_source, result.directory)
        record = replace(record, settings=replace(record.settings, images=location))
    return replace(record, images_digest=compute_images_digest(images))


def _choose_backup_path(path: Path) -> Path:
    stem, dot, suffixes = path.name.partition(".")
    candidates = (path.with_name(f"{stem}_backup_{n}{dot}{suffixes}") for n in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())
