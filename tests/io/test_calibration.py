import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from mitoshot.core.arrays import read_all
from mitoshot.core.box import Box
from mitoshot.core.errors import InputError
from tests.io.images import make_noise, open_volume

STACK = make_noise(5, 40, 50, dtype=np.uint16)
UNKNOWN = (None, None, None)
FIBICS = "<Fibics><Scan><Ux>0.005</Ux><Vy>-0.004</Vy></Scan></Fibics>"
ROTATED_FIBICS = (
    "<Fibics><Scan><Ux>0.003</Ux><Uy>0.004</Uy><Vx>0.004</Vx><Vy>-0.003</Vy></Scan></Fibics>"
)
AMT = "AMT Camera System\r5000\rXpixCal=200.000\rYpixCal=250.000\rUnit=micron\r##fv3"
JEOL = (
    "<TemReporter><EosMode>eosTEM</EosMode><ImageFormingSystem><ModeString>{}</ModeString>"
    "<SelectorValue>50000</SelectorValue></ImageFormingSystem></TemReporter>"
)
GATAN_TAGS = [
    *((code, "s", 0, "nm", True) for code in (65003, 65004)),
    (65009, "d", 1, 1.0, True),
    (65010, "d", 1, 4.0, True),
]


def make_imagej_options(**metadata):
    return {"imagej": True, "metadata": {"axes": "ZYX", **metadata}}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, UNKNOWN),
        ({"resolution": (72, 72)}, UNKNOWN),
        ({"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, UNKNOWN),
        ({"resolution": (2e6, 2.5e6), "resolutionunit": "centimeter"}, (None, 4, 5)),
        ({"resolution": (72, 72), **make_imagej_options(unit="inch")}, UNKNOWN),
        ({"resolution": (1, 1), **make_imagej_options(unit="micron", spacing=1)}, UNKNOWN),
        ({"resolution": (200, 250), **make_imagej_options(unit="\\u00B5m")}, (None, 4, 5)),
        (
            {"resolution": (200, 250), **make_imagej_options(unit="um", zunit="nm", spacing=50)},
            (50, 4, 5),
        ),
        (
            {
                "ome": True,
                "metadata": {
                    "axes": "ZYX",
                    "PhysicalSizeX": 0.005,
                    "PhysicalSizeZ": 50,
                    "PhysicalSizeZUnit": "nm",
                },
            },
            (50, None, 5),
        ),
        ({"extratags": [(51023, "s", 0, FIBICS, True)]}, (None, 4, 5)),
        ({"extratags": [(51023, "s", 0, ROTATED_FIBICS, True)]}, (None, 5, 5)),
        ({"description": AMT, "resolution": (72, 72)}, (None, 4, 5)),
        ({"description": JEOL.format("MAG"), "resolution": (100, 100)}, (None, 5.08, 5.08)),
        ({"description": JEOL.format("DIFF"), "resolution": (100, 100)}, UNKNOWN),
        ({"extratags": GATAN_TAGS}, (None, 4, 1)),
    ],
)
def test_tiff_voxel_size(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", STACK, **options)
    assert open_volume(tmp_path / "a.tif").voxel_size == expected


def test_mrc_voxel_size(tmp_path):
    mrcfile.write(tmp_path / "a.mrc", STACK, voxel_size=(50, 40, 1))
    assert open_volume(tmp_path / "a.mrc").voxel_size == (None, 4, 5)


def test_nifti_voxel_size(tmp_path):
    volume = nibabel.Nifti1Image(STACK.T, np.diag([5e-6, 4e-6, 5e-5, 1]))
    nibabel.save(volume, tmp_path / "no-unit.nii")
    volume.header.set_xyzt_units("mm")
    nibabel.save(volume, tmp_path / "a.nii")
    assert open_volume(tmp_path / "no-unit.nii").voxel_size == UNKNOWN
    assert open_volume(tmp_path / "a.nii").voxel_size == (50, 4, 5)


@pytest.mark.parametrize(
    "attributes",
    [
        {"element_size_um": [0.05, 0.004, 0.005]},
        {"resolution": [50, 4, 5]},
        {"voxel_size": [0.05, 4, 5], "units": ["um", "nm", "nm"]},
    ],
)
def test_hdf5_voxel_size(tmp_path, attributes):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("raw", data=STACK).attrs.update(attributes)
    assert open_volume(tmp_path / "a.h5").voxel_size == (50, 4, 5)


@pytest.mark.parametrize(
    ("attributes", "axes"),
    [
        ({"axes": "xyz", "voxel_size": [5, 4, 50]}, None),
        ({"axes": "xyz", "resolution": [5, 4, 0.05], "units": ["nm", "nm", "um"]}, None),
        ({"axes": "xyz", "element_size_um": [0.05, 0.004, 0.005]}, None),
        ({"voxel_size": [5, 4, 50]}, "XYZ"),
    ],
)
def test_voxel_size_follows_axis_order(tmp_path, attributes, axes):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("raw", data=STACK.T).attrs.update(attributes)
    zarr.create_array(tmp_path / "a.zarr", data=STACK.T, attributes=attributes)
    for path in tmp_path.iterdir():
        volume = open_volume(path, axes=axes)
        assert (volume.shape, volume.voxel_size) == (STACK.shape, (50, 4, 5))


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_voxel_size(tmp_path, version):
    path = tmp_path / "a.ome.zarr"
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group, levels = zarr.open_group(path, zarr_format=version), []
    for step in (1, 2):
        group.create_array(f"s{step}", data=STACK[None, None, :, ::step, ::step])
        scale = {"type": "scale", "scale": [1, 1, 0.05, 0.004 * step, 0.005 * step]}
        levels.append({"path": f"s{step}", "coordinateTransformations": [scale]})
    metadata = {"multiscales": [{"axes": axes, "datasets": levels}]}
    group.attrs.update({"ome": metadata} if version == 3 else metadata)
    volume = open_volume(path)
    assert (volume.name, volume.voxel_size) == ("a", (50, 4, 5))
    assert np.array_equal(read_all(volume.data), STACK)
    assert (
        open_volume(path, key="s2").voxel_size == open_volume(path / "s2").voxel_size == (50, 8, 10)
    )


@pytest.mark.parametrize(
    ("voxel_size", "expected"),
    [
        ("50,,", (50, 4, 5)),
        (" 7, 8", (None, 7, 8)),
        ((1, None, 2), (1, 4, 2)),
        (np.array([3.0, 2, 1]), (3, 2, 1)),
    ],
)
def test_voxel_size_option_overrides_file_per_axis(tmp_path, voxel_size, expected):
    tifffile.imwrite(
        tmp_path / "a.tif", STACK, resolution=(200, 250), **make_imagej_options(unit="um")
    )
    assert open_volume(tmp_path / "a.tif", voxel_size=voxel_size).voxel_size == expected


@pytest.mark.parametrize("voxel_size", ["5", "1,2,3,4", "0,1,1", "nan,1,1", "5nm,5nm", 5])
def test_invalid_voxel_size_is_rejected(voxel_size):
    with pytest.raises(InputError, match="--voxel-size"):
        open_volume(STACK, voxel_size=voxel_size)


def test_ignore_strip_sets_region():
    assert open_volume(STACK, ignore_strip="bottom:6, left:2").region == Box((0, 0, 2), (5, 34, 50))
    for strip in ("bottom:40", "60", "middle:3"):
        with pytest.raises(InputError, match="--ignore-strip"):
            open_volume(STACK, ignore_strip=strip)


@given(st.lists(st.sampled_from([*"0159,.:-e? ²", "top", "left", "inf"]), max_size=7).map("".join))
def test_option_text_is_valid_or_raises_input_error(text):
    for option in ("voxel_size", "ignore_strip", "axes"):
        try:
            volume = open_volume(STACK, **{option: text})
        except InputError:
            continue
        assert min(volume.valid_box.shape) > 0
        assert all(step is None or 0 < step < np.inf for step in volume.voxel_size)


@pytest.mark.parametrize(
    ("bottom_content", "expected_rows"), [("panel", 180), ("trench", 200), ("blank", 200)]
)
def test_zeiss_data_bar_is_distinguished_from_dark_specimen(
    tmp_path, bottom_content, expected_rows
):
    pixels = make_noise(200, 512)
    if bottom_content == "panel":
        pixels[180], pixels[181:], pixels[186:192, 20:200:3] = 0, 255, 0
    elif bottom_content == "trench":
        pixels[np.arange(200)[:, None] > 170 + 10 * np.sin(np.arange(512) / 30)] = 0
    else:
        pixels[:] = 0
    metadata = "0\r\n0\r\n0\r\n4e-09\r\n"
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(34118, "s", 0, metadata, True)])
    volume = open_volume(tmp_path / "a.tif")
    assert (volume.valid_box.shape[1], volume.voxel_size.x) == (expected_rows, 8)
