"""`report`, with missing images, added columns and edited masks."""

import shutil

import numpy as np
import pytest
import tifffile
import zarr

import mitoshot
from mitoshot.reports.frames import read_backgrounds
from tests.results.helpers import read_files, read_rows, write_rows


def add_confidence(directory):
    rows = read_rows(directory / "objects.csv")
    rows = [row | {"confidence": f"0.{row['id']}1", "comment": "=µ, 007"} for row in rows]
    write_rows(directory / "objects.csv", rows)
    return {int(row["id"]): float(row["confidence"]) for row in rows}


def test_report_reproduces_the_files_of_run(result_directory):
    before = read_files(result_directory)
    for name in ("objects.csv", "objects_summary.csv", "overlay.png", "report.html"):
        (result_directory / name).unlink()
    mitoshot.report(result_directory)
    assert read_files(result_directory) == before


def test_report_without_images_keeps_values_and_thumbnails(result_directory):
    (result_directory.parent / "stack.tif").unlink()
    before = read_files(result_directory)
    thumbnails = read_backgrounds(result_directory / "report.html")
    mitoshot.report(result_directory)
    after = read_files(result_directory)
    for name in ("objects.csv", "objects_summary.csv", "overlay.png"):
        assert after[name] == before[name]
    assert b"The images were not found" in after["report.html"]
    rebuilt = read_backgrounds(result_directory / "report.html")
    assert len(rebuilt) == 12
    assert np.abs(rebuilt["5"].astype(int) - thumbnails["5"]).mean() < 1 < thumbnails["5"].std()


def test_report_records_the_location_of_moved_images(result_directory):
    path = result_directory.parent / "stack.tif"
    mitoshot.report(result_directory, images=path.rename(path.with_name("moved.tif")))
    assert mitoshot.open_result(result_directory).images.files[0].name == "moved.tif"


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_edited_objects_are_measured_and_unchanged_ones_keep_columns(result_directory, dtype):
    confidence = add_confidence(result_directory)
    (result_directory.parent / "stack.tif").unlink()
    ids = tifffile.imread(result_directory / "objects.tif")
    deleted, merged, enlarged, *unchanged = confidence
    ids[ids == deleted], ids[ids == merged] = 0, enlarged
    tifffile.imwrite(result_directory / "objects.tif", ids.astype(dtype))
    table = mitoshot.report(result_directory).measurements.objects
    assert table["id"].tolist() == [enlarged, *unchanged]
    assert table["volume_um3"][0] == pytest.approx(np.count_nonzero(ids == enlarged) * 2.5e-6)
    assert table["confidence"][1:].tolist() == [confidence[object_id] for object_id in unchanged]
    assert table["comment"].tolist() == ["", *["=µ, 007"] * len(unchanged)]
    for column in ("confidence", "mean_intensity"):
        assert np.isnan(table[column]).tolist() == [True] + [False] * len(unchanged)
    assert "objects.tif was edited" in (result_directory / "report.html").read_text("utf-8")
    assert mitoshot.open_result(result_directory).changed_files == ("objects.tif",)
    scores = mitoshot.evaluate(result_directory, ids > 0)
    assert (scores.iou, scores.trained) == (1, ("0", "11"))


def test_objects_erased_from_the_mask_are_dropped(result_directory):
    erased, *remaining = add_confidence(result_directory)
    original = (result_directory / "objects.tif").read_bytes()
    ids = tifffile.imread(result_directory / "objects.tif")
    ids[ids == erased] = 0
    tifffile.imwrite(result_directory / "mask.tif", (ids > 0).astype(np.uint8))
    assert mitoshot.evaluate(result_directory, ids > 0).iou == 1
    table = mitoshot.report(result_directory).measurements.objects
    assert table["id"].tolist() == remaining
    assert np.isfinite(table["confidence"]).all()
    np.testing.assert_array_equal(tifffile.imread(result_directory / "objects.tif"), ids)
    assert (result_directory / "objects_backup_1.tif").read_bytes() == original
    assert mitoshot.open_result(result_directory).changed_files == ()


def test_painted_mask_is_separated_again(result_directory):
    mask = tifffile.imread(result_directory / "mask.tif")
    mask[:, :, 200:], mask[3:6, 300:320, 300:320] = 0, 255
    tifffile.imwrite(result_directory / "mask.tif", mask)
    assert mitoshot.measure(result_directory).objects["volume_voxels"].sum() == (mask > 0).sum()
    table = mitoshot.report(result_directory).measurements.objects
    counts = np.bincount(tifffile.imread(result_directory / "objects.tif").ravel())
    assert table["volume_voxels"].tolist() == counts[table["id"]].tolist()
    assert table["volume_voxels"].sum() == (mask > 0).sum()
    assert 3 * 20 * 20 in table["volume_voxels"]


@pytest.mark.parametrize("name", ["objects.tif", "mask.tif"])
def test_cropped_array_does_not_use_the_recorded_metadata(result_directory, name):
    cropped = tifffile.imread(result_directory / name)[5:]
    tifffile.imwrite(result_directory / name, cropped)
    for _ in range(2):
        summary = mitoshot.report(result_directory).measurements.summary
        assert summary["volume_fraction_of_imaged_volume"] == pytest.approx([(cropped > 0).mean()])
        assert np.isnan(summary["volume_fraction_of_cytoplasm"]).all()


def test_separate_images_after_one_is_deleted(sample_files, tmp_path):
    images = shutil.copytree(sample_files / "slices", tmp_path / "slices")
    directory = tmp_path / "out"
    mitoshot.run(
        images,
        None,
        directory,
        model=sample_files / "model.mitoshot",
        reading=mitoshot.ImageOptions(stack=False),
        segmenting=mitoshot.Segmenting(exclude=np.indices((384, 400))[0] < 40),
    )
    expected = {
        path: [row for row in read_rows(path) if row["image"] != "slice3"]
        for path in directory.glob("*.csv")
    }
    (directory / "objects" / "slice3.tif").unlink()
    mitoshot.report(directory)
    assert {path: read_rows(path) for path in expected} == expected


def test_zarr_result_painted_in_place(sample, sample_model, tmp_path, monkeypatch):
    monkeypatch.setattr("mitoshot.api.run._MAX_TIFF_VOXELS", 0)
    segmenting = mitoshot.Segmenting(within=sample.cells.astype(np.int64))
    run = mitoshot.run(sample.image, None, tmp_path, model=sample_model, segmenting=segmenting)
    erased, *remaining = run.measurements.objects["id"].tolist()
    ids = zarr.open_array(run.objects / "0", mode="r")[:]
    zarr.open_array(run.mask / "0", mode="r+")[:] = ((ids > 0) & (ids != erased)) * np.uint8(255)
    assert mitoshot.report(tmp_path).measurements.objects["id"].tolist() == remaining
    result = mitoshot.open_result(tmp_path)
    np.testing.assert_array_equal(mitoshot.read_slice(result.cells, 5), sample.cells[5])
    assert (tmp_path / "objects_backup_1.ome.zarr").is_dir()


def test_unreadable_table_is_not_replaced(result_directory):
    path = result_directory / "objects.csv"
    path.write_bytes(path.read_bytes().replace(b",", b";"))
    before = read_files(result_directory)
    with pytest.raises(mitoshot.InputError, match="comma-separated"):
        mitoshot.report(result_directory)
    assert read_files(result_directory) == before
