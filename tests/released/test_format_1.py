"""Results and labels in format 1 must stay readable. Only the public API is used."""

import csv

import numpy as np
import pytest

import mitoshot

STACK_VOXEL_SIZE = (25, 10, 8)
IMAGE_VOXEL_SIZE = (None, 10, 8)
KINDS = ("mask", "ids", "probability")
# An empty suffix is a directory with one TIFF per slice.
SUFFIXES = (".tif", ".ome.tif", ".ome.zarr", ".mrc", ".h5", ".nii", ".nii.gz", "")
OUTPUT_KINDS = {
    **{f"volume/{kind}{suffix}": kind for kind in KINDS for suffix in SUFFIXES},
    **{f"single/{kind}.tif": kind for kind in KINDS},
    **{f"separate/{kind}": kind for kind in KINDS},
    "single/mask.png": "mask",
    "single/probability.png": "probability",
    "result-stack/mask.tif": "mask",
    "result-stack/objects.tif": "ids",
    "result-images/masks": "mask",
    "result-images/objects": "ids",
}


def select_slices(expected_arrays, prefix):
    return [pixels for key, pixels in expected_arrays.items() if key.startswith(f"{prefix}/")]


def assert_columns_match_csv(columns, path):
    """Every stored column must keep its values. Later releases may add columns."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows
    for name in rows[0]:
        stored_values = [row[name] for row in rows]
        if not any(stored_values):
            assert all(value is None or np.isnan(value) for value in columns[name]), name
        elif name in ("image", "region", "cut_by_border"):
            assert [str(value) for value in columns[name]] == stored_values, name
        else:
            expected = [float(value or "nan") for value in stored_values]
            np.testing.assert_allclose(columns[name], expected, rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "kind"), OUTPUT_KINDS.items())
def test_output_keeps_pixels_and_metadata(fixture_directory, expected_arrays, name, kind):
    group = name.split("/")[0].replace("result-images", "separate")
    dataset = mitoshot.open_masks(fixture_directory / name)
    expected_slices = select_slices(expected_arrays, f"{group}/{kind}")
    assert len(dataset.slices) == len(expected_slices)
    for index, expected in enumerate(expected_slices):
        np.testing.assert_array_equal(mitoshot.read_slice(dataset, index), expected)
    assert dataset.separate == (group == "separate")
    voxel_size = IMAGE_VOXEL_SIZE if group in ("single", "separate") else STACK_VOXEL_SIZE
    for volume in dataset.volumes:
        assert tuple(volume.voxel_size) == pytest.approx(voxel_size)
    description = mitoshot.info(fixture_directory / name)
    for entry in description["images"] if dataset.separate else [description]:
        assert entry["kind"] == kind


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", ["mask", "ids"])
def test_evaluate_excludes_trained_slices(fixture_directory, expected_arrays, kind, suffix):
    truth = np.stack(select_slices(expected_arrays, "volume/ids"))
    scores = mitoshot.evaluate(fixture_directory / f"volume/{kind}{suffix}", truth)
    assert (len(scores.trained), len(scores.scored), scores.iou) == (1, 2, 1)
    assert int(scores.trained[0][-1]) == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_evaluate_rejects_probabilities(fixture_directory, expected_arrays, suffix):
    truth = np.stack(select_slices(expected_arrays, "volume/ids"))
    with pytest.raises(mitoshot.InputError, match="probabilit"):
        mitoshot.evaluate(fixture_directory / f"volume/probability{suffix}", truth)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_measure_applies_stored_discontinuity_and_padding(fixture_directory, suffix):
    measurements = mitoshot.measure(fixture_directory / f"volume/mask{suffix}")
    # The stored z discontinuity is at slice 1, so no object spans all three slices.
    assert set(measurements.objects["slices"]) == {1, 2}
    # Slice 1 has 8 columns of padding.
    imaged_volume_um3 = (3 * 48 * 64 - 48 * 8) * np.prod(STACK_VOXEL_SIZE) / 1e9
    assert measurements.summary["imaged_volume_um3"][0] == pytest.approx(imaged_volume_um3)


@pytest.mark.parametrize(
    ("result", "objects", "images"),
    [("result-stack", "objects.tif", "stack.tif"), ("result-images", "objects", "images")],
)
def test_measure_reproduces_stored_tables(fixture_directory, result, objects, images):
    directory = fixture_directory / result
    measurements = mitoshot.measure(directory / objects, images=fixture_directory / images)
    assert_columns_match_csv(measurements.objects, directory / "objects.csv")
    assert_columns_match_csv(measurements.summary, directory / "objects_summary.csv")


def test_info_opens_result_directories(fixture_directory):
    stack = mitoshot.info(fixture_directory / "result-stack")
    assert (stack["shape"], stack["voxel_size_nm"]) == ([6, 128, 128], [25, 10, 8])
    assert stack["model"] == "7975cd95bce295a9"
    images = mitoshot.info(fixture_directory / "result-images")["images"]
    shapes = {image["name"]: image["shape"] for image in images}
    assert shapes == {"a": [1, 128, 128], "b": [1, 112, 120]}


def test_evaluate_excludes_trained_slices_of_results(fixture_directory, expected_arrays):
    truth = expected_arrays["truth"]
    scores = mitoshot.evaluate(fixture_directory / "result-stack/mask.tif", truth)
    assert (scores.trained, scores.scored) == (("0", "4"), ("1", "2", "3", "5"))
    truth_by_index = {0: truth[0], 1: truth[4, :112, :120]}
    scores = mitoshot.evaluate(fixture_directory / "result-images/masks", truth_by_index)
    assert (scores.trained, scores.scored) == (("a",), ("b",))


@pytest.mark.parametrize(
    ("name", "index"),
    [
        ("labels/1.tif", 0),
        ("labels/5.tif", 4),
        ("labels-by-name/a.tif", 0),
        ("labels-in-cells/2.tif", 2),
    ],
)
def test_saved_labels_keep_ids(fixture_directory, expected_arrays, name, index):
    pixels = mitoshot.read_slice(mitoshot.open_masks(fixture_directory / name), 0)
    np.testing.assert_array_equal(pixels, expected_arrays["truth"][index])


def test_saved_labels_need_no_options(fixture_directory, expected_arrays):
    """The files are numbered from 1, which only their metadata states."""
    scores = mitoshot.evaluate(expected_arrays["truth"], fixture_directory / "labels")
    assert (scores.scored, scores.iou, scores.object_f1) == (("0", "4"), 1, 1)


def test_saved_scribbles_need_no_options(fixture_directory, expected_arrays):
    dataset = mitoshot.open_masks(fixture_directory / "scribbles/2.tif")
    np.testing.assert_array_equal(mitoshot.read_slice(dataset, 0), expected_arrays["scribbles"])
    # The IoU is 1 only if value 2 is read as background and value 0 as unlabelled.
    scores = mitoshot.evaluate(expected_arrays["truth"], fixture_directory / "scribbles")
    assert (scores.scored, scores.iou, scores.object_f1) == (("2",), 1, None)


@pytest.mark.parametrize(
    ("images", "labels", "slice_names"),
    [
        ("stack.tif", "labels", ["0", "4"]),
        ("stack.tif", "stack.tif_mitoshot/labels/mitochondria", ["0", "4"]),
        ("images", "labels-by-name", ["a"]),
    ],
)
def test_train_reads_saved_labels(fixture_directory, brief_training, images, labels, slice_names):
    model = mitoshot.train(
        fixture_directory / images,
        fixture_directory / labels,
        training=mitoshot.Training(effort="low"),
    )
    assert [entry["name"] for entry in mitoshot.info(model)["trained_on"]] == slice_names


def test_labels_saved_in_cells_require_within(fixture_directory, brief_training):
    with pytest.raises(mitoshot.LabelError, match="within"):
        mitoshot.train(fixture_directory / "stack.tif", fixture_directory / "labels-in-cells")
