"""Label files with metadata, as written by `save_labels`."""

import numpy as np
import pytest

import mitoshot
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import align_masks, read_labels
from tests.io.labels.drawing import IDS, MASK, OBJECTS, SHAPE, draw_discs, make_stack, save

TWO_OBJECTS = np.where(IDS < 3, IDS, 0)
STROKES = np.zeros(SHAPE, np.uint8)
STROKES[20, 10:30], STROKES[45, :] = 1, 2


def read_by_index(directory, dataset=None, **options):
    return {
        slice_labels.slice_index: slice_labels
        for slice_labels in read_labels(directory, dataset or make_stack(), LabelOptions(**options))
    }


def test_each_file_is_read_with_its_metadata(tmp_path):
    mitoshot.save_labels(tmp_path / "1.tif", TWO_OBJECTS, first_slice=0)
    mitoshot.save_labels(tmp_path / "3.tif", STROKES, scribbled=True, first_slice=1)
    mitoshot.save_labels(tmp_path / "4.tif", 0 * IDS, first_slice=0)
    labels = read_by_index(tmp_path)
    assert {index: slice_labels.scribbled for index, slice_labels in labels.items()} == {
        1: False,
        2: True,
        4: False,
    }
    np.testing.assert_array_equal(labels[1].ids, TWO_OBJECTS)
    assert (labels[2].ids.sum(), labels[2].label_mask.sum()) == (20, 20 + SHAPE[1])
    assert (labels[4].ids.any(), labels[4].label_mask.all()) == (False, True)


def test_options_apply_only_to_files_without_metadata(tmp_path):
    mitoshot.save_labels(tmp_path / "1.tif", TWO_OBJECTS, first_slice=0)
    save(tmp_path, {"4.png": MASK})
    with pytest.raises(mitoshot.LabelError, match="--first-slice"):
        read_by_index(tmp_path)
    labels = read_by_index(tmp_path, first_slice=1, label=255)
    assert list(labels) == [1, 3]
    np.testing.assert_array_equal(labels[1].ids, TWO_OBJECTS)
    np.testing.assert_array_equal(labels[3].ids, OBJECTS)


def test_single_file_with_region(tmp_path):
    mitoshot.save_labels(tmp_path / "3.tif", IDS, first_slice=0)
    labels = read_by_index(tmp_path / "3.tif", region="0:48,:")
    assert list(labels) == [3]
    assert np.unique(labels[3].ids).tolist() == [0, 1, 2]


def test_saved_labels_skip_coverage_check(tmp_path):
    corner = draw_discs([(y, x) for y in (20, 50, 80) for x in (20, 50, 80)], (400, 400))
    dataset = make_stack(shape=corner.shape)
    with pytest.raises(mitoshot.LabelError, match="--region"):
        read_by_index({2: corner}, dataset)
    mitoshot.save_labels(tmp_path / "2.tif", corner, first_slice=0)
    assert read_by_index(tmp_path, dataset)[2].label_mask.all()


@pytest.mark.parametrize("strokes", [STROKES == 1, STROKES + (STROKES == 1) * 2])
def test_scribbles_require_exactly_object_and_background(tmp_path, strokes):
    mitoshot.save_labels(tmp_path / "1.tif", strokes, scribbled=True, first_slice=0)
    with pytest.raises(mitoshot.LabelError, match="2 for background"):
        read_by_index(tmp_path)


def test_align_masks_rejects_scribbles(tmp_path):
    mitoshot.save_labels(tmp_path / "1.tif", STROKES, scribbled=True, first_slice=0)
    with pytest.raises(mitoshot.LabelError, match="scribbles, not masks"):
        align_masks(tmp_path, make_stack(), allow_missing=True)


def test_large_ids_round_trip_and_invalid_mask_preserves_file(tmp_path):
    path, ids = tmp_path / "new" / "a.tif", IDS.astype(int).T * 100_000
    mitoshot.save_labels(path, ids)
    for invalid_ids in (-ids, ids / 3, ids[None]):
        with pytest.raises(mitoshot.LabelError, match=r"whole numbers|integers"):
            mitoshot.save_labels(path, invalid_ids)
    with pytest.raises(mitoshot.OutputError, match=r"\.tif"):
        mitoshot.save_labels(path.with_suffix(".png"), ids)
    np.testing.assert_array_equal(mitoshot.read_slice(mitoshot.open_masks(path), 0), ids)
    assert list(path.parent.iterdir()) == [path]
