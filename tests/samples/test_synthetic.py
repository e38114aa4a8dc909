import cc3d
import numpy as np
import pytest

from mitoshot.samples.synthetic import generate


@pytest.fixture(scope="module")
def stack():
    return generate()


def test_seed_determines_image():
    first, repeated, reseeded = (generate((2, 200, 256), seed=seed) for seed in (1, 1, 2))
    assert first.image.shape == (2, 200, 256)
    assert first.image.dtype == np.uint8
    np.testing.assert_array_equal(first.image, repeated.image)
    assert (first.mitochondria != reseeded.mitochondria).any()


def test_each_mitochondrion_is_connected_and_in_cytoplasm(stack):
    ids = stack.mitochondria
    np.testing.assert_array_equal(np.unique(ids), np.arange(ids.max() + 1))
    assert cc3d.connected_components(ids).max() == ids.max()
    assert not ids[stack.nucleus | (stack.cells == 0)].any()


def test_about_a_quarter_of_the_mitochondria_touch(stack):
    touching = set().union(*cc3d.region_graph(stack.mitochondria, connectivity=6))
    assert 0.15 < len(touching) / stack.mitochondria.max() < 0.4


def test_cells_are_adjacent_and_middle_cell_contains_nucleus(stack):
    for cells in stack.cells:
        assert cc3d.region_graph(cells, connectivity=4) == {(1, 2), (2, 3)}
        assert cells[256, 256] == 2
        assert cells[0, 0] == 0
    assert set(stack.cells[stack.nucleus]) == {2}


def test_adjacent_slices_overlap_and_end_slices_differ(stack):
    mask = stack.mitochondria > 0

    def compute_iou(a, b):
        return (mask[a] & mask[b]).sum() / (mask[a] | mask[b]).sum()

    assert min(compute_iou(z, z + 1) for z in range(23)) > 0.6
    assert compute_iou(0, -1) < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_small_stacks_have_fewer_mitochondria_of_the_same_size(seed):
    ids = generate((8, 256, 256), seed=seed).mitochondria
    for plane in ids:
        areas = np.unique(plane[plane > 0], return_counts=True)[1]
        assert len(areas) >= 4
        assert 20 < 2 * np.sqrt(np.median(areas) / np.pi) < 45
