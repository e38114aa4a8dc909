"""A dataset is a list of lazy volumes: one for a stack, many of depth 1 for separate images."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from mitoshot.core.arrays import CroppedArray, LazyArray
from mitoshot.core.box import Box, Triple, choose_read_depth
from mitoshot.core.provenance import Provenance


class VoxelSize(NamedTuple):
    """In nanometres; None where an axis is unknown."""

    z: float | None = None
    y: float | None = None
    x: float | None = None


@dataclass(frozen=True)
class Placement:
    """The position of a volume in its file's coordinate system, which outputs inherit.

    Attributes
    ----------
    origin
        The (z, y, x) coordinates of the first voxel's centre, divided by the voxel size. They
        need no unit, so they remain valid if the voxel size is unknown or corrected.
    affine
        For NIfTI, the 4 × 4 matrix from a (z, y, x, 1) index to RAS coordinates in nanometres.
    headers
        By format name, the geometry fields that a writer of the same format copies.
    """

    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    affine: tuple[tuple[float, ...], ...] | None = None
    headers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def from_offset(cls, offset: Iterable[Any], steps: Iterable[Any]) -> Placement:
        """Build from the (z, y, x) `offset` and `steps` in one unit. Invalid values give 0."""
        pairs = zip(offset, steps, strict=True)
        ratios = (float(start) / float(step) if start and step else 0.0 for start, step in pairs)
        return cls(tuple(ratio if math.isfinite(ratio) else 0.0 for ratio in ratios))

    def select_slice(self, z: int) -> Placement:
        return Placement((self.origin[0] + z, *self.origin[1:]))


@dataclass(frozen=True)
class Volume:
    """A greyscale (z, y, x) image and its metadata.

    Attributes
    ----------
    name
        The file or directory name without its extension; unique within a dataset.
    region
        The box that shows the specimen, if a data bar or strip is excluded.
    slice_names
        For a stack read from a directory, each slice's file name without its extension.
    provenance
        How mitoshot produced this volume, as JSON values; empty for other files. Internal code
        reads `typed_provenance`.
    chunk_depth
        The number of slices per compressed chunk. Shallower reads decompress a chunk repeatedly.
    placement
        The origin and orientation that the file states.
    """

    name: str
    data: LazyArray
    voxel_size: VoxelSize = field(default_factory=VoxelSize)
    region: Box | None = None
    slice_names: tuple[str, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    chunk_depth: int = 1
    placement: Placement = field(default_factory=Placement)

    @property
    def shape(self) -> Triple:
        return self.data.shape

    @cached_property
    def typed_provenance(self) -> Provenance:
        return Provenance.from_mapping(self.provenance)

    @property
    def valid_box(self) -> Box:
        return self.region or Box.of(self.shape)

    def get_read_depth(self, pixels: int, *, max_bytes: float, max_slices: int) -> int:
        """Return the most efficient number of slices per read, for slices of `pixels` pixels."""
        max_depth = min(int(max_bytes / (pixels * self.data.dtype.itemsize)), max_slices)
        return choose_read_depth(self.chunk_depth, max_depth)

    def crop(self, box: Box) -> Volume:
        """Return a lazy view of `box`, named after its first slice."""
        region = self.valid_box.clip(box).move(-offset for offset in box.start)
        name = self.slice_name(box.start[0])
        return Volume(name, CroppedArray(self.data, box), self.voxel_size, region)

    def slice_name(self, z: int) -> str:
        """Return the name of slice `z` in messages and tables."""
        if self.slice_names:
            return self.slice_names[z]
        return self.name if self.shape[0] == 1 else str(z)


@dataclass(frozen=True)
class Dataset:
    """Volumes in natural order, and the files that they are read from (none for arrays)."""

    volumes: tuple[Volume, ...]
    files: tuple[Path, ...] = ()

    @property
    def separate(self) -> bool:
        return len(self.volumes) > 1

    @property
    def layout(self) -> str:
        return "separate" if self.separate else "stack"

    @cached_property
    def source_path(self) -> str | None:
        """The file or directory that holds the images; None for arrays."""
        return os.path.commonpath(self.files) if self.files else None

    @property
    def slices(self) -> list[tuple[Volume, int]]:
        """A (volume, z) pair for each slice index of the dataset."""
        return [(volume, z) for volume in self.volumes for z in range(volume.shape[0])]
