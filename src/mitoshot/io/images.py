"""Opening images and masks, from a file, a directory or arrays."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mitoshot.core.box import Box, to_triple
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import InputError
from mitoshot.core.progress import log
from mitoshot.io.calibration import discard_copied_z_step
from mitoshot.io.checks import format_shape, reading
from mitoshot.io.directory import list_images, open_directory
from mitoshot.io.files import open_file, open_volumes, to_absolute_path
from mitoshot.io.formats.registry import get_store_format
from mitoshot.io.options import DEFAULT_OPTIONS, ImageOptions, apply_options, parse_voxel_size
from mitoshot.io.raw_array import Pixels, RawArray
from mitoshot.io.results import find_results
from mitoshot.io.volumes import build_volumes, join_slices, split_slices

__all__ = ["Source", "list_images", "open_file", "open_images", "open_masks"]

type Source = str | Path | Pixels | Sequence[Pixels] | Dataset


def open_images(source: Source, options: ImageOptions = DEFAULT_OPTIONS) -> Dataset:
    """Open greyscale images lazily.

    Pixels are read on demand, except for the few slices that decide whether a directory is a stack.
    Colour is converted to luma. The decision between a stack and separate images is logged.

    Parameters
    ----------
    source : str, Path, array, list of arrays or Dataset
        A file in a supported format, a directory of images, or a numpy, dask or zarr array of
        shape (z, y, x) or (y, x), with an optional last axis of 3 or 4 colour samples. A list of
        arrays is a set of separate images. A `Dataset` is returned unchanged.
    options : ImageOptions, optional
        Overrides the file's voxel size, axes or layout. Ignored if `source` is a `Dataset`.

    Returns
    -------
    Dataset
        `volumes` holds one volume of shape (z, y, x) for a stack, or one volume of shape (1, y, x)
        for each separate image. Other functions accept it in place of `source`.

    Raises
    ------
    InputError
        If `source` is missing, damaged or unsupported, its axes or layout are ambiguous, or
        `options` is invalid.

    Examples
    --------
    >>> images = mitoshot.open_images(stack)
    >>> images.volumes[0].shape
    (12, 384, 400)
    >>> mitoshot.read_slice(images, 5).shape
    (384, 400)

    A list is a set of separate images, which may differ in size:

    >>> images = mitoshot.open_images([stack[0], stack[5, :200]])
    >>> images.separate, [volume.shape for volume in images.volumes]
    (True, [(1, 384, 400), (1, 200, 400)])
    """
    if isinstance(source, Dataset):
        return source
    dataset = _open_dataset(source, options, exact=False)
    log.info(_describe_dataset(dataset))
    return dataset


def open_masks(source: Source, options: ImageOptions = DEFAULT_OPTIONS) -> Dataset:
    """Open masks or object ids lazily, preserving their stored values.

    Unlike `open_images`, this reads a palette image as its indices, and a colour as the integer
    0xRRGGBB. A grey keeps its level, so 0x1000000 is added to pure blues. Transparent pixels are 0.

    Parameters
    ----------
    source : str, Path, array, list of arrays or Dataset
        As for `open_images`: a file, a directory, or arrays of shape (z, y, x) or (y, x).
    options : ImageOptions, optional
        Overrides the file's voxel size, axes or layout. Ignored if `source` is a `Dataset`.

    Returns
    -------
    Dataset
        One volume of shape (z, y, x) for a stack, or one of shape (1, y, x) for each separate
        mask. A file that mitoshot wrote also restores its slice names and data bar.

    Raises
    ------
    InputError
        In the same cases as `open_images`.

    Examples
    --------
    >>> masks = mitoshot.open_masks(truth)
    >>> np.array_equal(mitoshot.read_slice(masks, 3), truth[3])
    True

    Black, white and red:

    >>> colors = np.array([[(0, 0, 0), (255, 255, 255), (255, 0, 0)]], np.uint8)
    >>> masks = mitoshot.open_masks(colors, mitoshot.ImageOptions(axes="YXC"))
    >>> [hex(value) for value in mitoshot.read_slice(masks, 0)[0]]
    ['0x0', '0xff', '0xff0000']
    """
    if isinstance(source, Dataset):
        return replace(source, volumes=tuple(map(_apply_provenance, source.volumes)))
    return _open_dataset(source, options, exact=True)


def _open_dataset(source: Any, options: ImageOptions, *, exact: bool) -> Dataset:
    if isinstance(source, str | os.PathLike):
        dataset = _open_path(to_absolute_path(os.fspath(source)), options, exact=exact)
    else:
        dataset = _open_arrays(source, options, exact=exact)
    volumes = list(map(_apply_provenance, dataset.volumes))
    if options.stack is False:
        volumes = [image for volume in volumes for image in split_slices(volume)]
    if options.voxel_size is None or parse_voxel_size(options.voxel_size).z is None:
        volumes = [discard_copied_z_step(volume, exact=exact) for volume in volumes]
    volumes = [apply_options(volume, options) for volume in _deduplicate_names(volumes)]
    return Dataset(tuple(volumes), dataset.files)


def _open_path(path: Path, options: ImageOptions, *, exact: bool) -> Dataset:
    with reading(path):
        is_directory = path.is_dir() and get_store_format(path) is None
    if is_directory and (results := find_results(path)):
        raise InputError(
            f"{path} holds the results of a run. Name its {results.mask} or its {results.objects}."
        )
    if is_directory:
        return open_directory(path, options, exact=exact)
    return Dataset(tuple(open_volumes(path, options, exact=exact)), (path,))


def _open_arrays(source: Any, options: ImageOptions, *, exact: bool) -> Dataset:
    is_list = isinstance(source, list | tuple)
    arrays = list(source) if is_list else [source]
    if not arrays or not all(hasattr(a, "shape") and hasattr(a, "dtype") for a in arrays):
        raise InputError("Images must be a path, an array, or a list of one or more arrays.")
    volumes: list[Volume] = []
    for index, array in enumerate(arrays):
        name = f"image_{index:04}" if is_list else "image"
        description = f"array {index} of the list" if is_list else "the array"
        volumes += build_volumes(description, name, RawArray(array), options, exact=exact)
    if options.stack and len(volumes) > 1:
        volumes = [join_slices(volumes)]
    # A zarr array on disk is an input that must not be overwritten.
    roots = (getattr(getattr(array, "store", None), "root", None) for array in arrays)
    files = dict.fromkeys(to_absolute_path(root) for root in roots if isinstance(root, Path))
    return Dataset(tuple(volumes), tuple(files))


def _apply_provenance(volume: Volume) -> Volume:
    """Restore the valid region and slice names recorded in an output of mitoshot."""
    if region := volume.provenance.get("region"):
        volume = replace(volume, region=volume.valid_box.clip(Box(*map(to_triple, region))))
    names = tuple(map(str, volume.provenance.get("slice_names", ())))
    if volume.slice_names or len(names) != volume.shape[0]:
        return volume
    return replace(volume, slice_names=names)


def _deduplicate_names(volumes: list[Volume]) -> list[Volume]:
    """Add suffixes to duplicate names (a.png, a.tif), since outputs are named after volumes."""
    used_names = {volume.name.casefold() for volume in volumes}
    name_counts: Counter[str] = Counter()
    renamed_volumes = []
    for volume in volumes:
        key, name = volume.name.casefold(), volume.name
        name_counts[key] += 1
        if name_counts[key] > 1:
            while (name := f"{volume.name}_{name_counts[key]}").casefold() in used_names:
                name_counts[key] += 1
            used_names.add(name.casefold())
        renamed_volumes.append(replace(volume, name=name))
    return renamed_volumes


def _describe_dataset(dataset: Dataset) -> str:
    first = dataset.volumes[0]
    depth, *size = first.shape
    if dataset.separate:
        has_stacks = any(volume.shape[0] > 1 for volume in dataset.volumes)
        message = f"Reading {len(dataset.volumes)} separate {'stacks' if has_stacks else 'images'}"
    elif depth > 1:
        message = f"Reading {first.name} as a stack of {depth} slices of {format_shape(size)}"
    else:
        message = f"Reading {first.name} as one image of {format_shape(size)}"
    if first.region is not None:
        valid_shape = format_shape(first.valid_box.shape[1:])
        message += f", using {valid_shape} and leaving out the data bar or strip"
    return message + "."
