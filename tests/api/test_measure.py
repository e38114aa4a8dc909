"""`measure` on masks and ids from any program."""

import csv

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from mitoshot.api.measure import measure
from mitoshot.cli import main
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.errors import InputError, OutputError
from mitoshot.io.options import ImageOptions

CALIBRATED = ImageOptions(voxel_size="10,10,10")
CENTRES = [(15, 20, 20), (15, 24, 70), (15, 62, 35), (15, 75, 85), (15, 98, 22)]


def make_spheres(centres=CENTRES, radius=10, shape=(32, 120, 130)):
    ids = np.zeros(shape, np.uint16)
    points = np.ogrid[tuple(map(slice, shape))]
    for object_id, centre in enumerate(centres, 1):
        ids[sum((p - c) ** 2 for p, c in zip(points, centre, strict=True)) <= radius**2] = object_id
    return ids


def with_provenance(array, **provenance):
    return Dataset((Volume("s", SlicedArray(array), VoxelSize(10, 10, 10), provenance=provenance),))


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_measure_reads_and_writes_files(tmp_path):
    ids = make_spheres() * np.uint32(70_000)
    cells = np.full(ids.shape, 255, np.uint8)
    cells[:, :, 55] = 0
    nucleus = (make_spheres([(15, 20, 45)], 5) * 255).astype(np.uint8)
    for name, array in {"ids": ids, "cells": cells, "nucleus": nucleus}.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", array, metadata={"axes": "ZYX"})
    tifffile.imwrite(
        tmp_path / "raw.tif",
        make_spheres() * 10,
        imagej=True,
        resolution=(100, 100),
        metadata={"axes": "ZYX", "unit": "um", "spacing": 0.01},
    )
    before = set(tmp_path.iterdir())
    region_paths = {name: tmp_path / f"{name}.tif" for name in ("cells", "nucleus")}
    table, mesh = tmp_path / "t.csv", tmp_path / "m.ply"
    measure(tmp_path / "ids.tif", table, images=tmp_path / "raw.tif", meshes=mesh, **region_paths)
    assert set(tmp_path.iterdir()) - before == {table, tmp_path / "t_summary.csv", mesh}
    first = read_rows(table)[0]
    assert first["id"] == "70000"
    assert float(first["volume_um3"]) == pytest.approx(4 / 3 * np.pi * 0.1**3, rel=0.01)
    assert float(first["nucleus_distance_um"]) == pytest.approx(0.2)
    assert [row["mean_intensity"] for row in read_rows(table)] == ["10", "20", "30", "40", "50"]
    summary = [(row["region"], row["count"]) for row in read_rows(tmp_path / "t_summary.csv")]
    assert summary == [("all", "5"), ("cell 1", "3"), ("cell 2", "2")]


def test_measure_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("ids.tif", make_spheres(), metadata={"axes": "ZYX"})
    main(["measure", "ids.tif", "-o", "t.csv"])
    printed = capsys.readouterr()
    assert printed.out.split() == ["t.csv", "t_summary.csv"]
    assert "--voxel-size" in printed.err
    assert {row["volume_um3"] for row in read_rows(tmp_path / "t.csv")} == {""}
    main(["measure", "ids.tif", "-o", "t.csv", "--voxel-size", "10,10,10", "--overwrite"])
    assert {row["volume_um3"] for row in read_rows(tmp_path / "t.csv")} == {"0.004169"}


def test_existing_output_requires_overwrite(tmp_path):
    measure(make_spheres(CENTRES[:2]), tmp_path / "t.csv")
    with pytest.raises(OutputError, match="--overwrite"):
        measure(make_spheres(), tmp_path / "t.csv")
    assert read_rows(tmp_path / "t_summary.csv")[0]["count"] == "2"
    measure(make_spheres(), tmp_path / "t.csv", overwrite=True)
    assert read_rows(tmp_path / "t_summary.csv")[0]["count"] == "5"


@pytest.mark.parametrize("reading", [CALIBRATED, ImageOptions()])
@pytest.mark.parametrize("white", [True, np.uint8(255), np.float32(1)])
def test_a_binary_mask_is_split_by_shape(white, reading):
    mask = make_spheres([(15, 20, 20), (15, 20, 39), (15, 70, 70)]) > 0
    assert ndimage.label(mask)[1] == 2
    voxels = measure(mask * white, reading=reading).objects["volume_voxels"]
    assert voxels == pytest.approx([mask.sum() / 3] * 3, rel=0.03)


def test_ids_are_kept_even_where_there_is_only_one():
    ids = (make_spheres() > 0).astype(np.uint8)
    assert measure(with_provenance(ids, kind="ids")).count == 1
    assert measure(with_provenance(ids, kind="mask")).count == 5


@pytest.mark.parametrize(("value", "count"), [(1, 1), (7, 1), (255, 2)])
def test_single_id_among_id_images_is_kept(value, count):
    numbered = make_spheres()[15].astype(np.uint8)
    single_valued = np.isin(numbered, (1, 2)) * np.uint8(value)
    measurements = measure([numbered, single_valued], reading=ImageOptions(stack=False))
    assert measurements.summary["count"].tolist() == [5, count]


def test_recorded_discontinuity_splits_objects():
    measurements = measure(with_provenance(make_spheres() > 0, kind="mask", breaks=[15]))
    assert measurements.objects["cut_by_border"].tolist() == [True] * 10
    assert "between slices 14 and 15" in measurements.notes[0]


def test_recorded_data_bar_is_not_imaged_volume():
    measurements = measure(
        with_provenance(make_spheres(), kind="ids", region=[[0, 0, 0], [32, 100, 130]])
    )
    assert measurements.summary["imaged_volume_um3"] == pytest.approx([32 * 100 * 130e-6])
    assert measurements.objects["cut_by_border"].tolist() == [False] * 4 + [True]


def test_discontinuity_is_detected_without_provenance():
    ids = make_spheres()
    assert measure(ids > 0, reading=CALIBRATED).notes == ()
    ids[16:] = np.roll(ids[16:], 12, axis=2)
    assert ndimage.label(ids)[1] == 5
    split, preserved = (measure(volume, reading=CALIBRATED) for volume in (ids > 0, ids))
    assert split.objects["cut_by_border"].tolist() == [True] * 10
    assert "between slices 15 and 16" in split.notes[0]
    assert preserved.count == 5
    assert "distorted" in preserved.notes[0]


def test_oblique_tubes_are_not_a_discontinuity():
    section = make_spheres(shape=(32, 120, 240))[15]
    tubes = np.array([np.roll(section, 11 * z, axis=1) for z in range(8)])
    assert measure(tubes, reading=CALIBRATED).notes == ()


def test_separate_masks_pair_with_images_by_name(tmp_path):
    for directory in ("masks", "raw"):
        (tmp_path / directory).mkdir()
    for name, grey, width in (("a", 10, 130), ("b", 20, 50), ("spare", 30, 60)):
        mask = make_spheres()[15, :, :width] > 0
        Image.fromarray(np.full(mask.shape, grey, np.uint8)).save(tmp_path / "raw" / f"{name}.png")
        if name != "spare":
            Image.fromarray(mask).save(tmp_path / "masks" / f"{name}_mask.png")
    measurements = measure(tmp_path / "masks", images=tmp_path / "raw")
    assert measurements.summary["image"].tolist() == ["a_mask", "b_mask"]
    assert measurements.objects["mean_intensity"].tolist() == [10] * 5 + [20] * 3
    assert measurements.objects["circularity"] == pytest.approx(1, abs=0.05)


def test_jpeg_mask_is_thresholded_at_half(tmp_path):
    mask = make_spheres()[15] > 0
    Image.fromarray(mask * np.uint8(255)).save(tmp_path / "m.jpg", quality=80)
    assert measure(tmp_path / "m.jpg").objects["area_px2"].tolist() == [mask.sum() // 5] * 5


@pytest.mark.parametrize("blurred", [False, True])
def test_directory_with_mixed_binary_encodings(tmp_path, blurred):
    mask = make_spheres() > 0
    for z, plane in enumerate(mask):
        pixels = plane * np.uint8(255) if z % 3 else plane
        if blurred and z == 13:
            boundary = ndimage.binary_dilation(plane) & ~plane
            pixels[boundary] = np.arange(boundary.sum()) % 100
        Image.fromarray(pixels).save(tmp_path / f"{z}.png")
    assert measure(tmp_path).objects["volume_voxels"].tolist() == [mask.sum() // 5] * 5


def test_the_drosophila_masks_keep_every_slice(real_data):
    measurements = measure(real_data / "vnc" / "mito")
    assert measurements.summary["volume_fraction_of_imaged_volume"] == pytest.approx(
        [0.0539], abs=1e-4
    )
    assert measurements.notes[0].startswith("The voxel size")


def test_branched_objects_are_not_classes():
    ids = np.zeros((20, 30, 130), np.uint8)
    ids[:2, 5:25], ids[:, 5:25, np.arange(130) % 10 < 5] = 1, 1
    ids[:, 14:16] = 0
    ids[:, 16:] *= 2
    assert measure(ids).objects["id"].tolist() == [1, 2]


def make_class_volume():
    lattice = [(15, y, x) for y in range(10, 120, 20) for x in range(10, 120, 20)]
    return (make_spheres(lattice, 6) > 0) + np.uint8(1)


def make_per_slice_ids():
    return make_spheres() * np.arange(1, 33, dtype=np.uint16)[:, None, None]


@pytest.mark.parametrize(
    ("make_input", "options", "message"),
    [
        (lambda: with_provenance(make_spheres(), kind="probability"), {}, "probabilities"),
        (lambda: make_spheres() / 7, {}, "Threshold"),
        (lambda: np.where(make_spheres(), np.nan, 0), {}, "NaN"),
        (lambda: np.random.default_rng(0).integers(0, 255, (9, 99, 99), "u1"), {}, "an image"),
        (make_class_volume, {}, "classes"),
        (make_per_slice_ids, {}, "--separate"),
        (make_spheres, {"output": "t.xlsx"}, r"\.csv"),
        (make_spheres, {"meshes": "m.ply"}, "--voxel-size"),
        (lambda: list(make_spheres()[14:16]), {"meshes": "m.ply"}, "one stack"),
        (make_spheres, {"images": np.zeros((32, 9, 9))}, "shape"),
        (make_spheres, {"cells": np.zeros((32, 9, 9))}, "shapes must match"),
        (make_spheres, {"nucleus": make_spheres() / 7}, "--nucleus"),
    ],
)
def test_invalid_input_is_refused(make_input, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        measure(make_input(), **options)
    assert not list(tmp_path.iterdir())
