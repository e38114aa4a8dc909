"""Mapping of a label directory, file, array or dict to the slices of a dataset."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.dataset import Dataset, Volume
from mitoshot.core.errors import LabelError
from mitoshot.io.checks import reading
from mitoshot.io.companions import resembles_image, select_files
from mitoshot.io.formats.amira import read_materials
from mitoshot.io.formats.registry import TIFF, get_format, is_zarr
from mitoshot.io.images import list_images, open_file, open_masks
from mitoshot.io.labels.label_slice import LabelSlice
from mitoshot.io.labels.metadata import LabelMetadata
from mitoshot.io.labels.outlines.files import (
    OUTLINE_SUFFIXES,
    ROI_SUFFIXES,
    draw_outlines,
    is_imagej_file,
    read_outline_files,
)
from mitoshot.io.labels.outlines.geometry import Outline
from mitoshot.io.labels.outlines.imagej import read_overlay
from mitoshot.io.labels.pairing import extract_numbers, match_by_name, pair_names
from mitoshot.io.labels.slicer import NRRD_SUFFIX, open_segmentation
from mitoshot.io.orientation import match_orientation
from mitoshot.io.unsupported import reject_known_format

type LabelSource = str | os.PathLike[str] | Array | Mapping[Any, Array]


@dataclass(frozen=True)
class SliceMapping:
    """Label slices by slice index, with validated shapes.

    Attributes
    ----------
    stacked
        Whether the slices come from volumes, in which an empty slice is unlabelled.
    materials
        The value of each named class.
    has_object_ids
        Whether the file's format or provenance specifies that its values are object ids.
    has_outlines
        Whether the slices are drawn from outlines, to which --label was already applied.
    """

    name: str
    label_slices: Mapping[int, LabelSlice]
    stacked: bool = False
    materials: Mapping[str, int] = field(default_factory=dict)
    has_object_ids: bool = False
    has_outlines: bool = False


def pair_source(
    source: LabelSource,
    dataset: Dataset,
    *,
    label: str | int | None = None,
    first_slice: int | None = None,
    ignore_unmatched: bool = False,
    broadcast: bool = False,
) -> SliceMapping:
    """Map the label slices of `source` to the slice indices of `dataset`.

    `label` selects a class of outlines or segments. With `ignore_unmatched`, files that match no
    image are skipped. With `broadcast`, a single 2D mask or ROI that identifies no slice applies to
    every slice.
    """
    matcher = _SliceMatcher(dataset, label, first_slice, ignore_unmatched, broadcast)
    if isinstance(source, Mapping):
        return matcher.pair_dict(source)
    if not isinstance(source, str | os.PathLike):
        return matcher.pair_volume("the label array", _open_array(source), named=False)
    path = Path(source).expanduser()
    if not path.exists():
        raise LabelError(f"{path}: no such file or directory.")
    if path.is_dir() and not is_zarr(path):
        return matcher.pair_directory(path)
    return matcher.pair_file(path)


def _open_array(array: Array) -> Volume:
    return open_masks(np.asarray(array) if isinstance(array, list | tuple) else array).volumes[0]


def _list_files(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in suffixes and not path.name.startswith(".")
    )


def _is_annotated_image(path: Path) -> bool:
    """Return whether `path` is a TIFF with ImageJ ROIs in its overlay, and is not itself a mask."""
    if get_format(path) is not TIFF:
        return False
    with reading(path):
        return bool(read_overlay(path)) and resembles_image(path)


class _SliceMatcher:
    def __init__(
        self,
        dataset: Dataset,
        label: str | int | None,
        first_slice: int | None,
        ignore_unmatched: bool,
        broadcast: bool,
    ):
        self.dataset, self.slices = dataset, dataset.slices
        self.label, self.first_slice = label, first_slice
        self.ignore_unmatched, self.broadcast = ignore_unmatched, broadcast
        self.names = [
            volume.slice_name(z) if volume.slice_names or volume.shape[0] == 1 else ""
            for volume, z in self.slices
        ]

    def pair_dict(self, arrays: Mapping[Any, Array]) -> SliceMapping:
        source, slice_count = "the label dict", len(self.slices)
        if not arrays:
            raise LabelError("The labels are an empty dict.")
        index_by_name = {
            volume.slice_name(z): index for index, (volume, z) in enumerate(self.slices)
        }
        indices: dict[Any, int] = {
            key: index_by_name[key] for key in arrays if key in index_by_name
        }
        indices |= self._match_names(
            [key for key in arrays if isinstance(key, str) and key not in index_by_name], source
        )
        for key in arrays:
            if not isinstance(key, str):
                if not isinstance(key, int | np.integer) or not 0 <= key < slice_count:
                    raise LabelError(
                        f"Label {key} matches no slice: they are 0 to {slice_count - 1}."
                    )
                indices[key] = int(key)
        label_slices = (
            (index, _to_label_slice(f"label {key}", _open_array(arrays[key])))
            for key, index in indices.items()
        )
        return SliceMapping(source, self._validate_slices(label_slices))

    def pair_file(self, path: Path) -> SliceMapping:
        if path.suffix.lower() in OUTLINE_SUFFIXES or _is_annotated_image(path):
            return self._pair_outlines([path], str(path))
        if path.suffix.lower() == NRRD_SUFFIX:
            return self._pair_segmentations([path], str(path))
        return self.pair_volume(
            str(path), open_file(path, exact=True), materials=_read_shared_materials([path])
        )

    def pair_volume(
        self,
        source: str,
        volume: Volume,
        *,
        named: bool = True,
        materials: Mapping[str, int] | None = None,
    ) -> SliceMapping:
        volume = match_orientation(volume, self.dataset.volumes[0])
        depth, slice_count = volume.shape[0], len(self.slices)
        if depth == 1:
            label_slice, name = _to_label_slice(source, volume), volume.name if named else ""
            slice_indices = (
                [0]
                if slice_count == 1
                else self._find_slice_indices(name, source, label_slice.metadata)
            )
            label_slices = [(slice_index, label_slice) for slice_index in slice_indices]
        elif depth == slice_count:
            label_slices = [(z, LabelSlice(source, volume.data, z)) for z in range(depth)]
        else:
            raise LabelError(
                f"{source} has {depth} slices, but the images have {slice_count}. Give a volume of "
                "their shape, or a directory with one mask for each labelled slice."
            )
        return SliceMapping(
            source,
            self._validate_slices(label_slices),
            depth > 1,
            materials or {},
            _has_ids(volume),
        )

    def pair_directory(self, directory: Path) -> SliceMapping:
        source = str(directory)
        files = select_files(list_images(directory), masks=True)
        annotations = _list_files(directory, OUTLINE_SUFFIXES)
        has_rois = any(path.suffix.lower() in ROI_SUFFIXES for path in annotations)
        # Annotations are often saved beside their images, or in them.
        has_images = bool(files) and resembles_image(files[0])
        if has_rois and files and not has_images:
            raise LabelError(
                f"{directory} contains both masks and ImageJ ROIs. Keep one kind in it."
            )
        if has_images or not files:
            if has_rois:
                return self._pair_outlines(_list_files(directory, ROI_SUFFIXES), source)
            if annotations := annotations or list(filter(_is_annotated_image, files)):
                return self._pair_outlines(annotations, source)
            if segmentations := _list_files(directory, [NRRD_SUFFIX]):
                return self._pair_segmentations(segmentations, source)
            for path in sorted(directory.iterdir()):
                reject_known_format(path)
        if not files:
            raise LabelError(f"{directory} contains no masks.")
        volumes = {path: open_file(path, exact=True) for path in files}
        stacked = any(volume.shape[0] > 1 for volume in volumes.values())
        if len(files) == 1 and self._is_unambiguous(volumes[files[0]]):
            return self.pair_file(files[0])
        label_slices = (
            self._pair_stacks(volumes, source) if stacked else self._pair_masks(volumes, source)
        )
        has_object_ids = all(map(_has_ids, volumes.values()))
        return SliceMapping(
            source,
            self._validate_slices(label_slices),
            stacked,
            _read_shared_materials(files),
            has_object_ids,
        )

    def _is_unambiguous(self, volume: Volume) -> bool:
        """Return whether a directory's only file can belong only to the single stack or image."""
        if volume.shape[0] > 1:
            return not self.dataset.separate
        return len(self.slices) == 1 and not (
            extract_numbers(volume.name) and extract_numbers(self.names[0])
        )

    def _pair_masks(
        self, volumes: Mapping[Path, Volume], source: str
    ) -> list[tuple[int, LabelSlice]]:
        groups = defaultdict(list)
        for volume in volumes.values():
            groups[LabelMetadata.of(volume)].append(volume.name)
        indices: dict[str, int] = {}
        for metadata, names in groups.items():
            indices |= self._match_names(names, source, metadata)
        return [
            (indices[volume.name], _to_label_slice(str(path), volume))
            for path, volume in volumes.items()
            if volume.name in indices
        ]

    def _pair_stacks(
        self, volumes: Mapping[Path, Volume], source: str
    ) -> list[tuple[int, LabelSlice]]:
        image_volumes = self.dataset.volumes
        names = [volume.name for volume in volumes.values()]
        indices = match_by_name(names, [volume.name for volume in image_volumes])
        label_slices = []
        for path, volume in volumes.items():
            if volume.name not in indices:
                if self.ignore_unmatched and indices:
                    continue
                raise LabelError(
                    f"{path} matches no stack. {source} must contain one mask for each."
                )
            index = indices[volume.name]
            if volume.shape != image_volumes[index].shape:
                raise _build_shape_error(
                    str(path), volume.shape, image_volumes[index].name, image_volumes[index].shape
                )
            label_slices += self._list_stack_slices(str(path), volume, index)
        return label_slices

    def _pair_segmentations(self, paths: list[Path], source: str) -> SliceMapping:
        image_volumes = self.dataset.volumes
        names = [path.stem for path in paths]
        indices = match_by_name(names, [volume.name for volume in image_volumes])
        if len(paths) == len(image_volumes) == 1:
            indices = {names[0]: 0}
        label_slices, tables = [], []
        for path in paths:
            if path.stem not in indices:
                raise LabelError(f"{path} matches no image or stack. Name it as the one it labels.")
            index = indices[path.stem]
            volume, materials = open_segmentation(path, image_volumes[index].shape, self.label)
            label_slices += self._list_stack_slices(str(path), volume, index)
            tables.append(materials)
        if any(table != tables[0] for table in tables):
            raise LabelError(f"The segmentations in {source} list different segments.")
        stacked = len(label_slices) > len(paths)
        return SliceMapping(source, self._validate_slices(label_slices), stacked, tables[0])

    def _list_stack_slices(
        self, name: str, volume: Volume, volume_index: int
    ) -> list[tuple[int, LabelSlice]]:
        offset = self._get_slice_offset(volume_index)
        return [(offset + z, LabelSlice(name, volume.data, z)) for z in range(volume.shape[0])]

    def _get_slice_offset(self, volume_index: int) -> int:
        return sum(volume.shape[0] for volume in self.dataset.volumes[:volume_index])

    def _pair_outlines(self, paths: list[Path], source: str) -> SliceMapping:
        """Match outlines to slices by their positions or, if they have none, by file name."""
        files = read_outline_files(paths, self.dataset, self.label)
        positions = {path: {outline.z for outline in outlines} for path, outlines in files.items()}
        stems, is_imagej = [path.stem for path in files], is_imagej_file(paths[0])
        stack_indices = match_by_name(
            stems,
            [volume.name if volume.shape[0] > 1 else "" for volume in self.dataset.volumes],
        )
        # Outlines drawn on single images all have the position of the first slice.
        ignore_positions = all(
            positions[path] <= {0, None} and path.suffix.lower() != ".roi" for path in files
        ) and (len(paths) > 1 or (not is_imagej and bool(match_by_name(stems, self.names))))
        # QuPath states no position on the first slice of a stack.
        positioned_stems = () if is_imagej or self.broadcast else stack_indices
        unpositioned = [
            path
            for path in files
            if (ignore_positions or positions[path] == {None}) and path.stem not in positioned_stems
        ]
        targets: dict[Path, Iterable[int]]
        if len(self.slices) == 1:
            targets = {path: [0] for path in files if len(positions[path]) == 1}
        elif len(unpositioned) == 1:
            (path,) = unpositioned
            targets = {path: self._find_slice_indices(path.stem, str(path))}
        else:
            indices = self._match_names([path.stem for path in unpositioned], source)
            targets = {
                path: [indices[path.stem]] if path.stem in indices else [] for path in unpositioned
            }
        outlines_by_index: dict[int, list[Outline]] = defaultdict(list)
        for path, outlines in files.items():
            for z in positions[path]:
                for index in (
                    targets[path]
                    if path in targets
                    else [self._resolve_position(path, z, stack_indices.get(path.stem))]
                ):
                    outlines_by_index[index] += [outline for outline in outlines if outline.z == z]
        label_slices = (
            (index, draw_outlines(source, outlines, self.slices[index][0].shape))
            for index, outlines in outlines_by_index.items()
        )
        return SliceMapping(
            source, self._validate_slices(label_slices), has_object_ids=True, has_outlines=True
        )

    def _resolve_position(self, path: Path, z: int | None, stack_index: int | None) -> int:
        """Return the slice index of position `z`, in the stack that `path` is named as, if any."""
        if z is None and (stack_index is None or is_imagej_file(path)):
            raise LabelError(f"{path}: some ROIs name no slice. Set each one's position in Fiji.")
        z = z or 0
        depth = (
            len(self.slices) if stack_index is None else self.dataset.volumes[stack_index].shape[0]
        )
        if not 0 <= z < depth:
            raise LabelError(
                f"{path} has a ROI on slice {z + 1}, but the images have only {depth}."
            )
        if stack_index is not None:
            return self._get_slice_offset(stack_index) + z
        if match_by_name([path.stem], self.names).get(path.stem, z) != z:
            raise LabelError(
                f"{path} is named as one slice, but has ROIs on slice {self.names[z]}. "
                "Rename the file, or remove the ROIs' positions."
            )
        return z

    def _find_slice_indices(
        self, name: str, source: str, metadata: LabelMetadata | None = None
    ) -> Iterable[int]:
        if self.broadcast and not match_by_name([name], self.names):
            return range(len(self.slices))
        if not extract_numbers(name) and not match_by_name([name], self.names):
            raise LabelError(
                f"{source} is for one slice, and does not say which of the {len(self.slices)}. "
                "Name the file as its slice (in Python, pass a dict from slice number to mask)."
            )
        return self._match_names([name], source, metadata).values()

    def _match_names(
        self, names: list[str], source: str, metadata: LabelMetadata | None = None
    ) -> dict[str, int]:
        first_slice = (
            self.first_slice
            if metadata is None or metadata.first_slice is None
            else metadata.first_slice
        )
        return pair_names(
            names,
            self.names,
            source=source,
            first_slice=first_slice,
            ignore_unmatched=self.ignore_unmatched,
        )

    def _validate_slices(
        self, label_slices: Iterable[tuple[int, LabelSlice]]
    ) -> dict[int, LabelSlice]:
        checked: dict[int, LabelSlice] = {}
        for slice_index, label_slice in label_slices:
            volume, z = self.slices[slice_index]
            name = f"slice {volume.slice_name(z)}"
            if slice_index in checked:
                raise LabelError(
                    f"{checked[slice_index].name} and {label_slice.name} are both for {name}."
                )
            if label_slice.data.shape[1:] != volume.shape[1:]:
                raise _build_shape_error(
                    label_slice.name, label_slice.data.shape[1:], name, volume.shape[1:]
                )
            checked[slice_index] = label_slice
        return dict(sorted(checked.items()))


def _to_label_slice(name: str, volume: Volume) -> LabelSlice:
    if volume.shape[0] > 1:
        raise LabelError(f"{name} has {volume.shape[0]} slices; it must be one 2D mask.")
    return LabelSlice(name, volume.data, metadata=LabelMetadata.of(volume))


def _has_ids(volume: Volume) -> bool:
    return volume.provenance.get("kind") == "ids"


def _read_shared_materials(files: list[Path]) -> Mapping[str, int]:
    tables = [read_materials(path) for path in files if path.suffix.lower() == ".am"]
    if any(table != tables[0] for table in tables):
        raise LabelError(f"The label fields in {files[0].parent} list different materials.")
    return tables[0] if tables else {}


def _build_shape_error(
    name: str, shape: Iterable[int], image_name: str, image_shape: Iterable[int]
) -> LabelError:
    actual, expected = (" × ".join(map(str, sides)) for sides in (shape, image_shape))
    return LabelError(
        f"{name} is {actual} pixels, but {image_name} is {expected}. The shapes must match."
    )
