"""The paper's method on generated images, with random weights so that nothing is downloaded."""

import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load as load_tensors
from safetensors.numpy import save, save_file

from mitoshot.analysis.metrics import count_pixels
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError, LabelError, ModelError
from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Compute
from mitoshot.imaging.intensity import measure_slice
from mitoshot.inference.tiling import PAPER_BYTES_PER_PIXEL
from mitoshot.models.example import Example
from mitoshot.models.paper import boosting, inference
from mitoshot.models.paper.forest import read_forest
from mitoshot.models.paper.hypercolumns import compute_hypercolumns
from mitoshot.models.paper.inference import load_predictor
from mitoshot.models.paper.layers import compute_receptive_radius, get_layers, load_pretrained
from mitoshot.models.paper.linear import sigmoid
from mitoshot.models.paper.samples import extract_samples, sample_patches
from mitoshot.models.paper.serialization import (
    FEATURES_ENTRY,
    TREES_ENTRY,
    WEIGHTS_ENTRY,
    PaperModel,
)
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.paper.training import fit
from mitoshot.models.paper.vgg import Vgg
from mitoshot.models.settings import Training

ONE_THREAD = Compute(threads=1)
FLOAT32 = Compute(threads=1, precision="float32")
SMALL = PaperSettings(patches=4, patch_size=64, pixels=400, blocks=2, trees=15, rate=0.3)


def write_random_weights(directory):
    rng, tensors = np.random.default_rng(0), {}
    for layer in get_layers(5):
        kernel = rng.standard_normal((layer.channels, layer.input_channels, 3, 3), np.float32)
        tensors[f"{layer.name}.weight"] = kernel * (2 / 9 / layer.input_channels) ** 0.5
        tensors[f"{layer.name}.bias"] = np.full(layer.channels, 0.05, np.float32)
    save_file(tensors, directory / "vgg16.tv_in1k.safetensors")
    return directory


def generate_discs(seed, shape=(96, 128), radius=10, count=5):
    """Dark discs on a noisy background, and their mask."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for y, x in rng.integers(radius, np.subtract(shape, radius), (count, 2)):
        cv2.circle(mask, (int(x), int(y)), radius, 1, -1)
    image = 150 - 70.0 * mask + rng.normal(0, 12, shape)
    return image.clip(0, 255).astype(np.uint8), mask > 0


def create_predictor(trained, compute):
    scale, radius = trained.network.scale, trained.network.geometry.receptive_radius
    return load_predictor(trained, Geometry.at((scale, scale), 1, radius), compute)


def compute_stats(image):
    return measure_slice(Volume("image", SlicedArray(image[None])), 0)[0]


def make_example(image, mask, label_mask=None):
    label_mask = np.ones_like(mask) if label_mask is None else label_mask
    ids = cv2.connectedComponents((mask & label_mask).view(np.uint8))[1]
    return Example("image", image, ids, label_mask, compute_stats(image))


def predict_probability(trained, image, compute=ONE_THREAD, stats=None):
    predictor = create_predictor(trained, compute)
    return predictor.predict([image[None]], [stats or compute_stats(image)])[0, 0]


def compute_iou(trained, image, mask):
    return count_pixels(predict_probability(trained, image) > 127, mask).iou


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    weights = write_random_weights(tmp_path_factory.mktemp("weights"))
    return Training(method="paper", weights=weights, paper=SMALL)


def replace_settings(training, **settings):
    return replace(training, paper=replace(training.paper, **settings))


@pytest.fixture(scope="module")
def examples():
    return [make_example(*generate_discs(seed)) for seed in (0, 1)]


@pytest.fixture(scope="module")
def trained(examples, training):
    return fit(examples, training, ONE_THREAD)


@pytest.fixture(scope="module")
def trained_deep(examples, training):
    return fit(
        examples, replace_settings(training, blocks=4, pixels=150, classifier="linear"), ONE_THREAD
    )


@pytest.mark.parametrize("classifier", ["both", "linear", "trees"])
def test_each_classifier_segments_unseen_objects(examples, training, classifier):
    model = fit(examples, replace_settings(training, classifier=classifier), ONE_THREAD)
    assert model.network.scale == 1
    assert (model.network.recipe["features_kept"] == 384) == (classifier == "trees")
    assert compute_iou(model, *generate_discs(2)) > 0.9


def test_seed_determines_model_bytes(examples, training, trained):
    assert fit(examples, training, ONE_THREAD) == trained
    assert (
        fit(examples, replace(training, seed=1), ONE_THREAD).files[TREES_ENTRY]
        != trained.files[TREES_ENTRY]
    )


def test_subprocess_trains_identical_trees(examples, training, trained, monkeypatch):
    monkeypatch.setattr(boosting, "USE_SUBPROCESS", True)
    monkeypatch.setitem(sys.modules, "xgboost", None)
    assert fit(examples, training, ONE_THREAD) == trained


def test_neither_torch_nor_xgboost_is_imported():
    code = (
        "import sys, mitoshot.models.paper.inference, mitoshot.models.paper.training;"
        "print({'torch', 'xgboost', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("compute", [ONE_THREAD, FLOAT32])
def test_tiles_and_strips_match_whole_image(trained_deep, compute, monkeypatch):
    image, _ = generate_discs(3, (176, 208), count=12)
    stats = compute_stats(image)
    expected = predict_probability(trained_deep, image, compute)
    assert len(np.unique(expected)) > 50
    margin = create_predictor(trained_deep, compute).geometry.receptive_radius
    tile = predict_probability(trained_deep, image[48:, 32:192], compute, stats)
    inner = np.s_[margin:, margin:-margin]
    np.testing.assert_array_equal(tile[inner], expected[48:, 32:192][inner])
    monkeypatch.setattr(inference, "_STRIP_WIDTH", 80)
    np.testing.assert_array_equal(predict_probability(trained_deep, image, compute), expected)


@pytest.mark.parametrize("blocks", [1, 2, 4, 5])
def test_receptive_radius_is_a_tight_bound(training, blocks):
    vgg = Vgg(load_pretrained(blocks, training.weights), blocks, threads=1)
    image = np.random.default_rng(0).random((16, 288), np.float32)
    other = image.copy()
    other[:, 144:] += 1
    columns = np.arange(144)
    before, after = (
        compute_hypercolumns(vgg, pixels, columns * 0 + 8, columns) for pixels in (image, other)
    )
    farthest = 144 - np.flatnonzero((before != after).any(axis=1)).min()
    assert (
        compute_receptive_radius(blocks) - 2 ** (blocks - 1)
        < farthest
        <= compute_receptive_radius(blocks)
    )


def test_memory_is_within_declared_limit_and_threads_agree(trained):
    image, _ = generate_discs(4, (640, 512))
    predictor, stats = create_predictor(trained, FLOAT32), [compute_stats(image)]
    predictor.predict([image[None, :16, :16]], stats)
    tracemalloc.start()
    expected = predictor.predict([image[None]], stats)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < PAPER_BYTES_PER_PIXEL * image.size
    with ThreadPoolExecutor(2) as pool:
        for top in pool.map(predictor.predict, [[image[None, :128]]] * 2, [stats] * 2):
            np.testing.assert_array_equal(top[..., :100, :], expected[..., :100, :])


@pytest.mark.parametrize("classifier", ["both", "linear"])
def test_band_inference_matches_hypercolumns(examples, training, classifier):
    model = fit(examples, replace_settings(training, classifier=classifier), ONE_THREAD)
    paper_model, (image, _) = PaperModel.deserialize(model), generate_discs(5, (48, 144))
    vgg = Vgg(paper_model.weights, SMALL.blocks, threads=1)
    matrix = compute_hypercolumns(
        vgg, image / np.float32(255), *np.indices(image.shape).reshape(2, -1)
    )
    if classifier == "linear":
        logits = matrix @ paper_model.linear.coefficients + paper_model.linear.intercept
    else:
        logits = read_forest(
            paper_model.trees, paper_model.linear.selected_features
        ).predict_matrix_logits(matrix)
    assert (
        abs(predict_probability(model, image, FLOAT32).ravel() - 255 * sigmoid(logits)).max() < 0.6
    )


def test_int8_mask_matches_float32(trained, trained_deep):
    image, _ = generate_discs(6)
    for model in (trained, trained_deep):
        float32_result, int8_result = (
            predict_probability(model, image, compute) for compute in (FLOAT32, ONE_THREAD)
        )
        assert (float32_result != int8_result).any()
        assert ((float32_result > 127) == (int8_result > 127)).mean() > 0.997


def test_model_transfers_to_other_dtypes(training, trained):
    image, mask = generate_discs(7)
    assert compute_iou(trained, image.astype(np.uint16) * 40 + 9000, mask) > 0.9
    assert compute_iou(trained, image / np.float32(1000) - 3, mask) > 0.9
    int16_examples = [
        make_example(pixels.astype(np.int16) * 9 - 500, truth)
        for pixels, truth in map(generate_discs, (0, 1))
    ]
    assert compute_iou(fit(int16_examples, training, ONE_THREAD), image, mask) > 0.9


def test_small_odd_sized_examples_train(training):
    patches = [make_example(*generate_discs(seed, (37, 45), count=1)) for seed in range(3)]
    assert compute_iou(fit(patches, training, ONE_THREAD), *generate_discs(8)) > 0.85


def test_large_structures_are_downsampled(training):
    large = [make_example(*generate_discs(seed, (528, 528), radius=70, count=2)) for seed in (0, 1)]
    assert fit(large, training, ONE_THREAD).network.scale == 2
    assert fit(large, replace(training, scale=3), ONE_THREAD).network.scale == 3


@given(st.tuples(st.integers(21, 150), st.integers(21, 150)), st.integers(0, 99))
def test_patches_contain_an_object_and_sample_labelled_pixels_once(shape, seed):
    image, mask = generate_discs(seed, shape, count=2)
    label_mask = np.random.default_rng(seed).random(shape) < 0.5
    patches = sample_patches([make_example(image, mask, label_mask)], SMALL, seed)
    pixels = np.concatenate([patch.pixels for patch in patches])
    assert len(patches) == SMALL.patches
    assert label_mask.flat[pixels].all()
    assert len(set(pixels)) == len(pixels)
    for patch in patches:
        inside = np.zeros(shape, bool)
        inside[patch.box.slices[1:]] = True
        assert (inside & mask).any()
        assert inside.flat[patch.pixels].all()


def test_distant_background_scribbles_are_sampled():
    mask, label_mask = np.zeros((2, 300, 300), bool)
    mask[:20, :20] = label_mask[5, 5:15] = label_mask[280, 200:290] = True
    patches = sample_patches(
        [make_example(generate_discs(0, mask.shape)[0], mask, label_mask)], SMALL, 0
    )
    assert set(mask.flat[np.concatenate([patch.pixels for patch in patches])]) == {False, True}


def test_patch_features_match_whole_image_features(training):
    image, mask = generate_discs(9, (224, 240))
    normalized = replace(make_example(image, mask), image=image / np.float32(255))
    patches = sample_patches([normalized], replace(SMALL, patches=2, patch_size=24), 0)
    vgg = Vgg(load_pretrained(3, training.weights), 3, threads=1)
    rows, columns = np.divmod(np.concatenate([patch.pixels for patch in patches]), 240)
    samples = extract_samples(vgg, [normalized], patches)
    np.testing.assert_array_equal(
        samples.features, compute_hypercolumns(vgg, normalized.image, rows, columns)
    )
    np.testing.assert_array_equal(samples.targets, mask[rows, columns])


def test_unusable_labels_and_settings_raise(examples, training):
    image, mask = generate_discs(0)
    with pytest.raises(LabelError, match="no background"):
        fit([make_example(image, mask, label_mask=mask)], training, ONE_THREAD)
    with pytest.raises(InputError, match=r"No feature is kept at --paper\.c"):
        fit(examples, replace_settings(training, c=1e-6), ONE_THREAD)


@pytest.mark.parametrize(
    ("name", "value"),
    [("patch_size", 3), ("blocks", 6), ("trees", 2.5), ("c", np.nan), ("rate", 0), ("gamma", -1)],
)
def test_invalid_setting_error_names_the_option(name, value):
    with pytest.raises(InputError, match=f"--paper.{name.replace('_', '-')} must be"):
        PaperSettings(**{name: value})


def _corrupt_tree(field, value):
    def corrupt(files):
        model = json.loads(files[TREES_ENTRY])
        model["learner"]["gradient_booster"]["model"]["trees"][0][field][0] = value
        files[TREES_ENTRY] = json.dumps(model).encode()

    return corrupt


def _corrupt_tensor(entry, name, change):
    def corrupt(files):
        tensors = load_tensors(files[entry])
        files[entry] = save(tensors | {name: change(tensors[name])})

    return corrupt


@pytest.mark.parametrize(
    "corrupt",
    [
        *(
            lambda files, entry=entry: files.pop(entry)
            for entry in (TREES_ENTRY, WEIGHTS_ENTRY, FEATURES_ENTRY)
        ),
        *(
            lambda files, entry=entry: files.update({entry: files[entry][:-9]})
            for entry in (TREES_ENTRY, WEIGHTS_ENTRY, FEATURES_ENTRY)
        ),
        lambda files: files.update({TREES_ENTRY: b"[]"}),
        *(_corrupt_tree("split_indices", value) for value in (-1, 384, 2**70, "x")),
        *(
            _corrupt_tree(side, value)
            for side in ("left_children", "right_children")
            for value in (0, 999)
        ),
        _corrupt_tree("split_conditions", float("nan")),
        _corrupt_tensor(FEATURES_ENTRY, "coefficient", np.zeros_like),
        _corrupt_tensor(FEATURES_ENTRY, "coefficient", lambda values: np.tile(values, 2)),
        _corrupt_tensor(FEATURES_ENTRY, "step", np.zeros_like),
        _corrupt_tensor(WEIGHTS_ENTRY, "features.2.weight", lambda kernel: kernel[:32]),
        _corrupt_tensor(WEIGHTS_ENTRY, "features.5.bias", lambda bias: bias * np.nan),
    ],
)
def test_corrupt_entry_raises_model_error(trained, corrupt):
    files = dict(trained.files)
    corrupt(files)
    with pytest.raises(ModelError):
        create_predictor(replace(trained, files=files), ONE_THREAD)


@pytest.mark.parametrize("recipe", [{"settings": {"blocks": 1}}, {"grey_range": {"low": "a"}}])
def test_inconsistent_hyperparameters_raise_model_error(trained, recipe):
    network = replace(trained.network, recipe=trained.network.recipe | recipe)
    with pytest.raises(ModelError):
        create_predictor(replace(trained, network=network), ONE_THREAD)
