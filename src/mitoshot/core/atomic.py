"""Atomic file writes, and the paths at which unfinished outputs are staged."""

import os
import uuid
from pathlib import Path

_PARTIAL_SUFFIX = ".partial"


def write_whole(path: Path, content: bytes) -> None:
    """Write a file atomically: neither a reader nor a crash can observe a part of it.

    Parameters
    ----------
    path
        The file to write, in an existing directory. Any file there is replaced.
    content
        The complete content.

    Examples
    --------
    >>> from pathlib import Path
    >>> mitoshot.write_whole(Path("notes.txt"), b"two slices labelled")
    >>> Path("notes.txt").read_text()
    'two slices labelled'
    """
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_work_directory(output: Path) -> Path:
    """Return the directory that holds the unfinished work of `output`."""
    return output.with_name(output.name + _PARTIAL_SUFFIX) / "work"


def get_staging_directory(output: Path) -> Path:
    """Return the directory in which `output` is written before it is moved to its path."""
    return get_work_directory(output) / "staged"


def get_final_path(path: Path) -> Path:
    """Return the path that a staged file will be moved to; any other `path` is unchanged."""
    for staged in (path, *path.parents):
        partial_directory = staged.parent.parent.parent
        if partial_directory.suffix == _PARTIAL_SUFFIX:
            output = partial_directory.with_suffix("")
            if staged.parent == get_staging_directory(output):
                return output / path.relative_to(staged)
    return path
