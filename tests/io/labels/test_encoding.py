import cv2
import numpy as np
import pytest
from PIL import Image

from mitoshot.core.errors import LabelError
from mitoshot.io.images import open_images
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import read_labels
from tests.io.labels.drawing import (
    IDS,
    MASK,
    OBJECTS,
    draw_discs,
    make_stack,
    read_single_slice,
    save,
    tissue,
)


def apply_colours(colours, index=OBJECTS):
    return np.array(colours, np.uint8)[index.astype(int)]


def make_palette_image(index):
    image = Image.fromarray(index)
    image.putpalette([255, 255, 255, 200, 0, 0] + [9, 9, 9] * 4)
    return image


def draw_strokes(*values):
    scribbles = np.zeros_like(IDS)
    for row, value in enumerate(values, 1):
        scribbles[20 * row : 20 * row + 2, 10:100] = value
    return scribbles


@pytest.mark.parametrize(
    "mask", [OBJECTS, MASK, MASK // 255, OBJECTS * np.float32(1), OBJECTS * np.int16(-1)]
)
def test_binary_arrays_have_one_id(mask):
    labels = read_single_slice(mask)
    assert np.array_equal(labels.ids, OBJECTS)
    assert labels.label_mask.all()


@pytest.mark.parametrize(
    "image",
    [
        OBJECTS,
        make_palette_image(MASK // 255),
        apply_colours([(0, 0, 0), (255, 255, 255)]),
        apply_colours([(0, 0, 0), (0, 200, 0)]),
        apply_colours([(0, 0, 0, 255), (255, 0, 0, 255)]),
    ],
)
def test_binary_images_have_one_id(tmp_path, image):
    assert np.array_equal(read_single_slice(save(tmp_path, {"mask.png": image})).ids, OBJECTS)


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint8(60), np.uint32(70_000), np.float32(3)])
def test_preserves_object_ids(factor):
    ids = read_single_slice(IDS * factor).ids
    assert ids.dtype.kind in "iu"
    assert np.array_equal(ids, IDS * factor)


@pytest.mark.parametrize(("colour", "rgb"), [("red", (255, 0, 0)), ("#0000FF", (0, 0, 255))])
def test_selects_colour_by_name(tmp_path, colour, rgb):
    directory = save(tmp_path, {"mask.png": apply_colours([(255, 255, 255), rgb])})
    with pytest.raises(LabelError, match=f"#{bytes(rgb).hex()}.*--label"):
        read_single_slice(directory)
    assert np.array_equal(read_single_slice(directory, label=colour).ids, OBJECTS)
    assert np.array_equal(read_single_slice(directory, label="white").ids, ~OBJECTS)


def test_inverted_mask_requires_label_option():
    with pytest.raises(LabelError, match=r"swapped.*--label 0"):
        read_single_slice(255 - MASK)
    with pytest.raises(LabelError, match="swapped"):
        read_labels({0: MASK // 255, 1: 255 - MASK, 2: 255 - MASK}, make_stack())
    assert np.array_equal(read_single_slice(255 - MASK, label=0).ids, OBJECTS)
    assert np.array_equal(read_single_slice(255 - MASK, label="255").ids, ~OBJECTS)
    assert np.array_equal(read_single_slice(255 - MASK, "cell").ids, ~OBJECTS)


@pytest.mark.parametrize(
    "scribbles", [draw_strokes(1, 2), draw_strokes(1, 2, 3), draw_strokes(255, 128), IDS % 3]
)
def test_possible_scribbles_require_option(scribbles):
    with pytest.raises(LabelError, match="--scribbles"):
        read_single_slice(scribbles)
    assert np.array_equal(read_single_slice(scribbles, label="ids").ids, scribbles)


def test_rejects_unfilled_contours():
    rings = (draw_discs(radius=19) > 0) & (draw_discs(radius=17) == 0)
    with pytest.raises(LabelError, match="Fill each outline"):
        read_single_slice(rings)
    assert np.array_equal(read_single_slice(rings, label=1).ids, rings)


def test_low_intensity_jpeg_has_no_holes(tmp_path):
    assert np.array_equal(
        read_single_slice(save(tmp_path, {"m.jpg": MASK // 2}), label=127).ids, OBJECTS
    )


def test_scribble_label_mask_covers_only_strokes():
    scribbles = draw_strokes(1, 2, 3)
    labels = read_single_slice(scribbles, scribbles="2,1,3")
    assert labels.scribbled
    assert np.array_equal(labels.label_mask, scribbles[labels.box.slices[1:]] > 0)
    assert np.array_equal(labels.ids, scribbles[labels.box.slices[1:]] == 2)
    assert labels.label_mask.sum() == np.count_nonzero(scribbles)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scribbles": "1,2"}, "also contains the values 3"),
        ({"scribbles": "1"}, "OBJECT,BACKGROUND"),
        ({"scribbles": "1,0"}, "OBJECT,BACKGROUND"),
        ({"scribbles": "1,7"}, "nothing is marked 7"),
        ({"scribbles": "1,2,3", "label": 1}, "not both"),
        ({"label": 9}, "nothing is marked 9.*0, 1, 2, 3"),
        ({"label": "mito"}, "not an integer"),
    ],
)
def test_rejects_options_that_mismatch_values(options, message):
    with pytest.raises(LabelError, match=message):
        read_single_slice(draw_strokes(1, 2, 3), **options)


def test_classes_are_not_object_ids():
    object_ids = draw_discs(
        [(row, column) for row in range(10, 90, 18) for column in range(10, 120, 18)], radius=6
    )
    classes = np.where(object_ids > 0, object_ids % 3 + 1, 0).astype(np.uint8)
    for labels in (classes, IDS + 1, MASK // 255 + 1):
        with pytest.raises(LabelError, match="--label VALUE"):
            read_single_slice(labels)
    assert np.array_equal(read_single_slice(classes, label=2).ids, classes == 2)
    assert np.array_equal(read_single_slice(object_ids).ids, object_ids)


@pytest.mark.parametrize("label", [None, 255])
@pytest.mark.parametrize("quality", [40, 75, 95, None])
def test_blurred_edges_are_thresholded_at_half_maximum(tmp_path, quality, label):
    if quality:
        Image.fromarray(MASK).save(tmp_path / "mask.jpg", quality=quality)
    else:
        save(tmp_path, {"mask.png": cv2.GaussianBlur(MASK, (0, 0), 0.7)})
    assert np.count_nonzero(read_single_slice(tmp_path, label=label).ids != OBJECTS) <= 16


@pytest.mark.parametrize("image", [IDS * 60, IDS * 30, apply_colours([(0, 0, 0), (255, 0, 0)])])
def test_rejects_jpeg_classes_and_colours(tmp_path, image):
    with pytest.raises(LabelError, match="JPEG"):
        read_single_slice(save(tmp_path, {"mask.jpg": image}))


@pytest.mark.parametrize("label", [None, 255])
@pytest.mark.parametrize("outlier_value", [0, 9])
def test_mixed_one_bit_and_eight_bit_masks(outlier_value, label):
    eight_bit_mask = MASK.copy()
    eight_bit_mask[0, 0] = outlier_value
    for labels in read_labels(
        {0: OBJECTS, 1: eight_bit_mask}, make_stack(), LabelOptions(label=label)
    ):
        assert np.array_equal(labels.ids, OBJECTS)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (tissue(), "image|shades"),
        (np.where(OBJECTS, 1, np.nan), "NaN"),
        (np.zeros_like(MASK), "no object"),
    ],
)
def test_rejects_images_nan_and_empty_labels(labels, message):
    with pytest.raises(LabelError, match=message):
        read_single_slice(labels)


def test_real_class_labels_match_masks(real_data):
    dataset = open_images(real_data / "vnc/raw")
    with pytest.raises(LabelError, match=r"191.*--label VALUE"):
        read_labels(real_data / "vnc/classes", dataset)
    from_classes = read_labels(real_data / "vnc/classes", dataset, LabelOptions(label=191))
    from_masks = read_labels(real_data / "vnc/mito", dataset)
    assert len(from_classes) == 20
    for actual, expected in zip(from_classes, from_masks, strict=True):
        assert np.mean(actual.ids != expected.ids) < 0.001
