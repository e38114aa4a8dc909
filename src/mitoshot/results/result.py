"""`Result`: a directory that `run` wrote, opened lazily."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isclose
from pathlib import Path
from typing import Any, Literal

from mitoshot.analysis.table import Table
from mitoshot.core.dataset import Dataset, Volume, VoxelSize
from mitoshot.core.errors import InputError
from mitoshot.core.progress import log
from mitoshot.inference.options import Segmenting
from mitoshot.io.files import to_absolute_path
from mitoshot.io.images import Source, open_images, open_masks
from mitoshot.io.options import DEFAULT_OPTIONS, ImageOptions, apply_options
from mitoshot.io.results import (
    MODEL_NAMES,
    RECORD_NAME,
    REPORT_NAMES,
    ArrayRole,
    ModelRole,
    find_results,
    has_record,
)
from mitoshot.io.volumes import split_slices
from mitoshot.models.model import Model
from mitoshot.results.migration import migrate_format_1
from mitoshot.results.record import (
    ResultRecord,
    Settings,
    VolumeRecord,
    compute_images_digest,
    compute_sha256,
    read_record,
)
from mitoshot.results.tables import read_table


@dataclass(frozen=True, repr=False)
class Result:
    """A result directory. Create one with `open_result`. Files are read on first use.

    Attributes
    ----------
    directory : Path
        The absolute path of the result.
    record : ResultRecord
        The content of result.json: `command`, `versions`, `settings`, `volumes` and `files`.
    """

    directory: Path
    record: ResultRecord
    image_source: Source | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"Result({str(self.directory)!r})"

    @property
    def settings(self) -> Settings:
        """The arguments of the run, with paths relative to `directory`."""
        return self.record.settings

    @property
    def notes(self) -> tuple[str, ...]:
        """The warnings of the run, such as discontinuities between slices."""
        return self.record.notes

    @property
    def uncertainty(self) -> tuple[float, ...]:
        """A value from 0 to 1 for each slice; higher is less certain. Empty if not recorded."""
        return tuple(value for volume in self.record.volumes for value in volume.uncertainty)

    @property
    def reading(self) -> ImageOptions:
        """The options that read the images as the run did."""
        options, volumes = self.settings.reading, self.record.volumes
        # Neither --stack nor --separate describes a single image, or several stacks.
        is_flat = all(volume.shape[0] == 1 for volume in volumes)
        if options.stack is None and is_flat == self.record.separate:
            return replace(options, stack=not is_flat)
        return options

    @property
    def segmenting(self) -> Segmenting:
        """The options that segment as the run did, with absolute paths.

        `within` and `exclude` are the model that the run trained, or else its input, or else the
        saved mask. They are None if none of these exists.
        """
        options = self.settings.segmenting
        within = self._find_region_source("cell_model", options.within, "cells")
        exclude = self._find_region_source("nucleus_model", options.exclude, "nucleus", "excluded")
        return replace(options, within=within, exclude=exclude)

    @property
    def images_path(self) -> Path | None:
        """The recorded location of the images, which may not exist. None for arrays."""
        return self._resolve_input(self.settings.images)

    @cached_property
    def images(self) -> Dataset:
        """The images as stored, never inverted. Raises `InputError` if they have moved."""
        source = self.image_source
        if source is None:
            source = self.images_path
            if source is None or not source.exists():
                location = f"are not at {source}" if source else "were not read from a file"
                raise InputError(
                    f"The images of {self.directory.name} {location}. Give their path with "
                    "--images (in Python, images=)."
                )
        dataset, records = open_images(source, self.reading), self.record.volumes
        volumes = list(dataset.volumes)
        volumes_by_name = {volume.name: volume for volume in volumes}
        if all(record.name in volumes_by_name for record in records):
            volumes = [volumes_by_name[record.name] for record in records]
        if [volume.shape for volume in volumes] != [record.shape for record in records]:
            raise InputError(
                f"{self.directory} is the result of other images: their number or shape differs."
            )
        dataset = replace(
            dataset, volumes=tuple(map(VolumeRecord.apply_geometry, records, volumes))
        )
        digest = self.record.images_digest
        if self.image_source is None and digest and digest != compute_images_digest(dataset):
            raise InputError(
                f"The images at {source} have changed since the run. To use them anyway, give "
                "their path with --images (in Python, images=)."
            )
        return dataset

    def find_images(self, reading: ImageOptions = DEFAULT_OPTIONS) -> Dataset | None:
        """Return `images`, or log the reason and return None if they are not where recorded."""
        try:
            return _apply_reading(self.images, reading)
        except InputError as error:
            if self.image_source is not None:
                raise
            log.info("%s", error)
            return None

    @cached_property
    def mask(self) -> Dataset:
        """The binary mask."""
        return self.open_array("mask")

    @cached_property
    def objects(self) -> Dataset:
        """The object ids; 0 is background."""
        return self.open_array("objects")

    @cached_property
    def cells(self) -> Dataset | None:
        """The ids of the cells that `within` and `cell` selected, if saved."""
        return self.open_array("cells") if self.find_path("cells") else None

    @cached_property
    def nucleus(self) -> Dataset | None:
        """The mask that a nucleus model removed, if saved."""
        return self.open_array("nucleus") if self.find_path("nucleus") else None

    @cached_property
    def excluded(self) -> Dataset | None:
        """The mask of all that `exclude` removed, a nucleus included, if saved."""
        return self.open_array("excluded") if self.find_path("excluded") else self.nucleus

    @cached_property
    def model(self) -> Model:
        """The model that segmented the images. Raises `ModelError` if its file is missing."""
        return Model.load(self.directory / MODEL_NAMES["model"])

    @property
    def model_paths(self) -> dict[ModelRole, Path]:
        """The existing files among "model", "cell_model" and "nucleus_model"."""
        return {role: path for role in MODEL_NAMES if (path := self.find_path(role))}

    @cached_property
    def table(self) -> Table:
        """objects.csv, as a dict of column arrays."""
        return read_table(self.directory / REPORT_NAMES["table"], "id")

    @cached_property
    def summary(self) -> Table:
        """objects_summary.csv, as a dict of column arrays."""
        return read_table(self.directory / REPORT_NAMES["summary"], "region")

    @cached_property
    def changed_files(self) -> tuple[str, ...]:
        """The names of the files that were edited or deleted since mitoshot wrote them."""
        return tuple(file.name for role, file in self.record.files.items() if self.is_changed(role))

    @cached_property
    def current_role(self) -> Literal["mask", "objects"]:
        """Which file defines the segmentation: the objects, unless only the mask was edited."""
        if self.find_path("mask") is None:
            return "objects"
        if self.find_path("objects") is None:
            return "mask"
        return "mask" if self.is_changed("mask") and not self.is_changed("objects") else "objects"

    def is_changed(self, role: str) -> bool:
        """Whether the file with this key in `record.files` differs from its recorded hash."""
        file, path = self.record.files.get(role), self.find_path(role)
        if file is None or path is None:
            return file is not None
        return file.sha256 is not None and file.sha256 != compute_sha256(path)

    def find_path(self, role: str) -> Path | None:
        """Return the path of the file with this key in `record.files`, if it exists."""
        file = self.record.files.get(role)
        return path if file and (path := self.directory / file.name).exists() else None

    def _resolve_input(self, stored: str | None) -> Path | None:
        if stored is None or stored.endswith(" from Python>"):
            return None
        return Path(os.path.normpath(self.directory / stored))

    def _find_region_source(
        self, model_role: ModelRole, stored: str | None, *mask_roles: ArrayRole
    ) -> Path | None:
        paths = self.find_path(model_role), self._resolve_input(stored)
        candidates = (*paths, *map(self.find_path, mask_roles))
        return next((path for path in candidates if path and path.exists()), None)

    def open_array(self, role: ArrayRole, reading: ImageOptions = DEFAULT_OPTIONS) -> Dataset:
        """Open a mask with its recorded metadata, which `reading` overrides."""
        path = self.directory / self.record.files[role].name
        is_flat = all(volume.shape[0] == 1 for volume in self.record.volumes)
        stack = reading.stack or (False if self.record.separate and is_flat else None)
        dataset = open_masks(path, ImageOptions(axes=reading.axes, key=reading.key, stack=stack))
        records = {record.name: record for record in self.record.volumes}
        volumes = list(dataset.volumes)
        if not self.record.separate and len(volumes) == 1:
            volumes = [replace(volumes[0], name=self.record.volumes[0].name)]
        order = {name: index for index, name in enumerate(records)}
        volumes.sort(key=lambda volume: order.get(volume.name, len(order)))
        restored = (_restore_metadata(volume, records.get(volume.name)) for volume in volumes)
        return _apply_reading(replace(dataset, volumes=tuple(restored)), reading)


def _apply_reading(dataset: Dataset, reading: ImageOptions) -> Dataset:
    volumes = dataset.volumes
    if reading.stack is False:
        volumes = tuple(image for volume in volumes for image in split_slices(volume))
    return replace(dataset, volumes=tuple(apply_options(volume, reading) for volume in volumes))


def _restore_metadata(volume: Volume, record: VolumeRecord | None) -> Volume:
    if record is None:
        return volume
    # A header rounds the voxel size, so it counts only if it has been recalibrated.
    voxel_size = VoxelSize(
        *(
            size if size and not isclose(size, recorded or 0, rel_tol=1e-4) else recorded
            for size, recorded in zip(volume.voxel_size, record.voxel_size_nm, strict=True)
        )
    )
    if volume.shape == record.shape:
        provenance = {**volume.provenance, **record.to_provenance()}
        volume = replace(record.apply_geometry(volume), provenance=provenance)
    return replace(volume, voxel_size=voxel_size)


def is_result(path: Any) -> bool:
    """Return whether `path` is a directory that `run` wrote.

    Parameters
    ----------
    path : Path or str
        Any other type of value gives False.

    Returns
    -------
    bool

    Examples
    --------
    >>> mitoshot.is_result(".")
    False
    """
    if not isinstance(path, str | os.PathLike):
        return False
    directory = to_absolute_path(os.fspath(path))
    return has_record(directory) or find_results(directory) is not None


def open_result(directory: Path | str, *, images: Source | None = None) -> Result:
    """Open a directory that `run` wrote, in this or an earlier version. Nothing is written.

    Parameters
    ----------
    directory : Path or str
        The result directory.
    images : path, array or Dataset, optional
        The images of the run, if they have moved or were given as an array.

    Returns
    -------
    Result
        The images, masks, model, tables and settings. Masks are lazy `Dataset` objects whose
        volumes have the (z, y, x) shape of the images.

    Examples
    --------
    >>> _ = mitoshot.run(stack, None, "out", model=model)
    >>> result = mitoshot.open_result("out", images=stack)
    >>> result.objects.volumes[0].shape
    (12, 384, 400)
    >>> result.settings.segmenting.cell, len(result.uncertainty), result.changed_files
    ('all', 12, ())
    """
    path = to_absolute_path(directory).resolve()
    if has_record(path):
        return Result(path, read_record(path / RECORD_NAME), images)
    if names := find_results(path):
        return Result(path, migrate_format_1(path, names), images)
    problem = f"it has no {RECORD_NAME}" if path.exists() else "it does not exist"
    raise InputError(f"{directory} is not a result directory of mitoshot run: {problem}.")
