"""Every command and option reads a mask's values in the same way."""

import logging
import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mitoshot.analysis.values import inspect_values
from mitoshot.api.evaluate import evaluate
from mitoshot.api.measure import measure
from mitoshot.core.arrays import SlicedArray, read_all
from mitoshot.core.dataset import Volume
from mitoshot.core.errors import InputError
from mitoshot.inference.roi import RoiSelection
from mitoshot.io.images import open_images, open_masks
from mitoshot.io.labels.numbering import is_numbered_per_slice
from mitoshot.io.options import ImageOptions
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

CALIBRATED = ImageOptions(voxel_size="10,10,10")
COLORS = np.array([(0, 0, 0), (255, 0, 0), (0, 160, 0), (0, 0, 255), (200, 90, 30)], np.uint8)
GRID = draw_discs([(y, x) for y in range(10, 90, 18) for x in range(10, 120, 18)], radius=6)
CLASSES = np.where(GRID > 0, GRID % 3 + 1, 0).astype(np.uint8)

READERS = {
    "labels": read_single_slice,
    "measure": measure,
    "mask": lambda mask: evaluate(mask, MASK),
    "truth": lambda mask: evaluate(MASK, mask),
    "--exclude": lambda mask: RoiSelection.open(open_images(tissue()), None, mask, "all"),
    "--nucleus": lambda mask: measure(IDS, nucleus=mask),
    "--within": lambda mask: RoiSelection.open(open_images(tissue()), mask, None, "all"),
    "--cells": lambda mask: measure(IDS, cells=mask),
    "--region": lambda mask: read_single_slice(np.roll(MASK, 5), region=mask),
}


def save_mask(directory, pixels, name="mask.png"):
    return save(directory, {name: pixels}) / name


def draw_soft_mask(color):
    coverage = cv2.GaussianBlur(OBJECTS.astype(np.float32), (0, 0), 0.6)
    return np.rint(coverage[..., None] * color).astype(np.uint8)


def draw_moving_ids():
    """Return 3D ids of which the first starts late, so that 2D numbering shifts the others."""
    ids = np.stack([IDS] * 8)
    ids[:4][ids[:4] == 1] = 0
    return ids


def number_per_slice(ids):
    return np.stack([ndimage.label(plane)[0] for plane in ids]).astype(np.uint16)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("pixels", "name", "message"),
    [
        (2 - OBJECTS.astype(np.uint8), "ilastik.png", "2 may be the background"),
        (IDS + 1, "offset.png", "1 may be the background"),
        (COLORS[OBJECTS * 1], "red.jpg", "JPEG"),
        (COLORS[IDS], "colors.jpg", "JPEG"),
        (255 - draw_soft_mask((0, 255, 255)), "red_on_white.png", "shades|background"),
        (cv2.resize(GRID[::2, ::2], GRID.shape[::-1]), "resized_ids.png", "resized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_mask_is_rejected_everywhere(tmp_path, reader, pixels, name, message):
    with pytest.raises(InputError, match=message):
        READERS[reader](save_mask(tmp_path, pixels, name))


@pytest.mark.parametrize("reader", READERS)
def test_black_on_white_is_never_read_silently(tmp_path, caplog, reader):
    path = save_mask(tmp_path, 255 - MASK)
    if reader in ("--within", "--cells", "--region"):
        READERS[reader](path)
        assert "invert the mask" in caplog.text
    else:
        with pytest.raises(InputError, match="swapped"):
            READERS[reader](path)


@pytest.mark.parametrize("reader", READERS)
def test_plain_mask_gives_no_warning(tmp_path, caplog, reader):
    READERS[reader](save_mask(tmp_path, MASK))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("color", [(255, 0, 0), (0, 200, 0), (0, 0, 255), (30, 90, 200)])
def test_antialiased_color_is_thresholded(tmp_path, color):
    path = save_mask(tmp_path, draw_soft_mask(color))
    assert measure(path).objects["area_px2"] == pytest.approx([OBJECTS.sum() / 4] * 4, abs=4)
    assert min(evaluate(path, MASK).iou, evaluate(MASK, path).iou) > 0.98
    assert np.mean(read_single_slice(MASK, region=path).label_mask != OBJECTS) < 0.002


@pytest.mark.parametrize("opacity", [255, 100])
def test_antialiased_transparency_is_thresholded(tmp_path, opacity):
    pixels = np.dstack(
        [np.full((*IDS.shape, 3), (255, 0, 0), np.uint8), draw_soft_mask((opacity,))]
    )
    assert evaluate(save_mask(tmp_path, pixels), MASK).iou > 0.98


def test_colors_on_white_are_object_ids(tmp_path):
    path = save_mask(tmp_path, np.where(OBJECTS[..., None], COLORS[IDS], np.uint8(255)))
    assert measure(path).objects["area_px2"].tolist() == [OBJECTS.sum() / 4] * 4
    assert evaluate(path, MASK).iou == evaluate(MASK, path).iou == 1


@pytest.mark.parametrize(
    ("mask", "label", "expected"),
    [(255 - MASK, 0, OBJECTS), (2 - OBJECTS, "1", OBJECTS), (CLASSES, 2, CLASSES == 2)],
)
def test_label_option_selects_foreground(mask, label, expected):
    with pytest.raises(InputError, match="--mask-label"):
        evaluate(mask, expected)
    assert evaluate(mask, expected, mask_label=label).iou == 1
    assert measure(mask, label=label).objects["area_px2"].sum() == expected.sum()


def test_label_may_be_absent_from_some_images():
    summary = measure([CLASSES, CLASSES * (CLASSES == 1)], label=2).summary
    assert summary["count"].tolist() == [ndimage.label(CLASSES == 2)[1], 0]


def test_decoded_mask_can_be_pickled(runner):
    volume = Volume("soft", SlicedArray(draw_soft_mask((255,))[None, ..., 0]))
    decoded = inspect_values(runner, [volume])[0].volume.data
    assert np.mean(read_all(pickle.loads(pickle.dumps(decoded))) != OBJECTS) < 0.002


def test_dense_masks_are_accepted():
    rows, columns = np.indices(IDS.shape)
    tessellation = (rows // 24 * 4 + columns // 32 + 1).astype(np.uint8)
    assert measure(tessellation).count == 16
    assert measure((rows % 24 != 12) & (columns % 32 != 16)).count == 25
    assert len(measure(IDS, cells=1 + (columns >= 64)).summary["region"]) == 3
    assert measure([MASK, MASK * 0, ~MASK[10:40, 10:50]]).summary["count"][2] > 0


def test_uniform_slices_are_not_an_inverted_mask(caplog):
    ones = np.ones((5, *IDS.shape), np.uint8)
    assert measure(ones).count == 1
    dataset = make_stack(5)
    RoiSelection.open(dataset, ones, ones * (np.arange(5) < 3)[:, None, None], "all")
    assert "--" not in caplog.text
    RoiSelection.open(dataset, None, ones, "all")
    assert "is 1 wherever it was sampled" in caplog.text
    with pytest.raises(InputError, match="is 2 wherever"):
        RoiSelection.open(dataset, None, 2 * ones, "all")


def test_many_tiny_ids_are_not_noise():
    ids = np.zeros((96, 128), np.uint16)
    ids[::4, ::4] = np.arange(1, 24 * 32 + 1).reshape(24, 32)
    ids[:10, :10], ids[-10:, :10] = 1000, 1001
    assert measure(ids).count == np.unique(ids).size - 1


def test_ids_numbered_per_slice_are_not_3d_objects(caplog):
    ids = draw_moving_ids()
    assert measure(ids).count == 4
    with pytest.raises(InputError, match="change from slice to slice"):
        measure(number_per_slice(ids))
    for mask, truth in ((number_per_slice(ids), ids), (ids, number_per_slice(ids))):
        evaluation = evaluate(mask, truth)
        assert (evaluation.objects_in, evaluation.object_f1) == ("2D", 1)
    summary = measure(ids, cells=number_per_slice(ids), reading=CALIBRATED).summary
    assert summary["count"].tolist() == [4, 1, 1, 1, 1]
    assert "are ignored" in caplog.text


@given(st.integers(0, 2**32))
def test_numbering_is_detected_exactly_where_ids_move(seed):
    rng = np.random.default_rng(seed)
    starts, stops = np.sort(rng.integers(0, 13, (2, GRID.max() + 1)), axis=0)
    z = np.arange(12)[:, None, None]
    ids = GRID * ((starts[GRID] <= z) & (z < stops[GRID]))
    assert not is_numbered_per_slice(Volume("ids", SlicedArray(ids)))
    for renumbered in (number_per_slice(ids), 2 * number_per_slice(ids)):
        assert is_numbered_per_slice(Volume("ids", SlicedArray(renumbered)))


@pytest.mark.parametrize("values", [[3, 2**63 + 5, 2**64 - 1, 9], [2**59 + n for n in range(4)]])
def test_huge_ids_are_exact_in_tables_and_meshes(tmp_path, values):
    ids = np.array([0, *values], np.uint64)[np.stack([IDS] * 5)]
    table_path, mesh_path = tmp_path / "table.csv", tmp_path / "mesh.ply"
    measurements = measure(ids, table_path, cells=ids, meshes=mesh_path, reading=CALIBRATED)
    table_ids = [int(line.split(",")[0]) for line in table_path.read_text("utf-8").splitlines()[1:]]
    assert sorted(table_ids) == sorted(values)
    assert measurements.objects["cell"].tolist() == table_ids
    assert set(measurements.summary["region"]) == {"all", *(f"cell {value}" for value in values)}
    header, body = mesh_path.read_bytes().split(b"end_header\n", 1)
    assert b"double id\nproperty uint id_high\nproperty uint id_low\nelement face" in header
    vertex_count = int(header.split(b"element vertex ")[1].split()[0])
    vertices = np.frombuffer(body, "V15,<f8,<u4,<u4", vertex_count).tolist()
    mesh_ids = {int(row): high << 32 | low for _, row, high, low in vertices}
    assert mesh_ids == dict(enumerate(table_ids, 1))


def test_real_ids_are_consistent_in_3d(real_data):
    volume = open_masks(real_data / "urocell-instances/fib1-0-0-0.nii.gz").volumes[0]
    assert not is_numbered_per_slice(volume)
