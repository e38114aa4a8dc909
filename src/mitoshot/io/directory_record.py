"""The mitoshot.json of an output directory, and whether its files still match it."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mitoshot.core.provenance import FORMAT_VERSION, Provenance, Record
from mitoshot.io.checks import reading
from mitoshot.io.formats.registry import get_stem
from mitoshot.io.records import resolve_images_path

RECORD_NAME = "mitoshot.json"
# In a larger directory, only the files that are newer than the record are read.
_MAX_CHECKED_BYTES = 2**28
# Files that are written or copied together have no longer gap between modification times.
_MAX_WRITE_GAP_SECONDS = 2


@dataclass(frozen=True)
class DirectoryRecord:
    """A directory's record, compared with its present files.

    Attributes
    ----------
    stack
        Whether the files were written as the slices of one stack.
    provenance
        The provenance of that stack; empty for separate images, whose files hold their own.
    indices
        For each present file, its index when written, or None if it was added.
    edited
        The files whose content changed.
    complete
        Whether the present files are exactly those written, in the same order.
    """

    stack: bool
    provenance: Mapping[str, Any]
    indices: tuple[int | None, ...]
    edited: tuple[Path, ...]
    complete: bool

    @property
    def is_current(self) -> bool:
        return self.complete and not self.edited


def write_directory_record(
    directory: Path, paths: Sequence[Path], layout: str, provenance: Mapping[str, Any]
) -> None:
    """Record the finished files `paths`, which are in slice order."""
    record = Record(
        format_version=FORMAT_VERSION,
        provenance=dict(provenance),
        layout=layout,
        file_checksums={path.name: _compute_file_checksum(path) for path in paths},
    )
    (directory / RECORD_NAME).write_text(record.encode(indent=2), encoding="utf-8")


def read_directory_record(directory: Path, paths: Sequence[Path]) -> DirectoryRecord | None:
    """Compare the record of `directory`, if it has one, with its image files `paths`."""
    record_path = directory / RECORD_NAME
    if not record_path.is_file():
        return None
    with reading(record_path):
        record = Record.decode(record_path.read_bytes(), record_path)
    with reading(directory):
        if record.file_checksums is None:
            stems = _infer_stems(Provenance.from_mapping(record.provenance), paths)
            edited = find_late_edits(record_path, paths)
        else:
            stems = [get_stem(Path(name)) for name in record.file_checksums]
            edited = _find_changed_files(record_path, record.file_checksums, paths)
    index_by_stem = {stem: index for index, stem in enumerate(stems)}
    indices = tuple(index_by_stem.get(get_stem(path)) for path in paths)
    return DirectoryRecord(
        stack=record.layout == "stack",
        provenance=resolve_images_path(record.provenance, directory, directory.resolve()),
        indices=indices,
        edited=tuple(edited),
        complete=indices == tuple(range(len(stems))),
    )


def find_late_edits(record_path: Path, paths: Iterable[Path]) -> list[Path]:
    """Return the files modified distinctly later than `record_path`, which was written last.

    This serves where there are no checksums. A copy also reorders modification times, but
    leaves no gap between them.
    """
    previous_time = record_path.stat().st_mtime
    files = sorted((path.stat().st_mtime, path) for path in paths)
    for index, (modified_time, _) in enumerate(files):
        if modified_time > previous_time + _MAX_WRITE_GAP_SECONDS:
            return [path for _, path in files[index:]]
        previous_time = max(previous_time, modified_time)
    return []


def _find_changed_files(
    record_path: Path, checksums: Mapping[str, int], paths: Sequence[Path]
) -> list[Path]:
    if sum(path.stat().st_size for path in paths) > _MAX_CHECKED_BYTES:
        record_time = record_path.stat().st_mtime_ns
        paths = [
            path
            for path in paths
            if path.name not in checksums or path.stat().st_mtime_ns > record_time
        ]
    return [
        path
        for path in paths
        if path.name not in checksums or _compute_file_checksum(path) != checksums[path.name]
    ]


def _infer_stems(provenance: Provenance, paths: Sequence[Path]) -> list[str]:
    """Return the stems that were written, for a record that lists no files."""
    stems = [get_stem(path) for path in paths]
    if provenance.slice_names or provenance.layout != "stack":
        return list(provenance.slice_names or stems)
    matches = [match for stem in stems if (match := re.fullmatch(r"(.*)_(\d{4,7})", stem))]
    if not matches:
        return []
    prefix = Counter(match[1] for match in matches).most_common(1)[0][0]
    last_suffix = max((match[2] for match in matches if match[1] == prefix), key=int)
    depth = len(provenance.padding) or int(last_suffix) + 1
    return [f"{prefix}_{z:0{len(last_suffix)}}" for z in range(depth)]


def _compute_file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
