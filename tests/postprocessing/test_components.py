import pickle
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import ComputedArray, SlicedArray, read_all
from mitoshot.core.box import Box
from mitoshot.core.options import Compute
from mitoshot.postprocessing.instances.components import label_components


def assert_same_objects(ids, expected):
    assert ids.dtype == np.uint32
    np.testing.assert_array_equal(ids > 0, expected > 0)
    pairs = np.unique(ids[ids > 0].astype(np.int64) << 32 | expected[ids > 0])
    np.testing.assert_array_equal(pairs >> 32, np.arange(1, expected.max() + 1))
    assert len(np.unique(pairs & 0xFFFFFFFF)) == len(pairs)


@given(
    shape=st.tuples(*[st.integers(1, 10)] * 3),
    block=st.tuples(*[st.integers(2, 7)] * 3),
    density=st.sampled_from([0, 0.2, 0.35, 0.6, 1]),
)
def test_blockwise_labels_match_scipy(shape, block, density):
    mask = np.random.default_rng(0).random(shape) < density
    with (
        tempfile.TemporaryDirectory() as directory,
        open_runner(Path(directory), Compute(threads=1)) as runner,
        patch(
            "mitoshot.postprocessing.instances.components.get_fragment_block_shape",
            return_value=block,
        ),
    ):
        (ids,) = label_components(runner, [SlicedArray(mask)])
        assert_same_objects(read_all(ids), ndimage.label(mask)[0])
        box = Box(tuple(size // 2 for size in shape), shape)
        np.testing.assert_array_equal(ids.read(box), read_all(ids)[box.slices])


def test_ids_start_at_one_in_each_volume(runner):
    masks = [np.array([[[255, 0, 255]]], np.uint8), np.array([[[0, 7, 256]]], np.uint16)]
    labelled = label_components(runner, list(map(SlicedArray, masks)))
    assert [read_all(ids).ravel().tolist() for ids in labelled] == [[1, 0, 2], [0, 1, 1]]


def test_many_objects_do_not_overflow_ids_or_enlarge_pickle(runner):
    mask = np.zeros((40, 600, 600), bool)
    mask[:, ::2, ::2] = True
    (ids,) = label_components(runner, [SlicedArray(mask)])
    pickled = pickle.dumps(ids)
    assert len(pickled) < 2000
    ids = read_all(pickle.loads(pickled))
    assert len(np.unique(ids[0])) - 1 == ids.max() == 90_000
    assert (ids == ids[0]).all()


def test_resumed_run_does_not_read_mask(tmp_path):
    mask = np.random.default_rng(0).random((40, 20, 20)) < 0.3
    with open_runner(tmp_path, Compute(threads=2)) as runner:
        first = read_all(*label_components(runner, [SlicedArray(mask)]))
    with open_runner(tmp_path, Compute(threads=1, memory="400MiB")) as runner:
        unreadable = ComputedArray(mask.shape, mask.dtype, None)
        np.testing.assert_array_equal(read_all(*label_components(runner, [unreadable])), first)
