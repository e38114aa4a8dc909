import shutil
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
import tifffile
import zarr

import mitoshot
from mitoshot import Compute, ImageOptions, InputError, Model, Segmenting, segment
from mitoshot.blocks import runner as runners
from tests.helpers import iou


def with_pixel_size(model, nm):
    return Model(replace(model.manifest, pixel_size_nm=(nm, nm)), model.files)


def test_unlabelled_slices_are_found(sample, sample_mask):
    assert sample_mask.dtype == np.uint8
    assert set(np.unique(sample_mask)) == {0, 255}
    assert iou(sample_mask[1:-1], sample.mitochondria[1:-1]) > 0.8


@pytest.mark.parametrize("pixel", [10, 7.3, 16])
def test_tiles_equal_the_whole(sample, sample_model, monkeypatch, pixel):
    stack = np.pad(sample.image[:3], [(0, 0), (0, 811), (0, 530)], "symmetric")
    stack[1, :, 500:] = 0
    model = with_pixel_size(sample_model, 10)
    options = {
        "reading": ImageOptions(voxel_size=(20, pixel, pixel)),
        "objects": True,
        "probability": True,
    }
    whole = segment(stack, model, compute=Compute(threads=1), **options)
    monkeypatch.setattr(runners, "divide_memory", lambda *_: (3, 2**21))
    assert mitoshot.plan(stack, model, "mask.tif", reading=options["reading"]).blocks > 12
    tiled = segment(stack, model, **options)
    assert np.array_equal(tiled.probability, whole.probability)
    assert np.array_equal(tiled.mask, whole.mask)
    assert np.array_equal(tiled.objects, whole.objects)
    assert np.array_equal(whole.objects > 0, whole.mask > 0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (17, 31), (2, 9, 9), (1, 65, 33)])
def test_any_size_keeps_its_shape(sample, sample_model, shape):
    image = sample.image[(0,) * (3 - len(shape)) + tuple(map(slice, shape))]
    assert segment(image, sample_model, objects=True).objects.shape == shape


def _with_nan(image):
    floats = image / np.float32(255)
    floats[:, 5::90, 7::80] = np.nan
    return floats


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint16) * 16,
        lambda image: (image.astype(np.int16) - 128).astype(np.int8),
        lambda image: image.astype(np.int32) * 1000 - 70_000,
        lambda image: image * 1e-9,
        lambda image: np.repeat(image[..., None], 3, axis=-1),
        _with_nan,
    ],
)
def test_every_type_gives_the_same_mask(sample, sample_model, sample_mask, convert):
    assert iou(segment(convert(sample.image), sample_model).mask, sample_mask) >= 0.99


def test_contrast_too_fine_for_its_offset_is_refused(sample, sample_model):
    with pytest.raises(InputError, match="offset"):
        segment(sample.image.astype(np.int32) + 2**30, sample_model)


def test_brightness_may_drift(sample, sample_model, sample_mask):
    along = np.linspace(0, 1, len(sample.image))[:, None, None]
    drifting = (sample.image * (1 - along / 2) + 100 * along).round().astype(np.uint8)
    assert iou(segment(drifting, sample_model).mask, sample_mask) >= 0.98


def test_borders_and_blank_slices_hold_nothing(sample, sample_model, sample_mask):
    padded = np.pad(sample.image, [(1, 2), (37, 90), (101, 6)])
    padded[-1] = np.random.default_rng(0).poisson(20, padded.shape[1:])
    result = segment(padded, sample_model, probability=True)
    inner = np.s_[1:-2, 37:-90, 101:-6]
    assert iou(result.mask[inner], sample_mask) >= 0.99
    assert np.count_nonzero(result.probability) == np.count_nonzero(result.probability[inner])


@pytest.mark.parametrize("level", [0, 252])
def test_a_noisy_border_is_padding_too(sample, sample_model, sample_mask, level):
    border = np.random.default_rng(0).integers(level, level + 4, (12, 384, 64), np.uint8)
    mask = segment(np.concatenate([border, sample.image], axis=2), sample_model).mask
    assert not mask[..., :64].any()
    assert iou(mask[..., 64:], sample_mask) >= 0.95


def test_hot_pixels_do_not_look_like_inversion(sample, sample_model, sample_mask):
    hot = sample.image.astype(np.uint16) * 16
    hot[:, 100::110, 120::130] = 65535
    assert iou(segment(hot, sample_model).mask, sample_mask) >= 0.95


def test_padding_is_not_imaged_volume(sample, sample_model, tmp_path):
    def measure_mask(stack, name):
        reading = ImageOptions(voxel_size="25,10,10")
        return mitoshot.measure(segment(stack, sample_model, tmp_path / name, reading=reading).mask)

    stack = sample.image[:, 70:300, 60:330]
    plain, padded = (
        measure_mask(stack, "a.tif"),
        measure_mask(np.pad(stack, [(0, 1), (64, 64), (64, 64)]), "b.tif"),
    )
    for column, tolerance in (
        ("imaged_volume_um3", 0.001),
        ("volume_fraction_of_imaged_volume", 0.05),
    ):
        assert padded.summary[column] == pytest.approx(plain.summary[column], rel=tolerance)
    flat = [
        measure_mask(image, name).objects["cut_by_border"]
        for image, name in ((stack[5], "c.tif"), (np.pad(stack[5], 64), "d.tif"))
    ]
    assert 0 < flat[0].sum() <= flat[1].sum() < len(flat[1])


def test_inversion_in_mid_stack_is_named(sample, sample_model):
    with pytest.raises(InputError, match="slices 6 to 11"):
        segment(np.concatenate([sample.image[:6], ~sample.image[6:]]), sample_model)


def test_missing_files_are_named(sample_files, sample_model, tmp_path, caplog):
    slices = shutil.copytree(sample_files / "slices", tmp_path / "slices")
    (slices / "slice4.tif").unlink()
    with caplog.at_level("INFO", "mitoshot"):
        segment(slices, sample_model)
    assert "missing between slice3 and slice5" in caplog.text


def test_borders_may_differ_from_slice_to_slice(sample, sample_model, sample_mask):
    visible = np.ones(sample.image.shape, bool)
    for z, plane in enumerate(visible):
        plane[: 5 * z] = plane[:, 340 + 5 * z :] = False
    mask = segment(sample.image * visible, sample_model).mask
    assert not mask[~visible].any()
    assert iou(mask, sample_mask * visible) >= 0.95


def test_a_strip_is_left_out(sample, sample_model, sample_mask):
    barred = np.concatenate([sample.image[:, :50], sample.image, sample.image[:, :70]], axis=1)
    mask = segment(barred, sample_model, reading=ImageOptions(ignore_strip="top:50,bottom:70")).mask
    assert np.array_equal(mask, np.pad(sample_mask, [(0, 0), (50, 70), (0, 0)]))


def test_inverted_contrast_is_named_and_fixed(sample, sample_model, sample_mask, tmp_path):
    with pytest.raises(InputError, match="--invert"):
        segment(~sample.image, sample_model, tmp_path / "mask.tif")
    assert not list(tmp_path.iterdir())
    fixed = segment(~sample.image, sample_model, segmenting=Segmenting(invert=True))
    assert np.array_equal(fixed.mask, sample_mask)
    as_it_is = segment(~sample.image, sample_model, segmenting=Segmenting(invert=False))
    assert iou(as_it_is.mask, sample_mask) < 0.9


def test_another_pixel_size_is_resampled(sample, sample_model, sample_mask):
    model = with_pixel_size(sample_model, 10)
    fine = np.stack(
        [cv2.resize(image, None, fx=3, fy=2, interpolation=0) for image in sample.image]
    )
    mask = segment(fine, model, reading=ImageOptions(voxel_size=(5, 10 / 3))).mask
    assert iou(mask[:, ::2, 1::3], sample_mask) > 0.93
    with pytest.raises(InputError, match="--voxel-size"):
        segment(fine, model, reading=ImageOptions(voxel_size="3000,3000"))


def test_jitter_is_named_and_does_not_blur(sample, sample_model, sample_mask, caplog):
    caplog.set_level("INFO", "mitoshot")
    shifts = np.random.default_rng(0).integers(0, 24, (len(sample.image), 2))

    def apply_jitter(stack):
        return np.stack(
            [s[y : y + 360, x : x + 376] for s, (y, x) in zip(stack, shifts, strict=True)]
        )

    assert (
        iou(segment(apply_jitter(sample.image), sample_model).mask, apply_jitter(sample_mask))
        > 0.92
    )
    assert "overstates surfaces" in caplog.text


def test_skipping_thin_slices_loses_no_object(sample, sample_model, monkeypatch):
    steps = np.linspace(0, 1, 4, endpoint=False)[:, None, None]
    thin = np.concatenate([a + steps * (b - a) for a, b in pairwise(sample.image[:6] * 1.0)])
    result = segment(thin, sample_model, objects=True)
    monkeypatch.setattr("mitoshot.postprocessing.z_smoothing._MAX_SKIPPED_DISTANCE", 0)
    every = segment(thin, sample_model, objects=True)
    assert not np.array_equal(result.mask, every.mask)
    assert min(map(iou, result.mask, every.mask)) > 0.85
    truth = sample.mitochondria[:5]
    assert iou(result.mask[::4], truth) > iou(every.mask[::4], truth) - 0.01
    assert set(every.objects[result.mask > 0].tolist()) >= set(range(1, every.objects.max() + 1))


def test_no_object_crosses_a_discontinuity(sample, sample_model, caplog):
    halves = [sample.image[:6], sample.image[6:, ::-1]]
    with caplog.at_level("INFO", "mitoshot"):
        result = segment(np.concatenate(halves), sample_model, objects=True, probability=True)
    assert "between slices 5 and 6" in caplog.text
    alone = segment(halves[0], sample_model, probability=True)
    assert np.array_equal(result.probability[:6], alone.probability)
    assert np.intersect1d(result.objects[:6], result.objects[6:]).tolist() == [0]


def test_separate_images_give_a_mask_each(sample, sample_model, tmp_path):
    images = {"a": sample.image[0], "b": sample.image[6, ::-1, 40:], "c é": sample.image[11].T}
    (tmp_path / "in").mkdir()
    for name, image in images.items():
        tifffile.imwrite(tmp_path / "in" / f"{name}.tif", image)
    segment(tmp_path / "in", sample_model, tmp_path / "masks")
    for name, image in images.items():
        result = tifffile.imread(tmp_path / "masks" / f"{name}.tif")
        assert np.array_equal(result, segment(image, sample_model).mask)


@pytest.mark.parametrize("name", ["m.tif", "m.ome.zarr", "m.mrc", "m.h5", "m.nii.gz", "folder"])
def test_every_output_keeps_the_voxel_size_and_the_trained_slices(
    sample_files, sample_model, sample_mask, tmp_path, name
):
    reading = ImageOptions(voxel_size="20,10,10")
    path = segment(sample_files / "slices", sample_model, tmp_path / name, reading=reading).mask
    assert mitoshot.info(path)["voxel_size_nm"] == pytest.approx([20, 10, 10])
    assert mitoshot.evaluate(path, sample_mask).iou == 1
    assert mitoshot.evaluate(path, sample_files / "truth").trained == ("slice0", "slice11")


def test_deep_chunks_give_the_same_mask(sample, sample_model, sample_mask, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=sample.image, chunks=(6, 100, 100))
    assert np.array_equal(segment(tmp_path / "in.zarr", sample_model).mask, sample_mask)


def test_a_mask_is_not_written_among_the_slices(sample_files, sample_model):
    with pytest.raises(InputError, match="taken for one of the images"):
        segment(sample_files / "slices", sample_model, sample_files / "slices" / "mask.tif")


def test_suggestions_cover_what_differs(sample, sample_model):
    stack = np.concatenate([sample.image, sample.image[:6] * 0])
    stack[12:16] = [cv2.GaussianBlur(image, (0, 0), 3)[::-1] for image in sample.image[:4]]
    first, second = sorted(suggestion.number for suggestion in mitoshot.suggest(stack))
    assert first < 12 <= second < 16
    named = [suggestion.number for suggestion in mitoshot.suggest(stack, sample_model, count=30)]
    assert 12 <= named[0] < 16
    assert sorted(named) == [*range(1, 11), *range(12, 16)]


def test_without_z_context_each_slice_is_segmented_alone(sample, sample_model):
    options = {"probability": True, "segmenting": Segmenting(z_context=False, clean_up=False)}
    stack = segment(sample.image, sample_model, **options).probability
    for z in (0, 5):
        assert np.array_equal(
            stack[z], segment(sample.image[z], sample_model, **options).probability
        )
    assert not np.array_equal(
        stack, segment(sample.image, sample_model, probability=True).probability
    )


def test_threads_use_the_model_without_writing_it(sample, sample_model, sample_mask, monkeypatch):
    monkeypatch.setattr(Model, "save", lambda *_: pytest.fail("the model was written"))
    assert np.array_equal(segment(sample.image, sample_model).mask, sample_mask)
