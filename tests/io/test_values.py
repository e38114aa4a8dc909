import imagecodecs
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.io.images import make_noise, make_tissue, read_grey, read_mask

IMAGE = make_tissue(1)[0]
RGB = np.dstack([IMAGE] * 3)
RGBA = np.dstack([RGB, np.full_like(IMAGE, 255)])
PALETTE = np.random.default_rng(0).permutation(256).astype(np.uint8)
INDICES = np.argsort(PALETTE).astype(np.uint8)[IMAGE]


def save_palette_png(path):
    image = Image.fromarray(INDICES)
    image.putpalette(PALETTE.repeat(3).tobytes())
    image.save(path)


def save_planar_tiff(path, **options):
    tifffile.imwrite(path, RGB.transpose(2, 0, 1), photometric=2, planarconfig=2, **options)


ENCODINGS = {
    "rgb.png": Image.fromarray(RGB).save,
    "rgba.png": Image.fromarray(RGBA).save,
    "alpha.png": Image.fromarray(IMAGE).convert("LA").save,
    "palette.png": save_palette_png,
    "rgb.tif": Image.fromarray(RGB).save,
    "rgba.tif": lambda path: tifffile.imwrite(path, RGBA, compression="zlib", tile=(48, 48)),
    "alpha.tif": Image.fromarray(IMAGE).convert("LA").save,
    "planar.tif": save_planar_tiff,
    "planar-compressed.tif": lambda path: save_planar_tiff(
        path, compression="zlib", rowsperstrip=9
    ),
    "palette.tif": lambda path: tifffile.imwrite(
        path, INDICES, colormap=np.array([PALETTE] * 3, np.uint16) * 257
    ),
    "white.tif": lambda path: tifffile.imwrite(path, 255 - IMAGE, photometric="miniswhite"),
    "false-colour.tif": lambda path: tifffile.imwrite(
        path, IMAGE, imagej=True, colormap=make_noise(3, 256, dtype=np.uint16) * 257
    ),
    "half.tif": lambda path: tifffile.imwrite(path, IMAGE.astype(np.float16)),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_grey_encodings_read_identically(tmp_path, name):
    ENCODINGS[name](tmp_path / name)
    assert np.array_equal(read_grey(tmp_path / name), IMAGE[None])


@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_16_bits(tmp_path, samples):
    image_16_bit = IMAGE.astype(np.uint16) * 201
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([image_16_bit] * samples)))
    assert np.array_equal(read_grey(tmp_path / "a.png"), image_16_bit[None])


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_with_trailing_metadata(tmp_path, mode):
    Image.fromarray(IMAGE).convert(mode).save(tmp_path / "a.jpg", quality=98)
    with (tmp_path / "a.jpg").open("ab") as file:
        file.write(b"notes " * 50)
    assert np.abs(read_grey(tmp_path / "a.jpg")[0] - IMAGE.astype(int)).max() <= 4


def test_jpeg_inside_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, compression="jpeg", compressionargs={"level": 98})
    assert np.abs(read_grey(tmp_path / "a.tif")[0] - IMAGE.astype(int)).max() <= 4


def test_color_is_converted_to_luma():
    colors = make_noise(20, 20, 3)
    assert np.abs(read_grey(colors)[0] - colors @ [0.299, 0.587, 0.114]).max() <= 0.501


def test_mrc_bytes_are_signed_unless_imod_flag_is_clear(tmp_path):
    signed = (IMAGE - 128).view(np.int8)
    mrcfile.write(tmp_path / "a.mrc", signed)
    assert np.array_equal(read_grey(tmp_path / "a.mrc")[0], IMAGE.astype(int) - 128)
    with (tmp_path / "a.mrc").open("r+b") as file:
        file.seek(152)
        file.write(b"IMOD\0\0\0\0")
    assert np.array_equal(read_grey(tmp_path / "a.mrc")[0], signed.view(np.uint8))


def test_nifti_scaling(tmp_path):
    volume = nibabel.Nifti1Image(IMAGE.T, np.eye(4))
    volume.header.set_slope_inter(-0.5, 10)
    nibabel.save(volume, tmp_path / "a.nii")
    assert np.array_equal(read_grey(tmp_path / "a.nii")[0], 10 - IMAGE / 2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("palette.png", INDICES),
        ("palette.tif", INDICES),
        ("white.tif", 255 - IMAGE),
        ("rgba.png", IMAGE),
    ],
)
def test_masks_preserve_stored_values(tmp_path, name, expected):
    ENCODINGS[name](tmp_path / name)
    assert np.array_equal(read_mask(tmp_path / name)[0], expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_one_bit_masks(tmp_path, name):
    Image.fromarray(IMAGE > 128).save(tmp_path / name)
    mask = read_mask(tmp_path / name)
    assert mask.dtype == np.uint8
    assert np.array_equal(mask[0], IMAGE > 128)


def test_mask_colors_map_to_distinct_values():
    colors = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 1, 0), (0, 0, 255)]
    values = read_mask(np.array([colors], np.uint8), axes="YXC")
    assert values.ravel().tolist() == [0, 255, 0xFF0000, 0x100, 0x10000FF]


@pytest.mark.parametrize("foreground_level", [0, 255])
def test_mask_with_transparent_background(foreground_level):
    mask = IMAGE > 128
    rgba = np.dstack([np.full_like(RGB, foreground_level), mask * np.uint8(255)])
    assert np.array_equal(read_mask(rgba)[0], mask * 255)
