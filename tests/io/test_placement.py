"""Outputs have the scale, origin and orientation of their images, as other libraries read them."""

from xml.etree import ElementTree

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from nibabel.orientations import axcodes2ornt

import mitoshot
from mitoshot.analysis.table import write_table
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Placement, Volume, VoxelSize
from mitoshot.io.orientation import match_orientation
from mitoshot.io.writing import write_dataset
from tests.io.images import make_noise, open_volume

STACK = make_noise(5, 30, 40)
MASK = np.zeros_like(STACK)
MASK[:, 2:12, 3:18] = 255
MASK[0, 12:16, 3:9] = 255
VOLUME = Volume("a", SlicedArray(STACK), VoxelSize(50, 4, 5), placement=Placement((2, -10, 20)))
AFFINE = np.array([[0, 4e-6, 0, 1e-4], [-5e-6, 0, 0, 2e-4], [0, 0, 5e-5, -3e-4], [0, 0, 0, 1]])


@pytest.fixture
def write_output(tmp_path, runner):
    def write_volume(name, volume=VOLUME, kind="mask"):
        write_dataset(tmp_path / name, Dataset((volume,)), runner, kind=kind)
        return tmp_path / name

    return write_volume


def make_nifti(array, affine=AFFINE):
    volume = nibabel.Nifti1Image(array.T, affine)
    volume.header.set_xyzt_units("mm")
    return volume


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr", "a.mrc", "a.nii", "directory"])
def test_origin_round_trip(write_output, name):
    assert open_volume(write_output(name)).placement.origin == pytest.approx((2, -10, 20))


def test_imagej_origin_is_the_pixel_at_coordinate_zero(write_output):
    with tifffile.TiffFile(write_output("a.tif")) as file:
        assert [file.imagej_metadata[f"{axis}origin"] for axis in "zyx"] == [-2, 10, -20]


def test_ome_tiff_holds_ome_xml(write_output):
    with tifffile.TiffFile(write_output("a.ome.tif")) as file:
        assert (file.series[0].kind, file.series[0].axes) == ("ome", "ZYX")
        assert "&#" not in file.ome_metadata
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    assert [float(pixels.get(f"PhysicalSize{axis}")) for axis in "ZYX"] == [0.05, 0.004, 0.005]
    assert float(pixels.findall("{*}Plane")[1].get("PositionZ")) == pytest.approx(150)


def test_nifti_of_other_images_has_itk_identity_orientation(write_output):
    affine = nibabel.load(write_output("a.nii")).affine
    assert np.diag(affine) == pytest.approx([-0.005, -0.004, 0.05, 1])
    assert affine[:3, 3] == pytest.approx([-0.1, 0.04, 0.1])


@pytest.mark.parametrize(("voxel_size", "expected"), [(None, (50, 4, 5)), ("30,8,8", (30, 8, 8))])
def test_nifti_keeps_geometry_of_its_images(tmp_path, write_output, voxel_size, expected):
    nibabel.save(make_nifti(STACK), tmp_path / "raw.nii")
    path = write_output("a.nii.gz", open_volume(tmp_path / "raw.nii", voxel_size=voxel_size))
    source, output = nibabel.load(tmp_path / "raw.nii"), nibabel.load(path)
    assert np.array_equal(output.affine, source.affine)
    for name in ("qform_code", "sform_code", "xyzt_units", "pixdim"):
        assert np.array_equal(output.header[name], source.header[name])
    assert open_volume(path).voxel_size == expected


@pytest.mark.parametrize("origin", [(0, 0, 0), (100, -200, 1000)])
def test_mrc_keeps_geometry_of_its_images(tmp_path, write_output, origin):
    with mrcfile.new(tmp_path / "raw.mrc", STACK) as file:
        file.voxel_size, file.header.origin, file.nstart = (50, 40, 500), origin, (-2, 3, 4)
    with mrcfile.open(write_output("a.mrc", open_volume(tmp_path / "raw.mrc"))) as file:
        assert (file.header.origin.tolist(), file.nstart.tolist()) == (origin, (-2, 3, 4))


def test_zarr_keeps_units_and_translation_of_its_images(tmp_path, write_output):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    scale, translation = [0.05, 0.004, 0.005], [1, 2, 3]
    transforms = [{"scale": scale}, {"translation": translation}]
    multiscale = {
        "axes": axes,
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
    }
    group = zarr.open_group(tmp_path / "raw.zarr", attributes={"multiscales": [multiscale]})
    group.create_array("0", data=make_noise(2, 300, 300))
    path = write_output("a.zarr", open_volume(tmp_path / "raw.zarr"), "ids")
    output = zarr.open_group(path, mode="r")
    (pyramid,) = output.attrs["multiscales"]
    assert pyramid["axes"] == axes
    levels = [level["coordinateTransformations"] for level in pyramid["datasets"]]
    assert levels[0][0]["scale"] == scale
    assert [level[1]["translation"] for level in levels] == [pytest.approx(translation)] * 2
    assert "image-label" in output.attrs
    assert output["0"].compressors[0].codec_id == "blosc"


@pytest.mark.parametrize("axis_codes", ["RAS", "LPS", "SLA", "AIR"])
def test_labels_in_another_orientation_are_reordered(tmp_path, axis_codes):
    nibabel.save(make_nifti(MASK), tmp_path / "mask.nii")
    truth = make_nifti(MASK)
    transform = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(AFFINE), axcodes2ornt(axis_codes)
    )
    nibabel.save(truth.as_reoriented(transform), tmp_path / "truth.nii")
    volume = match_orientation(*(open_volume(tmp_path / f"{s}.nii") for s in ("truth", "mask")))
    box = Box((0, 5, 2), (3, 20, 11))
    assert np.array_equal(volume.data.read(box), MASK[box.slices])
    assert mitoshot.evaluate(tmp_path / "mask.nii", tmp_path / "truth.nii").iou == 1


def test_labels_with_placeholder_affine_keep_their_voxel_order(tmp_path):
    nibabel.save(make_nifti(MASK, np.diag([-1, -1, 1, 1])), tmp_path / "mask.nii")
    nibabel.save(make_nifti(MASK, np.eye(4)), tmp_path / "truth.nii")
    assert mitoshot.evaluate(tmp_path / "mask.nii", tmp_path / "truth.nii").iou == 1


@pytest.mark.parametrize(
    ("name", "prefix"), [("coupe é 5 µm", b"\xef\xbb\xbfimage"), ("a", b"image")]
)
def test_csv_has_byte_order_mark_unless_ascii(tmp_path, name, prefix):
    write_table(tmp_path / "a.csv", {"image": np.array([name])})
    assert (tmp_path / "a.csv").read_bytes().startswith(prefix)
    assert (tmp_path / "a.csv").read_text("utf-8-sig").splitlines() == ["image", name]
