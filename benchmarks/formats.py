"""Read and write speed of each format, and of mitoshot's own codecs against their libraries.

All files are in the page cache.
"""

import tracemalloc
import zlib
from collections import deque
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import h5py
import imagecodecs
import mrcfile
import nibabel
import numpy as np
import tifffile
import zarr
from PIL import Image

from benchmarks.common import LUCCHI, print_table, time_call
from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import ComputedArray, SlicedArray
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.options import Compute
from mitoshot.io import cache
from mitoshot.io.images import open_images, open_masks
from mitoshot.io.options import ImageOptions
from mitoshot.io.strips import plan_strip_boxes
from mitoshot.io.writing import write_dataset

SLICE_COUNT = 64
REPEAT_COUNT = 7
OUTPUTS = {
    "TIFF": "mask.tif",
    "Directory of TIFFs": "masks",
    "OME-Zarr with pyramid": "mask.ome.zarr",
    "MRC": "mask.mrc",
    "HDF5": "mask.h5",
    "NIfTI": "mask.nii",
    "NIfTI, gzip": "mask.nii.gz",
    "PNG (slices joined into one image)": "mask.png",
}


def _save_directory(suffix, path, stack):
    path.mkdir()
    for z, plane in enumerate(stack):
        Image.fromarray(plane).save(path / f"{z}{suffix}", compress_level=1)


def _save_hdf5(path, stack, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("raw", data=stack, **options)


def _save_nifti(path, stack):
    nibabel.save(nibabel.Nifti1Image(stack.T, np.eye(4)), path)


# Each input is saved by its format's library, as a user's would be.
INPUTS = {
    "TIFF": ("raw.tif", tifffile.imwrite),
    "TIFF, deflate": ("deflate.tif", partial(tifffile.imwrite, compression="zlib")),
    "TIFF, LZW tiles": ("lzw.tif", partial(tifffile.imwrite, compression="lzw", tile=(256, 256))),
    "Directory of TIFFs": ("tiffs", partial(_save_directory, ".tif")),
    "Directory of PNGs": ("pngs", partial(_save_directory, ".png")),
    "Directory of JPEGs": ("jpegs", partial(_save_directory, ".jpg")),
    "Zarr, zstd, 64³ chunks": (
        "raw.zarr",
        lambda path, stack: zarr.create_array(path, data=stack, chunks=(64, 64, 64)),
    ),
    "MRC": ("raw.mrc", lambda path, stack: mrcfile.write(path, (stack - 128).view(np.int8))),
    "HDF5": ("raw.h5", _save_hdf5),
    "HDF5, gzip, 64³ chunks": ("gzip.h5", partial(_save_hdf5, chunks=(64, 64, 64), compression=1)),
    "NIfTI": ("raw.nii", _save_nifti),
    "NIfTI, gzip": ("raw.nii.gz", _save_nifti),
}


def _read_boxes(read_box, boxes, runner):
    deque(runner.stream("Reading", read_box, boxes), maxlen=0)


def _read_file(open_dataset, path, read_depth, runner):
    data = open_dataset(path, ImageOptions(stack=True)).volumes[0].data
    _read_boxes(data.read, list(Box.of(data.shape).split((read_depth, *data.shape[1:]))), runner)


def _write_mask(path, data, runner):
    write_dataset(path, Dataset((Volume("mask", data),)), runner, kind="mask")


def _measure_throughput(stack, function):
    return f"{stack.size / 1e6 / time_call(function)[1]:,.0f}"


def _measure_disk_size(path):
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    return f"{sum(file.stat().st_size for file in files) / 1e6:.1f}"


def benchmark_reading(directory, images, runner):
    rows = []
    for title, (name, save) in INPUTS.items():
        path = directory / name
        save(path, images)
        # Exclude import time, which is independent of the data size.
        open_images(path, ImageOptions(stack=True))
        reads = (partial(_read_file, open_images, path, depth, runner) for depth in (1, 16))
        rates = (_measure_throughput(images, read) for read in reads)
        rows.append([title, *rates, _measure_disk_size(path)])
    shape = " × ".join(map(str, images.shape))
    header = ["Format", "By slice (Mpx/s)", "By 16 slices (Mpx/s)", "Size (MB)"]
    print_table(f"Reading {shape} of lucchi on {runner.workers} threads", header, rows)


def benchmark_writing(directory, masks, runner):
    rows = []
    for title, name in OUTPUTS.items():
        path = directory / name
        array = masks.reshape(1, -1, masks.shape[2]) if path.suffix == ".png" else masks
        write = partial(_write_mask, path, SlicedArray(array), runner)
        read = partial(_read_file, open_masks, path, 16, runner)
        rates = [_measure_throughput(masks, function) for function in (write, read)]
        rows.append([title, *rates, _measure_disk_size(path)])
    header = ["Format", "Write (Mpx/s)", "Read back (Mpx/s)", "Size (MB)"]
    print_table(f"Writing its masks on {runner.workers} threads", header, rows)


def _compare_implementations(title, implementations):
    """Return a table row for each implementation, with time ratios to the first.

    Runs are interleaved so that background load affects all alike. Peak memory is that of Python
    and numpy: buffers inside C libraries are not counted, which favours the libraries.
    """
    peak_bytes = {}
    for name, function in implementations.items():
        function()
        tracemalloc.start()
        function()
        peak_bytes[name] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    timings = {name: [] for name in implementations}
    for _ in range(REPEAT_COUNT):
        for name, function in implementations.items():
            wall_start, cpu_start = perf_counter(), process_time()
            function()
            timings[name].append((perf_counter() - wall_start, process_time() - cpu_start))
    medians = {name: list(map(median, zip(*runs, strict=True))) for name, runs in timings.items()}
    baseline_wall, baseline_cpu = next(iter(medians.values()))
    return [
        [
            title,
            name,
            f"{wall * 1000:.0f} ({wall / baseline_wall:.1f}×)",
            f"{cpu * 1000:.0f} ({cpu / baseline_cpu:.1f}×)",
            f"{peak_bytes[name] / 2**20:.0f}",
        ]
        for name, (wall, cpu) in medians.items()
    ]


def _read_boxes_uncached(read_box, boxes, runner):
    # Otherwise mitoshot would reuse the strips that the previous repeat decoded.
    cache._entries.clear()
    _read_boxes(read_box, boxes, runner)


def _compare_readers(title, path, box_shape, library_readers, runner):
    data = open_images(path).volumes[0].data
    boxes = list(Box.of(data.shape).split(box_shape))
    readers = {"mitoshot": data.read, **library_readers}
    for read_box in library_readers.values():
        np.testing.assert_array_equal(read_box(boxes[-1]), data.read(boxes[-1]))
    passes = {
        name: partial(_read_boxes_uncached, read, boxes, runner) for name, read in readers.items()
    }
    return _compare_implementations(title, passes)


def _open_tifffile_readers(path, exit_stack):
    """Return tifffile's two ways to read a box. Each parses the file only once."""
    page_file, store_file = (exit_stack.enter_context(tifffile.TiffFile(path)) for _ in range(2))
    page_file.filehandle.set_lock(True)
    pages = list(page_file.pages)
    array = zarr.open(exit_stack.enter_context(store_file.aszarr(maxworkers=2)), mode="r")
    return {
        "tifffile pages": lambda box: pages[box.start[0]].asarray(maxworkers=1)[None][
            box.plane(0).slices
        ],
        "tifffile Zarr store": lambda box: array[box.slices],
    }


def compare_tiff_readers(directory, images, runner):
    margins = [(0, 0), *((0, 4096 - length) for length in images.shape[1:])]
    whole_slices = ("whole slices", images[:32], (1, *images.shape[1:]))
    boxes = ("1024² boxes of 4096²", np.pad(images[:2], margins, "symmetric"), (1, 1024, 1024))
    encodings = {
        "deflate strips": {"compression": "zlib"},
        "LZW tiles": {"compression": "lzw", "tile": (256, 256)},
        "one deflate strip": {"compression": "zlib", "rowsperstrip": 4096},
    }
    cases = [*product(list(encodings)[:2], (whole_slices, boxes)), ("one deflate strip", boxes)]
    for index, (encoding, (workload, stack, box_shape)) in enumerate(cases):
        path = directory / f"comparison-{index}.tif"
        tifffile.imwrite(path, stack, **encodings[encoding])
        with ExitStack() as exit_stack:
            readers = _open_tifffile_readers(path, exit_stack)
            title = f"TIFF, {encoding}: {workload}"
            yield from _compare_readers(title, path, box_shape, readers, runner)


def _read_with_h5py(path, key, box):
    # Like mitoshot, open the file for each read: an open h5py file cannot be pickled.
    with h5py.File(path) as file:
        return file[key][box.slices]


def compare_hdf5_readers(directory, images, masks, runner):
    images_path, masks_path = directory / "comparison-images.h5", directory / "comparison-masks.h5"
    _save_hdf5(images_path, images, chunks=(16, 64, 64), compression=1)
    _write_mask(masks_path, SlicedArray(masks), runner)
    for title, path, key, read_depth in (
        ("HDF5, gzip: images in 16 × 64 × 64 chunks", images_path, "raw", 16),
        ("HDF5, gzip: mitoshot's masks", masks_path, "mask", 1),
    ):
        readers = {"h5py": partial(_read_with_h5py, path, key)}
        yield from _compare_readers(title, path, (read_depth, *images.shape[1:]), readers, runner)


def _write_png_in_memory(save, path, data, runner):
    image = np.empty(data.shape, data.dtype)
    boxes = plan_strip_boxes(data, runner)
    for box, block in zip(boxes, runner.stream("Writing", data.read, boxes), strict=True):
        image[box.slices] = block
    save(path, image[0])


def _save_with_pillow(path, image):
    Image.fromarray(image).save(path, compress_level=1, compress_type=zlib.Z_RLE)


def _save_with_imagecodecs(path, image):
    strategy, row_filter = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.NONE
    path.write_bytes(imagecodecs.png_encode(image, level=1, strategy=strategy, filter=row_filter))


def compare_png_writers(directory, masks, runner):
    mask = SlicedArray(np.tile(masks.reshape(1, -1, masks.shape[2]), (1, 1, 4)))
    # As in segmentation, each read allocates its box.
    data = ComputedArray(mask.shape, mask.dtype, lambda box: mask.read(box).copy())
    arguments = (directory / "comparison.png", data, runner)
    writers = {
        "mitoshot": partial(_write_mask, *arguments),
        "Pillow": partial(_write_png_in_memory, _save_with_pillow, *arguments),
        "imagecodecs": partial(_write_png_in_memory, _save_with_imagecodecs, *arguments),
    }
    return _compare_implementations(f"PNG: a mask of {mask.data.size / 1e6:.0f} Mpx", writers)


def compare_with_libraries(directory, images, masks):
    with open_runner(directory / "comparison", Compute(threads=2, memory="400MiB")) as runner:
        rows = [
            *compare_tiff_readers(directory, images, runner),
            *compare_hdf5_readers(directory, images, masks, runner),
            *compare_png_writers(directory, masks, runner),
        ]
    header = ["Task", "Implementation", "Wall (ms)", "CPU (ms)", "Peak memory (MiB)"]
    print_table(f"Against the libraries, on {runner.workers} threads", header, rows)


def load_lucchi():
    names = LUCCHI.names[:SLICE_COUNT]
    images = np.array([LUCCHI.image(name) for name in names])
    return images, np.array([LUCCHI.mask(name) for name in names]) * np.uint8(255)


def run(directory: Path) -> None:
    images, masks = load_lucchi()
    with open_runner(directory / "scratch", Compute()) as runner:
        benchmark_reading(directory, images, runner)
        benchmark_writing(directory, masks, runner)
    compare_with_libraries(directory, images, masks)
