import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mitoshot.core.arrays import read_slice
from mitoshot.core.box import Box
from mitoshot.io.formats import png_jpeg
from mitoshot.io.formats.uncompressed import RawPixels
from tests.io.images import make_noise, open_volume, read_grey
from tests.io.samples import SAVERS

STACK = make_noise(6, 45, 70, dtype=np.uint16) * 200


def generate_intervals(length):
    return st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True).map(sorted)


BOXES = st.tuples(*map(generate_intervals, STACK.shape)).map(
    lambda bounds: Box(*zip(*bounds, strict=True))
)


@pytest.fixture(scope="module", params=SAVERS)
def data(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / request.param
    SAVERS[request.param](path, STACK)
    return open_volume(path, stack=True).data


@given(box=BOXES)
def test_box_read_matches_source(data, box):
    block = data.read(box)
    assert block.dtype == data.dtype == np.uint16
    assert np.array_equal(block, STACK[box.slices])


def test_readers_are_picklable_and_thread_safe(data):
    pickled = pickle.dumps(data)
    assert len(pickled) < 2000
    copy = pickle.loads(pickled)
    with ThreadPoolExecutor(3) as pool:
        planes = list(pool.map(lambda z: read_slice(copy, z), range(len(STACK))))
    assert np.array_equal(planes, STACK)


@given(st.data())
def test_raw_reads_of_long_and_short_rows(tmp_path_factory, data):
    shape = data.draw(st.sampled_from([(3, 4, 5000), (40, 300, 3), (2, 3, 70, 80), (9000, 130)]))
    index = tuple(slice(*data.draw(generate_intervals(n))) for n in shape)
    array, path = make_noise(*shape, dtype=">i2"), tmp_path_factory.getbasetemp() / "raw"
    path.write_bytes(b"head!" + array.tobytes())
    assert np.array_equal(RawPixels(path, 5, shape, array.dtype)[index], array[index])


@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"tile": (256, 256)}])
def test_large_tiff_box_read_has_bounded_memory(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.full((6000, 6000), 7, np.uint8), **options)
    tracemalloc.start()
    block = open_volume(tmp_path / "a.tif").data.read(Box((0, 900, 900), (1, 1400, 1400)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (block == 7).all()
    assert peak < 4e6


def test_png_is_decoded_once_per_file_version(tmp_path, monkeypatch):
    decode, calls = png_jpeg._DecodedPixels.decode, []
    monkeypatch.setattr(
        png_jpeg._DecodedPixels, "decode", lambda self: calls.append(1) or decode(self)
    )
    for expected_call_count, pixels in enumerate(
        [make_noise(64, 64), np.ones((64, 64), np.uint8)], 1
    ):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        data = open_volume(tmp_path / "a.png").data
        for box in Box.of(data.shape).split((1, 32, 32)):
            assert np.array_equal(data.read(box), pixels[None][box.slices])
        assert len(calls) == expected_call_count


def test_relative_path_is_valid_after_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", STACK)
    data = open_volume("a.tif").data
    monkeypatch.chdir(tmp_path.parent)
    assert np.array_equal(read_slice(data, 2), STACK[2])


def test_thumbnails_and_pyramid_levels_are_not_slices(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(STACK[0], metadata=None)
        writer.write(STACK[0, ::2, ::2], metadata=None, subfiletype=1)
    assert np.array_equal(read_grey(tmp_path / "a.tif"), STACK[:1])


def test_tiff_does_not_import_other_format_libraries(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK)
    script = (
        "import sys, mitoshot.io.writing, mitoshot.io.images as io; io.open_images(sys.argv[1]);"
        "print(*{'scipy', 'zarr', 'h5py', 'nibabel', 'dask', 'mrcfile'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.tif"])
    assert output.split() == []


def test_unallocated_hdf5_chunks_read_as_fill_value(tmp_path):
    expected = np.full_like(STACK, 9)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (2, 16, 16), "compression": "gzip", "fillvalue": 9}
        array = file.create_dataset("raw", STACK.shape, STACK.dtype, **options)
        array[2:4, :20] = expected[2:4, :20] = STACK[2:4, :20]
    assert np.array_equal(read_grey(tmp_path / "a.h5"), expected)


def test_wrong_tiff_description_preserves_all_slices(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression="zlib")
    tifffile.tiffcomment(tmp_path / "a.tif", '{"shape": [9, 45, 70]}')
    assert np.array_equal(read_grey(tmp_path / "a.tif"), STACK)
