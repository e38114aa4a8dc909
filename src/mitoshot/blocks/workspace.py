"""Atomic outputs and resumable jobs.

While a job is unfinished, each output NAME has a sibling directory NAME.partial. It holds a lock,
the job description and the staged output. That of the first output also holds the blocks.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mitoshot.blocks.inputs import InputSnapshot
from mitoshot.blocks.locking import lock_output
from mitoshot.blocks.outputs import (
    Output,
    check_disjoint,
    check_partial_directory,
    check_replaceable,
    check_same_type,
)
from mitoshot.core.atomic import write_whole
from mitoshot.core.errors import InputError, OutputError
from mitoshot.core.progress import log
from mitoshot.core.version import __version__

_DESCRIPTION_NAME = "job.json"
# Exists while the staged outputs are being moved to their final paths.
_COMMIT_MARKER_NAME = "moving"


class Workspace:
    """The temporary storage of a job.

    Attributes
    ----------
    scratch_directory
        The directory for blocks.
    resumable
        Whether the work is kept after an error. The job sets it once there is work to keep.
    """

    def __init__(self, scratch_directory: Path, resumable: bool) -> None:
        self.scratch_directory = scratch_directory
        self.resumable = resumable

    def get_staged_path(self, output: Path | str) -> Path:
        """Return the path at which to write `output`. It is moved when the job succeeds."""
        return Output.resolve(output).staged_path


@contextmanager
def open_workspace(
    outputs: Sequence[Path | str],
    *,
    inputs: Iterable[Path] = (),
    job: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Iterator[Workspace]:
    """Lock `outputs`, and move the staged files to them if the `with` block succeeds.

    Parameters
    ----------
    outputs
        The paths to write. The first is moved last, so that it signals a complete result.
    inputs
        The files and directories that the job reads. No output may overlap them, and the job
        fails if one of them changes before it ends.
    job
        A description of everything that the result depends on. Without it, the job cannot resume.
    overwrite
        Replace outputs that mitoshot wrote, and discard the unfinished work of another job.
    """
    resolved_outputs, inputs = list(map(Output.resolve, outputs)), list(inputs)
    check_disjoint(resolved_outputs, inputs)
    try:
        with ExitStack() as stack:
            if outputs:
                description = job and {"version": __version__, **job}
                workspace = stack.enter_context(_stage(resolved_outputs, description, overwrite))
            else:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="mitoshot-"))
                workspace = Workspace(Path(directory), resumable=False)
            with _watch_inputs(inputs, workspace):
                yield workspace
    except OSError as error:
        location = outputs[0] if outputs else f"temporary files in {tempfile.gettempdir()}"
        raise OutputError(f"Cannot write {location}: {error.strerror or error}.") from error


@contextmanager
def _watch_inputs(inputs: Sequence[Path], workspace: Workspace) -> Iterator[None]:
    snapshot = InputSnapshot(inputs)
    try:
        yield
    finally:
        # Also after an error, which the change may have caused: the blocks are invalid either way.
        if changed_path := snapshot.find_changed():
            workspace.resumable = False
            raise InputError(
                f"{changed_path} changed during the run, so no result was written. "
                "Run the command again."
            )


@contextmanager
def _stage(
    outputs: Sequence[Output], job: Mapping[str, str] | None, overwrite: bool
) -> Iterator[Workspace]:
    with ExitStack() as locks:
        for output in outputs:
            check_partial_directory(output)
            locks.enter_context(lock_output(output.path))
        # Every output is checked, because any of them may hold another job.
        matches = [_holds_job(output, job, overwrite) for output in outputs]
        resumed = all(matches)
        workspace = Workspace(outputs[0].work_directory / "blocks", resumed)
        if resumed:
            _roll_back_commit(outputs)
            _discard_damaged_stores(outputs, workspace.scratch_directory)
        for output in outputs:
            check_replaceable(output, overwrite)
        try:
            if not resumed:
                _discard_work(outputs)
            workspace.scratch_directory.mkdir(parents=True, exist_ok=True)
            for output in outputs:
                output.staged_path.parent.mkdir(parents=True, exist_ok=True)
            if resumed:
                log.info(f"Resuming the unfinished run in {outputs[0].work_directory.parent}.")
            elif job:
                for output in outputs:
                    write_whole(output.work_directory / _DESCRIPTION_NAME, json.dumps(job).encode())
            yield workspace
            _commit(outputs, overwrite)
            workspace.resumable = False
        finally:
            if not (job and workspace.resumable):
                _discard_work(outputs)


def _holds_job(output: Output, job: Mapping[str, str] | None, overwrite: bool) -> bool:
    """Return whether `output` has work of `job`. Work of another job requires `overwrite`."""
    try:
        stored_job = json.loads((output.work_directory / _DESCRIPTION_NAME).read_bytes())
    except FileNotFoundError, ValueError:
        return False
    if stored_job != job and not overwrite:
        changed = " and ".join(key for key in stored_job if job and stored_job[key] != job.get(key))
        raise OutputError(
            f"{output.work_directory.parent} holds an unfinished run with other "
            f"{changed or 'inputs'}. Repeat that command to finish it, or give --overwrite to "
            "start again."
        )
    return stored_job == job


def _commit(outputs: Sequence[Output], overwrite: bool) -> None:
    # Checked again, because the user may have added files during a long job.
    for output in outputs:
        check_replaceable(output, overwrite)
        check_same_type(output)
    (outputs[0].work_directory / _COMMIT_MARKER_NAME).touch()
    for output in reversed(outputs):
        if output.path.exists() and (output.path.is_dir() or output.staged_path.is_dir()):
            replaced_path = output.work_directory / "replaced"
            shutil.rmtree(replaced_path, ignore_errors=True)
            output.path.replace(replaced_path)
        output.staged_path.replace(output.path)


def _roll_back_commit(outputs: Sequence[Output]) -> None:
    """Move outputs back to their staged paths if the previous attempt died between two moves."""
    marker = outputs[0].work_directory / _COMMIT_MARKER_NAME
    if marker.exists():
        for output in outputs:
            if output.path.exists() and not output.staged_path.exists():
                check_replaceable(output, overwrite=True)
                output.path.rename(output.staged_path)
        marker.unlink()


def _discard_damaged_stores(outputs: Sequence[Output], scratch_directory: Path) -> None:
    """Recompute a staged Zarr store in which a power cut left empty files.

    Zarr is the only format whose finished parts are not written again on resume.
    """
    for store in (output.staged_path for output in outputs):
        if store.suffix.lower() == ".zarr" and any(
            path.is_file() and path.suffix != ".partial" and not path.stat().st_size
            for path in store.rglob("*")
        ):
            # The blocks record which chunks are written, so they are removed first.
            shutil.rmtree(scratch_directory, ignore_errors=True)
            shutil.rmtree(store)


def _discard_work(outputs: Sequence[Output]) -> None:
    for output in outputs:
        # The description is removed first, so that partly deleted work is never resumed.
        for name in (_DESCRIPTION_NAME, _COMMIT_MARKER_NAME):
            (output.work_directory / name).unlink(missing_ok=True)
        shutil.rmtree(output.work_directory, ignore_errors=True)
