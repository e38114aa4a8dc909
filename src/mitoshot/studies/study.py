"""`study`: one of the paper's experiments, on any labelled images."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import get_args

from mitoshot.analysis.table import write_table
from mitoshot.api.job_description import select_paths
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.errors import InputError, LabelError
from mitoshot.core.options import Compute
from mitoshot.io.images import Source, open_images
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import LabelSource, read_labels
from mitoshot.io.options import ImageOptions
from mitoshot.models.settings import Training
from mitoshot.studies.context import Row, StudyContext, isolate_slice
from mitoshot.studies.figures import get_column
from mitoshot.studies.options import StudyKind, StudyOptions


def study(
    kind: StudyKind,
    images: Source,
    truth: LabelSource,
    output: Path | str,
    *,
    options: StudyOptions = StudyOptions(),
    training: Training = Training(),
    labelling: LabelOptions = LabelOptions(),
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> list[Row]:
    """Run one of the paper's experiments, and return the rows of its table.

    No slice that a model was trained on is scored.

    Parameters
    ----------
    kind
        "splits", "curve", "panels" and "oneshot" study the method in `training`. "sparsity" and
        "grid" study the paper's method, and "ablation" both methods.
    images
        A file, a directory, a (z, y, x) array, or a list of separate images.
    truth
        Masks for some or all of the slices, in any form that `train` accepts except scribbles.
    output
        The directory in which to write KIND.csv and KIND.png.
    options
        The numbers of training and scored slices, and the values that each kind varies.
    training
        How the models are trained.
    labelling
        How `truth` is read.
    reading
        How `images` is read.
    compute
        Threads, memory limit and device. A study never uses `scheduler`.
    overwrite
        Replace an earlier table and figure of this kind in `output`.

    Returns
    -------
    list of dict
        The rows of KIND.csv, each a mapping from column name to value.

    Examples
    --------
    >>> options = mitoshot.StudyOptions(patch_counts=(2,), score_slices=1)
    >>> masks = dict(enumerate(truth > 0))
    >>> (row,) = mitoshot.study("curve", stack, masks, "studies", options=options)
    >>> list(row)
    ['patches', 'accuracy', 'precision', 'recall', 'f1', 'iou']
    """
    if kind not in get_args(StudyKind):
        raise InputError(f"There is no study {kind}. Choose from {', '.join(get_args(StudyKind))}.")
    dataset = open_images(images, reading)
    labels = read_labels(truth, dataset, labelling, structure=training.structure)
    if any(slice_labels.scribbled for slice_labels in labels):
        raise LabelError("A study needs complete masks as its truth, not scribbles.")
    context = StudyContext(
        list(map(isolate_slice, labels)), options, training, replace(compute, scheduler=None)
    )
    table_path, figure_path = (Path(output) / f"{kind}{suffix}" for suffix in (".csv", ".png"))
    inputs = [*dataset.files, *select_paths(images, truth)]
    with open_workspace([table_path, figure_path], inputs=inputs, overwrite=overwrite) as workspace:
        rows, figure = import_module(f"mitoshot.studies.{kind}").run_study(context)
        write_table(
            workspace.get_staged_path(table_path),
            {name: get_column(rows, name) for name in rows[0]},
        )
        figure.savefig(workspace.get_staged_path(figure_path))
    return rows
