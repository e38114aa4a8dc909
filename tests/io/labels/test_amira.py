import pickle
import zlib
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mitoshot.core.arrays import read_all
from mitoshot.core.box import Box
from mitoshot.core.dataset import VoxelSize
from mitoshot.core.errors import InputError, LabelError
from mitoshot.io.formats.amira import read_materials
from mitoshot.io.images import open_file
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import read_labels
from mitoshot.io.options import ImageOptions
from tests.io.labels.drawing import IDS, make_stack

ENCODINGS = ["", "HxByteRLE", "HxZip"]
HEADER = """# AmiraMesh BINARY-LITTLE-ENDIAN 2.1

define Lattice {2} {1} {0}

Parameters {{
    Materials {{
        Exterior {{
            Id 1
        }}
        Nucleus {{
            Id 2,
            Name "a }} in a note"
        }}
        Mito {{
            Id 3,
            Color 1 0 0
        }}
    }}
    Units {{
        Coordinates "µm"
    }}
    BoundingBox 1 1.635 0 0.38 0 0.25,
    CoordType "uniform"
}}

Lattice {{ byte Labels }} @1{3}

# Data section follows
@1
"""


def encode_run_lengths(data):
    encoded = bytearray()
    for value, group in groupby(data):
        count = len(list(group))
        encoded += bytes([127, value]) * (count // 127)
        if count := count % 127:
            encoded += bytes([128 + count] + [value] * count if count < 4 else [count, value])
    return bytes(encoded)


def encode_field(voxels, encoding, shape=None):
    data = {"": bytes, "HxByteRLE": encode_run_lengths, "HxZip": zlib.compress}[encoding](
        voxels.tobytes()
    )
    suffix = f"({encoding},{len(data)})" if encoding else ""
    return HEADER.format(*(shape or voxels.shape), suffix).encode() + data + b"\n"


def write_field(directory, data):
    (directory / "field.am").write_bytes(data)
    return directory / "field.am"


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(st.tuples(*[st.integers(1, 30)] * 3), st.sampled_from([0, 0.002, 0.5]), st.integers(0, 99))
def test_arbitrary_box_round_trips(tmp_path_factory, encoding, shape, density, seed):
    rng = np.random.default_rng(seed)
    voxels = (rng.random(np.prod(shape)) < density).cumsum().astype(np.uint8).reshape(shape)
    path = write_field(tmp_path_factory.mktemp("am"), encode_field(voxels, encoding))
    data = pickle.loads(pickle.dumps(open_file(path).data))
    box = Box(tuple(rng.integers(shape).tolist()), shape)
    assert np.array_equal(data.read(box), voxels[box.slices])
    assert np.array_equal(read_all(data), voxels)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_selects_material_by_name(tmp_path, encoding):
    voxels = np.zeros((6, *IDS.shape), np.uint8)
    voxels[2] = IDS % 3
    path = write_field(tmp_path, encode_field(voxels, encoding))
    assert read_materials(path) == {"Exterior": 0, "Nucleus": 1, "Mito": 2}
    assert open_file(path).voxel_size == pytest.approx((50, 4, 5))
    with pytest.raises(LabelError, match=r"Exterior, Nucleus, Mito.*--label"):
        read_labels(path, make_stack())
    (labels,) = read_labels(path, make_stack(), LabelOptions(label="mito"))
    assert labels.slice_index == 2
    assert np.array_equal(labels.ids, IDS == 2)


def test_axes_option_overrides_axis_order(tmp_path):
    voxels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    volume = open_file(
        write_field(tmp_path, encode_field(voxels, "HxZip")), ImageOptions(axes="XYZ")
    )
    assert np.array_equal(read_all(volume.data), voxels.T)


def test_big_endian_values_and_no_unit(tmp_path):
    voxels = np.arange(24, dtype=">u2").reshape(2, 3, 4)
    data = encode_field(voxels, "").replace(b"-LITTLE-ENDIAN", b"").replace(b"byte", b"ushort")
    volume = open_file(write_field(tmp_path, data.replace(b"Coordinates", b"Other")))
    assert np.array_equal(read_all(volume.data), voxels)
    assert volume.voxel_size == VoxelSize()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_open_rejects_oversized_and_truncated_files(tmp_path, encoding):
    voxels = np.stack([IDS] * 2)
    for data in (
        encode_field(voxels, encoding, (99_999,) * 3),
        encode_field(voxels, encoding)[:-20],
        b"",
    ):
        with pytest.raises(InputError, match=r"field\.am.*(cut short|empty)"):
            open_file(write_field(tmp_path, data))


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=150)
@given(st.data())
def test_corrupt_file_reads_or_raises_input_error(tmp_path_factory, encoding, data):
    content = bytearray(encode_field(np.stack([IDS[10:30, 10:40]] * 2), encoding))
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        patch = data.draw(
            st.binary(max_size=4) | st.text("0123456789{}@\n", max_size=9).map(str.encode)
        )
        content[start : start + data.draw(st.integers(0, 6))] = patch
    path = write_field(tmp_path_factory.mktemp("am"), content)
    try:
        volume = open_file(path)
        read_materials(path)
        assert read_all(volume.data).shape == volume.shape
    except InputError:
        pass


def test_reads_real_amira_files(real_data):
    directory = real_data / "formats/amira"
    run_length_encoded, zipped, tiny, blank, scalar = (
        read_all(open_file(directory / f"{name}.am").data)
        for name in (
            "LHMask.Labels.rle",
            "LHMask.zip",
            "VerySmallLabelField",
            "test9",
            "testscalar",
        )
    )
    assert run_length_encoded.any()
    assert np.array_equal(run_length_encoded != 0, zipped != 0)
    assert (run_length_encoded.shape, tiny.shape, blank.shape) == ((50,) * 3, (1, 2, 2), (284,) * 3)
    assert (scalar.shape, scalar.dtype) == ((8, 6, 4), np.float32)
    assert not blank.any()
    assert read_materials(directory / "test9.am") == {"Exterior": 0, "Inside": 1, "molecule": 2}
