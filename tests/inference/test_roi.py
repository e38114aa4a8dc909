import csv

import numpy as np
import pytest
from skimage.segmentation import find_boundaries

import mitoshot
from mitoshot import InputError, LabelOptions, Model, Segmenting, Training, segment
from mitoshot.core.box import Box
from mitoshot.core.options import Compute
from mitoshot.inference.roi import RoiSelection, open_roi
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.io.images import open_images
from mitoshot.training.labels import read_training_set
from tests.helpers import iou

ENDS = (0, 11)


@pytest.fixture(scope="module")
def roi_run(sample, sample_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rois")
    mitoshot.run(
        sample.image,
        None,
        directory,
        model=sample_model,
        nucleus_labels={z: sample.nucleus[z] for z in ENDS},
        cell_labels={z: sample.cells[z] for z in ENDS},
        training=Training(effort="low"),
    )
    return directory


def segment_with(sample, model, **options):
    return segment(sample.image, model, segmenting=Segmenting(**options)).mask


def test_masks_exclude_and_keep_exactly(sample, sample_model, sample_mask):
    left = np.zeros_like(sample.nucleus)
    left[:, :, :177] = True
    options = Segmenting(exclude=left, within=sample.cells, cell="central")
    result = segment(sample.image, sample_model, objects=True, segmenting=options)
    assert np.array_equal(result.mask, sample_mask * ~left * (sample.cells == 2))
    assert np.array_equal(result.objects > 0, result.mask > 0)


def test_one_flat_mask_serves_every_slice(sample, sample_model, sample_mask):
    region = sample.cells[0] == 1
    assert np.array_equal(segment_with(sample, sample_model, within=region), sample_mask * region)


def test_a_grey_image_is_no_mask(sample, sample_model):
    with pytest.raises(InputError, match=r"--(within|exclude) .* looks like an image"):
        segment_with(sample, sample_model, within=sample.image)


@pytest.mark.parametrize("source", ["ids", "plain", "model"])
@pytest.mark.parametrize(("cell", "cell_id"), [("central", 2), ("192,50", 1), ("3,192,350", 3)])
def test_one_of_three_abutting_cells(
    sample, sample_model, sample_mask, roi_run, source, cell, cell_id
):
    within = {
        "ids": sample.cells,
        "plain": (sample.cells > 0) & ~find_boundaries(sample.cells, mode="inner"),
        "model": roi_run / "cell.mitoshot",
    }
    mask = segment_with(sample, sample_model, within=within[source], cell=cell)
    assert iou(mask, sample_mask * (sample.cells == cell_id)) > 0.9


@pytest.mark.parametrize("structure", ["nucleus", "cell"])
def test_large_structures_are_learned_from_two_slices(sample, roi_run, structure):
    truth = sample.nucleus if structure == "nucleus" else sample.cells
    mask = segment(sample.image, Model.load(roi_run / f"{structure}.mitoshot")).mask
    assert iou(mask[1:-1], truth[1:-1]) >= 0.9


def test_the_run_summarises_each_cell(roi_run):
    with (roi_run / "objects.csv").open(encoding="utf-8-sig") as file:
        assert len({row["cell"] for row in csv.DictReader(file)}) == 3


def test_training_within_a_cell_ignores_its_neighbours(sample):
    dataset = open_images(sample.image)
    central = {z: (sample.mitochondria[z] > 0) & (sample.cells[z] == 2) for z in ENDS}
    roi = open_roi({z: sample.cells[z] for z in ENDS}, dataset, allow_missing=True)
    training_set = read_training_set(
        dataset, central, LabelOptions(), Compute(), rois=RoiSelection(within=roi, point=())
    )
    for z, example in zip(ENDS, training_set.examples, strict=True):
        assert np.array_equal(example.label_mask, sample.cells[z] == 2)


@pytest.mark.parametrize(
    ("cell", "within", "message"),
    [
        ("central", False, "not given"),
        ("middle", True, "--cell must be"),
        ("5,900,5", True, "outside"),
        ("0,0,0", True, "no cell at"),
    ],
)
def test_a_cell_that_cannot_be_chosen(sample, sample_model, cell, within, message):
    with pytest.raises(InputError, match=message):
        segment_with(sample, sample_model, within=sample.cells if within else None, cell=cell)


@pytest.mark.parametrize("point", [(5, 192, 50), (192, 50), ()])
def test_training_and_inference_select_the_same_cell(sample, runner, point):
    """The cells move along x, so that the point lies in another cell on the labelled slices."""
    cells = np.stack([np.roll(plane, 30 * (z - 5), 1) for z, plane in enumerate(sample.cells)])
    dataset = open_images(sample.image)
    rois = RoiSelection(within=open_roi(cells, dataset), point=point)
    labels = {z: sample.mitochondria[z] > 0 for z in ENDS}
    training_set = read_training_set(dataset, labels, LabelOptions(), Compute(), rois=rois)
    (region,) = rois.resolve(runner, compute_stack_statistics(runner, dataset.volumes), Compute())
    assert cells[0, 192, 50] != cells[5, 192, 50]
    for z, labels in zip(ENDS, training_set.labels, strict=True):
        assert np.array_equal(labels.label_mask, region.read(labels.box)[0])
        assert labels.label_mask.sum() == region.read(Box.of(cells.shape).plane(z)).sum()
