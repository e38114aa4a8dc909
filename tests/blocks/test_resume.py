"""Real processes, killed at many points."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import mitoshot
from mitoshot import Compute, OutputError, Segmenting
from mitoshot.core.arrays import read_all
from mitoshot.io.images import open_masks

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

# The command, with a signal sent just before its Nth rename: each block and result has one.
KILL_SCRIPT = """
import itertools, os, signal, sys
from mitoshot.cli import main
rename_index, signal_number, *arguments = sys.argv[1:]
renames = itertools.count(1)
def hook(event, _):
    if event == "os.rename" and next(renames) == int(rename_index):
        os.kill(os.getpid(), int(signal_number))
sys.addaudithook(hook)
# A background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
main(arguments)
"""


def run_command(arguments, *, rename_index=0, signal_number=signal.SIGKILL, **options):
    command = [
        sys.executable,
        "-c",
        KILL_SCRIPT,
        str(rename_index),
        str(int(signal_number)),
        *map(str, arguments),
    ]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )


def build_arguments(files, output, *extra_arguments):
    return [
        "segment",
        files / "stack.tif",
        "--model",
        files / "model.mitoshot",
        "-o",
        output,
        *extra_arguments,
    ]


def read_voxels(path):
    return read_all(open_masks(path).volumes[0].data)


@pytest.mark.parametrize("suffix", [".tif", ".ome.zarr", ""])
def test_repeatedly_killed_job_gives_same_result(sample_files, sample_model, tmp_path, suffix):
    mask, objects = tmp_path / f"mask{suffix}", tmp_path / f"objects{suffix}"
    arguments = build_arguments(sample_files, mask, "--objects", objects, "--threads", 2)
    # Each attempt is killed one rename later than the previous one.
    for kill_count in range(40):
        process = run_command(arguments, rename_index=2 + kill_count)
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL, process.stderr
        assert not mask.exists()
    assert process.returncode == 0
    assert kill_count >= 5
    expected = mitoshot.segment(sample_files / "stack.tif", sample_model, objects=True)
    assert np.array_equal(read_voxels(mask), expected.mask)
    assert np.array_equal(read_voxels(objects), expected.objects)
    assert sorted(tmp_path.iterdir()) == [mask, objects]


def test_resume_rejects_changed_job_but_accepts_changed_memory(sample_files, sample_mask, tmp_path):
    mask, stack = tmp_path / "mask.tif", sample_files / "stack.tif"
    process = run_command(
        build_arguments(sample_files, mask), rename_index=8, signal_number=signal.SIGINT
    )
    assert process.returncode == 130
    assert "Traceback" not in process.stderr
    model = mitoshot.Model.load(sample_files / "model.mitoshot")
    other = mitoshot.Model(replace(model.manifest, scale=3.0), model.files)
    with pytest.raises(OutputError, match="other model"):
        mitoshot.segment(stack, other, mask)
    with pytest.raises(OutputError, match="other images"):
        mitoshot.segment(sample_files / "slices", model, mask)
    with pytest.raises(OutputError, match="other settings"):
        mitoshot.segment(stack, model, mask, segmenting=Segmenting(clean_up=False))
    mitoshot.segment(stack, model, mask, compute=Compute(threads=1, memory="400MB"))
    assert np.array_equal(read_voxels(mask), sample_mask)


def test_full_disk_is_reported_and_job_resumes(sample_files, sample_mask, tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    arguments = build_arguments(sample_files, tmp_path / "mask.tif")
    run_command(arguments, rename_index=8)
    process = run_command(arguments, preexec_fn=limit_file_size)
    assert process.returncode == 1
    assert "mask.tif: File too large" in process.stderr
    assert not (tmp_path / "mask.tif").exists()
    assert "Resuming" in run_command(arguments).stderr
    assert np.array_equal(read_voxels(tmp_path / "mask.tif"), sample_mask)


def test_resumed_run_does_not_retrain(sample_files, tmp_path, brief_training):
    def interrupt_cleanup(title, done, total):
        if title == "Cleaning up":
            raise KeyboardInterrupt

    job = (sample_files / "slices", sample_files / "labels", tmp_path)
    training = mitoshot.Training(effort="low")
    with pytest.raises(KeyboardInterrupt), mitoshot.reporting(interrupt_cleanup):
        mitoshot.run(*job, training=training)
    assert all(path.suffix == ".partial" for path in tmp_path.iterdir())
    titles = set()
    with mitoshot.reporting(lambda title, *_: titles.add(title.split(",")[0])):
        result = mitoshot.run(*job, training=training)
    assert "Cleaning up" in titles
    assert "Training" not in titles
    assert sorted(tmp_path.iterdir()) == sorted(result.paths)
