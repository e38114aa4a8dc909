import re
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mitoshot.core.arrays import read_all, read_slice
from mitoshot.core.errors import InputError
from mitoshot.io.formats.registry import FORMATS
from mitoshot.io.images import open_images
from tests.io.images import make_noise, open_volume
from tests.io.samples import SAVERS

STACK = make_noise(6, 45, 70, dtype=np.uint16)
FILE_SAVERS = {
    name: save for name, save in SAVERS.items() if "." in name and "zarr" not in name
} | {
    name: lambda path, stack: Image.fromarray(stack[0].astype(np.uint8)).save(path)
    for name in ("a.png", "a.jpg")
}


@pytest.mark.parametrize("fraction", [0.002, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("name", FILE_SAVERS)
def test_truncation_is_detected_on_open(tmp_path, name, fraction):
    path = tmp_path / name
    FILE_SAVERS[name](path, STACK)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(InputError, match=name):
        open_images(path)


@pytest.mark.parametrize("name", ["plain.tif", "tiles.tif", "stack.mrc", "stack.nii.gz", "a.png"])
def test_file_truncated_or_deleted_after_open(tmp_path, name):
    path = tmp_path / name
    FILE_SAVERS[name](path, STACK)
    data = open_volume(path).data
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(InputError, match=name):
        read_all(data)
    path.unlink()
    with pytest.raises(InputError, match=f"{name}: No such file"):
        read_all(data)


@pytest.mark.parametrize(
    "suffix",
    [file_format.suffixes[0] for file_format in FORMATS],
)
@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"words " * 500, "")])
def test_empty_and_non_image_files_are_rejected(tmp_path, suffix, content, cause):
    (tmp_path / f"invalid{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=f"invalid{suffix}.*{cause}"):
        open_images(tmp_path / f"invalid{suffix}")


@pytest.mark.parametrize("name", ["a.tif", "a.mrc", "a.dat"])
def test_wrong_extension_error_names_correct_extension(tmp_path, name):
    Image.fromarray(STACK[0]).save(tmp_path / name, "PNG")
    with pytest.raises(InputError, match=rf"{name} holds PNG data.*\.png"):
        open_images(tmp_path / name)


def test_sources_without_images_are_rejected(tmp_path):
    for source, cause in [
        (tmp_path / "a.tif", "does not exist"),
        (tmp_path, "holds no images"),
        ([], "one or more arrays"),
        (np.zeros(5), "not an image"),
        (np.zeros((0, 5)), "no pixels"),
        (np.zeros((5, 5), complex), "not grey levels"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_images(source)


def test_mismatched_page_shape_is_rejected(tmp_path):
    SAVERS["pages.tif"](tmp_path / "a.tif", [STACK[0], STACK[1], STACK[2, :40], STACK[3]])
    with pytest.raises(InputError, match=r"Page 3 of .*a.tif is 40 × 70"):
        open_images(tmp_path / "a.tif")


@pytest.mark.parametrize("side", [30_000, 2**31 - 1])
def test_oversized_headers_are_rejected(tmp_path, side):
    for name, compression in (("raw.tif", None), ("compressed.tif", "zlib")):
        tifffile.imwrite(tmp_path / name, STACK[0], compression=compression, metadata=None)
        with tifffile.TiffFile(tmp_path / name, mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tiff.pages.first.tags[tag].overwrite(side)
    FILE_SAVERS["stack.mrc"](tmp_path / "a.mrc", STACK)
    with (tmp_path / "a.mrc").open("r+b") as file:
        file.write(struct.pack("<3i", side, side, side))
    FILE_SAVERS["a.png"](tmp_path / "a.png", STACK)
    with (tmp_path / "a.png").open("r+b") as file:
        header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 0, 0, 0, 0)
        file.seek(12)
        file.write(header + struct.pack(">I", zlib.crc32(header)))
    zarr.create_array(tmp_path / "a.zarr", shape=(side,) * 3, chunks=(side,) * 3, dtype="u1")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name} (claims|is truncated)"):
            open_images(path)


def test_terabyte_volume_is_accepted(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(50_000,) * 3, chunks=(64,) * 3, dtype="u1")
    assert open_volume(tmp_path / "a.zarr").shape == (50_000,) * 3


def test_dm_without_rosettasciio_names_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rsciio.digitalmicrograph", None)
    (tmp_path / "a.dm4").write_bytes(b"\0\0\0\4")
    with pytest.raises(InputError, match=r"mitoshot\[dm\]"):
        open_images(tmp_path / "a.dm4")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["imagej.tif", "strips.tif", "tiles.tif", "stack.mrc", "stack.nii", "a.png"]
)
@settings(max_examples=60)
@given(changes=st.dictionaries(st.integers(0, 260), st.integers(0, 255), min_size=1, max_size=4))
def test_corrupt_header_reads_or_raises_input_error(tmp_path_factory, name, changes):
    path = tmp_path_factory.mktemp("fuzz") / name
    FILE_SAVERS[name](path, STACK)
    content = bytearray(path.read_bytes())
    for offset, value in changes.items():
        content[offset] = value
    path.write_bytes(content)
    try:
        data = open_images(path).volumes[0].data
        plane = read_slice(data, data.shape[0] - 1)
    except InputError as error:
        message = str(error)
    else:
        assert (plane.shape, plane.dtype) == (data.shape[1:], data.dtype)
        return
    assert name in message


@pytest.mark.parametrize("attribute", ["SizeZ", "SizeT", "PlaneCount"])
def test_oversized_ome_description_is_rejected(tmp_path, attribute):
    path = tmp_path / "stack.ome.tif"
    SAVERS[path.name](path, STACK)
    description = re.sub(
        rf'{attribute}="\d+"', f'{attribute}="{10**12}"', tifffile.tiffcomment(path)
    )
    tifffile.tiffcomment(path, description)
    with pytest.raises(InputError, match="claims a size"):
        open_images(path)
