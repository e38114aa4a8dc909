"""Small images and labels with known contents."""

import cv2
import numpy as np
from PIL import Image

from mitoshot.io.images import open_images
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import read_labels
from mitoshot.io.options import ImageOptions

SHAPE = (96, 128)
CENTERS = ((20, 20), (24, 100), (70, 30), (72, 96))


def draw_discs(centers=CENTERS, shape=SHAPE, radius=11):
    """Return an image with a distinct id for each disc."""
    ids = np.zeros(shape, np.uint8)
    for object_id, (row, column) in enumerate(centers, 1):
        cv2.circle(ids, (int(column), int(row)), radius, object_id, -1)
    return ids


IDS = draw_discs()
OBJECTS = IDS > 0
MASK = OBJECTS.astype(np.uint8) * 255


def tissue(shape=SHAPE):
    noise = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    return (128 + 150 * cv2.GaussianBlur(noise, (0, 0), 3)).clip(0, 255).astype(np.uint8)


def make_stack(depth=6, shape=SHAPE):
    return open_images(np.stack([tissue(shape)] * depth), ImageOptions(axes="ZYX"))


def save(directory, files):
    directory.mkdir(exist_ok=True)
    for name, pixels in files.items():
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(
            directory / name
        )
    return directory


def read_single_slice(source, structure="mitochondria", **options):
    """Read `source` as the labels of a single image."""
    dataset = open_images(tissue())
    (labels,) = read_labels(source, dataset, LabelOptions(**options), structure=structure)
    return labels
