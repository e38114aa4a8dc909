"""Voxel sizes that are implausible, conflicting or copied from another axis."""

from dataclasses import replace

import cv2
import mrcfile
import msgspec
import nibabel
import numpy as np
import pytest
import tifffile

import mitoshot
from mitoshot.core.arrays import read_slice
from mitoshot.core.dataset import VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.io.calibration import discard_copied_z_step
from mitoshot.io.images import open_images, open_masks
from mitoshot.models.manifest import ObjectSizes
from tests.io.images import make_noise, open_volume

MASK = np.zeros((6, 40, 40), np.uint8)
MASK[1:5, 10:30, 10:30] = 255


def save_calibrated_tiff(path, stack, size_nm):
    z, y, x = np.divide(size_nm, 1000)
    metadata = {"axes": "ZYX"[-stack.ndim :], "unit": "um", "spacing": z}
    tifffile.imwrite(path, stack, imagej=True, resolution=(1 / x, 1 / y), metadata=metadata)
    return path


def save_nifti_in_mm(path, steps):
    volume = nibabel.Nifti1Image(MASK.T, np.diag([*steps, 1]))
    volume.header.set_xyzt_units("mm")
    nibabel.save(volume, path)
    return path


@pytest.fixture(scope="module")
def isotropic_field():
    """A texture with the same correlation length along each axis, and unit variance."""
    from scipy.ndimage import gaussian_filter

    field = gaussian_filter(make_noise(61, 160, 160, dtype=np.float32), 3)
    return (field - field.mean()) / field.std()


@pytest.mark.parametrize(
    ("voxel_size", "limit"),
    [
        ("5e-9,5,5", "0.05 to 10,000 nm"),
        ("1e300,5,5", "0.05 to 10,000 nm"),
        ("0.05,0.005,0.005", "0.05 to 10,000 nm"),
        ("0.07,5,5", "0.05 to 2,000 times"),
        ("5,500", "factor of 10"),
    ],
)
def test_implausible_voxel_size_option_is_rejected(voxel_size, limit):
    with pytest.raises(InputError, match=f"--voxel-size .*implausible.*{limit}"):
        open_volume(MASK, voxel_size=voxel_size)


def test_implausible_file_size_stops_work_until_corrected(tmp_path, caplog):
    path = save_nifti_in_mm(tmp_path / "a.nii", (5, 5, 50))
    assert mitoshot.info(path)["voxel_size_nm"] == [5e7, 5e6, 5e6]
    assert "implausible" in caplog.text
    with pytest.raises(InputError, match=r"implausible.*10,000 nm.*--voxel-size"):
        mitoshot.measure(path)
    with pytest.raises(InputError, match="implausible"):
        mitoshot.suggest(path)
    table = mitoshot.measure(path, reading=mitoshot.ImageOptions(voxel_size="50,5,5")).objects
    assert table["volume_um3"] == pytest.approx([1600 * 1250e-9])


@pytest.mark.parametrize("name", ["width", "closing_radius"])
def test_implausible_object_size_of_a_model_is_rejected(name):
    sizes = {"width": 40, "smallest_area": 300, "largest_hole": 300, "closing_radius": 3}
    with pytest.raises(msgspec.ValidationError, match=name):
        msgspec.convert(sizes | {name: 1e6}, ObjectSizes)


def test_print_resolution_in_millimetres_is_unknown(tmp_path):
    mask = save_nifti_in_mm(tmp_path / "a.nii", (0.352778, 0.352778, 1))
    images = save_calibrated_tiff(tmp_path / "a.tif", MASK, (50, 5, 5))
    table = mitoshot.measure(mask, images=images).objects
    assert table["volume_um3"] == pytest.approx([1600 * 1250e-9])


def test_mask_and_images_must_agree(tmp_path):
    mask = save_calibrated_tiff(tmp_path / "mask.tif", MASK, (50, 10, 10))
    images = save_calibrated_tiff(tmp_path / "raw.tif", MASK, (50, 5, 5))
    with pytest.raises(InputError, match=r"disagree.*50,10,10.*50,5,5.*--voxel-size"):
        mitoshot.measure(mask, images=images)
    reading = mitoshot.ImageOptions(voxel_size="5,5")
    table = mitoshot.measure(mask, images=images, reading=reading).objects
    assert table["volume_um3"] == pytest.approx([1600 * 1250e-9])


@pytest.mark.parametrize("odd_indices", [range(100, 300), [299], [101]])
def test_pixel_size_change_in_long_series_is_noticed(tmp_path, caplog, odd_indices):
    for z in range(300):
        resolution = (1e6 if z in odd_indices else 2e6,) * 2
        tifffile.imwrite(tmp_path / f"{z}.tif", MASK[0], resolution=resolution, resolutionunit=3)
    volume = open_volume(tmp_path, stack=True)
    if odd_indices == [101]:
        with pytest.raises(InputError, match=r"101\.tif states .*10,10 nm"):
            read_slice(volume.data, 101)
        read_slice(open_volume(tmp_path, stack=True, voxel_size="5,5").data, 101)
    else:
        assert volume.voxel_size == (None, None, None)
        assert "disagree on the voxel size" in caplog.text


@pytest.mark.parametrize("variant", ["clean", "noisy", "jittered", "mask"])
@pytest.mark.parametrize(("slice_step", "expected_z"), [(1, 5), (10, None)])
def test_z_step_copied_from_x_is_unknown(
    tmp_path, caplog, isotropic_field, variant, slice_step, expected_z
):
    stack, rng = isotropic_field[::slice_step][:6], np.random.default_rng(0)
    if variant == "noisy":
        stack = stack + rng.normal(0, 2, stack.shape).astype(np.float32)
    elif variant == "jittered":
        stack = np.stack([np.roll(plane, rng.integers(-6, 7, 2), (0, 1)) for plane in stack])
    elif variant == "mask":
        stack = np.uint8(stack > 0.8)
    path = save_calibrated_tiff(tmp_path / "a.tif", stack, (5, 5, 5))
    (volume,) = (open_masks if variant == "mask" else open_images)(path).volumes
    assert volume.voxel_size == (expected_z, 5, 5)
    assert ("z step is taken as unknown" in caplog.text) == (expected_z is None)
    assert open_volume(path, voxel_size="5,,").voxel_size == (5, 5, 5)


@pytest.mark.parametrize(("z_angstrom", "expected_z"), [(50, None), (500, 50)])
def test_mrc_image_stack_has_only_a_deliberate_z_step(tmp_path, z_angstrom, expected_z):
    with mrcfile.new(tmp_path / "a.mrc", MASK) as file:
        file.set_image_stack()
        file.voxel_size = (50, 50, z_angstrom)
    assert open_volume(tmp_path / "a.mrc").voxel_size == (expected_z, 5, 5)


@pytest.mark.parametrize("directory", ["raw", "mito"])
@pytest.mark.parametrize(("name", "expected_z"), [("lucchi", 5), ("vnc", None), ("cdeep3m", None)])
def test_copied_z_step_on_real_stacks(real_data, name, expected_z, directory):
    paths = sorted((real_data / name / directory).iterdir())[:10]
    volume = open_volume(np.stack([cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths]))
    volume = replace(volume, voxel_size=VoxelSize(5, 5, 5))
    assert discard_copied_z_step(volume, exact=directory == "mito").voxel_size.z == expected_z
