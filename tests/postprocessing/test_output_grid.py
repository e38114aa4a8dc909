import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mitoshot.core.arrays import ComputedArray, SlicedArray, read_all
from mitoshot.core.box import Box
from mitoshot.core.geometry import Geometry
from mitoshot.postprocessing.output_grid import OutputGrid
from tests.helpers import disc, iou

side_lengths = st.integers(1, 150)


def read_in_blocks(array, block):
    result = np.empty(array.shape, array.dtype)
    for box in Box.of(array.shape).split(block):
        result[box.slices] = array.read(box)
    return result


@given(
    st.tuples(st.floats(0.5, 5), st.floats(0.5, 5)), side_lengths, side_lengths, st.integers(17, 80)
)
def test_upsampling_is_independent_of_block_shape(scale, rows, columns, side):
    full_shape = (2, rows + 9, columns + 3)
    grid = OutputGrid(
        Geometry.at(scale, 2, 0), Box((0, 4, 3), (2, rows + 4, columns + 3)), full_shape
    )
    values = np.random.default_rng(rows).integers(0, 256, grid.shape, np.uint8)
    upsampled = grid.upsample(SlicedArray(values))
    expected = read_all(upsampled)
    assert np.array_equal(read_in_blocks(upsampled, (1, side, side + 5)), expected)
    assert not expected[:, :4].any()
    assert not expected[:, rows + 4 :].any()

    mask = ComputedArray(full_shape, np.dtype(bool), lambda box: upsampled.read(box) >= 128)
    ids = grid.upsample_ids(
        SlicedArray((values >= 128) * (values + np.uint32(70_000))), mask, 70_255
    )
    assert np.array_equal(read_in_blocks(ids, (1, side, side + 5)), read_all(ids))
    assert np.array_equal(read_all(ids) > 70_000, expected >= 128)


def test_area_fraction_and_upsampling_round_trip():
    mask = disc((101, 123), (47, 66), 22)[None]
    grid = OutputGrid(Geometry.at((2, 2.5), 2, 0), Box.of(mask.shape), mask.shape)
    values = grid.compute_area_fraction(SlicedArray(mask), Box.of(grid.shape))
    assert iou(read_all(grid.upsample(SlicedArray(values))) >= 128, mask) > 0.98
