import gzip
import json
import os
import shutil
import time
from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import zarr

import mitoshot
from mitoshot import ImageOptions, InputError
from mitoshot.core.box import Box
from mitoshot.core.provenance import FORMAT_VERSION, Provenance, Record
from tests.io.outputs import MASK, STACK_NAMES, read_tree, write_mask

FORMAT_1 = Path(__file__).parents[1] / "released" / "format-1"


def read_provenance(path, **options):
    return mitoshot.open_masks(path, ImageOptions(**options)).volumes[0].typed_provenance


def test_format_1_record_is_migrated_without_loss():
    text = (FORMAT_1 / "volume/mask/mitoshot.json").read_text()
    record = Record.decode(text, "mitoshot.json")
    provenance = Provenance.from_mapping(record.provenance)
    assert record.format_version == FORMAT_VERSION
    assert (provenance.discontinuities, provenance.nodata_count) == ((1,), 384)
    assert provenance.to_mapping() == json.loads(text)["provenance"]
    assert Path(read_provenance(FORMAT_1 / "volume/mask.tif").images).parts[1:] == (
        "data",
        "example",
        "crop.tif",
    )


def test_record_round_trips_region_and_non_utf8_name():
    provenance = Provenance(slice_names=("caf\udce9",), region=Box.of((1, 2, 3)))
    text = Record(format_version=FORMAT_VERSION, provenance=provenance.to_mapping()).encode()
    assert Provenance.from_mapping(Record.decode(text, "a").provenance) == provenance


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"format_version": 99}, "Upgrade"), ({"provenance": {"breaks": "none"}}, "damaged")],
)
def test_unreadable_record_is_rejected(tmp_path, changes, reason):
    path = write_mask(tmp_path / "m") / "mitoshot.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=reason):
        mitoshot.open_masks(path.parent)


@pytest.mark.parametrize(("name", "depth"), [*((name, 8) for name in STACK_NAMES), ("m.png", 1)])
def test_images_path_is_relative_and_follows_a_move(tmp_path, name, depth):
    project = tmp_path / "private-name"
    project.mkdir()
    (project / "raw.tif").touch()
    write_mask(project / "results" / name, images=project / "raw.tif", mask=MASK[:depth])
    for path, content in read_tree(project).items():
        assert b"private-name" not in (gzip.decompress(content) if ".gz" in path.name else content)
    moved = project.rename(tmp_path / "moved")
    for stack in (None, False):
        dataset = mitoshot.open_masks(moved / "results" / name, ImageOptions(stack=stack))
        assert dataset.volumes[0].provenance["images"] == str(moved / "raw.tif")


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_images_path_is_found_through_link_and_zarr_level(tmp_path):
    images = tmp_path / "raw.tif"
    images.touch()
    (tmp_path / "link.tif").symlink_to(write_mask(tmp_path / "a/b/m.tif", images=images))
    assert read_provenance(tmp_path / "link.tif").images == str(images)
    store = write_mask(tmp_path / "a/m.zarr", images=images)
    assert read_provenance(store / "0").images == str(images)


@pytest.mark.parametrize("name", STACK_NAMES)
@pytest.mark.parametrize("stack", [None, False])
def test_evaluate_excludes_trained_slices_in_any_layout(tmp_path, name, stack):
    path = write_mask(tmp_path / name)
    assert not read_provenance(path).modified
    truth = {z: MASK[z] for z in (0, 1, 6, 7)}
    scores = mitoshot.evaluate(path, truth, reading=ImageOptions(stack=stack))
    assert [int(name[-1]) for name in scores.trained] == [0, 6]
    assert [int(name[-1]) for name in scores.scored] == [1, 7]


def test_slices_without_directory_record_keep_trained_slices(tmp_path):
    (write_mask(tmp_path / "m") / "mitoshot.json").unlink()
    assert read_provenance(tmp_path / "m", stack=True).trained_slices == (0, 6)


@pytest.mark.parametrize("name", ["m.zarr", "m.mrc", "m.h5", "m.nii", "m.nii.gz", "m"])
def test_repaired_slice_invalidates_discontinuities(tmp_path, name):
    path = write_mask(tmp_path / name)
    assert mitoshot.measure(path).count == 2
    match path.suffix:
        case ".zarr":
            zarr.open_group(path, mode="a")["0"][4] = MASK[3]
        case ".mrc":
            with mrcfile.open(path, "r+") as file:
                file.data[4] = MASK[3]
        case ".h5":
            with h5py.File(path, "a") as file:
                file["mask"][4] = MASK[3]
        case "":
            shutil.copy(path / "s_0003.tif", path / "s_0004.tif")
        case _:
            image = nibabel.load(path)
            repaired = np.maximum(MASK, MASK[3]).T
            nibabel.save(nibabel.Nifti1Image(repaired, image.affine, image.header), path)
    measurements = mitoshot.measure(path)
    assert measurements.count == 1
    fraction = measurements.summary["volume_fraction_of_imaged_volume"][0]
    assert fraction == pytest.approx(np.mean(MASK[3] > 0))
    assert read_provenance(path).trained_slices == (0, 6)


def test_cropped_file_drops_slice_indices(tmp_path):
    image = nibabel.load(write_mask(tmp_path / "m.nii"))
    nibabel.save(image.slicer[:, :, 1:], tmp_path / "cropped.nii")
    provenance = read_provenance(tmp_path / "cropped.nii")
    assert (provenance.trained_slices, provenance.discontinuities) == ((), None)


def test_trimmed_directory_renumbers_trained_slices(tmp_path):
    path = write_mask(tmp_path / "m")
    for z in range(5):
        (path / f"s_{z:04}.tif").unlink()
    provenance = read_provenance(path)
    assert (provenance.trained_slices, provenance.discontinuities) == ((1,), None)


def test_slice_saved_by_other_software_invalidates_kind(tmp_path):
    path = write_mask(tmp_path / "m")
    tifffile.imwrite(path / "s_0002.tif", MASK[2] // 255 * 7)
    assert read_provenance(path).kind is None


def test_format_1_directory_is_checked_by_names_and_times(tmp_path):
    path = shutil.copytree(FORMAT_1 / "volume/mask", tmp_path / "m", copy_function=shutil.copy)
    assert read_provenance(path).discontinuities == (1,)
    assert read_provenance(path, stack=False).trained_slices == (0,)
    trimmed = shutil.copytree(path, tmp_path / "trimmed")
    (trimmed / "crop_0000.tif").unlink()
    provenance = read_provenance(trimmed)
    assert (provenance.trained_slices, provenance.discontinuities) == ((), None)
    os.utime(path / "crop_0001.tif", (time.time() + 60,) * 2)
    assert read_provenance(path).discontinuities is None
