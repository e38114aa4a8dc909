"""Formats with their own layout of arrays, and files that only look like a z-stack."""

import gzip
import json
import pickle
import struct

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import zarr

from mitoshot.core.arrays import read_all
from mitoshot.core.box import Box
from mitoshot.core.errors import InputError
from mitoshot.io.images import open_images
from mitoshot.io.options import ImageOptions
from tests.io.images import make_noise, make_tissue, open_volume, read_grey

STACK = make_noise(5, 40, 50, dtype=np.uint16) * 257
TISSUE = make_tissue(6)
BDV_XML = (
    "<SpimData><SequenceDescription><ViewSetups><ViewSetup><id>0</id><voxelSize><unit>micron</unit>"
    "<size>0.005 0.004 0.05</size></voxelSize></ViewSetup></ViewSetups></SequenceDescription>"
    "</SpimData>"
)


def save_n5_dataset(directory, stack, **attributes):
    """Write one gzip block per slice, as the N5 specification describes."""
    depth, rows, columns = stack.shape
    (directory / "0" / "0").mkdir(parents=True)
    for z, plane in enumerate(stack):
        header = struct.pack(">2H3I", 0, 3, columns, rows, 1)
        block = header + gzip.compress(plane.astype(">u2").tobytes())
        (directory / "0" / "0" / str(z)).write_bytes(block)
    layout = {
        "dimensions": [columns, rows, depth],
        "blockSize": [columns, rows, 1],
        "dataType": "uint16",
        "compression": {"type": "gzip", "level": -1},
    }
    (directory / "attributes.json").write_text(json.dumps(layout | attributes))


def save_ome_set(directory, planes_by_name):
    """Write a two-channel multi-file OME-TIFF, given each file's (channel, z) planes."""
    entries = "".join(
        f'<TiffData FirstC="{channel}" FirstZ="{z}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for name, planes in planes_by_name.items()
        for page, (channel, z) in enumerate(planes)
    )
    for name, planes in planes_by_name.items():
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{name}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
            'Type="uint8" SizeX="128" SizeY="128" SizeZ="2" SizeC="2" SizeT="1">'
            f"{entries}</Pixels></Image></OME>"
        )
        pages = TISSUE[[z for _, z in planes]]
        tifffile.imwrite(directory / name, pages, description=xml, metadata=None, ome=False)


def save_series(directory, images_by_stem):
    for stem, pixels in images_by_stem.items():
        tifffile.imwrite(directory / f"{stem}.tif", pixels)
    return directory


@pytest.mark.parametrize("output", ["physical", {"name": "physical"}])
def test_ome_zarr_0_6_axes_scale_and_origin(tmp_path, output):
    def save(path, first_axis):
        axes = [first_axis, *({"name": name, "unit": "micrometer"} for name in "yx")]
        steps = [
            {"type": "scale", "scale": [0.05, 0.004, 0.005]},
            {"type": "translation", "translation": [0.1, 0.04, 0.1]},
        ]
        transform = {"type": "sequence", "transformations": steps, "output": output}
        multiscale = {
            "coordinateSystems": [
                {"name": "atlas", "axes": [{"name": name} for name in "xyz"]},
                {"name": "physical", "axes": axes},
            ],
            "datasets": [{"path": "s0", "coordinateTransformations": [transform]}],
            "coordinateTransformations": [{"type": "scale", "scale": [9, 9, 9]}],
        }
        group = zarr.open_group(path, attributes={"ome": {"multiscales": [multiscale]}})
        group.create_array("s0", data=STACK)
        return path

    volume = open_volume(save(tmp_path / "z.zarr", {"name": "z", "unit": "micrometer"}))
    assert volume.voxel_size == (50, 4, 5)
    assert volume.placement.origin == pytest.approx((2, 10, 20))
    assert open_images(save(tmp_path / "t.zarr", {"name": "t", "type": "time"})).separate
    with pytest.raises(InputError, match="5 channels"):
        open_images(save(tmp_path / "c.zarr", {"name": "c", "type": "channel"}))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_bigdataviewer_values_and_voxel_size(tmp_path, compression):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["s00/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
        for level, stack in enumerate((STACK, STACK[:, ::2, ::2])):
            key = f"t00000/s00/{level}/cells"
            file.create_dataset(key, data=stack.view(np.int16), compression=compression)
    assert np.array_equal(read_grey(path), STACK)
    path.with_suffix(".xml").write_text(BDV_XML)
    assert open_volume(path).voxel_size == (50, 4, 5)
    assert open_volume(path, key="t00000/s00/1/cells").voxel_size == (50, 8, 10)
    with h5py.File(path, "r+") as file:
        file["s00"].attrs["dataType"] = "int16"
    assert np.array_equal(read_grey(path), STACK.view(np.int16))


def test_imaris_padding_is_removed(tmp_path):
    def set_attributes(group, **values):
        group.attrs.update({key: np.array(list(str(value)), "S1") for key, value in values.items()})

    with h5py.File(tmp_path / "a.ims", "w") as file:
        for level in (0, 1):
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint 0/Channel 0")
            padded = np.pad(STACK, ((0, 3), (0, 24), (0, 14)))
            group.create_dataset("Data", data=padded, chunks=(4, 32, 32), compression="gzip")
            set_attributes(group, ImageSizeZ=5, ImageSizeY=40, ImageSizeX=50)
        file["Thumbnail/Data"] = STACK[0]
        extents = {"ExtMin0": 1, "ExtMax0": 1.25, "ExtMax1": 0.16, "ExtMax2": 0.25}
        set_attributes(file.create_group("DataSetInfo/Image"), Unit="um", **extents)
    volume = open_volume(tmp_path / "a.ims")
    assert np.array_equal(read_all(volume.data), STACK)
    assert volume.voxel_size == (50, 4, 5)
    assert volume.placement.origin == pytest.approx((0.5, 0.5, 200.5))


def test_ilastik_project_is_named(tmp_path):
    h5py.File(tmp_path / "a.ilp", "w").close()
    with pytest.raises(InputError, match="ilastik"):
        open_images(tmp_path / "a.ilp")


@pytest.mark.parametrize(
    "attributes",
    [
        {"pixelResolution": {"dimensions": [5, 4, 50], "unit": "nm"}},
        {"resolution": [5, 4, 50]},
        {"axes": ["x", "y", "z"], "resolution": [5, 4, 0.05], "units": ["nm", "nm", "um"]},
        {"transform": {"axes": ["z", "y", "x"], "scale": [50, 4, 5], "units": ["nm"] * 3}},
    ],
)
def test_n5_values_and_voxel_size(tmp_path, attributes):
    save_n5_dataset(tmp_path / "a.n5" / "em" / "raw", STACK, **attributes)
    for path in (tmp_path / "a.n5", tmp_path / "a.n5" / "em" / "raw"):
        volume = open_volume(path)
        assert volume.voxel_size == (50, 4, 5)
        box = Box((1, 2, 3), (4, 30, 20))
        assert np.array_equal(pickle.loads(pickle.dumps(volume.data)).read(box), STACK[box.slices])


def test_n5_pyramid_and_key_selection(tmp_path):
    path = tmp_path / "a.n5"
    pyramid = path / "setup0" / "timepoint0"
    save_n5_dataset(pyramid / "s0", STACK)
    save_n5_dataset(pyramid / "s1", STACK[:, ::2, ::2], downsamplingFactors=[2, 2, 1])
    path.with_suffix(".xml").write_text(BDV_XML)
    assert open_volume(path).voxel_size == (50, 4, 5)
    assert open_volume(path, key="setup0/timepoint0/s1").voxel_size == (50, 8, 10)
    save_n5_dataset(path / "labels", STACK, compression={"type": "lz4"})
    with pytest.raises(InputError, match="--key: labels, setup0/timepoint0/s0"):
        open_images(path)
    assert np.array_equal(read_grey(path, key="setup0/timepoint0"), STACK)
    with pytest.raises(InputError, match="compression lz4"):
        open_volume(path, key="labels")


@pytest.mark.parametrize(
    ("preview", "options"),
    [
        (make_noise(40, 50, 3), {"compression": "jpeg"}),
        (make_noise(10, 12), {"subfiletype": 1}),
    ],
)
def test_leading_preview_page_is_skipped(tmp_path, preview, options):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(preview, metadata=None, **options)
        writer.write(STACK[0], metadata=None)
    assert np.array_equal(read_grey(tmp_path / "a.tif"), STACK[:1])


@pytest.mark.parametrize("shape", [(200, 160, 18), (256, 256, 64)])
def test_z_last_tiff_requires_axes_option(tmp_path, shape):
    array = make_noise(*shape)
    tifffile.imwrite(tmp_path / "a.tif", array)
    with pytest.raises(InputError, match=r"ambiguous.*--axes YXZ"):
        open_images(tmp_path / "a.tif")
    assert np.array_equal(read_grey(tmp_path / "a.tif", axes="YXZ"), array.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("flags", "sections", "cause"),
    [
        (2, [(0, 0, 0), (40, 0, 0), (0, 30, 0)], "montage"),
        (3, [(0, 0, 0, 0), (0, 40, 0, 0), (0, 0, 0, 1)], "montage"),
        (1, [(-6000,), (0,), (6000,)], "tilt series"),
        (3, [(12, 0, 0, 0), (11, 0, 0, 1), (12, 0, 0, 2)], None),
    ],
)
def test_serialem_montage_and_tilt_series_are_not_stacks(tmp_path, flags, sections, cause):
    path, sections = tmp_path / "a.mrc", np.array(sections, "<i2")
    with mrcfile.new(path, STACK[:3]) as file:
        file.set_extended_header(sections.ravel())
    with path.open("r+b") as file:
        file.seek(128)
        file.write(struct.pack("<2h", sections[0].nbytes, flags))
    if cause is None:
        assert open_volume(path).shape == (3, 40, 50)
        path.with_name("a.mrc.mdoc").write_text(
            "PieceCoordinates = 0 0 0\nPieceCoordinates = 40 0 0\n"
        )
    with pytest.raises(InputError, match=f"{cause or 'montage'}.*--separate"):
        open_images(path)
    assert len(open_images(path, ImageOptions(stack=False)).volumes) == 3


def test_ome_channels_in_separate_files_are_not_joined(tmp_path):
    planes = [(0, 0), (1, 0), (0, 1), (1, 1)]
    save_ome_set(tmp_path, {f"{index}.ome.tif": [plane] for index, plane in enumerate(planes)})
    with pytest.raises(InputError, match="2 channels of one OME-TIFF"):
        open_images(tmp_path)
    for index in (1, 3):
        (tmp_path / f"{index}.ome.tif").unlink()
    assert np.array_equal(read_grey(tmp_path), TISSUE[:2])


def test_ome_channels_in_one_file_of_a_set_are_not_slices(tmp_path):
    save_ome_set(tmp_path, {f"z{z}.ome.tif": [(0, z), (1, z)] for z in (0, 1)})
    with pytest.raises(InputError, match="2 channels"):
        open_images(tmp_path / "z1.ome.tif")
    save_ome_set(tmp_path, {f"c{c}.ome.tif": [(c, 0), (c, 1)] for c in (0, 1)})
    assert np.array_equal(read_grey(tmp_path / "c1.ome.tif"), TISSUE[:2])


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize(
    "patterns",
    [("s_{}_ESB", "s_{}_InLens"), ("ESB_{}", "SE2_{}"), ("run7_z{}_ch0", "run7_z{}_ch1")],
)
def test_two_detectors_are_not_one_stack(tmp_path, patterns, inverted):
    for pattern, stack in zip(patterns, (TISSUE, ~TISSUE if inverted else TISSUE), strict=True):
        save_series(tmp_path, {pattern.format(z): plane for z, plane in enumerate(stack)})
    with pytest.raises(InputError, match="same slice numbers"):
        open_images(tmp_path)
    assert open_volume(tmp_path, stack=True).shape[0] == 12


def test_resumed_acquisition_is_one_stack(tmp_path):
    stack = make_tissue(60)
    save_series(tmp_path, {f"{'ab'[z // 30]}_{z % 30}": plane for z, plane in enumerate(stack)})
    assert np.array_equal(read_grey(tmp_path), stack)


def test_numbered_groups_of_unrelated_images_are_separate(tmp_path):
    stems = [f"{group}_{index}" for group in ("control", "treated") for index in range(3)]
    save_series(tmp_path, {stem: make_tissue(1, seed=seed)[0] for seed, stem in enumerate(stems)})
    assert len(open_images(tmp_path).volumes) == 6
