"""Result directories of format 1, which have no result.json."""

import html
import re

import numpy as np
import pytest
import tifffile

import mitoshot
from tests.results.helpers import read_files, read_rows, write_rows


def replace_command(directory, command):
    path = directory / "report.html"
    entry = f"<dt>command</dt><dd>{html.escape(command)}</dd>"
    page = re.sub("<dt>command</dt><dd>.*?</dd>", lambda _: entry, path.read_text("utf-8"))
    path.write_text(page, "utf-8")


def test_stack_result_opens_whole(format_1):
    result = mitoshot.open_result(format_1 / "result-stack")
    assert result.record.command == (
        "mitoshot run ../stack.tif --labels ../labels -o . --effort low --voxel-size 25,10,8"
    )
    assert result.settings.training.effort == "low"
    assert result.record.versions["torch"] == "2.16.0"
    assert result.record.model_digest == "7975cd95bce295a9"
    assert [note[:35] for note in result.notes] == ["stack jumps between slices 3 and 4 "]
    # The report of the fixture prints these four values.
    uncertainty = np.array(result.uncertainty)[[1, 2, 5, 3]]
    assert uncertainty == pytest.approx([0.309, 0.13, 0.11, 0.109], abs=1e-3)
    for dataset in (result.images, result.mask, result.objects):
        (volume,) = dataset.volumes
        assert (volume.name, volume.shape) == ("stack", (6, 128, 128))
        assert volume.voxel_size == (25, 10, 8)
    assert result.table["id"].tolist() == list(range(1, 10))
    assert result.summary["count"].tolist() == [9]
    assert (result.cells, result.nucleus, result.changed_files) == (None, None, ())
    assert not (result.directory / "result.json").exists()


def test_separate_images_result_opens_whole(format_1):
    result = mitoshot.open_result(format_1 / "result-images")
    assert (result.reading.stack, result.settings.model) == (
        False,
        "../result-stack/model.mitoshot",
    )
    for dataset in (result.images, result.objects):
        assert [volume.name for volume in dataset.volumes] == ["a", "b"]
    page = (result.directory / "report.html").read_text("utf-8")
    (printed,) = re.findall(r"<b>b</b> doubt ([\d.]+)", page)
    assert result.uncertainty[1] == pytest.approx(float(printed), abs=1e-3)
    assert result.table["image"].tolist() == ["a"] * 6 + ["b"] * 3


def test_every_kind_of_option_is_migrated(format_1):
    replace_command(
        format_1 / "result-stack",
        "mitoshot run '/home/me/my stack.tif' --labels /home/me/labels -o /home/me/out "
        "--cell-labels '<dict from Python>' --method paper --effort low --seed 3 --validate "
        "--weights /home/me/weights --paper.patch-size 64 --exclude /home/me/fold.tif "
        "--cell central --invert --no-clean-up --region 0:9,0:9 --first-slice 1 --stack "
        "--precision float32",
    )
    result = mitoshot.open_result(format_1 / "result-stack")
    settings, training = result.settings, result.settings.training
    assert "/home" not in result.record.command
    assert (settings.images, settings.precision) == ("../my stack.tif", "float32")
    assert (training.seed, training.validate, training.paper.patch_size) == (3, True, 64)
    assert settings.segmenting == mitoshot.Segmenting(
        exclude="../fold.tif", cell="central", invert=True, clean_up=False
    )
    assert (settings.labelling.region, settings.labelling.first_slice) == ("0:9,0:9", 1)


def test_result_opens_without_report_and_with_an_edited_mask(format_1):
    directory = format_1 / "result-stack"
    (directory / "report.html").unlink()
    tifffile.imwrite(directory / "mask.tif", tifffile.imread(directory / "mask.tif"))
    result = mitoshot.open_result(directory)
    assert (result.record.command, result.uncertainty) == (None, ())
    assert result.mask.volumes[0].voxel_size == (25, 10, 8)
    assert result.record.volumes[0].trained_slices == (0, 4)
    with pytest.raises(mitoshot.InputError, match="--images"):
        _ = result.images


@pytest.mark.parametrize("has_images", [True, False])
@pytest.mark.parametrize(
    ("name", "images"), [("result-stack", "stack.tif"), ("result-images", "images")]
)
def test_report_keeps_every_stored_value(format_1, name, images, has_images):
    directory = format_1 / name
    if not has_images:
        (format_1 / images).rename(format_1 / "moved")
    before = read_files(directory)
    tables = {path: read_rows(path) for path in directory.glob("*.csv")}
    uncertainty = mitoshot.open_result(directory).uncertainty
    mitoshot.report(directory)
    assert {path: read_rows(path) for path in tables} == tables
    assert (read_files(directory)["overlay.png"] == before["overlay.png"]) != has_images
    result = mitoshot.open_result(directory)
    assert (result.uncertainty, result.changed_files) == (uncertainty, ())
    assert b"/data/example" not in read_files(directory)["result.json"]


def test_report_keeps_cell_columns_without_a_saved_cell_mask(format_1):
    directory = format_1 / "result-stack"
    table, summary = directory / "objects.csv", directory / "objects_summary.csv"
    rows = [row | {"cell": "4", "nucleus_distance_um": "0.5"} for row in read_rows(table)]
    (total,) = read_rows(summary)
    total = {name.replace("imaged_volume", "cytoplasm"): value for name, value in total.items()}
    summary_rows = [total, total | {"region": "cell 4"}]
    write_rows(table, rows)
    write_rows(summary, summary_rows)
    mitoshot.report(directory)
    assert (read_rows(table), read_rows(summary)) == (rows, summary_rows)


def test_edited_mask_is_noticed_without_hashes(format_1):
    directory = format_1 / "result-stack"
    ids = tifffile.imread(directory / "objects.tif")
    tifffile.imwrite(directory / "mask.tif", (ids > 1) * np.uint8(255))
    assert mitoshot.open_result(directory).changed_files == ("mask.tif",)
    assert mitoshot.measure(directory).objects["id"].tolist() == list(range(2, 10))
