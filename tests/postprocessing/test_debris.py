import tempfile
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import SlicedArray, read_all
from mitoshot.core.options import Compute
from mitoshot.postprocessing.debris import CORE_LEVEL, DebrisInput, remove_debris
from tests.helpers import disc

SHAPE = (64, 64)


def filter_mask(runner, probability, core_area=20, discontinuities=()):
    source = DebrisInput(SlicedArray(np.uint8(probability)), core_area, frozenset(discontinuities))
    return read_all(remove_debris(runner, [source])[0]) >= 128


def test_keeps_small_clear_object_and_removes_specks_and_faint_objects(runner):
    small, speck, faint = disc(SHAPE, (9, 9), 3), disc(SHAPE, (9, 40), 1), disc(SHAPE, (42, 30), 18)
    probability = (255 * (small | speck) + 170 * faint)[None]
    assert np.array_equal(filter_mask(runner, probability)[0], small)


def test_keeps_faint_tips_of_object_with_core(runner):
    stack = np.stack([disc(SHAPE, (32, 32), 1) * 140] * 40)
    assert not filter_mask(runner, stack).any()
    stack[0] = disc(SHAPE, (32, 32), 9) * 255
    assert np.array_equal(filter_mask(runner, stack), stack > 0)
    kept = filter_mask(runner, stack, discontinuities=[5]).any(axis=(1, 2))
    assert kept.tolist() == [True] * 5 + [False] * 35


def test_removes_voxel_that_touches_object_diagonally(runner):
    stack = np.zeros((2, *SHAPE))
    stack[0, 10:30, 10:30] = stack[1, 30, 30] = 255
    assert filter_mask(runner, stack).sum(axis=(1, 2)).tolist() == [400, 0]


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.tuples(st.integers(1, 9), *[st.integers(9, 50)] * 2))
def test_blocks_agree_with_whole_volume_reference(seed, block):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(9, 40, 50)), (1, 2, 2))
    probability = (noise / noise.std() * 80 + 50).clip(0, 255).astype(np.uint8)
    labels = ndimage.label(probability >= 128)[0]
    cores = np.stack([cv2.blur(plane, (3, 3)) for plane in probability]) >= CORE_LEVEL
    expected = np.isin(labels, labels[cores]) & (labels > 0)
    with (
        tempfile.TemporaryDirectory() as directory,
        open_runner(Path(directory), Compute(threads=1)) as runner,
        patch("mitoshot.postprocessing.debris.fit_block", return_value=block),
    ):
        assert np.array_equal(filter_mask(runner, probability, 9), expected)
