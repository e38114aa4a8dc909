import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mitoshot.core.arrays import SlicedArray, read_padded
from mitoshot.core.box import Box, choose_read_depth

SHAPES = st.tuples(*[st.integers(1, 12)] * 3)
OFFSETS = st.tuples(*[st.integers(-6, 6)] * 3)


@given(SHAPES, SHAPES)
def test_split_covers_every_voxel_once(shape, block):
    counts = np.zeros(shape, int)
    for box in Box.of(shape).split(block):
        counts[box.slices] += 1
    assert (counts == 1).all()


@given(st.integers(1, 40), st.integers(1, 50))
def test_read_depth_minimizes_chunk_reads(chunk_depth, max_depth):
    def count_chunks_per_slice(depth):
        reads = np.arange(depth * chunk_depth).reshape(chunk_depth, depth) // chunk_depth
        return sum(len(set(read)) for read in reads.tolist()) / reads.size

    read_depth = choose_read_depth(chunk_depth, max_depth)
    assert read_depth <= max_depth
    assert count_chunks_per_slice(read_depth) == min(
        map(count_chunks_per_slice, range(1, max_depth + 1))
    )


@given(SHAPES, OFFSETS, SHAPES)
def test_snap_returns_smallest_enclosing_grid_box(shape, offset, grid):
    box = Box.of(shape).move(offset)
    snapped = box.snap(grid)
    assert not (np.array(snapped) % grid).any()
    assert snapped.clip(box) == box
    assert (np.abs(np.array(snapped) - np.array(box)) < grid).all()


@given(SHAPES, st.tuples(*[st.integers(0, 4)] * 3))
def test_read_padded_pads_out_of_bounds(shape, halo):
    data = np.arange(np.prod(shape)).reshape(shape)
    padded = read_padded(SlicedArray(data), Box.of(shape).grow(halo), "edge")
    assert np.array_equal(padded, np.pad(data, [(h, h) for h in halo], "edge"))
