import numpy as np
import pytest

import mitoshot


def test_slice_index_spans_all_volumes():
    arrays = [np.arange(5 * 400, dtype=np.uint16).reshape(5, 20, 20), np.eye(30, dtype=np.uint8)]
    dataset = mitoshot.open_images(arrays)
    for index, expected in enumerate([*arrays[0], arrays[1]]):
        np.testing.assert_array_equal(mitoshot.read_slice(dataset, index), expected, strict=True)
    for index in (-1, 6):
        with pytest.raises(mitoshot.InputError, match="0 to 5"):
            mitoshot.read_slice(dataset, index)


def test_select_slice_preserves_pixel_size_and_strip():
    reading = mitoshot.ImageOptions(voxel_size="50,4,4", ignore_strip="bottom:10")
    dataset = mitoshot.open_images(np.ones((5, 40, 30), np.uint8), reading)
    (volume,) = mitoshot.select_slice(dataset, 3).volumes
    assert (volume.shape, volume.valid_box.shape, volume.voxel_size.x) == (
        (1, 40, 30),
        (1, 30, 30),
        4,
    )
