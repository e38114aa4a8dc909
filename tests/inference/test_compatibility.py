from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile

import mitoshot
from mitoshot import ImageOptions, InputError, Model, Segmenting, Training
from mitoshot.inference import model_fit
from mitoshot.inference.compatibility import find_mismatch
from mitoshot.inference.job import Job
from mitoshot.inference.model_fit import ModelFit
from mitoshot.models.manifest import TrainingProfile
from mitoshot.training.plan import TrainingPlan
from tests.helpers import cli, get_end_labels


@pytest.fixture
def unseen(sample):
    """The slices that `sample_model` was not trained on."""
    return sample.image[1:-1].copy()


@pytest.fixture
def check(runner, sample_model):
    def check_images(images, model=sample_model, reading=None, **options):
        job = Job.open(
            mitoshot.open_images(images, reading or ImageOptions()), Segmenting(**options)
        )
        job.compute_statistics(runner, [model])

    return check_images


def replace_manifest(model, **fields):
    return Model(replace(model.manifest, **fields), model.files)


def downsample(stack):
    """Return `stack` with pixels that are 4 times as wide."""
    return np.stack([cv2.resize(image, None, None, 0.25, 0.25, cv2.INTER_AREA) for image in stack])


def test_model_stores_training_profile(sample, sample_model, tmp_path):
    sample_model.save(tmp_path / "model.mitoshot")
    profile = Model.load(tmp_path / "model.mitoshot").manifest.profile
    expected = np.mean(sample.mitochondria[[0, -1]] > 0)
    assert profile.object_fraction == pytest.approx(expected, rel=0.02)
    assert 0.6 < profile.confidence < 1


def test_ordinary_images_are_accepted(check, unseen):
    random = np.random.default_rng(0)
    for images in (
        unseen,
        np.insert(unseen, 4, 0, axis=0),
        np.hstack([unseen[4], np.zeros((384, 700), np.uint8), unseen[8]]),
        unseen[4, :40, :40],
        unseen[4, :128, :128],
        unseen[4, 130:260, 130:260],
        cv2.GaussianBlur(unseen[4], (0, 0), 1.5),
        unseen[4] + random.normal(0, 15, unseen[4].shape),
        (unseen[4] / 255) ** 1.6,
    ):
        check(images)


@pytest.mark.parametrize(
    "fields", [{}, {"profile": None}, {"structure": "nucleus"}, {"method": "paper"}]
)
def test_inverted_images_are_refused_by_every_kind_of_model(check, unseen, sample_model, fields):
    model = replace_manifest(sample_model, **fields)
    with pytest.raises(InputError, match=r"looks inverted.*--invert"):
        check(~unseen, model)
    check(unseen, model)
    for options in ({"invert": True}, {"invert": False}, {"check_images": False}):
        check(~unseen, model, **options)


@pytest.mark.parametrize(
    ("indices", "names"), [([4], "slice 4 of"), ([0, 1, *range(3, 9)], "slices 0 to 1, 3 to 8 of")]
)
def test_inverted_slices_are_named(check, unseen, indices, names):
    unseen[indices] = ~unseen[indices]
    with pytest.raises(InputError, match=names):
        check(unseen)
    check(unseen, invert=False)


def test_one_inverted_separate_image_is_named(check, unseen, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    for name, image in {"a": unseen[0], "b": ~unseen[4], "c": unseen[9]}.items():
        tifffile.imwrite(directory / f"{name}.tif", image)
    with pytest.raises(InputError, match="contrast of b looks inverted"):
        check(directory, reading=ImageOptions(stack=False))


def test_run_refuses_inverted_slices_before_training(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingPlan, "train", lambda *_: pytest.fail("training started"))
    stack = sample.image.copy()
    stack[5:8] = ~stack[5:8]
    with pytest.raises(InputError, match="slices 5 to 7 of"):
        mitoshot.run(stack, get_end_labels(sample), tmp_path / "result")


def test_refused_run_resumes_without_training_again(sample, sample_model, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(TrainingPlan, "train", lambda *_: calls.append(1) or sample_model)
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    tifffile.imwrite(tmp_path / "images" / "a.tif", sample.image[0])
    tifffile.imwrite(tmp_path / "images" / "b.tif", ~sample.image[6])
    mitoshot.save_labels(tmp_path / "labels" / "a.tif", sample.mitochondria[0])
    arguments = [tmp_path / name for name in ("images", "labels", "result")]
    options = {"reading": ImageOptions(stack=False), "training": Training(effort="low")}
    with pytest.raises(InputError, match="contrast of b"):
        mitoshot.run(*arguments, **options)
    assert mitoshot.run(*arguments, segmenting=Segmenting(invert=False), **options).report.exists()
    assert len(calls) == 1


def test_unknown_pixel_size_is_estimated(check, unseen, sample_model):
    model, images = replace_manifest(sample_model, pixel_size_nm=(8, 8)), downsample(unseen)
    with pytest.raises(InputError, match=r"smaller.*--voxel-size.*--no-check-images") as error:
        check(images, model)
    assert 32 / 1.5 < float(str(error.value).split("pixels of about ")[1].split()[0]) < 32 * 1.5
    check(images, model, ImageOptions(voxel_size=(50, 32, 32)))


def test_magnification_is_that_of_the_best_fit(sample_model):
    def measure_fit(inverted=False, magnification=1):
        confidence = 0.1 if inverted else 0.9 - 0.3 * abs(np.log2(magnification / 3))
        return ModelFit(confidence, 50, 1000)

    mismatch = find_mismatch(sample_model.manifest, -0.2, measure_fit)
    assert mismatch.cause == "scale"
    assert mismatch.magnification == pytest.approx(3, rel=0.1)


def test_command_line_overrides_the_check(capsys, unseen, sample_files, tmp_path):
    tifffile.imwrite(tmp_path / "small.tif", downsample(unseen))
    arguments = ["segment", tmp_path / "small.tif", "--model", sample_files / "model.mitoshot"]
    arguments += ["-o", tmp_path / "mask.tif"]
    status, _, messages = cli(capsys, *arguments)
    assert status
    assert "--no-check-images" in messages
    assert not (tmp_path / "mask.tif").exists()
    assert not cli(capsys, *arguments, "--no-check-images")[0]


def test_sample_size_is_bounded(check, unseen, monkeypatch):
    pixel_counts, count_pixels = [], model_fit._count_pixels

    def record_crop(*arguments):
        pixel_counts.append(np.prod(arguments[-1].shape))
        return count_pixels(*arguments)

    monkeypatch.setattr(model_fit, "_count_pixels", record_crop)
    check(np.tile(unseen, (2, 4, 4)))
    assert 0 < sum(pixel_counts) < 1_000_000


@pytest.mark.parametrize(
    ("fit", "inverse", "expected"),
    [
        (ModelFit(0.85, 500, 1000), ModelFit(), "objects in 50%"),
        (ModelFit(0.85, 5, 10), ModelFit(), None),
        (ModelFit(0.3, 60, 1000), ModelFit(0.2, 60, 1000), "confident of 30%"),
        (ModelFit(0.3, 2, 1000), ModelFit(0.2, 60, 1000), None),
        (ModelFit(0.6, 200, 1000), ModelFit(0.85, 400, 1000), "its negative"),
        # A nucleus, whose negative is dark and uniform.
        (ModelFit(0.2, 8, 1000), ModelFit(0.85, 400, 1000), None),
    ],
)
def test_content_mismatch_needs_many_objects(sample_model, fit, inverse, expected):
    profile = TrainingProfile(object_fraction=0.06, confidence=0.85)
    manifest = replace(sample_model.manifest, profile=profile)
    mismatch = find_mismatch(
        manifest, -0.2, lambda inverted=False, **_: inverse if inverted else fit
    )
    if expected is None:
        assert mismatch is None
    else:
        assert mismatch.cause == "content"
        assert expected in mismatch.evidence
