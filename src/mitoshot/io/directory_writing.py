"""Writing a directory with one TIFF per slice or separate image."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from mitoshot.core.arrays import LazyArray
from mitoshot.core.box import Box, ceil_div
from mitoshot.core.dataset import Dataset
from mitoshot.core.mapper import Mapper
from mitoshot.io.directory_record import write_directory_record
from mitoshot.io.formats.tiff import write_strips
from mitoshot.io.strips import compress_strip, encode_box, get_rows_per_strip, plan_strip_boxes
from mitoshot.io.volumes import split_slices


def write_directory(directory: Path, dataset: Dataset, mapper: Mapper) -> None:
    directory.mkdir(exist_ok=True)
    images, provenance = list(dataset.volumes), {}
    if not dataset.separate and images[0].shape[0] > 1:
        # A stack's provenance may list every slice, so it is stored once and not in each file.
        stack = images[0]
        provenance = dict(stack.provenance)
        images = [replace(image, voxel_size=stack.voxel_size) for image in split_slices(stack)]
    arrays = [volume.data for volume in dataset.volumes]
    jobs = [
        (index, box) for index, data in enumerate(arrays) for box in plan_strip_boxes(data, mapper)
    ]
    strips = chain.from_iterable(mapper.stream("Writing", partial(_encode_strips, arrays), jobs))
    paths = [directory / f"{image.name}.tif" for image in images]
    for path, image in zip(paths, images, strict=True):
        strip_count = image.shape[0] * ceil_div(image.shape[1], get_rows_per_strip(image.data))
        write_strips(path, image, islice(strips, strip_count))
    write_directory_record(directory, paths, dataset.layout, provenance)


def _encode_strips(arrays: Sequence[LazyArray], job: tuple[int, Box]) -> list[bytes]:
    index, box = job
    return encode_box(arrays[index], compress_strip, box)
