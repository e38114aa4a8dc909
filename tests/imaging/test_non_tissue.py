import cv2
import numpy as np
import pytest
import tifffile

import mitoshot
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Volume
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.imaging import intensity
from mitoshot.imaging.intensity import measure_slice
from mitoshot.imaging.non_tissue import find_non_tissue
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.io.layout import classify_image_pair
from mitoshot.training.training_set import build_training_set
from tests.helpers import iou
from tests.imaging.marks import ENCODINGS, MARKS, add_mark, encode_image, find_distant_pixels


def to_volume(*images):
    return Volume("image", SlicedArray(np.stack(images)))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize("name", MARKS)
def test_mark_is_detected_and_tissue_is_kept(sample, name, level, encoding):
    image, opacity = add_mark(sample.image[0], name, level, encoding)
    mask = find_non_tissue(image)
    # Text, and a thin compressed border, merge with tissue of their shade.
    min_recall = 0.75 if name in ("text", "scale bar") else 0.9 if encoding == "jpeg" else 0.98
    assert mask[opacity > 0.5].mean() > min_recall
    assert mask[find_distant_pixels(opacity, 16)].mean() < 0.002


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("noise", [0, 2])
@pytest.mark.parametrize("level", [0.0, 1.0])
def test_flat_regions_with_natural_edges_are_tissue(sample, level, noise, encoding):
    """Resin at the border and a lipid droplet, both saturated or noisy."""
    opacity = np.zeros(sample.image[0].shape, np.float32)
    cv2.ellipse(opacity, (20, 30), (170, 120), 30, 0, 360, 1, cv2.FILLED)
    cv2.circle(opacity, (280, 270), 60, 1, cv2.FILLED)
    opacity = cv2.GaussianBlur(opacity, (0, 0), 1.5)
    image = encode_image(sample.image[0], "uint8", opacity, level, noise)
    assert find_non_tissue(encode_image(image, encoding)) is None


def test_hot_pixels_are_not_text(sample):
    image = encode_image(sample.image[0], "uint16")
    image[::21, ::21] = 65535
    assert find_non_tissue(image) is None


def test_tissue_beside_a_dominant_mark_is_kept(sample):
    image = np.pad(encode_image(sample.image[0], "uint16"), 200, constant_values=65535)
    assert np.array_equal(find_non_tissue(image), image == 65535)


def test_narrow_strip_of_tissue_beyond_a_gap_is_kept(sample):
    image = sample.image[0].T.copy()
    image[:, 36:44] = 0
    assert np.array_equal(np.flatnonzero(find_non_tissue(image).any(axis=0)), range(36, 44))


@pytest.mark.parametrize("name", ["caption", "scale bar", "text", "grid bar"])
def test_statistics_exclude_marks(sample, name):
    image, opacity = add_mark(sample.image[0], name, 1, "uint16")
    stats, expected = measure_slice(to_volume(image), 0)[0], image[opacity < 1e-4]
    assert (stats.mean, stats.std) == pytest.approx((expected.mean(), expected.std()), rel=0.03)


def test_shared_caption_does_not_make_a_stack(sample):
    def classify(*images):
        marked = (add_mark(image, "caption", 1, "uint8")[0] for image in images)
        return classify_image_pair(*map(to_volume, marked))

    assert classify(sample.image[0], sample.image[11, ::-1, ::-1]) == "separate"
    assert classify(sample.image[0], sample.image[1]) == "stack"


def test_filled_pixels_do_not_depend_on_the_box(sample, runner, monkeypatch):
    monkeypatch.setattr(intensity, "_TILE_SHAPE", (1, 256, 256))
    image, opacity = add_mark(sample.image[0], "montage gaps", 0, "uint8")
    (statistics,) = compute_stack_statistics(runner, [to_volume(sample.image[1], image)])
    data = statistics.volume.data
    whole = data.read(Box.of(data.shape))
    assert np.array_equal(whole[0], sample.image[1])
    assert np.array_equal(whole[1], np.where(opacity, round(statistics.stats[1].mean), image))
    for box in Box.of(data.shape).split((1, 97, 45)):
        assert np.array_equal(data.read(box), whole[box.slices])


def test_training_ignores_marks(sample):
    image, opacity = add_mark(sample.image[0], "montage gaps", 1, "uint16")
    ids = sample.mitochondria[0]
    volume = to_volume(image)
    labels = SliceLabels(volume, 0, volume.valid_box, ids, np.ones(ids.shape, bool))
    (example,) = build_training_set([labels]).examples
    assert np.array_equal(example.label_mask, opacity == 0)
    assert example.image.max() == image[opacity == 0].max()


@pytest.mark.parametrize(
    ("name", "level", "encoding"),
    [("caption", 1, "uint8"), ("scale bar", 1, "uint16"), ("grid bar", 0, "float32")],
)
def test_mask_agrees_with_that_of_the_clean_image(sample, sample_model, name, level, encoding):
    image, opacity = add_mark(sample.image[5], name, level, encoding)
    mask, expected = (
        mitoshot.segment(item, sample_model).mask.reshape(image.shape)
        for item in (image, sample.image[5])
    )
    is_distant = find_distant_pixels(opacity, 32)
    assert not mask[opacity > 0.5].any()
    assert iou(mask[is_distant], expected[is_distant]) >= 0.95


@pytest.mark.parametrize("reference", ["imaged_area", "cytoplasm"])
def test_reference_area_excludes_marks(sample, sample_model, tmp_path, reference):
    image, opacity = add_mark(sample.image[5], "montage gaps", 0, "uint8")
    cell = np.full(image.shape, 255, np.uint8)
    cell[-10:] = 0
    tifffile.imwrite(tmp_path / "cell.tif", cell)
    within = tmp_path / "cell.tif" if reference == "cytoplasm" else None
    result = mitoshot.run(
        image,
        None,
        tmp_path / "result",
        model=sample_model,
        segmenting=mitoshot.Segmenting(within=within),
    )
    expected = np.count_nonzero((opacity == 0) & (cell > 0 if within else True))
    summary = result.measurements.summary
    (column,) = (name for name in summary if name.startswith(reference))
    assert summary[column][0] == expected
