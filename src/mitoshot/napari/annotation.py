"""One structure's outlines or scribbles, stored as a directory of masks that `train` reads."""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import mitoshot
from mitoshot.napari.stacks import Array, SparseLabelStack, get_stack_shape, pad_slice

OBJECT, BACKGROUND = 1, 2


def get_unique_slice_names(dataset: mitoshot.Dataset) -> list[str] | None:
    """Return the slice names, or None if a slice is unnamed or two names are equal."""
    if any(volume.shape[0] > 1 and not volume.slice_names for volume in dataset.volumes):
        return None
    names = [volume.slice_name(z) for volume, z in dataset.slices]
    return names if len({name.casefold() for name in names}) == len(names) else None


class Annotation:
    """A slice is labelled if it has scribbles, or if its outlines are marked as finished.

    Pixels outside the outlines are trained on as background, so partly outlined slices are stored
    in the subdirectory `unfinished`, which `train` ignores. `write_mask(path, slice_index, mask)`
    saves a slice.
    """

    def __init__(
        self,
        directory: Path,
        dataset: mitoshot.Dataset,
        names: Sequence[str],
        *,
        scribbled: bool,
        write_mask: Callable[[Path, int, Array], None],
    ) -> None:
        self.directory, self.scribbled = directory, scribbled
        self._slices, self._names, self._write_mask = dataset.slices, names, write_mask
        self.labelled_indices: set[int] = set()
        self.unsaved_indices: set[int] = set()
        self.stack = SparseLabelStack(get_stack_shape(dataset), self.unsaved_indices.add)
        self._pre_accept_checksums: dict[int, int] = {}
        slice_indices = {f"{name}.tif": slice_index for slice_index, name in enumerate(names)}
        for path in (*directory.glob("unfinished/*.tif"), *directory.glob("*.tif")):
            if path.name in slice_indices:
                self._load_slice(path, slice_indices[path.name])

    @property
    def annotated_indices(self) -> set[int]:
        return self.labelled_indices | self.stack.slices.keys()

    def get_mask(self, slice_index: int) -> Array:
        _, rows, columns = self._slices[slice_index][0].shape
        return self.stack.get_slice(slice_index)[:rows, :columns].copy()

    def get_labelled_masks(self) -> dict[int, Array]:
        """Return copies of the labelled slices, so that painting can continue during training."""
        return {
            slice_index: self.get_mask(slice_index) for slice_index in sorted(self.labelled_indices)
        }

    def save(self) -> None:
        """Write the changed slices. After an error they remain in `unsaved_indices`."""
        for slice_index in sorted(self.unsaved_indices):
            mask = self.get_mask(slice_index)
            if not mask.any():
                self._delete_slice(slice_index)
            else:
                if self._pre_accept_checksums.get(slice_index) == zlib.crc32(mask.data):
                    del self._pre_accept_checksums[slice_index]
                    self._move_slice(slice_index, labelled=False)
                self._write_slice(
                    slice_index,
                    mask,
                    labelled=self.scribbled or slice_index in self.labelled_indices,
                )
            self.unsaved_indices.remove(slice_index)

    def rewrite_all(self) -> None:
        for slice_index in sorted(self.annotated_indices):
            self._write_slice(
                slice_index,
                self.get_mask(slice_index),
                labelled=slice_index in self.labelled_indices,
            )

    def set_finished(self, slice_index: int, finished: bool) -> None:
        """Mark a slice as finished or not. An empty finished slice is all background."""
        self.save()
        if self.get_mask(slice_index).any():
            self._move_slice(slice_index, labelled=finished)
        elif finished:
            self._write_slice(slice_index, self.get_mask(slice_index), labelled=True)
        else:
            self._delete_slice(slice_index)

    def record_accept(self, slice_index: int, previous_mask: Array) -> None:
        """Make the slice unfinished again if an undo restores `previous_mask`."""
        if not self.scribbled and slice_index not in self.labelled_indices:
            self._pre_accept_checksums[slice_index] = zlib.crc32(previous_mask.data)

    def _get_path(self, slice_index: int, *, labelled: bool) -> Path:
        return (
            self.directory / ("" if labelled else "unfinished") / f"{self._names[slice_index]}.tif"
        )

    def _load_slice(self, path: Path, slice_index: int) -> None:
        mask_file = mitoshot.open_masks(path)
        mask = mitoshot.read_slice(mask_file, 0)
        shape_matches = mask_file.volumes[0].shape == (1, *self._slices[slice_index][0].shape[1:])
        if not shape_matches or not np.array_equal(mask, mask.astype(self.stack.dtype)):
            raise mitoshot.LabelError(
                f"{path} is not a 16-bit mask with the shape of its slice. Move it elsewhere."
            )
        self.stack.slices[slice_index] = pad_slice(mask, self.stack.shape).astype(self.stack.dtype)
        if path.parent == self.directory:
            self.labelled_indices.add(slice_index)

    def _write_slice(self, slice_index: int, mask: Array, *, labelled: bool) -> None:
        self._write_mask(self._get_path(slice_index, labelled=labelled), slice_index, mask)
        if labelled:
            self.labelled_indices.add(slice_index)

    def _move_slice(self, slice_index: int, *, labelled: bool) -> None:
        if labelled != (slice_index in self.labelled_indices):
            path = self._get_path(slice_index, labelled=labelled)
            path.parent.mkdir(exist_ok=True)
            self._get_path(slice_index, labelled=not labelled).replace(path)
            self.labelled_indices ^= {slice_index}

    def _delete_slice(self, slice_index: int) -> None:
        self._get_path(slice_index, labelled=slice_index in self.labelled_indices).unlink(
            missing_ok=True
        )
        self.labelled_indices.discard(slice_index)
        self.stack.slices.pop(slice_index, None)
