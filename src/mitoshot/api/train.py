"""`train`: from labelled slices to a model."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from mitoshot.api.job_description import select_paths
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.options import Compute
from mitoshot.inference.options import parse_cell
from mitoshot.inference.roi import RoiSelection, open_roi
from mitoshot.io.directory import list_images
from mitoshot.io.images import Source, open_images
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import LabelSource
from mitoshot.io.options import ImageOptions
from mitoshot.models.model import Model, ModelSource, to_model
from mitoshot.models.settings import Structure, Training
from mitoshot.training.cross_validation import train_and_validate
from mitoshot.training.labels import read_training_set
from mitoshot.training.plan import check_trainable


def train(
    images: Source,
    labels: LabelSource,
    output: Path | str | None = None,
    *,
    training: Training = Training(),
    start: ModelSource | None = None,
    within: Any = None,
    cell: str = "all",
    labelling: LabelOptions = LabelOptions(),
    reading: ImageOptions = ImageOptions(),
    compute: Compute = Compute(),
    overwrite: bool = False,
) -> Model:
    """Train a model on the labelled slices of `images`.

    Parameters
    ----------
    images
        A file, a directory, a (z, y, x) or (y, x) array, or a list of separate images.
    labels
        A directory of masks named as their slices, a (z, y, x) label volume, or a dict from slice
        index to a (y, x) array.
    output
        The path to save the model at, if any.
    training, labelling, reading, compute
        Groups of options.
    start
        An earlier model to continue from, which takes only seconds. The new model keeps its
        structure.
    within, cell
        A model or mask of the cells in which the labels are complete, and which of them: all,
        central, or the one at Z,Y,X or Y,X.
    overwrite
        Replace a model that exists at `output`.

    Returns
    -------
    Model
        The trained model.

    Examples
    --------
    >>> mitoshot.train(stack, labels, training=mitoshot.Training(effort="low"))
    Model(finetune, 2 labelled slices)
    """
    earlier = None if start is None else to_model(start)
    if earlier and training.structure == Training().structure:
        training = replace(training, structure=cast(Structure, earlier.manifest.structure))
    dataset = open_images(images, reading)
    cells = open_roi(within, dataset, allow_missing=True, first_slice=labelling.first_slice)
    rois = RoiSelection(within=cells, point=parse_cell(cell))
    rois.check_point(dataset)
    training_set = read_training_set(dataset, labels, labelling, compute, training.structure, rois)
    check_trainable(training_set, training, earlier)
    inputs = [*dataset.files, *select_paths(within)]
    for path in select_paths(labels):
        inputs += list_images(path) if path.is_dir() else [path]
    with open_workspace(select_paths(output), inputs=inputs, overwrite=overwrite) as workspace:
        model = train_and_validate(training_set, training, compute, start=earlier)
        if output is not None:
            model.save(workspace.get_staged_path(output))
    return model
