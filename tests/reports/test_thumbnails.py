"""Thumbnails of slices: dtypes, tiling and outlines."""

import numpy as np
import pytest
from PIL import Image

from mitoshot.analysis.colors import PALETTE
from mitoshot.core.arrays import ComputedArray, SlicedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.reports.overlay import write_overlay
from mitoshot.reports.thumbnails import Thumbnail, render_thumbnails
from tests.analysis.shapes import PlainMapper


def render_arrays(image, ids, indices=(0,), max_side=100, block_bytes=2**30, **metadata):
    images = Dataset((Volume("s", SlicedArray(image), **metadata),))
    return list(
        render_thumbnails(PlainMapper(block_bytes), images, [SlicedArray(ids)], indices, max_side)
    )


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("u1", 100, 140), ("i2", -30_000, 30_000), (">u2", 0, 4000), ("f4", 0, 1e-9), ("f8", -5, 5)],
)
def test_contrast_is_stretched_for_each_dtype(dtype, low, high):
    image = np.broadcast_to(np.linspace(low, high, 100), (1, 100, 100)).astype(dtype)
    if image.dtype.kind == "f":
        image[0, 0, :2] = np.nan, np.inf
    (thumbnail,) = render_arrays(image, np.zeros(image.shape, bool))
    assert thumbnail.image[50, [0, 50, 99]] == pytest.approx([0, 128, 255], abs=6)


def test_tiled_thumbnail_equals_untiled():
    random = np.random.default_rng(0)
    image, ids = random.integers(0, 256, (2, 6, 300, 420), np.uint8)
    whole, tiled = (
        render_arrays(image, ids, (0, 2, 5), block_bytes=n) for n in (2**30, 32 * 70**2)
    )
    for first, second in zip(whole, tiled, strict=True):
        np.testing.assert_array_equal(first, second)


def test_large_image_is_read_in_bounded_tiles():
    sizes = []

    def read(box):
        sizes.append(np.prod(box.shape))
        return np.full(box.shape, box.start[2] >= 4000, np.uint8)

    lazy = ComputedArray((1, 6000, 8000), np.dtype(np.uint8), read)
    mapper = PlainMapper(32 * 1000**2)
    mapper.stream = lambda title, function, items: map(function, items)
    (thumbnail,) = render_thumbnails(mapper, Dataset((Volume("s", lazy),)), [lazy], [0], 200)
    assert max(sizes) <= 1000**2
    assert thumbnail.ids.shape == (150, 200)
    assert thumbnail.ids.mean(axis=0).tolist() == [0] * 100 + [1] * 100


def test_valid_region_keeps_physical_aspect_ratio():
    image = np.zeros((1, 120, 100), np.uint8)
    metadata = {"region": Box.of((1, 100, 100)), "voxel_size": VoxelSize(None, 5, 10)}
    assert render_arrays(image, image, **metadata)[0].image.shape == (50, 100)


def test_touching_objects_get_an_outline_each():
    ids = np.array([[0] + [1] * 6 + [2] * 5 + [0]] * 3)
    outlines = Thumbnail(ids, ids).compute_outlines()
    assert outlines[1].tolist() == [0, 2, 2, 0, 0, 2, 2, 3, 3, 0, 3, 3, 0]


def test_overlay_shows_slices_from_first_to_last(tmp_path):
    ids = np.zeros((7, 40, 40), np.uint8)
    ids[:, 10:20, 10:20] = np.arange(1, 8)[:, None, None]
    images = Dataset((Volume("s", SlicedArray(ids)),))
    write_overlay(tmp_path / "o.png", images, [SlicedArray(ids)], PlainMapper())
    rows = np.array_split(np.asarray(Image.open(tmp_path / "o.png")), 2)
    quarters = [quarter for row in rows for quarter in np.array_split(row, 2, axis=1)]
    drawn_ids = [
        [n for n in range(1, 8) if (panel == PALETTE[n]).all(axis=2).any()] for panel in quarters
    ]
    assert drawn_ids == [[1], [3], [5], [7]]
