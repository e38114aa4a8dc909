import logging
import re
from contextlib import nullcontext

import cv2
import numpy as np
import pytest

from benchmarks.common import LUCCHI, VNC, Protocol
from mitoshot.core.errors import LabelError
from mitoshot.io.images import open_images
from mitoshot.io.labels import label_slice
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import read_labels
from mitoshot.io.options import ImageOptions
from tests.helpers import get_end_labels
from tests.io.labels.drawing import draw_discs, tissue

SHAPE = (384, 384)
DISC_GRID = (
    draw_discs(
        [(row, column) for row in range(24, 384, 48) for column in range(24, 384, 48)], SHAPE
    )
    > 0
)


def keep_window(mask, window):
    kept = np.zeros_like(mask)
    kept[window] = mask[window]
    return kept


@pytest.mark.parametrize(
    "window", [np.s_[:144, :96], np.s_[192:], np.s_[:, :192], np.s_[96:288, 96:288]]
)
def test_rejects_partial_labels_and_suggests_valid_region(window, monkeypatch):
    monkeypatch.setattr(label_slice, "BAND_PIXELS", 20_000)
    dataset, mask = open_images(tissue(SHAPE)), keep_window(DISC_GRID, window)
    with pytest.raises(LabelError, match="--region") as caught:
        read_labels(mask, dataset)
    region = re.search(r"--region (\S+),", str(caught.value))[1]
    (labels,) = read_labels(mask, dataset, LabelOptions(region=region))
    assert labels.ids.sum() == mask.sum()
    assert labels.label_mask.sum() <= mask[window].size
    assert read_labels(mask, dataset, LabelOptions(region="all"))[0].label_mask.all()
    assert read_labels(mask, dataset, structure="nucleus")[0].label_mask.all()


@pytest.mark.parametrize("window", [np.s_[:], np.s_[:96, :96], np.s_[144:240, 144:288]])
def test_accepts_complete_slices_and_small_clusters(window):
    assert read_labels(keep_window(DISC_GRID, window), open_images(tissue(SHAPE)))[
        0
    ].label_mask.all()


@pytest.mark.parametrize("noise", [0, 4])
def test_padding_and_resin_need_no_labels(noise):
    image = tissue(SHAPE)
    image[:, 192:] = np.random.default_rng(0).normal(180, noise, (384, 192))
    assert read_labels(keep_window(DISC_GRID, np.s_[:, :192]), open_images(image))[
        0
    ].label_mask.all()


@pytest.mark.parametrize("protocol", [VNC, LUCCHI, Protocol("platelet", ("24", "50"))])
def test_accepts_complete_real_slices(real_data, protocol):
    for name in protocol.names:
        assert read_labels(protocol.mask(name), open_images(protocol.image(name)))[
            0
        ].label_mask.all()


@pytest.mark.parametrize("protocol", [VNC, LUCCHI])
def test_rejects_partly_labelled_real_slices(real_data, protocol):
    name = protocol.labelled[0]
    for window in (np.s_[:400, :512], np.s_[:, 512:], np.s_[:400]):
        with pytest.raises(LabelError, match="--region"):
            read_labels(keep_window(protocol.mask(name), window), open_images(protocol.image(name)))


def read_indices(labels, images, **options):
    slices = read_labels(labels, open_images(images), LabelOptions(**options))
    return [item.slice_index for item in slices]


def erase_objects(sample, z):
    """Return the stack with the mitochondria of slice `z` painted over."""
    images = sample.image.copy()
    mask = cv2.dilate((sample.mitochondria[z] > 0).view(np.uint8), np.ones((7, 7), np.uint8))
    images[z] = cv2.inpaint(images[z], mask, 3, cv2.INPAINT_TELEA)
    return images


def test_rejects_one_object_traced_through_a_label_volume(sample):
    labels = np.zeros(sample.image.shape, bool)
    labels[[0, 11]] = sample.mitochondria[[0, 11]] > 0
    areas = np.array([np.bincount(ids.ravel(), minlength=999) for ids in sample.mitochondria[3:9]])
    labels[3:9] = sample.mitochondria[3:9] == 1 + areas[:, 1:].min(axis=0).argmax()
    with pytest.raises(LabelError, match=r"Only some of the objects .* on slices 3 to 8,"):
        read_indices(labels, sample.image)
    assert read_indices(labels, sample.image, region="all") == [0, *range(3, 9), 11]


def test_accepts_a_slice_that_has_only_one_object(sample):
    images, ids = erase_objects(sample, 5), sample.mitochondria[5]
    mask = ids == 1 + np.bincount(ids.ravel())[1:].argmax()
    nearby = cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)) > 0
    images[5][nearby] = sample.image[5][nearby]
    assert read_indices(get_end_labels(sample) | {5: mask}, images) == [0, 5, 11]
    with pytest.raises(LabelError, match="on slice 5,"):
        read_indices(get_end_labels(sample) | {5: mask}, sample.image)


@pytest.mark.parametrize("is_stack", [True, False])
def test_drops_the_empty_masks_of_an_exported_sequence(sample, is_stack, caplog):
    caplog.set_level(logging.INFO, "mitoshot")
    masks = dict.fromkeys(range(12), np.zeros(sample.image.shape[1:], bool)) | get_end_labels(
        sample
    )
    dataset = open_images(list(sample.image), ImageOptions(stack=is_stack))
    assert [item.slice_index for item in read_labels(masks, dataset)] == [0, 11]
    assert re.search(r"Left out the empty masks of slices \S*1 to \S*10 ", caplog.text)
    assert len(read_labels(masks, dataset, LabelOptions(region="all"))) == 12


def test_keeps_an_empty_mask_only_if_its_slice_has_no_objects(sample):
    masks = get_end_labels(sample) | {5: np.zeros(sample.image.shape[1:], bool)}
    assert read_indices(masks, erase_objects(sample, 5)) == [0, 5, 11]
    assert read_indices(masks, sample.image) == [0, 11]


@pytest.mark.parametrize("has_objects", [True, False])
def test_clustered_labels_are_rejected_only_if_the_rest_has_objects(sample, has_objects):
    """Without objects, the other half is still textured tissue, with a nucleus."""
    images = np.hstack(
        [sample.image[0], (sample.image if has_objects else erase_objects(sample, 5))[5]]
    )
    mask = np.pad(sample.mitochondria[0] > 0, [(0, 0), (0, 400)])
    with pytest.raises(LabelError, match="all lie in one part") if has_objects else nullcontext():
        read_indices(mask, images)


def test_checks_a_window_of_a_large_slice(sample):
    image, mask = (np.tile(item[0], (4, 6)) for item in (sample.image, sample.mitochondria > 0))
    assert read_indices(mask, image) == [0]
    with pytest.raises(LabelError, match="all lie in one part"):
        read_indices(keep_window(mask, np.s_[:384, :800]), image)
