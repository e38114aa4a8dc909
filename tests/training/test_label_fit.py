import re

import cv2
import numpy as np
import pytest
import tifffile

from mitoshot import ImageOptions, LabelError, LabelOptions, open_images
from mitoshot.training.labels import open_training_labels
from tests.helpers import cli


def check_fit(images, labels, structure="mitochondria", **options):
    dataset = open_images(images, ImageOptions(stack=not isinstance(images, list)))
    open_training_labels(dataset, labels, LabelOptions(**{"label": "ids"} | options), structure)


@pytest.mark.parametrize("structure", ["mitochondria", "cells", "nucleus"])
def test_accepts_labels_of_any_structure_and_contrast(sample, structure):
    ids = getattr(sample, structure)
    for images in (sample.image, ~sample.image):
        check_fit(images, {z: ids[z] for z in (0, 5, 11)}, structure.removesuffix("s"))


@pytest.mark.parametrize("operation", [cv2.dilate, cv2.erode])
def test_accepts_rough_outlines(sample, operation):
    mask = operation((sample.mitochondria[0] > 0).view(np.uint8), np.ones((11, 11), np.uint8))
    check_fit(sample.image, {0: mask})


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (np.flipud, "upside down"),
        (np.fliplr, "mirrored left to right"),
        (np.flip, "are rotated by 180°"),
        (np.transpose, "transposed .rows"),
        (np.rot90, "90° anticlockwise"),
        (lambda ids: np.rot90(ids, -1), "90° clockwise"),
        (lambda ids: np.flip(ids).T, "transposed and rotated"),
    ],
)
@pytest.mark.parametrize("region", [None, "20:300,90:384"])
def test_names_the_orientation(sample, transform, message, region):
    labels = {4: transform(sample.mitochondria[4, :, :384])}
    with pytest.raises(LabelError, match=f"slice 4 .*{message}"):
        check_fit(sample.image[:, :, :384], labels, region=region)


def test_names_the_orientation_of_cells(sample):
    with pytest.raises(LabelError, match="upside down"):
        check_fit(sample.image, {4: sample.cells[4, ::-1]}, "cell")


def test_names_the_shift(sample):
    with pytest.raises(LabelError, match="shifted by about 12 pixels down and 21 pixels left"):
        check_fit(sample.image, {4: np.roll(sample.mitochondria[4], (12, -21), (0, 1))})


def test_names_the_slice_when_numbers_are_off_by_one(sample):
    images, ids = sample.image[::2], sample.mitochondria[::2]
    with pytest.raises(LabelError, match=r"slice 2 belong to slice 1 \(1 earlier\).*--first-slice"):
        check_fit(images, {2: ids[1], 5: ids[4]})


def test_names_the_image_when_labels_are_swapped(sample):
    images, ids = (
        [item[0], item[5, ::-1], item[11, :, ::-1]] for item in (sample.image, sample.mitochondria)
    )
    with pytest.raises(LabelError, match=r"0000 belong to slice \S*0002"):
        check_fit(images, {0: ids[2], 1: ids[1], 2: ids[0]})


def test_rejects_labels_of_an_absent_image_unless_told_not_to(sample):
    labels = {0: np.roll(sample.mitochondria[0, ::-1], 150, axis=1)}
    with pytest.raises(LabelError, match=r"do not follow anything.*--no-check-fit"):
        check_fit(sample.image, labels)
    check_fit(sample.image, labels, check_fit=False)


def test_skips_scribbles(sample):
    scribbles = np.where(sample.mitochondria[0, ::-1], 1, 2)
    scribbles[np.arange(len(scribbles)) % 8 > 0] = 0
    check_fit(sample.image, {0: scribbles}, label=None, scribbles="1,2")


def test_run_stops_before_training(sample, tmp_path, capsys):
    cv2.imwrite(tmp_path / "0.png", np.uint8(255) * (sample.mitochondria[0, ::-1] > 0))
    tifffile.imwrite(tmp_path / "stack.tif", sample.image)
    arguments = tmp_path / "stack.tif", "--labels", tmp_path / "0.png", "-o", tmp_path / "out"
    status, _, messages = cli(capsys, "run", *arguments)
    assert status
    assert re.search(r"upside\s+down", messages)
    assert not (tmp_path / "out").exists()
