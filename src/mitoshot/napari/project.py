"""The project directory, which stores one dataset's labels, models and results."""

import glob
import json
import os
import zlib
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import mitoshot
from mitoshot import Structure
from mitoshot.napari.annotation import Annotation, get_unique_slice_names
from mitoshot.napari.stacks import Array

STRUCTURES: tuple[Structure, ...] = ("mitochondria", "nucleus", "cell")
MITOCHONDRIA = STRUCTURES[0]
_STATE_FILE, _LOCK_FILE = "project.json", "lock"


class Project:
    """An open dataset and its project directory, which is locked until `close`.

    project.json stores a checksum of each annotated image slice, and a directory belongs to
    `images` only if all checksums match. Fields of `reading` that are None take their stored
    values, unless `reset_options` is true.
    """

    def __init__(
        self,
        images: Path,
        reading: mitoshot.ImageOptions,
        directory: Path | None = None,
        *,
        reset_options: bool = False,
    ) -> None:
        self.images = images.expanduser().resolve()
        self._open_dataset(reading)
        self.mismatched_directories: list[Path] = []
        self.directory = (
            self._find_directory()
            if directory is None
            else self._check_directory(directory.resolve())
        )
        self._lock = FileLock(self.directory / _LOCK_FILE, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise mitoshot.OutputError(
                f"{self.images.name} is open in another window. Close that one first."
            ) from None
        try:
            self._restore_state(reset_options)
        except BaseException:
            self._lock.release()
            raise

    def get_annotation(self, structure: Structure) -> Annotation:
        """Return the outlines or the scribbles of `structure`, whichever is selected."""
        return self.annotations[structure, structure in self.state["scribbled"]]

    def set_scribbled(self, structure: Structure, scribbled: bool) -> None:
        other_structures = [name for name in self.state["scribbled"] if name != structure]
        self.update_state(scribbled=other_structures + [structure] * scribbled)

    def update_state(self, **changes: Any) -> None:
        mitoshot.write_whole(
            self.directory / _STATE_FILE, json.dumps(self.state | changes).encode()
        )
        self.state |= changes

    @property
    def imported_paths(self) -> dict[Structure, Path]:
        """Paths of the nucleus and cell models, or masks, imported from a result."""
        paths = {
            structure: (self.directory / path).resolve()
            for structure, path in self.state["borrowed"].items()
        }
        return {structure: path for structure, path in paths.items() if path.exists()}

    def set_imported_path(self, structure: Structure, path: Path | None) -> None:
        paths = {name: text for name, text in self.state["borrowed"].items() if name != structure}
        if path is not None:
            paths[structure] = _to_relative_path(path, self.directory)
        self.update_state(borrowed=paths)

    @property
    def in_cells(self) -> bool:
        """Whether mitochondria need only be labelled inside cells, as their label files record."""
        return bool(self.get_annotation("cell").labelled_indices) or "cell" in self.imported_paths

    @property
    def has_unsaved_changes(self) -> bool:
        has_edits = any(annotation.unsaved_indices for annotation in self.annotations.values())
        return has_edits or self.in_cells != self.state["in_cells"]

    def save(self) -> None:
        try:
            for annotation in self.annotations.values():
                annotation.save()
            if self.in_cells != self.state["in_cells"]:
                for scribbled in (False, True):
                    self.annotations[MITOCHONDRIA, scribbled].rewrite_all()
                self.update_state(in_cells=self.in_cells)
        except OSError as error:
            raise mitoshot.OutputError(
                f"Your latest labels are NOT saved: {self.directory} cannot be written "
                f"({error.strerror}). Keep this window open; saving is retried automatically."
            ) from error

    def close(self) -> None:
        """Save, release the lock, and remove the directory if it contains no user data."""
        if not self._lock.is_locked:
            return
        self.save()
        self._lock.release()
        with suppress(OSError):
            if {path.name for path in self.directory.iterdir()} <= {_STATE_FILE, _LOCK_FILE}:
                for name in (_STATE_FILE, _LOCK_FILE):
                    (self.directory / name).unlink(missing_ok=True)
                self.directory.rmdir()

    def _open_dataset(self, reading: mitoshot.ImageOptions) -> None:
        self.reading, self.dataset = reading, mitoshot.open_images(self.images, reading)
        self.slices = self.dataset.slices
        names = get_unique_slice_names(self.dataset)
        self._first_slice = None if names else 0
        self.slice_names = names or [f"{slice_index:04}" for slice_index in range(len(self.slices))]

    def _restore_state(self, reset_options: bool) -> None:
        self.state = _read_state(self.directory)
        explicit_options = get_explicit_options(self.reading)
        options = explicit_options if reset_options else self.state["reading"] | explicit_options
        if options != explicit_options:
            self._open_dataset(mitoshot.ImageOptions(**options))
        self.update_state(reading=options)
        # Version 0.1.0 stored absolute paths.
        for structure, path in self.imported_paths.items():
            self.set_imported_path(structure, path)
        self.annotations = {
            (structure, scribbled): Annotation(
                self.directory / ("scribbles" if scribbled else "labels") / structure,
                self.dataset,
                self.slice_names,
                scribbled=scribbled,
                write_mask=partial(self._write_mask, structure, scribbled),
            )
            for structure in STRUCTURES
            for scribbled in (False, True)
        }

    def _find_directory(self) -> Path:
        """Find or create the directory beside the images, or else in the home directory."""
        name, parents = f"{self.images.name}_mitoshot", (self.images.parent, Path.home())
        for parent in parents:
            for state_path in sorted(parent.glob(f"{glob.escape(name)}*/{_STATE_FILE}")):
                if self._matches_images(state_path.parent):
                    return state_path.parent
                if parent == self.images.parent:
                    self.mismatched_directories.append(state_path.parent)
        try:
            return _create_unique_directory(parents[0] / name)
        except OSError:
            return _create_unique_directory(parents[1] / name)

    def _check_directory(self, directory: Path) -> Path:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()) and not (
            (directory / _STATE_FILE).exists() and self._matches_images(directory)
        ):
            raise mitoshot.OutputError(
                f"{directory} contains other files, or other images' labels. Name a new --project."
            )
        return directory

    def _matches_images(self, directory: Path) -> bool:
        slice_indices = {name: slice_index for slice_index, name in enumerate(self.slice_names)}
        return all(
            name in slice_indices and self._compute_checksum(slice_indices[name]) == checksum
            for name, checksum in _read_state(directory)["painted"].items()
        )

    def _write_mask(
        self, structure: Structure, scribbled: bool, path: Path, slice_index: int, mask: Array
    ) -> None:
        checksums = self.state["painted"]
        if self.slice_names[slice_index] not in checksums:
            self.update_state(
                painted=checksums
                | {self.slice_names[slice_index]: self._compute_checksum(slice_index)}
            )
        in_cells = structure == MITOCHONDRIA and self.in_cells
        mitoshot.save_labels(
            path, mask, scribbled=scribbled, first_slice=self._first_slice, in_cells=in_cells
        )

    def _compute_checksum(self, slice_index: int) -> int:
        return zlib.crc32(mitoshot.read_slice(self.dataset, slice_index).tobytes())


def get_explicit_options(reading: mitoshot.ImageOptions) -> dict[str, Any]:
    return {name: value for name, value in asdict(reading).items() if value is not None}


def _read_state(directory: Path) -> dict[str, Any]:
    path = directory / _STATE_FILE
    state: dict[str, Any] = {"scribbled": [], "in_cells": False, "cell": "all"}
    state |= {name: {} for name in ("painted", "trained", "reading", "borrowed")}
    try:
        return state | (json.loads(path.read_bytes()) if path.exists() else {})
    except (ValueError, TypeError) as error:
        raise mitoshot.InputError(f"{path} is damaged. Replace its text with {{}}.") from error


def _to_relative_path(path: Path, directory: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), directory)).as_posix()
    except ValueError:
        # On Windows, no relative path leads to another drive.
        return str(path)


def _create_unique_directory(base_path: Path) -> Path:
    directories = (
        base_path.with_name(f"{base_path.name}_{suffix}") if suffix > 1 else base_path
        for suffix in count(1)
    )
    directory = next(path for path in directories if not path.exists())
    directory.mkdir()
    return directory
