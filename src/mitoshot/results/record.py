"""The schema of result.json. Its paths are relative to the result directory."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from mitoshot.core.box import Box, to_triple
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.core.options import Precision
from mitoshot.core.version import __version__
from mitoshot.inference.options import Segmenting
from mitoshot.io.checks import reading
from mitoshot.io.files import to_absolute_path
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.options import ImageOptions
from mitoshot.io.records import relativize_images_path
from mitoshot.models.manifest import Validation
from mitoshot.models.settings import Training

# Format 1 is a result directory without result.json.
FORMAT_VERSION = 2

_FILE_MANAGER_PREFIXES = (".DS_Store", "._", "Thumbs.db", "desktop.ini")
_SAMPLE_SIDE = 256

Index3 = tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class StoredLabelOptions(LabelOptions):
    # msgspec cannot decode the union of str and Path.
    region: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `run`. An input is a relative path, or "<TYPE from Python>"."""

    images: str | None = None
    labels: str | None = None
    model: str | None = None
    nucleus_labels: str | None = None
    cell_labels: str | None = None
    training: Training = field(default_factory=Training)
    segmenting: Segmenting = field(default_factory=Segmenting)
    labelling: StoredLabelOptions = field(default_factory=StoredLabelOptions)
    reading: ImageOptions = field(default_factory=ImageOptions)
    precision: Precision = "auto"


@dataclass(frozen=True, kw_only=True)
class VolumeRecord:
    """The metadata of one stack or separate image, which image editors drop from a mask.

    Attributes
    ----------
    region
        The (start, stop) of the box that shows the specimen.
    breaks
        Each z that has a discontinuity between z - 1 and z.
    no_data_voxels, excluded_no_data_voxels
        The voxels of padding and blank slices, and how many of them --exclude also removed.
    padding
        For each slice, the (top, left, bottom, right) widths of its padding.
    uncertainty
        For each slice, the uncertain fraction of the predicted area. Empty if unknown.
    confidence
        The model's confidence for each object id of the run, from 0. Empty if unknown.
    """

    name: str
    shape: Index3
    voxel_size_nm: tuple[float | None, float | None, float | None]
    region: tuple[Index3, Index3] | None = None
    slice_names: tuple[str, ...] = ()
    trained_slices: tuple[int, ...] = ()
    breaks: tuple[int, ...] = ()
    no_data_voxels: int = 0
    excluded_no_data_voxels: int = 0
    padding: tuple[tuple[int, int, int, int], ...] = ()
    uncertainty: tuple[float, ...] = ()
    confidence: tuple[float, ...] = ()

    @classmethod
    def from_volume(cls, volume: Volume, uncertainty: Sequence[float] = ()) -> VolumeRecord:
        provenance = volume.typed_provenance
        return cls(
            name=volume.name,
            shape=volume.shape,
            voxel_size_nm=volume.voxel_size,
            region=volume.region,
            slice_names=volume.slice_names,
            trained_slices=provenance.trained_slices,
            breaks=provenance.discontinuities or (),
            no_data_voxels=provenance.nodata_count,
            excluded_no_data_voxels=volume.provenance.get("excluded_no_data_voxels", 0),
            padding=tuple(
                (top, left, bottom, right) for top, left, bottom, right in provenance.padding
            ),
            uncertainty=tuple(uncertainty),
        )

    def apply_geometry(self, volume: Volume) -> Volume:
        """Return `volume`, which has this shape, with the recorded names, size and region."""
        return replace(
            volume,
            name=self.name,
            voxel_size=VoxelSize(*self.voxel_size_nm),
            region=Box(*map(to_triple, self.region)) if self.region else None,
            slice_names=self.slice_names,
        )

    def to_provenance(self) -> dict[str, Any]:
        provenance: dict[str, Any] = {
            "trained_slices": list(self.trained_slices),
            "breaks": list(self.breaks),
            "slice_names": list(self.slice_names),
            "region": self.region,
        }
        if self.padding:
            provenance |= {
                "no_data_voxels": self.no_data_voxels,
                "excluded_no_data_voxels": self.excluded_no_data_voxels,
                "padding": self.padding,
            }
        return provenance


def build_volume_records(masks: Dataset, uncertainty: Sequence[float]) -> tuple[VolumeRecord, ...]:
    """`uncertainty` has a value for each of `masks.slices`, or is empty."""
    values = iter(uncertainty)
    return tuple(
        VolumeRecord.from_volume(volume, tuple(islice(values, volume.shape[0])))
        for volume in masks.volumes
    )


@dataclass(frozen=True)
class FileRecord:
    """A file or directory of the result.

    `sha256` is None if it was never recorded, and
    "" if the content is known to have changed.
    """

    name: str
    sha256: str | None = None

    def __post_init__(self) -> None:
        if self.name != Path(self.name).name or self.name in ("", ".."):
            raise ValueError(f"{self.name!r} is not a file name")


@dataclass(frozen=True, kw_only=True)
class _Header:
    format: Literal["mitoshot-result"] = "mitoshot-result"
    format_version: int


@dataclass(frozen=True, kw_only=True)
class ResultRecord(_Header):
    """The content of result.json.

    Attributes
    ----------
    command
        The command that repeats the run, from inside the result directory.
    model_details
        The method, working scale and hyperparameters, as the report shows them.
    images_digest
        The `compute_images_digest` of the input images.
    files
        Keyed by the roles in `mitoshot.io.results`.
    """

    format_version: int = FORMAT_VERSION
    command: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    model_digest: str | None = None
    model_details: dict[str, str] = field(default_factory=dict)
    validation: Validation | None = None
    notes: tuple[str, ...] = ()
    images_digest: str | None = None
    files: dict[str, FileRecord]
    volumes: tuple[VolumeRecord, ...]

    def __post_init__(self) -> None:
        if not self.volumes or not {"mask", "objects"} <= self.files.keys():
            raise ValueError("volumes, files.mask and files.objects are required")

    @property
    def separate(self) -> bool:
        return len(self.volumes) > 1

    def with_confidence(self, confidences: Sequence[Iterable[float]]) -> ResultRecord:
        """Return the record with the confidence of each volume's objects replaced."""
        volumes = (
            replace(volume, confidence=tuple(map(float, confidence)))
            for volume, confidence in zip(self.volumes, confidences, strict=True)
        )
        return replace(self, volumes=tuple(volumes))

    def with_files(self, paths: Mapping[str, Path]) -> ResultRecord:
        """Return a copy that records the current content of `paths`, keyed by role."""
        files = {role: FileRecord(path.name, compute_sha256(path)) for role, path in paths.items()}
        return replace(self, files=self.files | files)


def write_record(path: Path, record: ResultRecord) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record, enc_hook=_encode_value)))


def read_record(path: Path) -> ResultRecord:
    with reading(path):
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=_Header).format_version
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has result format {version}, and mitoshot {__version__} reads formats up "
                f"to {FORMAT_VERSION}. Upgrade mitoshot."
            )
        return msgspec.json.decode(content, type=ResultRecord, strict=False, dec_hook=decode_path)


def decode_path(path_type: type, value: Any) -> Any:
    return path_type(value)


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value.as_posix() if isinstance(value, Path) else str(value)


def to_relative_path(path: Path | str, directory: Path) -> str:
    """Return `path` relative to `directory`, with forward slashes."""
    return relativize_images_path({"images": to_absolute_path(path)}, directory.resolve())["images"]


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of a file, or of the names and hashes of a directory's files."""
    with reading(path):
        if not path.is_dir():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        entries = sorted(
            (entry.relative_to(path).as_posix(), compute_sha256(entry))
            for entry in path.rglob("*")
            if entry.is_file() and not entry.name.startswith(_FILE_MANAGER_PREFIXES)
        )
        return hashlib.sha256(msgspec.json.encode(entries)).hexdigest()


def compute_images_digest(images: Dataset) -> str:
    """Hash the centre of the first volume: enough to detect other images at the same path."""
    volume = images.volumes[0]
    z, y, x = (length // 2 for length in volume.shape)
    box = Box((z, y, x), (z + 1, y + _SAMPLE_SIDE, x + _SAMPLE_SIDE)).clip(Box.of(volume.shape))
    return hashlib.sha256(volume.data.read(box).astype("<f8").tobytes()).hexdigest()[:16]
