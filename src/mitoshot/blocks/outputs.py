"""Output paths, and the checks that keep a job from replacing a user's data."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mitoshot.blocks.locking import LOCK_NAME, SOFT_LOCK_NAME
from mitoshot.core.atomic import get_staging_directory, get_work_directory
from mitoshot.core.errors import InputError, OutputError
from mitoshot.io.ownership import ForeignContentError, identify_output, list_entries

_WORK_ENTRIES = {"job.json", "moving", "blocks", "staged", "replaced"}


@dataclass(frozen=True)
class Output:
    """An output's final `path`, and its requested `name`, which selects the format."""

    path: Path
    name: str

    @classmethod
    def resolve(cls, requested: Path | str) -> Output:
        """Follow symbolic links, except a link to a file: that link is itself replaced.

        The target of such a link may belong to a content store such as git-annex or DVC.
        """
        requested = Path(requested)
        target = requested.resolve()
        if not requested.is_symlink():
            return cls(target, target.name)
        if target.is_file() or not target.parent.exists():
            target = requested.parent.resolve() / requested.name
        return cls(target, requested.name)

    @property
    def work_directory(self) -> Path:
        return get_work_directory(self.path)

    @property
    def staged_path(self) -> Path:
        return get_staging_directory(self.path) / self.name


def check_disjoint(outputs: Sequence[Output], inputs: Iterable[Path]) -> None:
    """Raise InputError if an output overlaps another output or an input."""
    paths = [output.path for output in outputs]
    for index, path in enumerate(paths):
        if any(path.is_relative_to(other) for other in (*paths[:index], *paths[index + 1 :])):
            raise InputError(f"{path} is, or lies in, another output. Give each its own name.")
    affected = [
        (path, location)
        for path in paths
        for location in {path.resolve(), get_work_directory(path).parent}
    ]
    for source in map(Path.resolve, inputs):
        for path, location in affected:
            if source.is_relative_to(location) or location.is_relative_to(source):
                raise InputError(f"Writing {path} would change the input {source}.")


def check_replaceable(output: Output, overwrite: bool) -> None:
    """Raise OutputError unless the path is unused, or holds our output and `overwrite` is set."""
    path = output.path
    if not os.path.lexists(path) or (path.is_dir() and not list_entries(path)):
        return
    if not (path.is_symlink() or path.is_dir() or path.is_file()):
        raise OutputError(f"{path} is not an ordinary file. Name another output.")
    # Replacing a link or an empty file loses no data.
    if not path.is_symlink() and (path.is_dir() or path.stat().st_size):
        try:
            identify_output(path)
        except ForeignContentError as error:
            raise OutputError(
                f"{path} {error}. --overwrite replaces only mitoshot's own results: name another "
                "output, or move this one away."
            ) from error
    if not overwrite:
        raise OutputError(f"{path} exists. Name another output, or give --overwrite.")


def check_same_type(output: Output) -> None:
    """Raise OutputError if the staged output would replace an output of another type."""
    if output.path.is_file() and not output.path.is_symlink():
        with suppress(ForeignContentError):
            old_type, new_type = map(identify_output, (output.path, output.staged_path))
            if old_type != new_type:
                raise OutputError(
                    f"{output.path} is a {old_type}, and --overwrite does not replace it with a "
                    f"{new_type}. Name another output."
                )


def check_partial_directory(output: Output) -> None:
    """Raise OutputError if NAME.partial holds anything but mitoshot's unfinished work."""
    directory = output.work_directory.parent
    # Another run may be removing these entries.
    with suppress(FileNotFoundError):
        if os.path.lexists(directory) and not (
            directory.is_dir() and all(map(_is_workspace_entry, list_entries(directory)))
        ):
            raise OutputError(
                f"{directory} holds data that mitoshot did not write, and that path is needed to "
                f"write {output.name}. Name another output, or move it away."
            )


def _is_workspace_entry(path: Path) -> bool:
    if path.name in (LOCK_NAME, SOFT_LOCK_NAME):
        # A lock file is empty, or starts with a process id.
        return path.is_file() and (not path.stat().st_size or path.read_bytes()[:1].isdigit())
    if path.name != "work" or path.is_symlink() or not path.is_dir():
        return False
    return all(
        entry.name in _WORK_ENTRIES or entry.name.startswith(".job.json.")
        for entry in list_entries(path)
    )
