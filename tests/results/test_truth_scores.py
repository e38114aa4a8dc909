"""Scores in the report of a result."""

import numpy as np
import pytest
import tifffile

import mitoshot
from tests.helpers import cli, get_end_labels
from tests.results.helpers import read_files


def test_report_shows_the_scores_of_evaluate(result_directory, sample, capsys):
    truth = result_directory.parent / "truth.tif"
    tifffile.imwrite(truth, sample.mitochondria.astype(np.uint16))
    assert cli(capsys, "report", result_directory, "--truth", truth)[0] == 0
    page = (result_directory / "report.html").read_text("utf-8")
    scores = mitoshot.evaluate(result_directory, truth).measured_objects
    assert (scores.matched_in, scores.slice_count) == ("3D", 10)
    assert f"<span>Object F1</span><b>{scores.f1:.3f}</b>" in page
    assert f"{scores.predicted_count} for {scores.true_count} true" in page
    assert "From slices 1 to 10." in page
    assert 'id="errors"' in page
    assert "has no score" not in page
    assert "Object F1" not in mitoshot.report(result_directory).report.read_text("utf-8")


def test_report_refuses_a_truth_of_trained_slices(result_directory, sample):
    contents = read_files(result_directory)
    with pytest.raises(mitoshot.LabelError, match="trained on"):
        mitoshot.report(result_directory, truth=get_end_labels(sample))
    assert read_files(result_directory) == contents


def test_edited_mask_is_scored_with_the_ids_that_are_measured(result_directory):
    ids = tifffile.imread(result_directory / "objects.tif")
    largest_id = np.bincount(ids[ids > 0]).argmax()
    tifffile.imwrite(
        result_directory / "mask.tif", ((ids > 0) & (ids != largest_id)) * np.uint8(255)
    )
    evaluation = mitoshot.evaluate(result_directory, ids)
    scores = evaluation.measured_objects
    assert scores.predicted_count == scores.matched_count == scores.true_count - 1
    assert mitoshot.report(result_directory, truth=ids).evaluation == evaluation
