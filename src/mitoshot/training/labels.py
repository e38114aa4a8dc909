"""Reading a training set from the user's labels, inside the cells that --within selects."""

from dataclasses import replace

from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.workspace import open_workspace
from mitoshot.core.dataset import Dataset
from mitoshot.core.options import Compute
from mitoshot.inference.roi import Roi, RoiSelection
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import LabelSource, LazyLabels, open_labels
from mitoshot.training.cell_region import CellRegion
from mitoshot.training.label_fit import check_label_fit
from mitoshot.training.training_set import TrainingSet, build_training_set

_NO_ROI = RoiSelection()


def read_training_set(
    dataset: Dataset,
    labels: LabelSource,
    labelling: LabelOptions,
    compute: Compute,
    structure: str = "mitochondria",
    rois: RoiSelection = _NO_ROI,
) -> TrainingSet:
    lazy_labels = open_training_labels(dataset, labels, labelling, structure)
    return load_training_set(lazy_labels, compute, rois)


def open_training_labels(
    dataset: Dataset, source: LabelSource, labelling: LabelOptions, structure: str
) -> LazyLabels:
    labels = open_labels(source, dataset, labelling, structure)
    if labelling.check_fit:
        check_label_fit(labels.slices, dataset)
    return labels


def load_training_set(
    labels: LazyLabels, compute: Compute, rois: RoiSelection, drawn_cells: Roi | None = None
) -> TrainingSet:
    """Labels count only inside `rois.within`. What `rois.exclude` covers stays background.

    With `drawn_cells`, they count inside the drawn cell that matches the one that `rois` selects.
    """
    dataset = labels.dataset
    if rois.within is None:
        return build_training_set(labels.load(), dataset)
    compute, rois = replace(compute, scheduler=None), replace(rois, exclude=None)
    with (
        open_workspace([]) as workspace,
        open_runner(workspace.scratch_directory, compute) as runner,
    ):
        regions = {
            id(volume): CellRegion(runner, compute, rois, drawn_cells, index, volume)
            for index, volume in enumerate(dataset.volumes)
        }
        for labelled in labels.slices:
            regions[id(labelled.volume)].check_selection(labelled)
        slices = labels.load([region.array for region in regions.values()])
    return build_training_set(slices, dataset)
