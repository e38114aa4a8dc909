"""The objects of a connected component depend on that component alone."""

import pickle
import tempfile
from pathlib import Path

import cc3d
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mitoshot
from mitoshot.analysis.metrics import count_overlaps, match_objects
from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import SlicedArray, read_all
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.options import Compute
from mitoshot.postprocessing.instances import by_component, components
from mitoshot.postprocessing.instances.by_component import PlainMask, separate_components
from mitoshot.postprocessing.instances.component_geometry import measure_components
from tests.postprocessing.test_separation import compute_min_iou, make_balls


def separate_mask(runner, mask, voxel_size=(), discontinuities=()):
    source = PlainMask(SlicedArray(mask), VoxelSize(*voxel_size), frozenset(discontinuities))
    (objects,) = separate_components(runner, [source])
    ids = read_all(objects.ids)
    np.testing.assert_array_equal(ids > 0, mask > 0)
    np.testing.assert_array_equal(np.unique(ids[ids > 0]), np.arange(1, objects.count + 1))
    return ids


def assert_same_partition(first, second):
    overlaps = count_overlaps(first, second)
    assert len(overlaps.pixels) == len(set(overlaps.mask)) == len(set(overlaps.truth))


def make_chain(seed, depth):
    """Return touching balls whose saddles are close to the threshold of separation."""
    random = np.random.default_rng(seed)
    radius = random.uniform(5, 15)
    steps = random.normal(size=(4, 3)) * (0.3 * (depth > 1), 1, 1)
    steps *= radius * random.uniform(1.3, 1.9, (4, 1)) / np.linalg.norm(steps, axis=1)[:, None]
    centers = steps.cumsum(axis=0)
    centers += (depth // 2, radius, radius) - centers.min(axis=0)
    shape = (depth, *(centers.max(axis=0)[1:] + radius + 1).astype(int))
    return make_balls(shape, centers, radius) > 0


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    depth=st.sampled_from([1, 16]),
    voxel_size=st.sampled_from([(), (None, 5, 5), (10, 5, 5)]),
    offset=st.tuples(st.integers(0, 3), st.integers(0, 9), st.integers(0, 9)),
    neighbor_width=st.integers(2, 150),
)
def test_objects_are_independent_of_position_and_neighbors(
    seed, depth, voxel_size, offset, neighbor_width
):
    chain = make_chain(seed, depth)
    framed = np.pad(chain, list(zip(offset, (0, 150, 152), strict=True)))
    left = offset[2] + chain.shape[2] + 1
    framed[:, :150, left : left + neighbor_width] = True
    with tempfile.TemporaryDirectory() as path, open_runner(Path(path), Compute()) as runner:
        alone, in_frame = (separate_mask(runner, mask, voxel_size) for mask in (chain, framed))
    assert_same_partition(alone, in_frame[Box.of(chain.shape).move(offset).slices])


def test_measure_separates_small_objects_beside_large_ones():
    mask = make_balls((1, 260, 300), [(0, 130, 170)], 120) > 0
    mask |= make_balls(mask.shape, [(0, 12, 12), (0, 12, 27)], 8) > 0
    assert mitoshot.measure(mask[0, :30, :40]).count == 2
    assert mitoshot.measure(mask[0]).count == 3


@pytest.mark.parametrize("voxel_size", [(2, 1, 1), ()])
@pytest.mark.parametrize("second_center", [(14, 14, 36), (36, 14, 14)])
def test_touching_balls_are_separated(runner, voxel_size, second_center):
    truth = make_balls((26, 28, 50), [(14, 14, 14), second_center], 12, (2, 1, 1))
    assert compute_min_iou(separate_mask(runner, truth > 0, voxel_size), truth) > 0.9


def test_screening_does_not_change_objects(runner, sample, monkeypatch):
    mask = sample.mitochondria > 0
    screened = separate_mask(runner, mask, sample.voxel_size)
    assert screened.max() > cc3d.connected_components(mask, connectivity=6).max()
    assert match_objects(count_overlaps(screened, sample.mitochondria)).f1 > 0.9
    monkeypatch.setattr(by_component, "_batch_components", lambda components: [])
    np.testing.assert_array_equal(separate_mask(runner, mask, sample.voxel_size), screened)


def test_discontinuity_ends_objects_and_ids_read_in_any_box(runner):
    mask = np.repeat(make_balls((1, 30, 50), [(0, 14, 14), (0, 14, 33)], 10) > 0, 6, axis=0)
    source = PlainMask(SlicedArray(mask), VoxelSize(1, 1, 1), frozenset({2}))
    (objects,) = separate_components(runner, [source])
    box = Box((1, 5, 20), (4, 25, 40))
    assert objects.count == 4
    restored = pickle.loads(pickle.dumps(objects.ids))
    np.testing.assert_array_equal(restored.read(box), read_all(objects.ids)[box.slices])
    assert not separate_mask(runner, np.zeros((2, 5, 5), bool)).any()


def test_components_and_their_geometry_across_blocks(runner, monkeypatch):
    monkeypatch.setattr(components, "get_fragment_block_shape", lambda shape: (3, 5, 4))
    values = np.random.default_rng(0).integers(0, 3, (6, 9, 10), np.uint64) * np.uint64(2**40 + 1)
    (by_value,) = components.label_components(runner, [SlicedArray(values)], by_value=True)
    assert_same_partition(read_all(by_value), cc3d.connected_components(values, connectivity=6))

    labels = components.label_components(runner, [SlicedArray(values == values.max())])
    (geometry,), ids = measure_components(runner, labels), read_all(labels[0])
    for row in range(labels[0].count):
        voxels, padded = np.argwhere(ids == row + 1), np.pad(ids == row + 1, 1)
        run_counts = [np.diff(padded, axis=axis).sum() // 2 for axis in range(3)]
        expected = voxels.min(axis=0), voxels.max(axis=0) + 1, len(voxels), run_counts
        for column, value in zip(geometry, expected, strict=True):
            np.testing.assert_array_equal(column[row], value)


@pytest.mark.parametrize(("provenance", "is_cut"), [({}, True), ({"breaks": []}, False)])
def test_discontinuities_are_measured_unless_recorded(provenance, is_cut):
    plane = np.zeros((120, 120), bool)
    for top, left in ((10, 10), (20, 60), (60, 30), (75, 75)):
        plane[top : top + 20, left : left + 20] = True
    mask = np.stack([plane] * 3 + [np.roll(plane, 12, axis=1)] * 3)
    volume = Volume(
        "mask", SlicedArray(mask), VoxelSize(1, 1, 1), provenance={"kind": "mask", **provenance}
    )
    assert mitoshot.measure(Dataset((volume,))).objects["slices"].max() == (3 if is_cut else 6)
