"""Selecting, reading and saving the labels of a single slice."""

from pathlib import Path

import numpy as np

from mitoshot.core.arrays import Array, read_all
from mitoshot.core.atomic import write_whole
from mitoshot.core.box import Box
from mitoshot.core.dataset import Dataset
from mitoshot.core.errors import InputError, LabelError, OutputError
from mitoshot.io.labels.metadata import LabelMetadata


def select_slice(dataset: Dataset, number: int) -> Dataset:
    """Select one slice as a lazy dataset, with its pixel size and data bar.

    Parameters
    ----------
    dataset
        The result of `open_images` or `open_masks`.
    number
        The index of the slice, counted from 0 through all the volumes of `dataset`.

    Returns
    -------
    Dataset
        One volume of shape (1, y, x), which the other functions accept as `images`.

    Raises
    ------
    InputError
        If `number` is out of range.

    Examples
    --------
    >>> images = mitoshot.open_images(stack)
    >>> mitoshot.select_slice(images, 5).volumes[0].shape
    (1, 384, 400)
    """
    z = number
    for volume in dataset.volumes:
        if 0 <= z < volume.shape[0]:
            return Dataset((volume.crop(Box.of(volume.shape).plane(z)),))
        z -= volume.shape[0]
    raise InputError(f"There is no slice {number}: they are 0 to {len(dataset.slices) - 1}.")


def read_slice(dataset: Dataset, number: int) -> Array:
    """Read the pixels of one slice, without reading any other.

    Parameters
    ----------
    dataset
        The result of `open_images` or `open_masks`.
    number
        The index of the slice, counted from 0 through all the volumes of `dataset`.

    Returns
    -------
    numpy.ndarray
        A (y, x) copy of the slice, with the dtype of its volume.

    Raises
    ------
    InputError
        If `number` is out of range.

    Examples
    --------
    >>> image = mitoshot.read_slice(mitoshot.open_images(stack), 5)
    >>> np.array_equal(image, stack[5])
    True
    """
    return read_all(select_slice(dataset, number).volumes[0].data)[0].copy()


def save_labels(
    path: Path | str,
    mask: Array,
    *,
    scribbled: bool = False,
    first_slice: int | None = None,
    in_cells: bool = False,
) -> None:
    """Save one slice's labels atomically, in a TIFF that `train` reads with no options.

    Parameters
    ----------
    path
        A .tif file, named after its slice. An existing file is replaced, and missing parent
        directories are created.
    mask
        A (y, x) array of integers or booleans: the id of every object, on a background of 0.
    scribbled
        The mask contains scribbles instead: 1 for object, 2 for background and 0 for unlabelled.
    first_slice
        If the file is named by slice number, the number of the first slice, such as 0 or 1.
    in_cells
        The labels are complete only inside the cells, so that `train` needs `within`.

    Raises
    ------
    OutputError
        If `path` does not end in .tif or .tiff.
    LabelError
        If `mask` is not a 2D array of non-negative integers.

    Examples
    --------
    >>> mitoshot.save_labels("labels/5.tif", truth[5], first_slice=0)
    >>> saved_ids = mitoshot.read_slice(mitoshot.open_masks("labels/5.tif"), 0)
    >>> np.array_equal(saved_ids, truth[5])
    True
    """
    path, mask = Path(path), np.asarray(mask)
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise OutputError(f"Cannot write {path}: the name must end in .tif.")
    if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biu" or mask.min() < 0:
        raise LabelError(f"The labels for {path} must be a 2D array of whole numbers from 0.")
    compact_mask = np.ascontiguousarray(mask, np.min_scalar_type(int(mask.max())))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, LabelMetadata(scribbled, first_slice, in_cells).encode_tiff(compact_mask))
