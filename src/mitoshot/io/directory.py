"""Reading a directory of images, as one stack or as separate images."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import Any

import msgspec
import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.box import Box, Triple
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.core.progress import log
from mitoshot.core.provenance import Provenance
from mitoshot.io.calibration import format_voxel_size, sizes_conflict, steps_agree
from mitoshot.io.checks import format_shape, reading
from mitoshot.io.companions import select_files
from mitoshot.io.directory_record import DirectoryRecord, read_directory_record
from mitoshot.io.files import open_file, open_volumes
from mitoshot.io.formats.registry import TIFF, get_format, get_stem, get_suffix
from mitoshot.io.layout import classify_image_pair, classify_mask_pair, vote_on_layout
from mitoshot.io.options import ImageOptions, apply_options, parse_voxel_size
from mitoshot.io.series import find_parallel_series

# In a longer series, neighbouring files of equal size are assumed to have equal headers until they
# are read. The series is divided into this many groups of neighbours.
_MAX_EAGER_HEADERS, _HEADER_GROUP_COUNT = 256, 32


@dataclass(frozen=True)
class _SliceFiles:
    """A stack with a file for each slice. No file may contradict `expected_size`."""

    directory: Path
    names: tuple[str, ...]
    shape: Triple
    dtype: np.dtype[Any]
    options: ImageOptions
    exact: bool
    expected_size: VoxelSize

    def read(self, box: Box) -> Array:
        result = np.empty(box.shape, self.dtype)
        for z in range(box.start[0], box.stop[0]):
            path = self.directory / self.names[z]
            image = open_file(path, self.options, exact=self.exact)
            if sizes_conflict(image.voxel_size, self.expected_size):
                raise InputError(
                    f"{path} states a voxel size of {format_voxel_size(image.voxel_size)} nm, but "
                    f"the other slices {format_voxel_size(self.expected_size)} nm. Replace it, or "
                    "give --voxel-size."
                )
            data = image.data
            if data.shape[1:] != self.shape[1:] or data.shape[0] > 1:
                raise _build_shape_error(path, data.shape, self.shape)
            if not np.can_cast(data.dtype, self.dtype):
                raise InputError(f"{path} holds {data.dtype}, but the other slices {self.dtype}.")
            result[z - box.start[0]] = data.read(box.plane(0))[0]
        return result


def list_images(directory: Path) -> list[Path]:
    """List the image files in natural order, excluding hidden files and subdirectories."""
    from natsort import natsort_keygen

    with reading(directory):
        paths = [
            path
            for path in directory.iterdir()
            if not path.name.startswith(".")
            and (file_format := get_format(path)) is not None
            and path.is_dir() == file_format.is_store
        ]
    natural_key = natsort_keygen()
    return sorted(paths, key=lambda path: (natural_key(get_stem(path).casefold()), path.name))


def open_directory(directory: Path, options: ImageOptions, *, exact: bool) -> Dataset:
    paths = select_files(list_images(directory), masks=exact)
    if not paths:
        raise InputError(f"{directory} holds no images in a format that can be read.")
    record = read_directory_record(directory, paths)
    stack = options.stack
    if stack is None and record and None not in record.indices:
        stack = record.stack

    @cache
    def open_entry(index: int) -> list[Volume]:
        return open_volumes(paths[index], options, exact=exact)

    def get_image(index: int) -> Volume:
        return apply_options(open_entry(index)[0], options)

    representatives = _find_representatives(paths)
    all_single_slice = all(
        len(open_entry(index)) == open_entry(index)[0].shape[0] == 1
        for index in set(representatives)
    )
    if stack and not all_single_slice and len(paths) > 1:
        raise InputError(
            f"{directory} holds files of several slices each, which --stack cannot join. "
            "Name one of them, or omit --stack to treat each separately."
        )
    if stack is not False and len(paths) > 1:
        _check_ome_set(directory, paths)
    if all_single_slice and len(paths) > 1:
        shapes = [open_entry(index)[0].shape for index in representatives]
        if stack is None:
            _check_single_series(paths, get_image, exact=exact)
            stack = _is_stack(directory, shapes, get_image, exact=exact)
        if stack:
            opened = [open_entry(index)[0] for index in sorted(set(representatives))]
            volume = _join_files(paths, shapes, opened, options, exact=exact)
            images = (open_entry(index)[0] for index in range(len(paths)))
            provenance = _get_stack_provenance(directory, record, opened, images)
            return Dataset((replace(volume, provenance=provenance),), tuple(paths))
    volumes = (volume for index in range(len(paths)) for volume in open_entry(index))
    if record and record.provenance and all_single_slice:
        stack_provenance = Provenance.from_mapping(record.provenance)
        volumes = (
            _inherit_provenance(open_entry(file_index)[0], stack_provenance, index)
            for file_index, index in enumerate(record.indices)
        )
    return Dataset(tuple(volumes), tuple(paths))


def _get_stack_provenance(
    directory: Path,
    record: DirectoryRecord | None,
    opened: Sequence[Volume],
    images: Iterable[Volume],
) -> Mapping[str, Any]:
    """`opened` are the slices whose headers were read; `images` opens every slice lazily."""
    if record and record.provenance and record.is_current:
        return record.provenance
    # Editors drop a file's record, so the kind holds only if every file still states it.
    kinds = {image.typed_provenance.kind for image in opened}
    kind = kinds.pop() if len(kinds) == 1 else None
    if record and record.provenance:
        log.info(f"The files in {directory} have changed since mitoshot wrote them.")
        provenance = Provenance.from_mapping(record.provenance).select_slices(record.indices)
        return msgspec.structs.replace(provenance, kind=kind, modified=True).to_mapping()
    trained_slices: tuple[int, ...] = ()
    if any(image.typed_provenance.model_digest for image in opened):
        trained_slices = tuple(
            z for z, image in enumerate(images) if image.typed_provenance.trained_slices
        )
    return Provenance(kind=kind, trained_slices=trained_slices).to_mapping()


def _inherit_provenance(image: Volume, stack: Provenance, index: int | None) -> Volume:
    """Give slice `index` of a recorded stack its provenance, for use as a separate image."""
    provenance = stack.select_slices([index])
    provenance = msgspec.structs.replace(provenance, kind=image.typed_provenance.kind)
    return image if index is None else replace(image, provenance=provenance.to_mapping())


def _find_representatives(paths: Sequence[Path]) -> list[int]:
    """Return, for each file, the index of the file whose header represents it."""
    if len(paths) <= _MAX_EAGER_HEADERS:
        return list(range(len(paths)))
    first_indices: dict[tuple[int, str, int], int] = {}
    representatives = []
    for index, path in enumerate(paths):
        # The first and the last file each start a group.
        group = index * _HEADER_GROUP_COUNT // (len(paths) - 1)
        with reading(path):
            key = (group, get_suffix(path), path.stat().st_size)
        representatives.append(first_indices.setdefault(key, index))
    return representatives


def _check_ome_set(directory: Path, paths: Sequence[Path]) -> None:
    """Refuse a multi-file OME-TIFF whose files in `paths` hold different channels."""
    if get_format(paths[0]) is not TIFF:
        return
    with reading(paths[0]):
        planes_by_name = TIFF.import_module().read_ome_planes(paths[0])
    name_by_channel = {
        planes[0].channel: path.name
        for path in reversed(paths)
        if (planes := planes_by_name.get(path.name))
    }
    if len(name_by_channel) > 1:
        first, second, *_ = sorted(name_by_channel.values())
        raise InputError(
            f"{directory} holds {len(name_by_channel)} channels of one OME-TIFF, such as {first} "
            f"and {second}. Move the files of one channel to a directory of their own, or give "
            "--separate to process every file alone."
        )


def _check_single_series(
    paths: Sequence[Path], get_image: Callable[[int], Volume], *, exact: bool
) -> None:
    """Refuse a stack that was recorded with several detectors, with a file for each."""
    series = find_parallel_series([get_stem(path) for path in paths])
    if series is None:
        return
    first, second = series
    classify_pair = classify_mask_pair if exact else classify_image_pair

    def is_continuous(indices: Sequence[int]) -> bool:
        return vote_on_layout(list(pairwise(indices)), get_image, classify_pair) == "stack"

    # The numbering may restart where an acquisition was resumed.
    is_resumed = first[-1] < second[0] and is_continuous([first[-1], second[0]])
    # The ends of a short stack are alike too, but then so are the starts of both series.
    if is_resumed and not is_continuous([first[0], second[0]]):
        return
    if is_continuous(first) or is_continuous(second):
        raise InputError(
            f"{paths[0].parent} holds several series with the same slice numbers, such as "
            f"{paths[first[0]].name} and {paths[second[0]].name}, as from two detectors. Move one "
            "series to a directory of its own. If all the files are consecutive slices, give "
            "--stack; to process each alone, give --separate."
        )


def _is_stack(
    directory: Path, shapes: Sequence[Triple], get_image: Callable[[int], Volume], *, exact: bool
) -> bool:
    common_shape, count = Counter(shapes).most_common(1)[0]
    if count * 2 <= len(shapes):
        return False
    indices = [index for index, shape in enumerate(shapes) if shape == common_shape]
    judge = classify_mask_pair if exact else classify_image_pair
    verdict = vote_on_layout(list(pairwise(indices)), get_image, judge)
    if verdict is None:
        # Every other slice may be blank.
        verdict = vote_on_layout(list(zip(indices, indices[2:], strict=False)), get_image, judge)
    if verdict == "stack" or verdict == "separate" or count < len(shapes):
        return verdict == "stack"
    if verdict is None and exact:
        # With no objects in neighbouring masks, there is nothing to join wrongly.
        return True
    raise InputError(
        f"Cannot tell whether the images in {directory} are consecutive slices of one volume. "
        "Give --stack if they are, or --separate if they are not."
    )


def _join_files(
    paths: Sequence[Path],
    shapes: Sequence[Triple],
    opened: Sequence[Volume],
    options: ImageOptions,
    *,
    exact: bool,
) -> Volume:
    common_shape = Counter(shapes).most_common(1)[0][0]
    for path, shape in zip(paths, shapes, strict=True):
        if shape != common_shape:
            raise _build_shape_error(path, shape, common_shape)
    stems = tuple(map(get_stem, paths))
    for (first, stem), (second, next_stem) in pairwise(zip(paths, stems, strict=True)):
        if stem.casefold() == next_stem.casefold():
            raise InputError(
                f"{first} and {second.name} name the same slice. Keep one, or give --separate."
            )
    directory, shape = paths[0].parent, (len(paths), *common_shape[1:])
    dtype = np.result_type(*{volume.data.dtype for volume in opened})
    slice_options = ImageOptions(axes=options.axes, key=options.key)
    stated_sizes = [volume.voxel_size for volume in opened]
    size = VoxelSize(*map(_get_common_size, zip(*stated_sizes, strict=True)))
    # An axis that --voxel-size sets is not compared.
    user_size = VoxelSize() if options.voxel_size is None else parse_voxel_size(options.voxel_size)

    def omit_user_axes(steps: VoxelSize) -> VoxelSize:
        pairs = zip(user_size, steps, strict=True)
        return VoxelSize(*(None if user_step else step for user_step, step in pairs))

    reference = next((volume for volume in opened if any(volume.voxel_size)), opened[0])
    for volume in opened:
        if sizes_conflict(omit_user_axes(volume.voxel_size), reference.voxel_size):
            log.warning(
                f"The files in {directory} disagree on the voxel size, so it is unknown: "
                f"{reference.name} states {format_voxel_size(reference.voxel_size)} nm, and "
                f"{volume.name} {format_voxel_size(volume.voxel_size)} nm. Give --voxel-size, or "
                "--separate if their magnifications differ."
            )
            break
    names = tuple(path.name for path in paths)
    data = _SliceFiles(directory, names, shape, dtype, slice_options, exact, omit_user_axes(size))
    rows = median_low(volume.valid_box.stop[1] for volume in opened)
    region = Box.of((shape[0], rows, shape[2])) if rows < shape[1] else None
    return Volume(directory.name, data, size, region, stems, placement=opened[0].placement)


def _get_common_size(sizes: Sequence[float | None]) -> float | None:
    """Return the median of the stated sizes, or None if they differ by more than 2%."""
    stated = sorted(size for size in sizes if size)
    if stated and steps_agree(stated[0], stated[-1]):
        return stated[len(stated) // 2]
    return None


def _build_shape_error(path: Path, shape: Triple, common_shape: Triple) -> InputError:
    size = shape[1:] if shape[0] == 1 else shape
    return InputError(
        f"{path} is {format_shape(size)}, but the other slices of the stack are "
        f"{format_shape(common_shape[1:])}. Replace it, or give --separate if these are "
        "separate images."
    )
