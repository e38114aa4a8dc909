from dataclasses import replace

import numpy as np
import pytest

from mitoshot import Compute, LabelError, LabelOptions, Segmenting, Training, open_images
from mitoshot.inference.job import Job
from mitoshot.inference.roi import RoiSelection, open_roi
from mitoshot.training import plan
from mitoshot.training.labels import read_training_set
from tests.helpers import get_end_labels

CENTER = (192, 200)


def read_label_masks(sample, cells, point, labels=None):
    dataset = open_images(sample.image)
    rois = RoiSelection(within=open_roi(cells, dataset, allow_missing=True), point=point)
    labelling = LabelOptions(region="all")
    training_set = read_training_set(
        dataset, labels or get_end_labels(sample), labelling, Compute(), rois=rois
    )
    return stack_label_masks(training_set)


def stack_label_masks(training_set):
    masks = np.zeros(training_set.dataset.volumes[0].shape, bool)
    for labels in training_set.labels:
        masks[labels.box.slices] = labels.label_mask
    return masks[[0, 11]]


def test_cell_is_matched_between_masks_of_some_slices(sample):
    cells = {z: sample.cells[z] for z in (0, 11)}
    assert np.array_equal(read_label_masks(sample, cells, (0, *CENTER)), sample.cells[[0, 11]] == 2)


def test_only_cell_of_a_mask_needs_no_matching(sample):
    cells = {z: sample.cells[z] == 1 for z in (0, 11)}
    assert np.array_equal(read_label_masks(sample, cells, (5, *CENTER)), sample.cells[[0, 11]] == 1)


@pytest.mark.parametrize(("z", "shift"), [(5, 0), (0, 130)])
def test_rejects_a_cell_that_cannot_be_followed(sample, z, shift):
    cells = {0: sample.cells[0], 11: np.roll(sample.cells[11], shift, axis=1)}
    with pytest.raises(LabelError, match=f"--cell {z},192,200 cannot be followed"):
        read_label_masks(sample, cells, (z, *CENTER))


def test_rejects_labels_outside_the_cell_selected_in_2d(sample):
    cells = {z: sample.cells[z] for z in (0, 11)}
    labels = {z: (sample.mitochondria[z] > 0) & (cells[z] == i) for z, i in ((0, 2), (11, 1))}
    with pytest.raises(LabelError, match="slice 11 lie outside the cell"):
        read_label_masks(sample, cells, CENTER, labels)


def test_run_trains_in_the_drawn_cell_that_inference_follows(sample, monkeypatch):
    """The point is in cell 2 of the labelled slices, but in cell 1 of its own slice."""
    monkeypatch.setattr(plan, "train_and_validate", lambda training_set, *_: training_set)
    job = Job.open(open_images(sample.image), Segmenting(cell="5,192,200"))
    drawn = {"cell": {z: sample.cells[z] for z in (0, 11)}}
    training_plan = plan.TrainingPlan(
        job, get_end_labels(sample), drawn, LabelOptions(), Training(), Compute()
    )
    predicted = np.roll(sample.cells, 3, axis=2)
    predicted[5, *CENTER] = 1
    training_set = training_plan.train(replace(job.rois, within=open_roi(predicted, job.dataset)))
    assert np.array_equal(stack_label_masks(training_set), sample.cells[[0, 11]] == 1)
