"""Position columns, summaries, blocks, and the CSV files."""

import csv
import logging
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mitoshot.analysis.measurements import measure_objects
from mitoshot.core.arrays import ComputedArray
from mitoshot.core.box import Box
from tests.analysis.shapes import PlainMapper, measured, source

BIG_ID = 2**40 + 1


@pytest.fixture
def scene():
    """Two cells side by side, a nucleus in the first, and boxes of known position and size."""
    ids = np.zeros((10, 20, 40), np.int64)
    ids[2:5, 2:5, 2:5] = 7
    ids[2:5, 2:5, 10:15] = 70_000
    ids[0:3, 10:13, 18:25] = BIG_ID  # At the top face, and 5 of its 7 columns in cell 9.
    ids[5:7, 5:7, 37:39] = 3  # In no cell.
    cells = np.zeros(ids.shape, np.uint8)
    cells[..., :20], cells[..., 20:35] = 4, 9
    nucleus = np.zeros(ids.shape, np.uint8)
    nucleus[2:5, 14:18, 2:6] = 255
    image = np.broadcast_to(np.arange(40, dtype=np.uint8) + 200, ids.shape)
    return {"ids": ids, "cells": cells, "nucleus": nucleus, "image": image}


def test_position_columns(scene):
    table = measured(voxel=(50, 10, 10), **scene).objects
    assert table["id"].tolist() == [3, 7, 70_000, BIG_ID]
    assert table["volume_voxels"].tolist() == [8, 27, 45, 63]
    assert table["centroid_z_um"] == pytest.approx([0.275, 0.15, 0.15, 0.05])
    assert table["centroid_x_px"] == pytest.approx([37.5, 3, 12, 21])
    assert table["mean_intensity"] == pytest.approx([237.5, 203, 212, 221])
    assert table["nearest_neighbour_um"][1:3] == pytest.approx([0.09, 0.09])
    assert table["nucleus_distance_um"][1:3] == pytest.approx([0.11, np.hypot(0.11, 0.07)])
    assert table["cell"].tolist() == [0, 4, 4, 9]
    assert table["cut_by_border"].tolist() == [False, False, False, True]


def test_summary_of_cells_uses_cytoplasm_and_uncut_objects(scene):
    summary = measured(voxel=(50, 10, 10), **scene).summary
    reference_voxels = np.array([7000 - 48, 4000 - 48, 3000])
    assert summary["region"].tolist() == ["all", "cell 4", "cell 9"]
    assert summary["count"].tolist() == [3, 2, 1]
    assert summary["count_uncut"].tolist() == [2, 2, 0]
    assert summary["volume_fraction_of_cytoplasm"] == pytest.approx(
        [135, 90, 45] / reference_voxels
    )
    assert summary["number_density_per_um3"] == pytest.approx([3, 2, 1] / (reference_voxels * 5e-6))
    assert summary["mean_volume_um3"] == pytest.approx([36 * 5e-6] * 2 + [np.nan], nan_ok=True)


def test_excluded_voxels_leave_the_reference_volume(scene):
    excluded = np.zeros(scene["ids"].shape, np.uint8)
    excluded[:, 14:] = 255
    measurements = measured(scene["ids"], excluded=excluded)
    assert measurements.summary["volume_fraction_of_imaged_volume"] == pytest.approx([143 / 5600])
    assert np.isnan(measurements.objects["nucleus_distance_um"]).all()
    # The nucleus lies inside the excluded rows, and is subtracted once.
    summary = measured(excluded=excluded, **scene).summary
    assert summary["cytoplasm_um3"] == pytest.approx(np.array([4900, 2800, 2100]) * 1e-6)


def test_summary_without_cells_is_of_the_valid_region(scene):
    measurements = measured(scene["ids"], region=Box((0, 0, 0), (10, 5, 40)))
    assert measurements.objects["id"].tolist() == [7, 70_000]
    assert measurements.objects["cut_by_border"].all()
    assert measurements.summary["volume_fraction_of_imaged_volume"] == pytest.approx([72 / 2000])


@pytest.mark.parametrize(("z", "cut"), [(2, [0, 1, 1, 1]), (7, [1, 0, 0, 1]), (8, [0, 0, 0, 1])])
def test_object_ending_at_discontinuity_is_cut(scene, z, cut):
    assert measured(scene["ids"], breaks=[z]).objects["cut_by_border"].tolist() == cut


@pytest.mark.parametrize("voxel", [(None, 10, 10), (None, None, None)])
def test_voxels_are_never_assumed_cubic(scene, voxel, caplog):
    with caplog.at_level(logging.INFO, "mitoshot"):
        measurements = measured(voxel=voxel, **scene)
    assert "--voxel-size" in caplog.text
    table = measurements.objects
    nonempty_columns = {name for name, column in table.items() if not np.isnan(column).all()}
    expected = {"id", "volume_voxels", "slices", "mean_intensity", "cell", "cut_by_border"}
    expected |= {f"centroid_{axis}_px" for axis in "zyx"}
    assert nonempty_columns == expected | (
        {"centroid_y_um", "centroid_x_um"} if voxel[1] else set()
    )
    assert table["slices"].tolist() == [2, 3, 3, 3]
    assert measurements.summary["mean_volume_voxels"][0] == 36
    assert np.isnan(measurements.summary["number_density_per_um3"]).all()


@pytest.mark.parametrize("depth", [1, 6])
def test_no_objects(depth, tmp_path):
    empty = np.zeros((depth, 8, 8), np.uint8)
    measurements = measured(empty, image=empty, cells=empty, nucleus=empty)
    measurements.write_csv(tmp_path / "t.csv")
    assert measurements.count == 0
    assert measurements.summary["count"].tolist() == [0]
    assert (tmp_path / "t.csv").read_text().count("\n") == 1


def test_separate_images_keep_their_own_units_and_names_stay_text(tmp_path):
    first, second = np.zeros((1, 9, 9), np.uint8), np.zeros((1, 12, 7), np.uint16)
    first[0, 2:4, 2:5], second[0, 2:4, 2:4] = 1, 1
    sources = [source(first, (None, 10, 10), name="=1+1"), source(second, (), name='a,"µ"')]
    measure_objects(PlainMapper(), sources).write_csv(tmp_path / "t.csv")
    rows, summary = (
        list(csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines()))
        for name in ("t.csv", "t_summary.csv")
    )
    assert [row["image"] for row in rows] == [row["image"] for row in summary] == ["'=1+1", 'a,"µ"']
    assert [(row["area_um2"], row["area_px2"]) for row in rows] == [("0.0006", "6"), ("", "4")]
    assert float(summary[1]["area_fraction_of_imaged_area"]) == pytest.approx(4 / 84)


def make_random_scene(seed, shape):
    random = np.random.default_rng(seed)
    a, b, c = (ndimage.gaussian_filter(random.normal(size=shape), 2) for _ in range(3))
    ids = ndimage.label(a > np.quantile(a, 0.6))[0] * 1001 + (a > np.quantile(a, 0.9))
    return {"ids": ids, "image": b, "cells": (b > 0) + 1, "nucleus": c > np.quantile(c, 0.9)}


@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    depth=st.sampled_from([1, 5, 20]),
    voxel=st.sampled_from([(10, 10, 10), (50, 5, 5)]),
    voxels=st.integers(300, 3000),
)
def test_values_are_independent_of_block_size(seed, depth, voxel, voxels):
    scene = make_random_scene(seed, (depth, 30, 37))
    whole, blocked = (measured(voxel=voxel, block_bytes=n, **scene) for n in (2**30, 64 * voxels))
    for actual, expected in ((blocked.objects, whole.objects), (blocked.summary, whole.summary)):
        for name in expected.keys() - {"region"}:
            np.testing.assert_allclose(
                actual[name] * 1.0, expected[name], 1e-9, 1e-12, err_msg=name
            )
    np.testing.assert_array_equal(blocked.miniature, whole.miniature)
    assert blocked.slice_pixels.tolist() == np.count_nonzero(scene["ids"], axis=(1, 2)).tolist()


def test_nucleus_distance_matches_brute_force():
    scene = make_random_scene(1, (20, 30, 37))
    scene["ids"] = np.random.default_rng(0).permutation(20 * 30 * 37).reshape(20, 30, 37)
    scene["ids"][scene["ids"] > 300] = 0
    table = measured(voxel=(50, 10, 10), block_bytes=64_000, **scene).objects
    exact = ndimage.distance_transform_edt(~scene["nucleus"], (0.05, 0.01, 0.01))
    where = tuple(table[f"centroid_{axis}_px"].astype(int) for axis in "zyx")
    assert table["nucleus_distance_um"] == pytest.approx(exact[where])
    assert (table["nucleus_distance_um"] == 0).any()


def test_ids_are_read_once_in_bounded_boxes(runner):
    ids, boxes = np.ones((40, 200, 200), np.uint8), []
    lazy = ComputedArray(ids.shape, ids.dtype, lambda box: boxes.append(box) or ids[box.slices])
    plain = source(ids)
    runner.block_bytes = 64 * 200_000
    measurements = measure_objects(runner, [replace(plain, ids=replace(plain.ids, data=lazy))])
    sizes = [np.prod(box.shape) for box in boxes]
    assert measurements.objects["volume_voxels"].tolist() == [ids.size]
    assert max(sizes) < 300_000
    assert sum(sizes) < 1.4 * ids.size
