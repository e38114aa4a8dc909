"""Projects store labels in a form that `train` reads. These tests need no window."""

import re
import shlex
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import mitoshot
from mitoshot.cli import main
from mitoshot.io.labels.reading import read_labels
from mitoshot.napari import project as project_module
from mitoshot.napari.edits import fill_outlines, merge_prediction
from mitoshot.napari.jobs import JobFactory
from mitoshot.napari.project import Project
from mitoshot.napari.stacks import SparseLabelStack


def open_project(images, directory=None, **reading):
    return closing(Project(images, mitoshot.ImageOptions(**reading), directory))


def read_saved_labels(project):
    """The saved labels, read with no options."""
    directory = project.get_annotation("mitochondria").directory
    return {labels.slice_index: labels for labels in read_labels(directory, project.dataset)}


@pytest.fixture(params=["file", "slices from 1", "separate"])
def any_images(request, stack, images):
    if request.param == "file":
        return images, None
    directory, separate = images.with_name("my $lices [1]"), request.param == "separate"
    directory.mkdir()
    for z, plane in enumerate(stack.image):
        tifffile.imwrite(directory / f"{z + 1:02}.tif", plane[: 320 - 10 * z * separate])
    return directory, not separate


def test_train_reads_only_finished_outlines(any_images):
    path, is_stack = any_images
    with open_project(path, stack=is_stack) as project:
        annotation = project.get_annotation("mitochondria")
        annotation.stack[3, 10:40, 10:40], annotation.stack[3, 10:40, 40:70] = 1, 2
        annotation.stack[4, 5:7, 5:7] = 1
        annotation.set_finished(3, True)
        annotation.set_finished(5, True)
        labels = read_saved_labels(project)
        assert list(labels) == [3, 5]
        np.testing.assert_array_equal(labels[3].ids, annotation.get_mask(3))
        assert labels[5].label_mask.all()
        assert not labels[5].ids.any()
    with open_project(path, stack=is_stack) as project:
        annotation = project.get_annotation("mitochondria")
        assert annotation.labelled_indices == {3, 5}
        assert [annotation.get_mask(index).sum() for index in (3, 4, 5)] == [2700, 4, 0]


def test_scribble_mode_preserves_outlines(images):
    with open_project(images) as project:
        project.get_annotation("mitochondria").stack[2, :30, :30] = 7
        project.set_scribbled("mitochondria", True)
        stack = project.get_annotation("mitochondria").stack
        stack[3, 10:12, :50], stack[3, 200:203, :300] = 1, 2
    with open_project(images) as project:
        (labels,) = read_saved_labels(project).values()
        assert (labels.slice_index, labels.scribbled) == (3, True)
        assert (labels.ids.sum(), labels.label_mask.sum()) == (100, 1000)
        project.set_scribbled("mitochondria", False)
        assert project.get_annotation("mitochondria").get_mask(2).sum() == 7 * 900


@pytest.mark.parametrize("annotation_mode", ["outlines", "scribbles", "both"])
def test_cli_training_matches_panel_training(images, stack, brief_training, annotation_mode):
    with open_project(images) as project:
        if annotation_mode != "scribbles":
            annotation = project.get_annotation("mitochondria")
            # Two ids could be scribbles, and the numbers 2, 3 and 5 could count from 1.
            ids = stack.mitochondria[3]
            annotation.stack[3, :, :] = np.where(ids, ids % 2 + 1, 0)
            annotation.stack[2, :9, :9] = 1
            annotation.set_finished(3, True)
            annotation.set_finished(5, True)
        if annotation_mode != "outlines":
            project.set_scribbled("mitochondria", True)
            scribbles = np.where(stack.mitochondria[2, ::8], 1, 2)
            project.get_annotation("mitochondria").stack[2, ::8, :] = scribbles
        project.set_scribbled("mitochondria", annotation_mode == "scribbles")
        jobs, directory = JobFactory(project), project.get_annotation("mitochondria").directory
        job = jobs.create_training_job(mitoshot.Training(effort="low"), update=False)
        jobs.save_models(job, job())
    path = images.with_name("cli.mitoshot")
    main(["train", str(images), "--labels", str(directory), "-o", str(path), "--effort", "low"])
    cli_model = mitoshot.Model.load(path)
    names = [trained.name for trained in cli_model.manifest.trained_on]
    assert names == (["2"] if annotation_mode == "scribbles" else ["3", "5"])
    assert cli_model.files == jobs.models["mitochondria"].files


def test_labels_inside_cells_require_within(images):
    with open_project(images) as project:
        for structure, side in (("mitochondria", 20), ("cell", 90)):
            project.get_annotation(structure).stack[3, :side, :side] = 1
            project.get_annotation(structure).set_finished(3, True)
        assert project.has_unsaved_changes
        project.save()
        with pytest.raises(mitoshot.LabelError, match="--within"):
            read_saved_labels(project)
        arguments = shlex.split(JobFactory(project).format_train_command(mitoshot.Training()))
        assert (
            Path(arguments[arguments.index("--within") + 1]) == project.directory / "cell.mitoshot"
        )
        project.get_annotation("cell").set_finished(3, False)
        project.save()
        assert read_saved_labels(project)[3].label_mask.all()


def test_imported_models_persist_after_reopening(images, sample_model):
    paths = [images.with_name(f"{name}.mitoshot") for name in ("cell", "nucleus", "mitochondria")]
    for path in paths:
        manifest = replace(sample_model.manifest, structure=path.stem)
        mitoshot.Model(manifest, sample_model.files).save(path)
    with open_project(images) as project:
        jobs = JobFactory(project)
        jobs.import_settings(
            paths[2], mitoshot.Segmenting(within=paths[0], exclude=paths[1], cell="central")
        )
        arguments = shlex.split(jobs.format_run_command())
        actual_paths = [
            arguments[arguments.index(option) + 1]
            for option in ("--within", "--exclude", "--model")
        ]
        assert list(map(Path, actual_paths)) == paths
        project.get_annotation("mitochondria").stack[3, :9, :9] = 1
    with open_project(images) as project:
        assert JobFactory(project).active_structures == ["nucleus", "cell"]
        assert project.in_cells
        assert "--cell central" in JobFactory(project).format_train_command(mitoshot.Training())


def test_only_unfinished_result_directory_is_reused(images):
    with open_project(images) as project:
        for name in ("result_9/notes", "result_10/notes", "result_11/mask.tif.partial"):
            (project.directory / name).mkdir(parents=True)
        assert str(project.directory / "result_11") in JobFactory(project).format_run_command()


@pytest.mark.parametrize("is_stored_absolute", [False, True])
def test_imported_path_moves_with_project(images, tmp_path_factory, is_stored_absolute):
    (path := images.with_name("cell.mitoshot")).touch()
    with open_project(images) as project:
        project.get_annotation("mitochondria").stack[3, :9, :9] = 1
        if is_stored_absolute:
            project.update_state(borrowed={"cell": str(path)})
        else:
            project.set_imported_path("cell", path)
    with open_project(images):
        pass
    moved = images.parent.move(tmp_path_factory.mktemp("moved") / "data").resolve()
    with open_project(moved / images.name) as project:
        assert project.imported_paths == {"cell": moved / path.name}


def test_erased_slice_is_unlabelled(images):
    with open_project(images) as project:
        annotation = project.get_annotation("cell")
        annotation.stack[1, :9, :9] = 1
        annotation.set_finished(1, True)
        annotation.stack[1, :, :] = 0
    with open_project(images) as project:
        assert not project.get_annotation("cell").labelled_indices


def test_different_stack_with_same_name_gets_new_directory(images, stack):
    def paint(value):
        with open_project(images) as project:
            before = project.get_annotation("mitochondria").get_mask(2).max()
            project.get_annotation("mitochondria").stack[2, :9, :9] = value
            return before, project.directory

    _, first = paint(1)
    tifffile.imwrite(images, stack.image[::-1])
    assert paint(2) == (0, first.with_name(f"{first.name}_2"))
    with pytest.raises(mitoshot.OutputError, match="other images"):
        open_project(images, first)
    tifffile.imwrite(images, stack.image)
    assert paint(3) == (1, first)


def test_project_is_locked_and_removed_if_empty(images):
    with open_project(images), pytest.raises(mitoshot.OutputError, match="another window"):
        open_project(images)
    assert list(images.parent.iterdir()) == [images]


def test_read_only_location_falls_back_to_home_directory(images, monkeypatch):
    home, create_directory = images.parent / "home", project_module._create_unique_directory
    home.mkdir()

    def create_only_in_home(directory):
        if directory.parent != home:
            raise PermissionError
        return create_directory(directory)

    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.setattr(project_module, "_create_unique_directory", create_only_in_home)
    with open_project(images) as project:
        project.get_annotation("nucleus").stack[0, :2, :2] = 1
    monkeypatch.setattr(project_module, "_create_unique_directory", create_directory)
    with open_project(images) as project:
        assert project.directory.parent == home
        assert project.get_annotation("nucleus").get_mask(0).sum() == 4


def test_voxel_size_persists(images):
    with open_project(images, voxel_size="50,5,5") as project:
        project.get_annotation("nucleus").stack[0, :2, :2] = 1
    with open_project(images) as project:
        assert project.dataset.volumes[0].voxel_size == (50, 5, 5)


def test_corrupt_mask_is_reported_and_preserved(images):
    with open_project(images) as project:
        project.get_annotation("nucleus").stack[0, :2, :2] = 1
    (path,) = project.directory.rglob("*.tif")
    path.write_bytes(b"rubbish")
    with pytest.raises(mitoshot.InputError, match=r"0000\.tif"):
        open_project(images)
    assert path.read_bytes() == b"rubbish"


def test_merge_prediction_preserves_painted_pixels():
    mask, objects = np.array([[1, 0, 0, 0, 0, 2]], np.uint16), np.array([[5, 5, 0, 1, 1, 0]])
    assert merge_prediction(mask, objects, scribbled=False).tolist() == [[1, 0, 0, 3, 3, 2]]
    assert merge_prediction(mask, objects, scribbled=True).tolist() == [[1, 1, 2, 1, 1, 2]]


@pytest.mark.parametrize(("radius", "brush_size"), [(40, 10), (12, 10), (7, 10), (3, 2)])
def test_outline_of_any_size_is_filled(radius, brush_size):
    distance = np.hypot(*(np.indices((101, 101)) - 50))
    expected = np.uint16(3) * (distance <= radius + brush_size / 2)
    outline = expected * (distance >= radius - brush_size / 2)
    assert outline[50, 50] == 0
    np.testing.assert_array_equal(fill_outlines(outline), expected)


def test_thin_diagonal_outline_is_filled():
    distance = np.abs(np.indices((21, 21)) - 10).sum(axis=0)
    np.testing.assert_array_equal(fill_outlines(np.uint16(distance == 8)), distance <= 8)


def test_filling_preserves_nested_ids_and_open_outlines():
    expected = np.zeros((40, 80), np.uint16)
    expected[5:35, 5:35], expected[15:25, 15:25], expected[5:35, 45:75] = 1, 2, 3
    expected[8:32, 48:] = 0
    mask = expected.copy()
    mask[8:14, 8:32] = mask[17:23, 17:23] = 0
    np.testing.assert_array_equal(fill_outlines(mask), expected)


spans = st.tuples(st.integers(0, 3), st.integers(1, 2)).map(lambda s: slice(s[0], sum(s)))
axis = spans | st.integers(0, 4)
points = st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=5, unique=True)
keys = st.tuples(axis, axis, axis) | points.map(lambda coordinates: tuple(np.array(coordinates).T))


@given(st.lists(keys, max_size=5))
def test_sparse_stack_indexing_matches_numpy(keys):
    changed = set()
    stack, array = SparseLabelStack((5, 5, 5), changed.add), np.zeros((5, 5, 5), np.uint16)
    for key in keys:
        values = array[key] + 1 + np.arange(array[key].size).reshape(array[key].shape)
        stack[key] = array[key] = values
        np.testing.assert_array_equal(stack[key], array[key], strict=True)
    np.testing.assert_array_equal(stack, array)
    assert changed == set(np.nonzero(array)[0])


def test_library_and_cli_do_not_import_qt():
    code = (
        "import sys, mitoshot.cli.view, mitoshot.napari\n"
        "[getattr(mitoshot, name) for name in mitoshot.__all__]\n"
        "assert not {'qtpy', 'PySide6', 'PyQt6', 'napari'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_plugin_uses_only_documented_names():
    """The import contract cannot see `mitoshot.core` reached as an attribute."""
    source = "".join(
        path.read_text("utf-8") for path in Path(project_module.__file__).parent.glob("*.py")
    )
    used = set(re.findall(r"(?<![\w.])mitoshot\.(\w+)", source)) - {"napari"}
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8")
    assert "train" in used
    assert used <= set(mitoshot.__all__) & set(re.findall(r"`(\w+)", manual))


def test_view_reports_missing_requirements(images, monkeypatch, capsys):
    def get_error_message(path):
        with pytest.raises(SystemExit, match="1"):
            main(["view", str(path)])
        return capsys.readouterr().err

    assert "no such file" in get_error_message(images.with_name("other.tif"))
    monkeypatch.setattr("mitoshot.cli.view.find_spec", lambda _: None)
    assert "mitoshot[napari]" in get_error_message(images)
    monkeypatch.setattr("mitoshot.cli.view.find_spec", lambda _: True)
    monkeypatch.setattr("mitoshot.cli.view.has_display", lambda: False)
    assert "needs a display" in get_error_message(images)
