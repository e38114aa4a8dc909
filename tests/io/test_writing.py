import errno
import io
import pickle
from dataclasses import dataclass, field

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import ComputedArray, SlicedArray, read_all
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.errors import OutputError
from mitoshot.core.options import Compute
from mitoshot.io.formats import tiff
from mitoshot.io.images import open_masks
from mitoshot.io.writing import check_output, write_dataset
from tests.io.images import make_noise, open_volume, read_mask

NAMES = ["a.tif", "a.ome.tif", "a.ome.zarr", "a.mrc", "a.h5", "a.nii", "a.nii.gz", "directory"]
MASK = (make_noise(3, 30, 40) > 128) * np.uint8(255)
PROVENANCE = {"kind": "mask", "names": ["é 1\n=", "</b>"]}


@dataclass
class PicklingMapper:
    """A mapper that, as a cluster does, sends each function through pickle."""

    block_bytes: int = 2**30

    def stream(self, title, function, items):
        return map(pickle.loads(pickle.dumps(function)), items)

    def map(self, title, function, items):
        return list(self.stream(title, function, items))


@dataclass
class RecordingArray:
    """An array that records the boxes that are read."""

    array: np.ndarray
    boxes: list = field(default_factory=list)

    def to_dataset(self):
        return Dataset((Volume("a", ComputedArray(self.array.shape, self.array.dtype, self.read)),))

    def read(self, box):
        self.boxes.append(box)
        return self.array[box.slices]


def write_array(path, array, size=(None,) * 3, kind="mask"):
    volume = Volume("a", SlicedArray(array), VoxelSize(*size), provenance=PROVENANCE)
    write_dataset(path, Dataset((volume,)), PicklingMapper(), kind=kind)
    return path


@pytest.mark.parametrize("size", [(50, 4.6, 4.7), (None, 1, 1), (1000, None, 0.1), (None,) * 3])
@pytest.mark.parametrize(
    ("name", "depth"), [*((n, d) for n in NAMES for d in (1, 3)), ("a.png", 1)]
)
def test_voxels_sizes_and_provenance_round_trip(tmp_path, name, depth, size):
    (volume,) = open_masks(write_array(tmp_path / name, MASK[:depth], size)).volumes
    assert np.array_equal(read_all(volume.data), MASK[:depth])
    assert (volume.voxel_size, volume.provenance) == (size, PROVENANCE)


@pytest.mark.parametrize(("dtype", "max_id"), [(np.uint16, 65535), (np.uint32, 2**24)])
@pytest.mark.parametrize("name", NAMES)
def test_ids_never_wrap(tmp_path, name, dtype, max_id):
    ids = max_id - make_noise(3, 30, 40, dtype=dtype)
    assert np.array_equal(read_mask(write_array(tmp_path / name, ids, kind="ids")), ids)


def test_mrc_refuses_ids_that_it_would_round(tmp_path):
    with pytest.raises(OutputError, match="cannot hold ids"):
        write_array(tmp_path / "a.mrc", np.full((2, 9, 9), 2**24 + 1, np.uint32), kind="ids")


def test_other_programs_read_the_outputs(tmp_path):
    for name in NAMES:
        write_array(tmp_path / name, MASK, (50, 4, 5))
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert (file.series[0].axes, file.pages.first.resolution) == ("ZYX", (200, 250))
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (0.05, "micron")
        assert np.array_equal(file.asarray(), MASK)
    assert mrcfile.validate(tmp_path / "a.mrc", io.StringIO())
    with mrcfile.open(tmp_path / "a.mrc") as file:
        assert file.voxel_size.tolist() == (50, 40, 500)
        assert np.array_equal(file.data, MASK)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["mask"].attrs["element_size_um"].tolist() == [0.05, 0.004, 0.005]
        assert np.array_equal(file["mask"], MASK)
    for name in ("a.nii", "a.nii.gz"):
        volume = nibabel.load(tmp_path / name)
        assert volume.header.get_zooms() == pytest.approx((0.005, 0.004, 0.05))
        assert np.array_equal(volume.dataobj, MASK.T)
    with Image.open(tmp_path / "directory" / "a_0001.tif") as slice_image:
        assert np.array_equal(slice_image, MASK[1])


def test_edited_header_overrides_recorded_voxel_size(tmp_path):
    with mrcfile.open(write_array(tmp_path / "a.mrc", MASK, (50, 4, 5)), "r+") as file:
        file.voxel_size = (50, 40, 700)
    assert open_volume(tmp_path / "a.mrc").voxel_size == (70, 4, 5)


def test_large_tiffs_are_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "_BIGTIFF_BYTES", MASK.size - 1)
    assert write_array(tmp_path / "a.tif", MASK).read_bytes()[:3] == b"II+"
    assert np.array_equal(read_mask(tmp_path / "a.tif"), MASK)


@pytest.mark.parametrize(("name", "depth"), [*((n, 2) for n in NAMES), ("a.png", 1)])
def test_small_blocks_read_each_voxel_once(tmp_path, runner, name, depth):
    source = RecordingArray(make_noise(depth, 1100, 600) // 128)
    runner.block_bytes = 1
    write_dataset(tmp_path / name, source.to_dataset(), runner, kind="mask")
    assert np.array_equal(read_mask(tmp_path / name), source.array)
    sizes = [np.prod(box.shape) for box in source.boxes]
    assert sum(sizes) == source.array.size
    assert max(sizes) <= 2**19


@pytest.mark.parametrize("kind", ["ids", "probability"])
def test_pyramid_levels_are_downsampled(tmp_path, kind):
    array = make_noise(4, 602, 1030)
    group = zarr.open_group(write_array(tmp_path / "a.zarr", array, (10, 5, 5), kind), mode="r")
    levels = group.attrs["multiscales"][0]["datasets"]
    scales = [level["coordinateTransformations"][0]["scale"] for level in levels]
    assert scales == [[10, 5, 5], [10, 10, 10], [20, 20, 20], [40, 40, 40]]
    assert group["3"].shape == (1, 76, 129)
    if kind == "ids":
        assert np.array_equal(group["2"], array[::2, ::4, ::4])
    else:
        assert np.abs(group["1"][:] - array.reshape(4, 301, 2, 515, 2).mean((2, 4))).max() <= 0.5


def test_interrupted_zarr_write_resumes(tmp_path):
    source = RecordingArray(make_noise(24, 40, 40))
    read = source.read

    def read_or_fail(box):
        if box.start[0] == 16:
            raise OSError(errno.ENOSPC, "full")
        return read(box)

    def write_zarr():
        with open_runner(tmp_path / "scratch", Compute(threads=1)) as runner:
            runner.block_bytes = 1
            write_dataset(tmp_path / "a.zarr", source.to_dataset(), runner, kind="mask")

    source.read = read_or_fail
    with pytest.raises(OSError, match="full"):
        write_zarr()
    assert not (tmp_path / "a.zarr" / ".zgroup").exists()
    source.read = read
    write_zarr()
    assert [box.start[0] for box in source.boxes] == [0, 8, 16]
    assert np.array_equal(read_mask(tmp_path / "a.zarr"), source.array)


def test_directories_keep_names_and_layout(tmp_path):
    names = ("s.1", "s.2", "s.10")
    stack = Dataset((Volume("raw", SlicedArray(MASK), slice_names=names),))
    images = [Volume(n, SlicedArray(MASK[:1]), VoxelSize(x=2), provenance={"n": n}) for n in names]
    write_dataset(tmp_path / "stack", stack, PicklingMapper(), kind="mask")
    write_dataset(tmp_path / "separate", Dataset(tuple(images)), PicklingMapper(), kind="mask")
    assert open_masks(tmp_path / "stack").volumes[0].slice_names == names
    volumes = open_masks(tmp_path / "separate").volumes
    assert [(v.name, v.voxel_size.x, v.provenance["n"]) for v in volumes] == [
        (n, 2, n) for n in names
    ]


@pytest.mark.parametrize(
    ("name", "count", "depth", "kind", "cause"),
    [
        ("a.jpg", 1, 1, "mask", "must end in"),
        ("a.tar.gz", 1, 1, "mask", "must end in"),
        ("a.png", 1, 3, "mask", "3 slices"),
        ("a.png", 1, 1, "ids", "ids"),
        ("a.tif", 2, 1, "mask", "separate images"),
    ],
)
def test_unsuitable_output_name_is_rejected(tmp_path, name, count, depth, kind, cause):
    dataset = Dataset((Volume("a", SlicedArray(MASK[:depth])),) * count)
    with pytest.raises(OutputError, match=f"{name}.*{cause}"):
        check_output(tmp_path / name, dataset, kind=kind)


@pytest.mark.parametrize("size_limit", [100, 20_000])
@pytest.mark.parametrize("name", [*NAMES, "a.png"])
def test_full_disk_raises_os_error(tmp_path, name, size_limit):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            write_array(tmp_path / name, make_noise(1, 300, 300))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
