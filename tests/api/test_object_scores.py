"""The scores and the error figure of measured objects."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import mitoshot
from mitoshot import InputError, LabelError, LabelOptions, OutputError
from mitoshot.analysis.comparison import PixelClass
from mitoshot.reports.error_figure import LEGEND
from tests.api.test_evaluate import make_prediction
from tests.helpers import cli
from tests.postprocessing.test_separation import make_balls

IDS = LabelOptions(label="ids")


def make_truth(depth=6):
    """Five square columns of 20 x 20 pixels."""
    truth = np.zeros((depth, 100, 200), np.uint16)
    for index in range(5):
        truth[:, 10:30, 10 + 36 * index : 30 + 36 * index] = index + 1
    return truth


def make_errors(truth):
    """Split object 1, merge 2 and 3, miss 4, and add a false object and a speck."""
    ids = truth * (truth != 4)
    ids[:, 10:30, 23:30], ids[ids == 3] = 6, 2
    ids[:, 18:22, 66:82] = 2
    ids[:, 60:70, 60:70], ids[2, 90, 90:93] = 7, 8
    return ids


def score_objects(ids, truth, provenance=(), **options):
    prediction = make_prediction(ids, kind="ids", **dict(provenance))
    return mitoshot.evaluate(prediction, truth, **options).measured_objects


@pytest.mark.parametrize("encode", [np.asarray, np.bool, lambda ids: dict(enumerate(ids > 0))])
def test_scores_of_known_errors_in_3d(encode):
    truth = make_truth()
    scores = score_objects(make_errors(truth), encode(truth))
    assert (scores.matched_in, scores.slice_count) == ("3D", 6)
    assert (scores.predicted_count, scores.true_count, scores.matched_count) == (5, 5, 2)
    assert (scores.f1, scores.splits, scores.merges, scores.speck_count) == (0.4, 1, 1, 1)
    assert (scores.count_ratio, scores.median_size_ratio) == (1, 260 / 400)
    assert scores.volume_fraction_ratio == pytest.approx((6 * (1600 + 64 + 100) + 3) / 12000)


def test_fragmentation_along_z_shows_only_in_measured_objects():
    truth = make_truth()
    ids = truth + (truth > 0) * np.repeat(np.uint16([0, 10, 20]), 2)[:, None, None]
    evaluation = mitoshot.evaluate(make_prediction(ids, kind="ids"), truth > 0)
    assert (evaluation.object_f1, evaluation.objects_in) == (1, "2D")
    scores = evaluation.measured_objects
    assert (scores.f1, scores.count_ratio, scores.median_size_ratio) == (0, 3, 1 / 3)


@pytest.mark.parametrize(
    ("labelled", "expected"),
    [
        ((0, 2, 5), ("2D", 3, 15)),
        ((0, 1, 4, 5), ("2D", 4, 20)),
        ((0, 1, 2, 4, 5, 6), ("3D", 6, 10)),
        ((0, 1, 2, 3, 6), ("3D", 4, 5)),
    ],
)
def test_consecutive_slices_are_matched_in_3d(labelled, expected):
    truth = make_truth(8)
    scores = score_objects(truth, {z: truth[z] > 0 for z in labelled})
    assert (scores.matched_in, scores.slice_count, scores.true_count) == expected
    assert (scores.f1, scores.count_ratio, scores.median_size_ratio) == (1, 1, 1)


@pytest.mark.parametrize("labelled", [(0,), (0, 1, 2)])
def test_branches_that_join_on_unlabelled_slices_are_not_a_merge(labelled):
    ids = make_truth()
    ids[ids == 2] = 1
    ids[5, 10:30, 10:60] = 1
    assert score_objects(ids, {z: ids[z] > 0 for z in labelled}).f1 == 1


def test_truth_numbered_per_slice_is_matched_in_2d():
    truth = make_truth()
    renumbered = np.stack([(plane + z) % 5 + 1 for z, plane in enumerate(truth)]) * (truth > 0)
    scores = score_objects(truth, renumbered.astype(np.uint16), labelling=IDS)
    assert (scores.matched_in, scores.f1) == ("2D", 1)


def test_trained_slices_connect_objects_but_are_not_scored():
    truth = make_truth()
    ids = truth.copy()
    ids[2, 50:90, 50:90] = 9
    scores = score_objects(ids, truth > 0, {"trained_slices": [2]})
    assert (scores.slice_count, scores.true_count, scores.f1) == (5, 5, 1)
    assert scores.volume_fraction_ratio == 1
    assert score_objects(ids, truth > 0, {"trained_slices": [2]}, include_trained=True).f1 < 1


def test_specks_count_only_if_matched():
    truth = make_truth(1)
    truth[0, 80, 10:13], truth[0, 80, 50:53] = 6, 7
    scores = score_objects(truth * (truth != 7), truth[0] > 0)
    assert (scores.matched_in, scores.true_count, scores.f1) == ("2D", 6, 1)


@pytest.mark.parametrize("is_drawn_outside", [True, False])
def test_objects_mostly_outside_the_region_do_not_count(is_drawn_outside):
    ids = make_truth()
    truth = ids > 0
    truth[:, :, 87:] &= is_drawn_outside
    # The region contains objects 1 and 2, a quarter of 3, and a tenth of a false object.
    ids[:, 60:80, 85:105] = 9
    scores = score_objects(ids, truth, labelling=LabelOptions(region=":,:87"))
    assert (scores.predicted_count, scores.true_count, scores.f1) == (2, 2, 1)


def test_binary_mask_is_separated_as_measure_does():
    truth = make_balls((1, 100, 200), [(0, 30, 30), (0, 30, 57), (0, 70, 150)], 15)[0]
    evaluation = mitoshot.evaluate(truth > 0, truth.astype(np.uint8), labelling=IDS)
    assert evaluation.measured_objects.predicted_count == mitoshot.measure(truth > 0).count == 3
    assert (evaluation.measured_objects.f1, evaluation.merges) == (1, 1)


def test_undefined_ratios_are_null_in_json(tmp_path, capsys):
    truth = make_truth()
    tifffile.imwrite(tmp_path / "empty.tif", truth * 0)
    tifffile.imwrite(tmp_path / "truth.tif", truth)
    arguments = "evaluate", tmp_path / "empty.tif", "--truth", tmp_path / "truth.tif"
    scores = json.loads(cli(capsys, *arguments, "--json")[1])["measured_objects"]
    assert (scores["f1"], scores["count_ratio"], scores["median_size_ratio"]) == (0, 0, None)
    assert "count -100%, median size undefined" in cli(capsys, *arguments)[2]


def test_error_figure_shows_each_error_on_the_worst_slice(tmp_path):
    truth, path = make_truth(), tmp_path / "errors.png"
    ids = truth.copy()
    ids[ids == 3] = 2
    ids[:, 10:30, 23:30] = 6
    ids[4, 60:80, 60:80], ids[4][ids[4] == 4] = 7, 0
    score_objects(ids, truth, errors=path)
    # The first panel is the worst slice, enlarged 3.6 times, at (30, 12).
    figure = np.asarray(Image.open(path))
    for (row, column), pixel_class in {
        (20, 15): PixelClass.SPLIT,
        (20, 56): PixelClass.MERGE,
        (20, 128): PixelClass.MISS,
        (20, 164): PixelClass.TRUE_POSITIVE,
        (70, 70): PixelClass.FALSE_POSITIVE,
    }.items():
        color = figure[30 + int(3.6 * row), 12 + int(3.6 * column)]
        np.testing.assert_allclose(color, np.multiply(LEGEND[pixel_class][1], 0.55), atol=1)

    with pytest.raises(OutputError, match="--overwrite"):
        score_objects(ids, truth, errors=path)
    images = np.random.default_rng(0).integers(0, 256, truth.shape, np.uint8)
    score_objects(ids, truth, errors=path, images=images, overwrite=True)
    assert np.asarray(Image.open(path))[350:380, 400:700].std() > 20
    Image.fromarray(images[0]).save(path)
    with pytest.raises(OutputError, match="not written by mitoshot"):
        score_objects(ids, truth, errors=path, overwrite=True)


def test_invalid_figure_options_are_refused(tmp_path):
    truth, path = make_truth(), tmp_path / "errors.png"
    with pytest.raises(InputError, match=r"\.png"):
        score_objects(truth, truth, errors=tmp_path / "errors.tif")
    with pytest.raises(InputError, match="--errors"):
        score_objects(truth, truth, images=truth)
    with pytest.raises(InputError, match="--images differs"):
        score_objects(truth, truth, errors=path, images=truth[:, :50])
    scribbles = {0: np.minimum(truth[0], 2).astype(np.uint8)}
    with pytest.raises(LabelError, match="not scribbles"):
        score_objects(truth, scribbles, errors=path, labelling=LabelOptions(scribbles="1,2"))
    assert not list(tmp_path.iterdir())
