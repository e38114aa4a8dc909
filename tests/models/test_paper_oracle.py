"""The optimized components against the libraries that the paper used."""

import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from mitoshot.core.errors import ModelError
from mitoshot.models.paper.boosting import train_trees
from mitoshot.models.paper.forest import read_forest
from mitoshot.models.paper.hypercolumns import compute_hypercolumns
from mitoshot.models.paper.layers import load_pretrained
from mitoshot.models.paper.linear import LinearModel
from mitoshot.models.paper.selection import compute_objective, fit_l1, standardize
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.paper.vgg import Vgg
from tests.models.test_paper import generate_discs

skip_on_macos = pytest.mark.skipif(
    sys.platform == "darwin", reason="XGBoost and torch crash in one process on macOS"
)


@pytest.fixture(scope="module")
def vgg16():
    try:
        return load_pretrained(4, None)
    except ModelError:
        pytest.skip("the VGG-16 weights (550 MB) cannot be downloaded")


def generate_correlated_features(rows, columns=40):
    """Sparse, correlated features like a network's, one of them constant, and noisy targets."""
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((rows, 8))
    features = hidden @ rng.standard_normal((8, columns)) + rng.normal(0, 0.5, (rows, columns))
    features[:, 3] = 2
    targets = hidden[:, 0] + hidden[:, 1] ** 2 / 2 + rng.normal(0, 0.3, rows) > 1.5
    return np.maximum(features, 0).astype(np.float32), targets


@pytest.mark.parametrize(("rows", "c"), [(30, 10), (600, 0.05), (600, 1), (9000, 0.1)])
def test_selection_reaches_the_optimum_of_liblinear(rows, c):
    features, targets = generate_correlated_features(rows)
    standardized = standardize(features)
    matrix = standardized.matrix
    solved = LogisticRegression(
        C=c, l1_ratio=1, solver="liblinear", tol=1e-5, max_iter=1000, random_state=0
    ).fit(matrix, targets)
    reference = LinearModel(solved.coef_[0], solved.intercept_[0])
    actual = fit_l1(matrix, targets, c=c, threads=1)
    optimum = compute_objective(reference, matrix, targets, c)
    assert compute_objective(actual, matrix, targets, c) == pytest.approx(optimum, rel=2e-3)
    assert len(set(actual.selected_features) ^ set(reference.selected_features)) <= 3
    assert 3 not in actual.selected_features
    unstandardized = standardized.unstandardize(actual)
    expected = matrix @ actual.coefficients + actual.intercept
    np.testing.assert_allclose(
        features @ unstandardized.coefficients + unstandardized.intercept, expected, atol=1e-4
    )


@skip_on_macos
@pytest.mark.parametrize("settings", [{"depth": 1}, {"depth": 9}, {"gamma": 30}, {"gamma": 1e9}])
def test_forest_matches_xgboost(settings):
    import xgboost

    features, targets = generate_correlated_features(700)
    selected_features = np.arange(1, 40, 2)
    trees_json = train_trees(
        features[:, selected_features],
        targets,
        PaperSettings(trees=30, **settings),
        seed=0,
        threads=1,
    )
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(trees_json))
    for trees in (7, 30):
        expected = booster.inplace_predict(
            features[:, selected_features], iteration_range=(0, trees), predict_type="margin"
        )
        actual = read_forest(trees_json, selected_features, tree_count=trees).predict_matrix_logits(
            features
        )
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@skip_on_macos
def test_hypercolumns_match_torch(vgg16):
    from benchmarks import plain_paper

    image, _ = generate_discs(0, (176, 48))
    pixels = np.indices(image.shape).reshape(2, -1)
    actual = compute_hypercolumns(Vgg(vgg16, 4, threads=1), image / np.float32(255), *pixels)
    assert actual.shape == (image.size, 2688)
    assert abs(actual - plain_paper.compute_hypercolumns(image)).max() < 1e-3


@skip_on_macos
def test_converted_reference_model_gives_reference_mask(vgg16):
    from benchmarks import plain_paper
    from benchmarks.paper_agreement import convert_plain_model, predict_masks

    image, mask = generate_discs(0)
    plain = plain_paper.train([image], [mask], patches=2, side=96, pixels=300, trees=20)
    unseen, truth = generate_discs(1, (96, 96))
    expected, trained = plain_paper.segment(plain, unseen), convert_plain_model(plain)
    assert (expected == truth).mean() > 0.95
    assert (predict_masks(trained, [unseen], "float32")[0] == expected).mean() >= 0.999
    assert (predict_masks(trained, [unseen], "auto")[0] == expected).mean() >= 0.995
