import pickle
import tracemalloc

import numpy as np
import pytest
import tifffile

from mitoshot.core.arrays import ComputedArray, SlicedArray, read_all, read_slice
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import LabelError
from mitoshot.io.images import open_images
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import align_masks, read_labels
from mitoshot.io.options import ImageOptions
from tests.io.labels.drawing import (
    IDS,
    MASK,
    OBJECTS,
    SHAPE,
    draw_discs,
    make_stack,
    read_single_slice,
    save,
    tissue,
)

EMPTY = np.zeros_like(MASK)
LEFT = np.broadcast_to(np.arange(SHAPE[1]) < 50, SHAPE).copy()


@pytest.fixture
def named_dataset(tmp_path):
    directory = save(tmp_path / "raw", {f"s{n}.png": tissue() for n in (1, 2, 10)})
    return open_images(directory, ImageOptions(stack=True))


def make_label_volume(**planes):
    return np.stack([planes.get(f"z{z}", EMPTY) for z in range(6)])


def test_empty_file_is_background(tmp_path, named_dataset):
    directory = save(tmp_path / "labels", {"s10_mask.png": MASK, "s1.tif": EMPTY})
    (directory / "notes.txt").write_text("drawn on Monday")
    first, last = read_labels(directory, named_dataset)
    assert [(slice_labels.name, slice_labels.slice_index) for slice_labels in (first, last)] == [
        ("s1", 0),
        ("s10", 2),
    ]
    assert first.label_mask.all()
    assert not first.ids.any()
    assert last.box == Box((2, 0, 0), (3, *SHAPE))


@pytest.mark.parametrize("region", [None, "all"])
def test_empty_volume_slice_is_unlabelled(tmp_path, region):
    label_volume = make_label_volume(z1=IDS, z4=IDS)
    tifffile.imwrite(tmp_path / "labels.tif", label_volume)
    for source in (label_volume, tmp_path / "labels.tif", tmp_path):
        labels = read_labels(source, make_stack(), LabelOptions(region=region))
        assert [slice_labels.slice_index for slice_labels in labels] == [1, 4]


def test_nearly_empty_slice_is_unlabelled():
    accidental_mark = draw_discs([(50, 50)], radius=2) * 255
    assert [
        slice_labels.slice_index
        for slice_labels in read_labels(
            make_label_volume(z1=MASK, z2=accidental_mark), make_stack()
        )
    ] == [1]


def test_slice_with_only_other_classes_is_unlabelled():
    labels = read_labels(
        make_label_volume(z1=MASK // 85, z4=MASK), make_stack(), LabelOptions(label=3)
    )
    assert [slice_labels.slice_index for slice_labels in labels] == [1]


def test_dict_keys_are_indices_or_names(named_dataset):
    assert [
        slice_labels.name for slice_labels in read_labels({1: MASK, "s10": MASK}, named_dataset)
    ] == ["s2", "s10"]
    assert [
        slice_labels.slice_index for slice_labels in read_labels({"3": MASK}, make_stack())
    ] == [3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"s1.png": MASK, "s1_mask.png": MASK}, "s1.png and .*s1_mask.png are both for slice s1"),
        ({"s1.png": MASK, "s1.tif": MASK}, "are both for"),
        ({"s1.png": MASK.T}, "s1.png is 128 × 96 pixels, but slice s1 is 96 × 128"),
        ({"s1.png": MASK, "s7.png": MASK}, "s7 matches no slice"),
        ({"s1.png": EMPTY}, "no object"),
        ({}, "contains no masks"),
    ],
)
def test_rejects_invalid_directories(tmp_path, named_dataset, files, message):
    with pytest.raises(LabelError, match=message):
        read_labels(save(tmp_path / "labels", files), named_dataset)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nowhere", "no such file"),
        (MASK, "does not say which"),
        (make_label_volume(z1=MASK)[:5], "has 5 slices, but the images have 6"),
        ({6: MASK}, "0 to 5"),
        ({-1: MASK}, "0 to 5"),
        ({0: make_label_volume(z1=MASK)}, "one 2D mask"),
        ({}, "empty"),
    ],
)
def test_rejects_invalid_sources(source, message):
    with pytest.raises(LabelError, match=message):
        read_labels(source, make_stack())


def test_patches_of_differing_sizes(tmp_path):
    masks = {
        "a.png": draw_discs([(20, 20)], (40, 40), 17) * 255,
        "b.png": np.full((32, 48), 255, np.uint8),
        "c.png": np.zeros((64, 50), np.uint8),
    }
    images = save(tmp_path / "raw", {name: tissue(mask.shape) for name, mask in masks.items()})
    labels = read_labels(save(tmp_path / "labels", masks), open_images(images))
    for slice_labels, mask in zip(labels, masks.values(), strict=True):
        assert np.array_equal(slice_labels.ids, mask > 0)


def test_data_bar_is_excluded():
    mask_with_bar = MASK.copy()
    mask_with_bar[90:] = 7
    dataset = open_images(tissue(), ImageOptions(ignore_strip="bottom:6"))
    (labels,) = read_labels(mask_with_bar, dataset)
    assert np.array_equal(labels.ids, OBJECTS[:90])


def test_small_region_is_cropped_and_large_region_is_masked():
    small, large = (
        read_single_slice(MASK, region=region) for region in ("4:40, :50", "0:96,10:999")
    )
    assert small.box == Box((0, 4, 0), (1, 40, 50))
    assert np.array_equal(small.ids, OBJECTS[4:40, :50])
    assert large.box == Box.of((1, *SHAPE))
    assert large.label_mask.sum() == 96 * 118
    assert np.array_equal(large.ids, OBJECTS & large.label_mask)


def test_region_masks_for_all_slices_or_for_each(tmp_path, named_dataset):
    def count_labelled_pixels(region):
        labels = read_labels({0: MASK, 2: MASK}, named_dataset, LabelOptions(region=region))
        return [slice_labels.label_mask.sum() for slice_labels in labels]

    assert (
        count_labelled_pixels(save(tmp_path, {"left.png": LEFT}) / "left.png") == [LEFT.sum()] * 2
    )
    directory = save(tmp_path / "regions", {"s1.png": LEFT})
    with pytest.raises(LabelError, match="nothing for slice s10"):
        count_labelled_pixels(directory)
    assert count_labelled_pixels(save(directory, {"s10.png": ~LEFT})) == [LEFT.sum(), (~LEFT).sum()]


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("0,0,50,50", "TOP:BOTTOM"),
        ("200:300,0:50", "no pixel"),
        ("40:50,0:50", "no object in --region"),
        ("missing.png", "no such file"),
    ],
)
def test_rejects_invalid_regions(region, message):
    with pytest.raises(LabelError, match=message):
        read_single_slice(MASK, region=region)


def test_within_is_read_only_on_labelled_slices():
    dataset = make_stack()
    within = align_masks({1: LEFT * 3, 4: EMPTY}, dataset, allow_missing=True)
    (labels,) = read_labels(make_label_volume(z1=IDS, z4=IDS), dataset, within=within)
    assert np.array_equal(labels.ids, IDS[:, :50])
    with pytest.raises(LabelError, match="no mask for slice 2"):
        read_labels({2: IDS}, dataset, within=within)
    with pytest.raises(LabelError, match="no object inside --within"):
        read_labels({4: IDS}, dataset, within=[SlicedArray(make_label_volume(z4=~OBJECTS))])


def test_aligned_masks_keep_values_and_cover_every_slice(tmp_path, named_dataset):
    directory = save(tmp_path / "cells", {"s1.png": IDS, "s2.png": IDS * np.uint16(300)})
    with pytest.raises(LabelError, match="no mask for slice s10"):
        align_masks(directory, named_dataset)
    (aligned,) = align_masks(save(directory, {"s10.png": EMPTY}), named_dataset)
    expected = np.stack([IDS, IDS * np.uint16(300), EMPTY])
    assert np.array_equal(read_all(pickle.loads(pickle.dumps(aligned))), expected)
    box = Box((1, 10, 15), (3, 30, 25))
    assert np.array_equal(aligned.read(box), expected[box.slices])


def test_separate_stacks_pair_by_name(tmp_path):
    for name, factor in (("a", 1), ("b", 2)):
        tifffile.imwrite(tmp_path / f"{name}_labels.tif", make_label_volume(z3=IDS * factor))
    dataset = Dataset(tuple(Volume(name, make_stack().volumes[0].data) for name in "ab"))
    assert [slice_labels.slice_index for slice_labels in read_labels(tmp_path, dataset)] == [3, 9]
    assert np.array_equal(read_slice(align_masks(tmp_path, dataset)[1], 3), IDS * 2)


@pytest.mark.parametrize(
    ("shape", "region"), [((1, 30_000, 30_000), "0:96,0:128"), ((1000, 512, 512), None)]
)
def test_large_labels_use_bounded_memory(tmp_path, shape, region):
    labels = tifffile.memmap(tmp_path / "labels.tif", shape=shape, dtype=np.uint8)
    labels[-1, :96, :128] = MASK
    labels.flush()
    image = ComputedArray(shape, np.dtype(np.uint8), lambda box: np.zeros(box.shape, np.uint8))
    dataset = Dataset((Volume("image", image),))
    read_single_slice(MASK)  # Imports would count.
    tracemalloc.start()
    (slice_labels,) = read_labels(tmp_path / "labels.tif", dataset, LabelOptions(region=region))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert slice_labels.ids.sum() == OBJECTS.sum()
    # The check for partial labels has a fixed cost. The labels themselves are 250 MiB or more.
    assert peak < 32 * 2**20
