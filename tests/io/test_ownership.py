"""--overwrite replaces only what mitoshot wrote."""

import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from matplotlib.figure import Figure
from PIL import Image

import mitoshot
from mitoshot import OutputError
from mitoshot.blocks.workspace import open_workspace
from mitoshot.io.ownership import identify_output
from tests.io.outputs import MASK, STACK_NAMES, read_tree, write_mask

FORMAT_1 = Path(__file__).parents[1] / "released" / "format-1"
FORMAT_1_OUTPUTS = [
    path.relative_to(FORMAT_1).as_posix()
    for name in ("volume", "single", "separate", "result-stack", "result-images")
    for path in sorted((FORMAT_1 / name).iterdir())
]


def assert_refused(path, reason):
    before = read_tree(path.parent)
    with pytest.raises(OutputError, match=reason), open_workspace([path], overwrite=True):
        pytest.fail("the job must be refused before it starts")
    assert read_tree(path.parent) == before


@pytest.mark.parametrize(("name", "depth"), [*((name, 8) for name in STACK_NAMES), ("m.png", 1)])
def test_own_mask_is_replaced(tmp_path, name, depth):
    path = write_mask(tmp_path / name, mask=MASK[:depth])
    if path.is_dir():
        (path / ".DS_Store").write_text("file manager state")
    write_mask(path, mask=255 - MASK[:depth], overwrite=True)
    assert np.array_equal(mitoshot.read_slice(mitoshot.open_masks(path), 0), 255 - MASK[0])


@pytest.mark.parametrize("name", FORMAT_1_OUTPUTS)
def test_format_1_output_is_recognised(name):
    types = {".csv": "table", ".html": "report"}
    expected = "figure" if name.endswith("overlay.png") else types.get(Path(name).suffix, "mask")
    assert identify_output(FORMAT_1 / name) == expected


@pytest.mark.parametrize("name", STACK_NAMES[:-1])
def test_user_image_is_refused(tmp_path, name):
    import mrcfile
    import nibabel

    path = tmp_path / name
    match path.suffix:
        case ".tif":
            tifffile.imwrite(path, MASK)
        case ".zarr":
            zarr.open_group(path, mode="w").create_array("raw", data=MASK)
        case ".mrc":
            mrcfile.write(path, MASK)
        case ".h5":
            with h5py.File(path, "w") as file:
                file["mask"] = MASK
        case _:
            nibabel.save(nibabel.Nifti1Image(MASK, np.eye(4)), path)
    assert_refused(path, "not written by mitoshot")


@pytest.mark.parametrize(
    "name", ["a.tif", "a.mitoshot", "a.csv", "a.ply", "report.html", "result.json", "a.txt"]
)
@pytest.mark.parametrize("content", ["id,area\n1,2\n", '{"format": "other"}', "ply\n", "PK\3\4"])
def test_user_file_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert_refused(tmp_path / name, "not written by mitoshot")


@pytest.mark.parametrize("name", ["overlay.png", "curve.png", "0000.png"])
def test_user_png_beside_results_is_refused(tmp_path, name):
    write_mask(tmp_path / "mask.tif")
    Image.fromarray(MASK[0]).convert("RGB").save(tmp_path / name)
    assert_refused(tmp_path / name, "not written by mitoshot")
    Figure().savefig(tmp_path / name)
    assert_refused(tmp_path / name, "not written by mitoshot")


def test_saved_labels_are_refused(tmp_path):
    mitoshot.save_labels(tmp_path / "0.tif", MASK[0])
    assert_refused(tmp_path / "0.tif", "saved labels")


def test_hdf5_with_added_dataset_is_refused(tmp_path):
    with h5py.File(write_mask(tmp_path / "m.h5"), "a") as file:
        file["volumes/raw"] = MASK
    assert_refused(tmp_path / "m.h5", "holds volumes")


def test_tiff_with_appended_page_is_refused(tmp_path):
    tifffile.imwrite(write_mask(tmp_path / "m.tif"), MASK[0], append="force", metadata=None)
    assert_refused(tmp_path / "m.tif", "--overwrite replaces only")


def test_zarr_with_added_group_is_refused(tmp_path):
    group = zarr.open_group(write_mask(tmp_path / "m.zarr"), mode="a")
    group.create_array("labels/neurons", data=MASK)
    assert_refused(tmp_path / "m.zarr", "holds labels")
    assert_refused(tmp_path / "m.zarr" / "labels", "not written by mitoshot")


def test_zarr_painted_in_place_is_refused(tmp_path):
    path = write_mask(tmp_path / "m.zarr")
    for entry in path.rglob("*"):
        os.utime(entry, (time.time() - 60,) * 2)
    zarr.open_group(path, mode="a")["0"][2, :5] = 255
    assert_refused(path, "edited")


@pytest.mark.parametrize("name", ["notes.txt", ".gitignore", "corrected/a.tif", "copy.tif"])
@pytest.mark.parametrize("format_1", [False, True])
def test_directory_with_added_file_is_refused(tmp_path, name, format_1):
    path = tmp_path / "m"
    if format_1:
        shutil.copytree(FORMAT_1 / "volume" / "mask", path)
    else:
        write_mask(path)
    (path / name).parent.mkdir(exist_ok=True)
    shutil.copy2(min(path.glob("*.tif")), path / name)
    assert_refused(path, f"holds {name.split('/')[0]}")


def test_directory_with_edited_slice_is_refused(tmp_path):
    path = write_mask(tmp_path / "m")
    shutil.copy(path / "s_0003.tif", path / "s_0004.tif")
    assert_refused(path, r"s_0004\.tif, which was edited")


@pytest.mark.parametrize("voxel_size", [None, "10,10,10"])
@pytest.mark.parametrize("with_cells", [False, True])
@pytest.mark.parametrize("masks", [MASK, MASK[0], list(MASK[:2])], ids=["3D", "2D", "separate"])
def test_tables_are_replaced_unless_a_column_was_added(tmp_path, masks, with_cells, voxel_size):
    path = tmp_path / "objects.csv"
    cells = np.ones_like(masks, bool)
    if isinstance(masks, list):
        cells = dict(enumerate(cells))
    options = {
        "cells": cells if with_cells else None,
        "reading": mitoshot.ImageOptions(voxel_size=voxel_size),
    }
    mitoshot.measure(masks, path, **options)
    mitoshot.measure(masks, path, overwrite=True, **options)
    path.write_bytes(path.read_bytes().replace(b"cut_by_border", b"cut_by_border,phenotype"))
    assert_refused(path, "phenotype")


def test_mesh_and_result_record_are_recognised(tmp_path):
    mitoshot.measure(write_mask(tmp_path / "m.tif"), meshes=tmp_path / "m.ply")
    assert identify_output(tmp_path / "m.ply") == "mesh"
    (tmp_path / "result.json").write_text('{"format": "mitoshot-result"}')
    assert identify_output(tmp_path / "result.json") == "result record"


def test_run_replaces_its_outputs_and_keeps_other_files(sample, sample_model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for overwrite in (False, True):
        mitoshot.run(sample.image[:2], None, tmp_path, model=sample_model, overwrite=overwrite)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_model_does_not_replace_mask(sample_model, tmp_path):
    path = write_mask(tmp_path / "labels.tif")
    before = read_tree(tmp_path)
    with (
        pytest.raises(OutputError, match="is a mask"),
        open_workspace([path], overwrite=True) as workspace,
    ):
        sample_model.save(workspace.get_staged_path(path))
    assert read_tree(tmp_path) == before
