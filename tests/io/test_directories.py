import logging

import numpy as np
import pytest
import tifffile
from PIL import Image

from mitoshot.core.arrays import read_all, read_slice
from mitoshot.core.errors import InputError
from mitoshot.io.images import list_images, open_images, open_masks
from mitoshot.io.options import ImageOptions
from tests.io.images import make_tissue, open_volume, read_grey

STACK = make_tissue(8)
UNRELATED = [make_tissue(1, seed=seed)[0] for seed in range(1, 6)]
BLANK = np.zeros_like(STACK[0])


def save_images(directory, images):
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(directory / f"s{index}.png")
    return directory


def test_listing_is_naturally_sorted_and_skips_other_files(tmp_path):
    names = ["coupe é 1.TIF", "Coupe é 2.tiff", "coupe é 10.png"]
    for name, pixels in zip(names, STACK, strict=False):
        Image.fromarray(pixels).save(tmp_path / name)
    for name in ("Thumbs.db", ".DS_Store", "._coupe é 1.TIF", "notes.txt", "coupe é 1.TIF.mdoc"):
        (tmp_path / name).write_text("junk")
    (tmp_path / "old.tif").mkdir()
    assert [path.name for path in list_images(tmp_path)] == names
    assert open_volume(tmp_path).slice_names == ("coupe é 1", "Coupe é 2", "coupe é 10")
    assert np.array_equal(read_grey(tmp_path), STACK[:3])


@pytest.mark.parametrize(
    ("images", "layout"),
    [
        (STACK, "stack"),
        (STACK[:2], "stack"),
        ([np.roll(plane, 3 * z, 1) for z, plane in enumerate(STACK)], "stack"),
        ([BLANK, *STACK[:3], BLANK, BLANK, STACK[3]], "stack"),
        ([STACK[0], BLANK, STACK[1]], "stack"),
        ([*STACK[:4], *make_tissue(4, seed=9)], "stack"),
        ([*STACK[:2], UNRELATED[0]], "stack"),
        ([*STACK[:2], UNRELATED[0], *STACK[2:5]], "stack"),
        (UNRELATED, "separate"),
        (UNRELATED[:2], "separate"),
        ([STACK[0], STACK[1, :100]], "separate"),
        ([*UNRELATED, STACK[0, :100]], "separate"),
    ],
)
def test_layout_is_detected_and_logged(tmp_path, caplog, images, layout):
    with caplog.at_level(logging.INFO, "mitoshot"):
        assert open_images(save_images(tmp_path, images)).layout == layout
    assert layout in caplog.text


def test_ambiguous_layout_names_both_options(tmp_path):
    save_images(tmp_path, [*STACK[:2], *UNRELATED])
    with pytest.raises(InputError, match=r"--stack.*--separate"):
        open_images(tmp_path)
    for stack in (True, False):
        assert open_images(tmp_path, ImageOptions(stack=stack)).separate != stack


def test_slice_of_different_shape_is_named(tmp_path):
    save_images(tmp_path, [*STACK[:2], STACK[2, :100], *STACK[3:]])
    with pytest.raises(InputError, match=r"s2.png is 100 × 128.*128 × 128"):
        open_images(tmp_path)


def test_mask_layout_is_detected_by_overlap(tmp_path):
    assert not open_masks(save_images(tmp_path, STACK[:5] > 150)).separate
    assert open_masks(save_images(tmp_path, [pixels > 150 for pixels in UNRELATED])).separate


def test_separate_images_keep_pixel_sizes_and_names(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", UNRELATED[0], resolution=(2e6, 2e6), resolutionunit=3)
    Image.fromarray(UNRELATED[1]).save(tmp_path / "a.png")
    Image.fromarray(UNRELATED[2]).save(tmp_path / "a_2.png")
    volumes = open_images(tmp_path).volumes
    assert [(v.name, v.voxel_size.x) for v in volumes] == [("a", None), ("a_3", 5), ("a_2", None)]
    with pytest.raises(InputError, match="same slice"):
        open_images(tmp_path, ImageOptions(stack=True))


def test_slices_of_mixed_types_do_not_wrap(tmp_path):
    images = [STACK[0], STACK[1].astype(np.uint16) * 200, STACK[2]]
    assert np.array_equal(read_grey(save_images(tmp_path, images)), images)


def test_directory_of_stacks_gives_one_volume_per_file(tmp_path):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", STACK)
    assert [read_all(v.data).shape for v in open_images(tmp_path).volumes] == [STACK.shape] * 2


def test_long_series_is_validated_lazily(tmp_path):
    for z in range(300):
        shape = (32, 8) if z == 200 else (16, 16)
        Image.fromarray(np.full(shape, z % 256, np.uint8)).save(tmp_path / f"{z}.tif")
    data = open_volume(tmp_path, stack=True).data
    assert (read_slice(data, 299) == 299 % 256).all()
    with pytest.raises(InputError, match=r"200\.tif is 32 × 8"):
        read_slice(data, 200)
