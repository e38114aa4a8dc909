import errno
import os
import subprocess
import sys

import numpy as np
import pytest
import zarr

from mitoshot import InputError, OutputError
from mitoshot.blocks.workspace import open_workspace

JOB = {"model": "a", "images": "b"}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links and flock")


def format_report(text):
    return f"<title>{text}: mitoshot report</title>"


def interrupt_job(output, job=JOB):
    def run_job():
        with open_workspace([output], job=job) as workspace:
            workspace.resumable = True
            (workspace.scratch_directory / "block").touch()
            workspace.get_staged_path(output).write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OutputError, match=f"{output.name}: No space left"):
        run_job()


def write_report(output, text, during_job=lambda: None, **options):
    """Return whether the blocks of an earlier attempt were kept."""
    with open_workspace([output], **options) as workspace:
        workspace.resumable = True
        workspace.get_staged_path(output).write_text(format_report(text))
        during_job()
        return (workspace.scratch_directory / "block").exists()


@pytest.fixture
def output(tmp_path):
    return tmp_path / "report.html"


def test_interrupted_job_leaves_no_output_and_resumes(tmp_path, output):
    interrupt_job(output)
    assert not output.exists()
    assert write_report(output, "complete", job=JOB)
    assert list(tmp_path.iterdir()) == [output]


def test_different_job_is_rejected_and_work_is_kept(output):
    interrupt_job(output)
    with pytest.raises(OutputError, match="other model"):
        write_report(output, "complete", job=JOB | {"model": "c"})
    assert write_report(output, "complete", job=JOB)


def test_overwrite_discards_work_of_different_job(output):
    interrupt_job(output)
    assert not write_report(output, "complete", job=JOB | {"model": "c"}, overwrite=True)


def test_damaged_job_description_restarts_job(tmp_path, output):
    interrupt_job(output)
    (tmp_path / "report.html.partial/work/job.json").write_text("")
    assert not write_report(output, "complete", job=JOB)


def test_empty_chunk_discards_staged_zarr_and_blocks(tmp_path):
    output = tmp_path / "mask.zarr"

    def write_chunk(content):
        with open_workspace([output], job=JOB) as workspace:
            workspace.resumable = True
            chunk, block = (
                workspace.get_staged_path(output) / "0",
                workspace.scratch_directory / "block",
            )
            states.append((chunk.exists(), block.exists()))
            chunk.parent.mkdir(exist_ok=True)
            chunk.write_bytes(content)
            block.touch()
            raise KeyboardInterrupt

    states = []
    for content in (b"data", b"", b"data"):
        with pytest.raises(KeyboardInterrupt):
            write_chunk(content)
    assert states == [(False, False), (True, True), (False, False)]


def test_old_output_remains_until_new_one_is_complete(output):
    write_report(output, "first")
    with pytest.raises(OutputError, match="give --overwrite"):
        write_report(output, "second")
    with pytest.raises(KeyboardInterrupt), open_workspace([output], overwrite=True):
        raise KeyboardInterrupt
    assert output.read_text() == format_report("first")
    write_report(output, "third", overwrite=True)
    assert output.read_text() == format_report("third")


def test_concurrent_run_is_rejected(output):
    with open_workspace([output], job=JOB) as workspace:
        workspace.get_staged_path(output).write_text("first")
        with pytest.raises(OutputError, match="Another run"):
            write_report(output, "second", job=JOB, overwrite=True)
    assert output.read_text() == "first"


@pytest.fixture(params=[errno.ENOLCK, errno.EOPNOTSUPP])
def without_flock(request, monkeypatch):
    def refuse_lock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr("fcntl.flock", refuse_lock)


@posix_only
def test_lock_works_without_flock(tmp_path, output, without_flock):
    test_concurrent_run_is_rejected(output)
    assert list(tmp_path.iterdir()) == [output]


@posix_only
def test_lock_of_dead_process_is_reclaimed_without_flock(tmp_path, output, without_flock):
    lock_path = tmp_path / "report.html.partial" / "lock.pid"
    lock_path.parent.mkdir()
    script = "import filelock, os, sys; x = filelock.SoftFileLock(sys.argv[1]); x.acquire(); "
    subprocess.run([sys.executable, "-c", script + "os._exit(0)", lock_path], check=True)
    assert lock_path.exists()
    write_report(output, "complete")
    assert list(tmp_path.iterdir()) == [output]


def test_user_directory_is_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OutputError, match="other files"):
        write_report(tmp_path, "", overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_file_created_during_job_is_not_replaced(output):
    with pytest.raises(OutputError, match="not written by mitoshot"):
        write_report(output, "", lambda: output.write_text("mine"), overwrite=True)
    assert output.read_text() == "mine"


@pytest.mark.parametrize("name", ["", "lock", "notes.txt", "work", "work/thesis.txt"])
def test_foreign_partial_directory_is_left_unchanged(tmp_path, output, name):
    path = tmp_path / "report.html.partial" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    with pytest.raises(OutputError, match=r"report\.html\.partial holds data"):
        write_report(output, "", overwrite=True)
    assert path.read_text() == "mine"


def test_input_is_never_replaced(output):
    write_report(output, "input")
    with pytest.raises(InputError, match="would change the input"):
        write_report(output, "output", inputs=[output], overwrite=True)
    assert output.read_text() == format_report("input")


@pytest.mark.parametrize("source", ["images", "images/a.tif"])
@pytest.mark.parametrize("change", [lambda path: path.write_text("other"), os.unlink])
def test_input_changed_during_job_discards_all_work(tmp_path, output, source, change):
    image = tmp_path / "images" / "a.tif"
    image.parent.mkdir()
    image.write_text("raw")
    with pytest.raises(InputError, match=r"a\.tif changed during the run"):
        write_report(output, "", lambda: change(image), inputs=[tmp_path / source], job=JOB)
    assert list(tmp_path.iterdir()) == [image.parent]


def test_zarr_chunk_added_during_job_is_detected(tmp_path, output):
    array = zarr.create_array(tmp_path / "raw.zarr", shape=(4, 4), dtype=np.uint8)
    with pytest.raises(InputError, match=r"raw\.zarr changed"):
        write_report(output, "", lambda: array.__setitem__(0, 1), inputs=[tmp_path / "raw.zarr"])


def test_loaded_model_and_new_files_may_change_during_job(tmp_path, output):
    model, labels = tmp_path / "a.mitoshot", tmp_path / "labels"
    model.write_text("old")
    labels.mkdir()

    def change_files():
        model.write_text("retrained")
        (labels / "new.tif").touch()

    write_report(output, "complete", change_files, inputs=[model, labels])
    assert output.exists()


@posix_only
@pytest.mark.parametrize("target_exists", [True, False])
def test_link_to_file_is_replaced_and_target_is_kept(tmp_path, output, target_exists):
    target = tmp_path / "store" / "ab12"
    if target_exists:
        target.parent.mkdir()
        target.write_text("older result")
    output.symlink_to(target)
    with pytest.raises(OutputError, match="give --overwrite"):
        write_report(output, "new")
    write_report(output, "new", overwrite=True)
    assert output.read_text() == format_report("new")
    assert target.read_text() == "older result" if target_exists else not target.exists()


@posix_only
def test_link_to_directory_is_followed_and_its_name_selects_format(tmp_path):
    link, target = tmp_path / "mask.zarr", tmp_path / "scratch"
    target.mkdir()
    link.symlink_to(target)
    with open_workspace([link]) as workspace:
        assert workspace.get_staged_path(link).name == "mask.zarr"
        (workspace.get_staged_path(link) / "0").mkdir(parents=True)
    assert link.is_symlink()
    assert (target / "0").exists()


def test_unwritable_path_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot write"):
        write_report(tmp_path / "file" / "report.html", "")
