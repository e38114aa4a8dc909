import warnings

import dask.array
import h5py
import numpy as np
import pytest
import tifffile
import zarr

from mitoshot.core.arrays import read_all
from mitoshot.core.errors import InputError
from mitoshot.io.images import open_file, open_images
from mitoshot.io.options import ImageOptions
from tests.io.images import make_noise, open_volume, read_grey

STACK = make_noise(5, 40, 50)


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_shallow_stack_is_not_read_as_color(tmp_path, depth):
    with warnings.catch_warnings(action="ignore"):
        tifffile.imwrite(tmp_path / "a.tif", STACK[:depth])
    for source in (tmp_path / "a.tif", STACK[:depth]):
        assert np.array_equal(read_grey(source), STACK[:depth])


@pytest.mark.parametrize(
    "array",
    [
        STACK[None],
        STACK[:, None],
        STACK[..., None],
        np.stack([STACK] * 3, -1),
        dask.array.from_array(STACK, 16),
        zarr.array(STACK),
    ],
)
def test_array_types_and_singleton_axes(array):
    assert np.array_equal(read_grey(array), STACK)


def test_list_is_separate_images_unless_stack_is_set():
    assert [volume.shape for volume in open_images([STACK[0], STACK[1, :9]]).volumes] == [
        (1, 40, 50),
        (1, 9, 50),
    ]
    assert np.array_equal(read_grey(list(STACK), stack=True), STACK)
    with pytest.raises(InputError, match="Array 1"):
        read_grey([STACK[0], STACK[1, :9]], stack=True)


def test_zarr_store_is_listed_in_input_files(tmp_path):
    dataset = open_images(zarr.create_array(tmp_path / "a.zarr", data=STACK))
    assert dataset.files == (tmp_path / "a.zarr",)
    assert open_images(dataset) is dataset


def test_z_last_requires_axes_option():
    transposed = STACK.transpose(1, 2, 0)
    with pytest.raises(InputError, match=r"ambiguous.*--axes"):
        read_grey(transposed)
    assert np.array_equal(read_grey(transposed, axes="yxz"), STACK)


@pytest.mark.parametrize("axes", ["YX", "ZZX", "ZYW", "TZYX"])
def test_invalid_axes_are_rejected(axes):
    with pytest.raises(InputError, match=f"--axes {axes}"):
        read_grey(STACK, axes=axes)


def test_channels_are_not_read_as_slices(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True)
    with pytest.raises(InputError, match=r"5 channels.*--axes ZYX"):
        read_grey(tmp_path / "a.tif")
    assert np.array_equal(read_grey(tmp_path / "a.tif", axes="ZYX"), STACK)


def test_time_series_is_separate_images(tmp_path):
    path = tmp_path / "series.tif"
    tifffile.imwrite(path, STACK, imagej=True, metadata={"axes": "TYX"})
    frames = open_images(path).volumes
    assert [frame.name for frame in frames[:2]] == ["series_0000", "series_0001"]
    assert np.array_equal([read_all(frame.data)[0] for frame in frames], STACK)
    with pytest.raises(InputError, match=r"time series.*--axes ZYX"):
        open_images(path, ImageOptions(stack=True))
    with pytest.raises(InputError, match="time series"):
        open_file(path)


def test_separate_splits_stack_and_drops_z_spacing():
    images = open_images(STACK, ImageOptions(stack=False, voxel_size="4,5")).volumes
    assert [(volume.shape, volume.voxel_size) for volume in images] == [
        ((1, 40, 50), (None, 4, 5))
    ] * 5


def test_hdf5_key_selection_and_ilastik_axes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["other"] = STACK[0]
        file["em/raw"] = STACK.T[..., None]
        keys = ",".join(f'{{"key": "{axis}"}}' for axis in "xyzc")
        file["em/raw"].attrs["axistags"] = f'{{"axes": [{keys}]}}'
    with pytest.raises(InputError, match="--key: em/raw, other"):
        open_volume(tmp_path / "a.h5")
    with pytest.raises(InputError, match="no image called em"):
        open_volume(tmp_path / "a.h5", key="em")
    assert np.array_equal(read_grey(tmp_path / "a.h5", key="em/raw"), STACK)


def test_key_is_rejected_for_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0])
    with pytest.raises(InputError, match=r"--key.*a\.tif is TIFF"):
        open_volume(tmp_path / "a.tif", key="raw")


def test_zarr_key_selection(tmp_path):
    group = zarr.open_group(tmp_path / "a.zarr")
    group.create_array("em/raw", data=STACK.T, dimension_names="xyz")
    assert np.array_equal(read_grey(tmp_path / "a.zarr"), STACK)
    group.create_array("other", data=STACK[0])
    with pytest.raises(InputError, match="--key: em/raw, other"):
        open_volume(tmp_path / "a.zarr")
    assert np.array_equal(read_grey(tmp_path / "a.zarr", key="other"), STACK[:1])
