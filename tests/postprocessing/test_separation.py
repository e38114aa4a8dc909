import pickle
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import ComputedArray, SlicedArray, read_all
from mitoshot.core.options import Compute
from mitoshot.postprocessing.instances.separation import (
    SeparationInput,
    estimate_typical_width,
    separate_objects,
)
from mitoshot.samples.synthetic import generate


def make_input(mask, width, *, boundary=None, contact=None, spacing=(1, 1, 1), discontinuities=()):
    return SeparationInput(
        mask=SlicedArray(mask),
        boundary=None if boundary is None else SlicedArray(boundary),
        contact=None if contact is None else SlicedArray(contact),
        spacing=spacing,
        width=width,
        discontinuities=frozenset(discontinuities),
    )


def separate_mask(runner, mask, width, **options):
    (objects,) = separate_objects(runner, [make_input(mask, width, **options)])
    ids = read_all(objects.ids)
    assert ids.dtype == np.uint32
    np.testing.assert_array_equal(ids > 0, mask > 0)
    np.testing.assert_array_equal(np.unique(ids[ids > 0]), np.arange(1, objects.count + 1))
    return ids


def make_balls(shape, centers, radius, spacing=(1, 1, 1)):
    """Return the ids of balls; a voxel in an overlap belongs to the nearest centre."""
    points = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.stack([np.linalg.norm(points - center, axis=-1) for center in centers])
    return (distances.argmin(axis=0) + 1) * (distances.min(axis=0) < radius)


def compute_boundary(ids):
    """Return the in-plane boundary band of each object, like the network's training target."""
    band = ndimage.maximum_filter(ids, (1, 3, 3)) != ndimage.minimum_filter(ids, (1, 3, 3))
    return ndimage.gaussian_filter(band * np.uint8(255), (0, 0.6, 0.6))


def compute_min_iou(ids, truth):
    ious = []
    for object_id in np.unique(truth[truth > 0]):
        expected = truth == object_id
        actual = ids == np.bincount(ids[expected]).argmax()
        ious.append((expected & actual).sum() / (expected | actual).sum())
    return min(ious)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 1, 1), (0.25, 1, 1)])
@pytest.mark.parametrize("second_center", [(12, 12, 30), (30, 12, 12), (22, 23, 22)])
def test_separates_touching_balls(runner, spacing, second_center):
    truth = make_balls((int(44 / spacing[0]), 36, 44), [(12, 12, 12), second_center], 10, spacing)
    assert ndimage.label(truth)[1] == 1
    assert compute_min_iou(separate_mask(runner, truth > 0, 20, spacing=spacing), truth) > 0.9


@pytest.mark.parametrize("radius", [8, 20, 150])
def test_separates_touching_discs_of_any_radius(runner, radius):
    centers = [(0, 1.2 * radius, x * radius) for x in (1.2, 3, 4.8)]
    truth = make_balls((1, int(2.4 * radius), 6 * radius), centers, radius)
    assert compute_min_iou(separate_mask(runner, truth > 0, 2 * radius), truth) > 0.9


def test_separates_parallel_tubes(runner):
    truth = make_balls((1, 24, 44), [(0, 12, 12), (0, 12, 30)], 10).repeat(100, axis=0)
    assert compute_min_iou(separate_mask(runner, truth > 0, 20), truth) > 0.9


@pytest.mark.parametrize("has_boundary", [False, True])
def test_does_not_split_branches_or_constrictions(runner, has_boundary):
    shape = (14, 50, 70)
    trunk = [(7, 8, x) for x in range(8, 62, 2)]
    branch = [(7, y, 20) for y in range(8, 42, 2)]
    mask = make_balls(shape, [*trunk, *branch, (7, 40, 55)], 5) > 0
    mask |= make_balls(shape, [(7, y, 55) for y in range(8, 40)], 1.6) > 0
    boundary = compute_boundary(mask) if has_boundary else None
    assert separate_mask(runner, mask, 10, boundary=boundary).max() == 1


def test_small_objects_get_distinct_ids(runner):
    mask = make_balls((12, 30, 30), [(6, 8, 8)], 6) > 0
    mask[3, 20, 20] = mask[5:7, 25, 9] = True
    assert separate_mask(runner, mask, 12).max() == 3


@pytest.mark.parametrize("z_step", [0.25, 1, 2.5])
def test_boundary_separates_objects_despite_missing_slice(runner, z_step):
    truth = make_balls((1, 14, 24), [(0, 7, 8), (0, 7, 15)], 6).repeat(9, axis=0)
    boundary = compute_boundary(truth)
    boundary[4] = compute_boundary(truth > 0)[4]
    spacing = (z_step, 1, 1)
    assert separate_mask(runner, truth > 0, 10, spacing=spacing).max() == 1
    assert (
        compute_min_iou(
            separate_mask(runner, truth > 0, 10, boundary=boundary, spacing=spacing), truth
        )
        > 0.8
    )


def test_boundary_inside_one_object_splits_only_with_predicted_contact(runner):
    truth = np.zeros((1, 30, 60), int)
    truth[:, 8:22, 5:30], truth[:, 8:22, 30:55] = 1, 2
    boundary, contact = compute_boundary(truth), np.zeros(truth.shape, np.uint8)
    assert separate_mask(runner, truth > 0, 20, boundary=boundary).max() == 2
    assert separate_mask(runner, truth > 0, 20, boundary=boundary, contact=contact).max() == 1
    contact[:, 8:22, 29:31] = 255
    ids = separate_mask(runner, truth > 0, 20, boundary=boundary, contact=contact)
    assert compute_min_iou(ids, truth) > 0.9


def test_separates_along_z_without_boundary(runner):
    truth = make_balls((22, 14, 14), [(6, 7, 7), (15, 7, 7)], 5.2)
    assert (
        compute_min_iou(
            separate_mask(runner, truth > 0, 10, boundary=compute_boundary(truth)), truth
        )
        > 0.85
    )


@pytest.mark.parametrize("depth", [1, 30])
def test_separates_densely_packed_objects(runner, depth):
    lattice = np.argwhere(np.ones((max(depth // 10, 1), 4, 4))) * 10 + 5
    centers = (lattice + np.random.default_rng(0).uniform(-2, 2, lattice.shape)) * (depth > 1, 1, 1)
    truth = make_balls((depth, 40, 40), centers, 7)
    # Contacts along z have no in-plane boundary, so an empty slice separates the layers.
    truth[9::10] = 0
    for z, plane in enumerate(truth):
        plane[(plane - 1) // 16 != z // 10] = 0
    ids = separate_mask(runner, truth > 0, 10, boundary=compute_boundary(truth))
    assert ids.max() == len(centers)
    assert compute_min_iou(ids, truth) > 0.7


def test_separates_adjacent_cells_despite_boundary_gap(runner):
    cells = generate((4, 256, 256)).cells
    boundary = compute_boundary(cells)
    boundary[:, 100:112, 30:-30] = 0
    ids = separate_mask(runner, cells > 0, 75, boundary=boundary, spacing=(2.5, 1, 1))
    assert ids.max() == 3
    assert compute_min_iou(ids, cells) > 0.95


def test_does_not_merge_across_z_discontinuity(runner):
    mask = make_balls((1, 12, 12), [(0, 6, 6)], 5).repeat(9, axis=0)
    ids = separate_mask(runner, mask, 10, discontinuities=[0, 3, 4])
    assert ids[:, 6, 6].tolist() == [1, 1, 1, 2, 3, 3, 3, 3, 3]


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 30, 40), (40, 30, 1), (35, 20, 20)])
@pytest.mark.parametrize("value", [0, 255])
def test_empty_and_full_masks(runner, shape, value):
    assert separate_mask(runner, np.full(shape, value, np.uint8), 10).max() == bool(value)


@settings(max_examples=10)
@given(block=st.tuples(*[st.integers(9, 30)] * 3), has_boundary=st.booleans())
def test_block_faces_do_not_split_or_merge_objects(block, has_boundary):
    truth = make_balls((24, 26, 36), [(8, 8, 8), (8, 8, 20), (15, 17, 24)], 7)
    with (
        tempfile.TemporaryDirectory() as directory,
        open_runner(Path(directory), Compute(threads=1)) as runner,
        patch(
            "mitoshot.postprocessing.instances.separation.get_fragment_block_shape",
            return_value=block,
        ),
        patch("mitoshot.postprocessing.instances.distance_map.fit_block", return_value=block[::-1]),
    ):
        ids = separate_mask(
            runner, truth > 0, 14, boundary=compute_boundary(truth) if has_boundary else None
        )
    assert ids.max() == 3
    assert compute_min_iou(ids, truth) > 0.9


def test_ids_are_deterministic_and_pickle_is_small(tmp_path):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(70, 60, 60)), 3)
    sources = [make_input(noise[:1] > 0, 8), make_input(noise > noise.std() / 2, 8)]
    with open_runner(tmp_path / "a", Compute(threads=3)) as runner:
        pickled = pickle.dumps(separate_objects(runner, sources)[1].ids)
    with open_runner(tmp_path / "b", Compute(threads=1, memory="300MiB")) as runner:
        (reference,) = separate_objects(runner, sources[1:])
    assert len(pickled) < 2000
    np.testing.assert_array_equal(read_all(pickle.loads(pickled)), read_all(reference.ids))


def test_ids_above_65535_do_not_overflow(runner):
    mask = np.zeros((2, 400, 400), bool)
    mask[:, ::2, ::2] = True
    assert separate_mask(runner, mask, 4, discontinuities=[1]).max() == 80_000


def test_worker_processes_give_the_same_ids(runner, tmp_path):
    distributed = pytest.importorskip("distributed")
    truth = generate((6, 256, 256)).mitochondria
    options = {"boundary": compute_boundary(truth), "spacing": (2.5, 1, 1), "discontinuities": [4]}
    with (
        distributed.Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client,
        open_runner(tmp_path / "cluster", Compute(scheduler=client)) as cluster,
    ):
        ids = separate_mask(cluster, truth > 0, 28, **options)
    np.testing.assert_array_equal(ids, separate_mask(runner, truth > 0, 28, **options))


def test_resumed_run_does_not_read_mask(tmp_path):
    mask = make_balls((20, 20, 40), [(10, 10, 10), (10, 10, 26)], 9) > 0
    with open_runner(tmp_path, Compute(threads=2)) as runner:
        first = separate_mask(runner, mask, 18)
    with open_runner(tmp_path, Compute(threads=1)) as runner:
        unreadable = replace(make_input(mask, 18), mask=ComputedArray(mask.shape, mask.dtype, None))
        np.testing.assert_array_equal(
            read_all(separate_objects(runner, [unreadable])[0].ids), first
        )


def test_does_not_split_real_mitochondria(runner, real_data):
    truth = np.asarray(nibabel.load(real_data / "urocell-instances/fib1-3-3-0.nii.gz").dataobj)
    width = estimate_typical_width(SlicedArray(truth), (16, 16, 15))
    (objects,) = separate_objects(runner, [make_input(truth, width, spacing=(16, 16, 15))])
    assert objects.count == len(np.unique(truth[truth > 0]))


def test_typical_width_ignores_small_objects_and_empty_slices():
    mask = np.zeros((60, 100, 100), bool)
    assert estimate_typical_width(SlicedArray(mask), (50, 4, 4)) == 4
    mask[41] = make_balls((1, 100, 100), [(0, 20, 20), (0, 20, 70)], 15)[0] > 0
    mask[41, 60::10, ::10] = True
    assert estimate_typical_width(SlicedArray(mask), (50, 4, 4)) == pytest.approx(120, rel=0.05)
