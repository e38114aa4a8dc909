import pytest

from mitoshot.core.arrays import read_all
from mitoshot.core.errors import InputError
from mitoshot.io.images import open_images, open_masks
from tests.io.images import open_volume

# The shape, the rows above the data bar, the type, and the voxel size.
EXPECTED_METADATA = {
    "fei/FEI-Helios-Ebeam-8bits.tif": ((1, 471, 512), 442, "u1", (None, 3372.4, 3372.4)),
    "fei/SEM_Image-SliceImage-001.tif": ((1, 1024, 1536), 1024, "u1", (None, 385.417, 385.417)),
    "zeiss/test_tiff_Zeiss_SEM_1k.tif": ((1, 768, 1024), 691, "u1", (None, 2615, 2615)),
    # Its scale bar of 200 nm is 17 pixels long: the tag's 5.825 nm is for twice the width.
    "zeiss/test_tiff_Zeiss_SEM_512pix.tif": ((1, 384, 512), 350, "u1", (None, 11.65, 11.65)),
    "cameras/JEOL-SightX-TEM-mag-dummy.tif": ((1, 556, 556), 556, "u2", (None, 1.8208, 1.8208)),
    "cameras/test_loading_image_saved_with_DM.tif": ((1, 68, 68), 68, "i4", (None, 168.67, 168.67)),
    "cameras/olympus_SIS.tif": ((1, 101, 112), 101, "u2", (None, 0.023928, 0.023928)),
    "mrc/EMD-3197.map": ((20, 20, 20), 20, "f4", (1.14, 1.14, 1.14)),
    "mrc/HAADFscan.mrc": ((1, 16, 16), 16, "u2", (None, 5.679, 5.679)),
    "dm/test_STEM_image.dm3": ((1, 68, 68), 68, "u4", (None, 0.2485, 0.2485)),
    "dm/dmTest_3D_int16_64,65,66.dm4": ((66, 65, 64), 65, "i2", (4000, 3, 0.002)),
    "dm/dmTest_float32_nonSquare_diffPixelSize.dm4": ((1, 64, 128), 64, "f4", (None, 0.2, 1)),
    "hdf5/Acquisition_18.emd": ((1, 1024, 1024), 1024, "u2", (None, 0.01225, 0.01225)),
    "hdf5/velox_Ceta_Imaging.emd": ((1, 512, 512), 512, "i2", (None, 3.139, 3.139)),
    "amira/testscalar.am": ((8, 6, 4), 6, "f4", (None,) * 3),
    "imagej/imagej_stack_calibrated.tif": ((2, 68, 68), 68, "f4", (2500, 168.67, 168.67)),
    "nifti/urocell_mito_instance_fib1-0-0-0.nii.gz": ((256, 256, 256), 256, "i2", (None,) * 3),
}


@pytest.mark.parametrize("name", EXPECTED_METADATA)
def test_shape_dtype_and_voxel_size(real_data, name):
    if name.startswith("dm"):
        pytest.importorskip("rsciio")
    shape, rows, dtype, voxel_size = EXPECTED_METADATA[name]
    volume = open_volume(real_data / "formats" / name)
    voxels = read_all(volume.data)
    assert (voxels.shape, volume.valid_box.shape[1], voxels.dtype) == (shape, rows, dtype)
    assert volume.voxel_size == tuple(step and pytest.approx(step, rel=1e-3) for step in voxel_size)


@pytest.mark.parametrize("name", ["2ch_ij.tif", "32x32x6x12-IJ-LUT.tif"])
def test_hyperstacks_are_not_z_stacks(real_data, name):
    with pytest.raises(InputError, match=r"time series.*--axes"):
        open_images(real_data / "formats" / "imagej" / name)


@pytest.mark.parametrize(
    ("name", "layout"),
    [("lucchi", "stack"), ("vnc", "stack"), ("hela", "separate"), ("platelet", "separate")],
)
def test_layout_detection(real_data, name, layout):
    assert open_images(real_data / name / "raw").layout == layout
    assert open_masks(real_data / name / "mito").layout == layout
