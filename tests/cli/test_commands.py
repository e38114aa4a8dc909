import json
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from mitoshot import ImageOptions, PaperSettings, Segmenting, Training
from mitoshot.api.command_line import command_line
from mitoshot.cli import _COMMANDS, app
from tests.helpers import cli


@pytest.mark.parametrize("command", _COMMANDS)
def test_every_command_has_help(capsys, command):
    status, out, _ = cli(capsys, command, "--help")
    assert not status
    assert f"Usage: mitoshot {command}" in out


def test_train_logs_its_inputs(capsys, sample_files, tmp_path, brief_training):
    model = tmp_path / "new" / "m.mitoshot"
    status, out, err = cli(
        capsys, "train", sample_files / "slices", "--labels", sample_files / "labels", "-o", model
    )
    assert (status, out) == (0, f"{model}\n")
    for phrase in ("stack of 12 slices", "slice0, slice11", "objects, typically", "working scale"):
        assert phrase in err
    assert json.loads(cli(capsys, "info", model, "--json")[1])["method"] == "finetune"


def test_segment_then_evaluate(capsys, sample_files, sample_mask, tmp_path):
    mask, model = tmp_path / "mask.tif", sample_files / "model.mitoshot"
    arguments = ["segment", sample_files / "slices", "--model", model, "-o", mask]
    assert "blocks" in cli(capsys, *arguments, "--dry-run")[1]
    assert not list(tmp_path.iterdir())
    assert cli(capsys, *arguments, "--probability", tmp_path / "p.tif")[0] == 0
    assert np.array_equal(tifffile.imread(mask), sample_mask)
    assert len(np.unique(tifffile.imread(tmp_path / "p.tif"))) > 100
    scores = json.loads(
        cli(capsys, "evaluate", mask, "--truth", sample_files / "truth", "--json")[1]
    )
    assert scores["iou"] > 0.8
    assert len(scores["scored"]) == 10
    assert json.loads(cli(capsys, "info", mask, "--json")[1])["shape"] == [12, 384, 400]
    assert "--overwrite" in cli(capsys, *arguments)[2]


def test_trailing_slash_names_a_directory(capsys, sample_files, tmp_path):
    arguments = ["segment", sample_files / "slices", "--model", sample_files / "model.mitoshot"]
    assert "must end in" in cli(capsys, *arguments, "-o", tmp_path / "masks.v2")[2]
    assert cli(capsys, *arguments, "-o", f"{tmp_path}/masks.v2/")[0] == 0
    assert json.loads(cli(capsys, "info", tmp_path / "masks.v2", "--json")[1])["shape"][0] == 12


def test_commands_take_a_result_directory(capsys, sample_files, tmp_path):
    arguments = [sample_files / "stack.tif", "--model", sample_files / "model.mitoshot"]
    assert cli(capsys, "run", *arguments, "-o", tmp_path, "--precision", "float32")[0] == 0
    assert "--precision float32" in (tmp_path / "report.html").read_text(encoding="utf-8")
    description = json.loads(cli(capsys, "info", tmp_path, "--json")[1])
    assert (description["kind"], description["shape"]) == ("mask", [12, 384, 400])
    assert description["settings"]["precision"] == "float32"
    assert "changed_files" in cli(capsys, "info", tmp_path)[1]
    assert cli(capsys, "measure", tmp_path, "-o", tmp_path / "table.csv")[0] == 0
    assert (tmp_path / "table.csv").read_bytes() == (tmp_path / "objects.csv").read_bytes()
    output = cli(capsys, "evaluate", tmp_path, "--truth", sample_files / "truth", "--json")[1]
    assert json.loads(output)["trained"] == ["0", "11"]
    assert "report.html" in cli(capsys, "report", tmp_path)[1]
    status, _, err = cli(capsys, "segment", tmp_path, *arguments[1:], "-o", tmp_path / "m.tif")
    assert status == 1
    assert "objects.tif" in err


def test_run_refuses_output_among_input_images(capsys, sample_files, tmp_path):
    slices = shutil.copytree(sample_files / "slices", tmp_path / "slices")
    arguments = [slices, "--separate", "--model", sample_files / "model.mitoshot", "-o", slices]
    assert "overlay.png would be taken for one" in cli(capsys, "run", *arguments)[2]


def test_cpu_segmentation_avoids_slow_imports(sample_files, tmp_path):
    arguments = [sample_files / "stack.tif", "--model", sample_files / "model.mitoshot"]
    program = "import sys, mitoshot.cli; mitoshot.cli.main(sys.argv[1:]); print(*sys.modules)"
    line = [sys.executable, "-c", program, "segment", *arguments, "-o", tmp_path / "m.tif"]
    process = subprocess.run([*line, "--device", "cpu"], capture_output=True, text=True, check=True)
    loaded = set(process.stdout.split())
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "xgboost", "scipy", "numba", "matplotlib", "zarr", "qtpy"}
    assert not loaded & {"natsort", "rich"}


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        ("other.png", np.eye(384, 400), "other"),
        ("slice0.png", np.eye(100), "100"),
        ("slice0.png", np.zeros((384, 400)), "no object"),
    ],
)
def test_bad_labels_stop_before_any_work(capsys, sample_files, tmp_path, name, mask, message):
    (tmp_path / "labels").mkdir()
    Image.fromarray(mask > 0).save(tmp_path / "labels" / name)
    arguments = [sample_files / "slices", "--labels", tmp_path / "labels", "-o", tmp_path / "out"]
    status, out, err = cli(capsys, "run", *arguments)
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_truncated_slice_stops_before_training(capsys, sample_files, tmp_path):
    slices = shutil.copytree(sample_files / "slices", tmp_path / "slices")
    (slices / "slice7.tif").write_bytes((slices / "slice7.tif").read_bytes()[:9000])
    arguments = [slices, "--labels", sample_files / "labels", "-o", tmp_path / "out"]
    status, _, err = cli(capsys, "run", *arguments)
    assert status == 1
    assert "slice7.tif" in err
    assert "Learning" not in err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("missing", ["images", "model"])
def test_a_missing_file_is_named(capsys, sample_files, tmp_path, missing):
    paths = {"images": sample_files / "stack.tif", "model": sample_files / "model.mitoshot"}
    paths[missing] = tmp_path / "[bold]gone"
    status, _, err = cli(
        capsys, "segment", paths["images"], "--model", paths["model"], "-o", tmp_path / "m.tif"
    )
    assert status == 1
    assert "[bold]gone" in err


@pytest.mark.skipif(sys.platform == "win32", reason="parses POSIX quoting")
def test_the_recorded_command_parses_back():
    training = Training(method="paper", seed=4, validate=True, paper=PaperSettings(patch_size=64))
    groups = (
        training,
        Segmenting(clean_up=False),
        ImageOptions(stack=False, voxel_size=(None, 4, 4)),
    )
    line = command_line("run", "-my $(stack).tif", {"--labels": "a b", "-o": "out"}, *groups)
    parsed = app.parse_args(shlex.split(line)[1:])[1].arguments
    assert parsed["images"].name == "-my $(stack).tif"
    assert parsed["training"] == training
    assert parsed["segmenting"].clean_up is False
    assert (parsed["reading"].stack, parsed["reading"].voxel_size) == (False, ",4,4")
