"""What `run` records, and how `open_result` reads it back."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
import tifffile

import mitoshot
from mitoshot import InputError, Segmenting
from mitoshot.core.arrays import read_all
from tests.helpers import cli
from tests.results.helpers import READING, read_files


def read_volume(dataset):
    return read_all(dataset.volumes[0].data)


def test_result_reopens_inputs_and_outputs(result_directory, sample, sample_model):
    result = mitoshot.open_result(result_directory)
    assert result.images.volumes[0].voxel_size == (25, 10, 10)
    np.testing.assert_array_equal(read_volume(result.images), sample.image)
    np.testing.assert_array_equal(read_volume(result.cells), sample.cells)
    np.testing.assert_array_equal(read_volume(result.objects) > 0, read_volume(result.mask) > 0)
    assert np.count_nonzero(read_volume(result.excluded)) == 12 * 40 * 400
    assert result.nucleus is None
    assert result.model.digest == result.record.model_digest == sample_model.digest
    assert result.table["id"].tolist() == np.unique(read_volume(result.objects))[1:].tolist()
    assert result.summary["region"].tolist() == ["all", "cell 1", "cell 2", "cell 3"]
    assert result.settings.segmenting.within == "../cells.tif"
    assert result.segmenting.within == result_directory.parent / "cells.tif"
    assert len(result.uncertainty) == 12
    assert result.changed_files == ()


def test_result_holds_no_absolute_path(finished_project):
    for name, content in read_files(finished_project / "out").items():
        assert finished_project.parent.name.encode() not in content, name


def test_recorded_command_repeats_the_run(result_directory, monkeypatch, capsys):
    before = read_files(result_directory)
    monkeypatch.chdir(result_directory)
    arguments = shlex.split(mitoshot.open_result(".").record.command)[1:]
    assert cli(capsys, *arguments, "--overwrite")[0] == 0
    assert read_files(result_directory)["objects.csv"] == before["objects.csv"]


def test_saved_masks_replace_deleted_inputs(result_directory):
    for name in ("cells.tif", "fold.tif"):
        (result_directory.parent / name).unlink()
    segmenting = mitoshot.open_result(result_directory).segmenting
    assert (segmenting.within.name, segmenting.exclude.name) == (
        "cell_mask.tif",
        "excluded_mask.tif",
    )


def test_changed_and_deleted_files_are_listed(result_directory):
    (result_directory / "overlay.png").unlink()
    with (result_directory / "objects.csv").open("a") as file:
        file.write("\n")
    (result_directory / "mask.tif").touch()
    assert set(mitoshot.open_result(result_directory).changed_files) == {
        "overlay.png",
        "objects.csv",
    }


def test_moved_or_replaced_images_are_refused(result_directory, sample):
    path = result_directory.parent / "stack.tif"
    moved = path.rename(path.with_name("moved.tif"))
    with pytest.raises(InputError, match=r"not at .*stack\.tif.*images="):
        _ = mitoshot.open_result(result_directory).images
    assert mitoshot.open_result(result_directory, images=moved).images.volumes[0].name == "stack"
    with pytest.raises(InputError, match="shape"):
        _ = mitoshot.open_result(result_directory, images=sample.image[:5]).images
    tifffile.imwrite(path, sample.image[:, ::-1])
    with pytest.raises(InputError, match="changed since the run"):
        _ = mitoshot.open_result(result_directory).images


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade mitoshot"),
        ({"volumes": "none"}, "damaged"),
        ({"files": {"mask": {"name": "../a.tif"}, "objects": {"name": "b.tif"}}}, "file name"),
    ],
)
def test_invalid_record_is_refused(result_directory, change, message):
    path = result_directory / "result.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(InputError, match=message):
        mitoshot.open_result(result_directory)


def test_masks_beside_a_foreign_result_json_are_not_a_result(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.eye(40, dtype=np.uint8))
    (tmp_path / "result.json").write_text('{"format": "other"}')
    with pytest.raises(InputError, match="not a result directory"):
        mitoshot.open_result(tmp_path)
    assert mitoshot.measure(tmp_path).objects["area_px2"].sum() == 40


def test_exclude_leaves_the_denominator_once(sample, sample_model, tmp_path):
    """Half of the blank slice is both no-data and excluded."""
    images = sample.image.copy()
    images[5] = 0
    right_half = np.indices(images.shape[1:])[1] >= 200
    segmenting = Segmenting(exclude=right_half)
    measurements = mitoshot.run(
        images, None, tmp_path, model=sample_model, segmenting=segmenting, reading=READING
    ).measurements
    expected = np.count_nonzero(tifffile.imread(tmp_path / "mask.tif")) / (11 * 384 * 200)
    for summary in (measurements.summary, mitoshot.measure(tmp_path).summary):
        assert summary["volume_fraction_of_imaged_volume"] == pytest.approx([expected])
    assert np.isnan(measurements.objects["nucleus_distance_um"]).all()


def test_nucleus_model_gives_distances_and_a_saved_mask(sample, sample_model, tmp_path):
    # Only the declared structure matters here, so the mitochondria model stands in.
    nucleus_model = replace(
        sample_model, manifest=replace(sample_model.manifest, structure="nucleus")
    )
    options = {"segmenting": Segmenting(exclude=nucleus_model), "reading": READING}
    mitoshot.run(sample.image, None, tmp_path, model=sample_model, **options)
    assert read_volume(mitoshot.open_result(tmp_path).nucleus).any()
    ids = np.zeros(sample.image.shape, np.uint32)
    ids[5, :3, :3] = 1
    tifffile.imwrite(tmp_path / "objects.tif", ids)
    assert mitoshot.measure(tmp_path).objects["nucleus_distance_um"][0] > 0


@pytest.mark.parametrize("name", ["", "objects.tif", "mask.tif"])
def test_measure_keeps_the_cytoplasm(result_directory, name):
    stored = mitoshot.open_result(result_directory).summary
    summary = mitoshot.measure(result_directory / name).summary
    for column in ("volume_fraction_of_cytoplasm", "cytoplasm_um3"):
        assert summary[column] == pytest.approx(stored[column], rel=1e-6)


def test_invert_measures_the_stored_intensities(sample, sample_model, tmp_path):
    images = 255 - sample.image
    segmenting = Segmenting(invert=True)
    run = mitoshot.run(images, None, tmp_path, model=sample_model, segmenting=segmenting)
    ids = tifffile.imread(run.objects)
    expected = [images[ids == object_id].mean() for object_id in run.measurements.objects["id"]]
    assert expected
    assert run.measurements.objects["mean_intensity"] == pytest.approx(expected)
    rebuilt = mitoshot.report(tmp_path, images=images).measurements
    assert rebuilt.objects["mean_intensity"] == pytest.approx(expected)
    assert mitoshot.open_result(tmp_path).segmenting.invert is True
