"""The panel in a real napari window. One model is trained, with the panel, for all the tests."""

import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import mitoshot
from benchmarks.common import compute_pooled_iou
from mitoshot.cli import main

READING = mitoshot.ImageOptions(voxel_size="20,10,10")


@pytest.fixture(scope="module")
def trained_directory(window, stack, tmp_path_factory):
    directory, panel = tmp_path_factory.mktemp("trained"), window.panel
    tifffile.imwrite(directory / "stack.tif", stack.image)
    window.open(directory / "stack.tif", reading=READING)
    for slice_index in (0, 7):
        window.paint_objects(slice_index, stack.mitochondria[slice_index])
        window.click_button(panel.finished)
    window.select_item(panel.effort, "Quick")
    window.click_button(panel.train)
    assert "trained" in window.message
    panel.close_images()
    return directory


@pytest.fixture
def trained_driver(trained_directory, driver, tmp_path):
    """The driver, with a copy of the trained project open."""
    shutil.copytree(trained_directory, tmp_path / "copy")
    driver.open(tmp_path / "copy" / "stack.tif")
    return driver


def test_mouse_painting_on_suggested_slice(driver, images):
    panel = driver.panel
    driver.open(images, reading=READING)
    assert driver.viewer.layers["stack.tif"].scale.tolist() == [20, 10, 10]
    driver.click_button(panel.suggest)
    slice_index, annotation = driver.session.layers.current_index, driver.session.annotation
    assert f"Slice {slice_index}: suggested" in driver.list_items

    driver.click_button(panel.brush)
    driver.drag((50, 50), (50, 110), (110, 110), (110, 50), (50, 50))
    driver.drag((200, 50), (200, 66), (216, 66), (216, 50), (200, 50))
    assert annotation.get_mask(slice_index)[208, 58] == 0
    driver.click_button(panel.new_object)
    driver.drag((200, 200), (200, 220))
    driver.click_button(panel.pick)
    driver.drag((50, 80))
    driver.drag((250, 100), (250, 120))
    driver.click_button(panel.erase)
    driver.drag((250, 120))
    driver.wait_until_saved()
    assert f"Slice {slice_index}: unfinished, not trained on" in driver.list_items
    driver.click_button(panel.train)
    assert "No slice is labelled" in driver.message

    driver.click_button(panel.finished)
    assert driver.layer.mode == "erase"
    assert "second slice" in driver.message
    driver.wait_until_saved()
    mask = tifffile.imread(annotation.directory / f"{slice_index:04}.tif")
    assert mask[[80, 200, 250, 250, 20], [80, 210, 100, 120, 20]].tolist() == [1, 2, 1, 0, 0]
    assert mask[208, 58] == 1
    assert driver.viewer.canvas.overlays.text.text.endswith(": labelled")
    driver.layer.undo()
    driver.wait_until_saved()
    assert tifffile.imread(annotation.directory / f"{slice_index:04}.tif")[80, 80] == 0


def test_preview_accept_and_update(trained_driver, stack):
    driver, panel = trained_driver, trained_driver.panel
    assert driver.list_items == ["Slice 0: labelled", "Slice 7: labelled"]
    assert compute_pooled_iou([driver.get_prediction(4)], [stack.mitochondria[4] > 0]) > 0.7

    driver.click_button(panel.brush)
    driver.layer.paint((4, 3, 3), 9)
    annotation = driver.session.annotation
    painted_mask = annotation.get_mask(4)
    driver.click_button(panel.accept)
    assert "Slice 4: labelled" in driver.list_items
    assert compute_pooled_iou([annotation.get_mask(4)], [stack.mitochondria[4] > 0]) > 0.7
    assert (annotation.get_mask(4)[painted_mask > 0] == 9).all()
    driver.layer.undo()
    driver.wait_until_saved()
    np.testing.assert_array_equal(annotation.get_mask(4), painted_mask)
    assert "Slice 4: unfinished, not trained on" in driver.list_items

    driver.click_button(panel.accept)
    before = driver.session.jobs.models["mitochondria"]
    driver.click_button(panel.update_model)
    after = mitoshot.Model.load(driver.session.jobs.get_model_path("mitochondria"))
    assert after.manifest.recipe["from"] == before.digest
    assert {trained.name for trained in after.manifest.trained_on} == {"0", "4", "7"}


def test_cancel_preserves_model_and_concurrent_edits(trained_driver):
    driver, panel = trained_driver, trained_driver.panel
    path = driver.session.jobs.get_model_path("mitochondria")
    before = path.read_bytes()
    panel.train.click()
    driver.wait_until(lambda: driver.message.startswith("Training") and panel.progress.value() > 0)
    driver.layer.paint((3, 50, 50), 1)
    driver.wait_until_saved()
    driver.click_button(panel.cancel)
    assert driver.message == "Cancelled."
    assert path.read_bytes() == before
    assert panel.train.isEnabled()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGSEGV", "SIGKILL"])
def test_window_survives_death_of_training(trained_driver, patch_child, signal_name):
    driver, panel = trained_driver, trained_driver.panel
    path = driver.session.jobs.get_model_path("mitochondria")
    before = path.read_bytes()
    patch_child(
        "import mitoshot, signal\n"
        f"mitoshot.train = lambda *_, **__: signal.raise_signal(signal.{signal_name})"
    )
    driver.click_button(panel.train)
    assert signal_name in driver.message
    assert path.read_bytes() == before
    assert panel.train.isEnabled()
    assert driver.get_prediction(4).any()


def test_result_table_report_and_command(trained_driver, stack, monkeypatch):
    driver, panel, opened_urls = trained_driver, trained_driver.panel, []
    driver.click_button(panel.run)
    result, layers = driver.session.result, driver.session.layers
    ids = np.asarray(layers.objects.data)
    assert compute_pooled_iou(ids[1:7], stack.mitochondria[1:7] > 0) > 0.7
    assert sorted(result.table["id"]) == np.unique(ids)[1:].tolist()

    table, volumes = layers.table, np.bincount(ids.ravel())
    table.sortByColumn(1, table.horizontalHeader().sortIndicatorOrder().DescendingOrder)
    table.selectRow(0)
    largest = volumes[1:].argmax() + 1
    assert layers.objects.selected_label == largest
    centroid = np.argwhere(ids == largest).mean(axis=0)
    assert layers.current_index == round(centroid[0])
    np.testing.assert_allclose(driver.viewer.scene.camera.center[-2:], centroid[1:] * 10, atol=0.1)

    driver.viewer.reset_view()
    plane = ids[layers.current_index]
    other_id = np.bincount(plane[(plane > 0) & (plane != largest)]).argmax()
    driver.drag(np.argwhere(plane == other_id).mean(axis=0))
    assert table.selectionModel().selectedRows()[0].data() == str(other_id)

    monkeypatch.setattr(
        "qtpy.QtGui.QDesktopServices.openUrl", lambda url: not opened_urls.append(url)
    )
    driver.click_button(panel.report)
    assert Path(opened_urls[0].toLocalFile()) == result.source.directory / "report.html"

    arguments = shlex.split(driver.copy_command(panel.copy_run))
    main(arguments[1:])
    cli_directory = Path(arguments[arguments.index("-o") + 1])
    assert cli_directory != result.source.directory
    np.testing.assert_array_equal(tifffile.imread(cli_directory / "objects.tif"), ids)

    driver.open(cli_directory)
    np.testing.assert_array_equal(driver.session.layers.image.data, stack.image)
    np.testing.assert_array_equal(driver.session.layers.objects.data, ids)
    images = driver.session.project.images
    panel.close_images()
    images.unlink()
    driver.open(cli_directory)
    assert "Open the images first" in driver.message


def test_cli_result_model_can_be_updated(trained_directory, driver, images, brief_child_training):
    (model,) = trained_directory.rglob("*.mitoshot")
    output_directory, panel = images.with_name("out"), driver.panel
    first = mitoshot.run(images, None, output_directory, model=model, reading=READING).model
    driver.open(output_directory)
    assert "Its model is loaded" in driver.message
    assert str(output_directory / "model.mitoshot") in shlex.split(
        driver.copy_command(panel.copy_run)
    )
    driver.go_to_slice(4)
    driver.click_button(panel.accept)
    driver.click_button(panel.update_model)
    path = driver.session.jobs.get_model_path("mitochondria")
    assert mitoshot.Model.load(path).manifest.recipe["from"] == first.digest
    assert str(path) in shlex.split(driver.copy_command(panel.copy_run))
    assert mitoshot.Model.load(output_directory / "model.mitoshot").digest == first.digest


@pytest.mark.parametrize("are_images_moved", [False, True])
def test_reopened_result_keeps_cell_and_voxel_size(
    trained_directory, driver, stack, tmp_path, monkeypatch, brief_child_training, are_images_moved
):
    images, cells = tmp_path / "images", tmp_path / "cells"
    cell_ids = np.ones((320, 320), np.uint8)
    cell_ids[:, 200:] = 2
    for z in (2, 5):
        for directory, pixels in ((images, stack.image[z]), (cells, cell_ids)):
            directory.mkdir(exist_ok=True)
            tifffile.imwrite(directory / f"{z}.tif", pixels)
    (model,) = trained_directory.rglob("*.mitoshot")
    expected = mitoshot.run(
        images,
        None,
        tmp_path / "out",
        model=model,
        segmenting=mitoshot.Segmenting(within=cells, cell="central"),
        reading=mitoshot.ImageOptions(stack=False, voxel_size=(10, 10)),
    ).measurements.objects
    if are_images_moved:
        driver.open(images.rename(tmp_path / "moved"), reading=mitoshot.ImageOptions(stack=False))
        monkeypatch.setattr(
            "qtpy.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: str(tmp_path / "out")
        )
        driver.click_button(driver.panel.open_result)
    else:
        driver.open(tmp_path / "out")
    assert "--cell central" in driver.message

    driver.click_button(driver.panel.run)
    result = driver.session.result
    assert result.source.directory.name == "result_1", driver.message
    np.testing.assert_allclose(
        result.table["area_um2"], expected["area_um2"], 1e-5, equal_nan=False
    )
    assert result.table["centroid_x_px"].max() < 200
    if not are_images_moved:
        driver.click_button(driver.panel.accept)
        driver.click_button(driver.panel.update_model)
        assert "is updated" in driver.message


def test_project_stores_no_absolute_path(trained_driver, tmp_path):
    trained_driver.click_button(trained_driver.panel.run)
    paths = [path for path in trained_driver.session.project.directory.rglob("*") if path.is_file()]
    assert "report.html" in {path.name for path in paths}
    assert not [path.name for path in paths if tmp_path.name.encode() in path.read_bytes()]


def test_separate_images_of_different_sizes(trained_directory, driver, stack, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    tifffile.imwrite(directory / "=a.tif", stack.image[2, :260])
    tifffile.imwrite(directory / "b.tif", stack.image[5, :, :280])
    (model,) = trained_directory.rglob("*.mitoshot")
    reading = mitoshot.ImageOptions(stack=False)
    mitoshot.run(directory, None, tmp_path / "out", model=model, reading=reading)
    driver.open(tmp_path / "out")
    layers, table = driver.session.layers, driver.session.result.table
    assert layers.image.data.shape == (2, 320, 320)
    assert "Sizes are in pixels" in driver.message
    rows = layers.table.model()
    assert 2 < rows.columnCount() < len(table.columns)
    assert all(rows.index(0, column).data() for column in range(rows.columnCount()))
    layers.table.selectRow(int(table["image"].eq("b").argmax()))
    assert layers.current_index == 1
    layers.table.selectRow(int(table["image"].ne("b").argmax()))
    assert layers.current_index == 0


STUB_TRAIN = """
import mitoshot
from mitoshot.io.labels.reading import read_labels

def train(images, labels, *, training, labelling, **_):
    first, *_ = read_labels(labels, images, labelling, structure=training.structure)
    with open({log_path!r}, "a") as file:
        print(training.structure, first.slice_index, first.scribbled, file=file)
    return mitoshot.Model.load({model_path!r})

mitoshot.train = train
"""


def test_nucleus_scribbles_train_exclusion_model(trained_driver, patch_child, tmp_path):
    """The stub always returns the mitochondria model, which as a nucleus excludes every object."""
    driver, panel, log_path = trained_driver, trained_driver.panel, tmp_path / "calls.txt"
    model_path = driver.session.jobs.get_model_path("mitochondria")
    patch_child(STUB_TRAIN.format(log_path=str(log_path), model_path=str(model_path)))
    assert driver.get_prediction(3).any()
    driver.select_item(panel.structure, "nucleus")
    driver.select_item(panel.annotation_mode, "scribbles")
    driver.click_button(panel.brush)
    driver.drag((150, 150), (150, 170))
    driver.click_button(panel.train)
    assert "both the Object and the Background" in driver.message
    driver.click_button(panel.background)
    driver.drag((40, 40), (40, 250))
    driver.click_button(panel.train)
    driver.click_button(panel.train)
    assert log_path.read_text().splitlines() == ["nucleus 3 True", *["mitochondria 0 False"] * 2]
    driver.select_item(panel.structure, "mitochondria")
    assert not driver.get_prediction(3).any()
    assert "--exclude" in driver.copy_command(panel.copy_run)


def test_errors_are_shown_and_failed_save_is_retried(driver, images, monkeypatch):
    corrupt_path = images.with_name("<b>bad.tif")
    corrupt_path.write_bytes(b"rubbish")
    driver.open(corrupt_path)
    assert corrupt_path.name in driver.message
    assert not driver.panel.train.isEnabled()

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    driver.open(images)
    with monkeypatch.context() as patch:
        patch.setattr(mitoshot, "write_whole", raise_disk_full)
        driver.layer.paint((2, 50, 50), 1)
        driver.wait_until(lambda: "NOT saved" in driver.message)
        driver.open(corrupt_path)
        assert driver.session.project.images == images.resolve()
    driver.wait_until_saved()
    driver.open(images)
    assert driver.session.annotation.get_mask(2)[50, 50] == 1


def test_dropped_file_is_imported_and_options_apply(driver, images):
    driver.viewer.open(images)
    driver.click_button(driver.panel.import_layer)
    assert [layer.name for layer in driver.viewer.layers][:2] == ["stack.tif", "prediction"]
    assert not driver.panel.import_layer.isVisible()
    driver.click_button(driver.panel.options_toggle)
    driver.panel.reading.fields["voxel_size"].setText("50,5,5")
    driver.click_button(driver.panel.reading.reopen)
    assert driver.session.layers.image.scale.tolist() == [50, 5, 5]


def test_large_stack_is_not_read_for_3d_view(driver, tmp_path, monkeypatch):
    import zarr

    shape = (800, 600, 600)
    zarr.create_array(tmp_path / "large.zarr", shape=shape, chunks=(1, 600, 600), dtype="u1")
    calls, read_slice = [], mitoshot.read_slice
    monkeypatch.setattr(
        mitoshot, "read_slice", lambda dataset, z: calls.append(z) or read_slice(dataset, z)
    )
    driver.open(tmp_path / "large.zarr")
    driver.layer.paint((399, 5, 5), 1)
    dims = driver.viewer.dims
    for change_view in (lambda: setattr(dims, "ndisplay", 3), dims.roll):
        change_view()
        driver.wait_until(lambda: (dims.ndisplay, dims.order) == (2, (0, 1, 2)))
    assert "3D and side views are off" in driver.message
    assert {399} <= set(calls) <= {0, 399, 400}
    assert driver.layer.get_value((399, 5, 5)) == 1


def test_closing_panel_saves_and_removes_layers(driver, images):
    dock = driver.viewer.window.add_dock_widget(
        panel := type(driver.panel)(driver.viewer), name="second"
    )
    other_driver = type(driver)(driver.viewer, panel)
    other_driver.open(images)
    other_driver.layer.paint((2, 50, 50), 1)
    driver.viewer.window.remove_dock_widget(dock)
    assert not driver.viewer.layers
    driver.open(images)
    assert driver.session.annotation.get_mask(2)[50, 50] == 1


# Runs `mitoshot view` and repeatedly fills slice 3 with the next id.
PAINT_SCRIPT = """
import sys, napari
from qtpy.QtCore import QTimer
from mitoshot.cli import main

def paint():
    layers = napari.current_viewer().layers
    if "mitochondria labels" in layers:
        data = layers["mitochondria labels"].data
        data[3, :, :] = data[3, 0, 0] + 1
        print(data[3, 0, 0], flush=True)

def run(run=napari.run):
    timer = QTimer(interval=10, timeout=paint)
    timer.start()
    run()

napari.run = run
main(["view", sys.argv[1]])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_labels_are_restored_after_sigkill(driver, images):
    command = [sys.executable, "-c", PAINT_SCRIPT, images]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for _ in process.stdout:
            if any(images.parent.rglob("0003.tif")):
                break
        process.kill()
    assert process.returncode == -signal.SIGKILL
    driver.open(images)
    assert "restored" in driver.message
    (value,) = np.unique(driver.session.annotation.get_mask(3))
    assert value > 0
