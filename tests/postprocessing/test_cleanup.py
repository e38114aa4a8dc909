import cc3d
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mitoshot.core.arrays import SlicedArray
from mitoshot.core.box import Box
from mitoshot.postprocessing.cleanup import Cleanup, compute_object_sizes
from tests.helpers import disc

CLEANUP = Cleanup(max_hole_area=30, closing_radius=2, extent=12)
SHAPE = (64, 64)


def clean_mask(mask, cleanup=CLEANUP, block=None):
    values = SlicedArray(np.reshape(mask, (-1, *mask.shape[-2:])) * np.uint8(255))
    result = np.zeros(values.shape, bool)
    for box in Box.of(values.shape).split(block or values.shape):
        result[box.slices] = cleanup.compute(values, box) >= 128
    return result.reshape(mask.shape)


def make_noisy_mask(seed, shape=(14, 70, 90)):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), (0.6, 2, 2))
    return field / field.std() + rng.normal(0, 0.25, shape) > 0.9


def test_fills_holes_and_concavities():
    square = np.zeros(SHAPE, bool)
    square[10:40, 10:40] = True
    damaged = square.copy()
    damaged[20:24, 20:24] = damaged[33:40, 30] = False
    cleaned = clean_mask(damaged)
    assert not (cleaned & ~square).any()
    assert cleaned[10:39, 10:40].all()


def test_preserves_large_hole():
    ring = disc(SHAPE, (32, 32), 20) & ~disc(SHAPE, (32, 32), 5)
    assert not clean_mask(ring)[disc(SHAPE, (32, 32), 4)].any()


@given(st.integers(0, 10**6))
def test_never_merges_objects(seed):
    mask = make_noisy_mask(seed)
    cleaned = clean_mask(mask, CLEANUP)
    assert (cleaned & ~mask).any()
    for connectivity in (6, 26):
        before = cc3d.connected_components(mask, connectivity=connectivity)
        after = cc3d.connected_components(cleaned, connectivity=connectivity)
        assert len(set(after[before > 0].tolist())) == before.max()


@given(
    st.integers(0, 10**6), st.tuples(st.integers(3, 9), st.integers(30, 60), st.integers(30, 60))
)
def test_result_is_independent_of_block_shape(seed, block):
    cleanup = Cleanup(max_hole_area=9, closing_radius=1, extent=4)
    mask = make_noisy_mask(seed)
    assert np.array_equal(clean_mask(mask, cleanup, block), clean_mask(mask, cleanup))


def test_thresholds_preserve_labelled_objects_and_holes():
    ids = disc((200, 200), (60, 60), 30) * 1 + disc((200, 200), (150, 150), 30) * 2
    uniform_sizes = compute_object_sizes([ids], 60)
    assert uniform_sizes.smallest_area > 300
    assert uniform_sizes.largest_hole > 300
    hole, small_object = disc((200, 200), (60, 60), 8), disc((200, 200), (20, 170), 6)
    varied_sizes = compute_object_sizes([ids * ~hole + small_object * 3], 60)
    assert varied_sizes.largest_hole < hole.sum()
    assert varied_sizes.smallest_area < small_object.sum()
