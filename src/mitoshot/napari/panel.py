"""The plugin's panel: opens images, autosaves labels, and dispatches actions to the session."""

import atexit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QFileDialog

import mitoshot
from mitoshot import ImageOptions
from mitoshot.napari import messages
from mitoshot.napari.errors import TaskCancelledError, format_error
from mitoshot.napari.form import Form
from mitoshot.napari.jobs import JobFactory
from mitoshot.napari.loading import OpenRequest, load_project
from mitoshot.napari.result import LoadedResult
from mitoshot.napari.session import Session
from mitoshot.napari.tasks import TaskRunner

_AUTOSAVE_INTERVAL_MS = 500
_DEFAULT_OPTIONS = ImageOptions()


class Panel(Form):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.session: Session | None = None
        self.tasks = TaskRunner()
        self._last_request: OpenRequest | None = None
        self._save_failed = False
        self._connect_signals()
        self._autosave_timer = QTimer(self, interval=_AUTOSAVE_INTERVAL_MS)
        self._autosave_timer.timeout.connect(self._save_project)
        self._autosave_timer.start()
        self._refresh_widgets()

    def open(
        self,
        path: Path,
        *,
        reading: ImageOptions = _DEFAULT_OPTIONS,
        project: Path | None = None,
    ) -> None:
        """Open images or a result directory asynchronously, replacing the current session."""
        self._call_reporting_errors(
            partial(self._open_request, OpenRequest(path, reading, project))
        )

    def close_images(self) -> None:
        """Close the session. If its labels cannot be saved, raise and keep it open."""
        self.tasks.cancel_and_wait()
        if self.session is not None:
            self.session.close()
            atexit.unregister(self.session.project.close)
            self.session = None

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Hide:
            self._save_project()
        # napari closes a dock widget by removing its parent.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self._call_reporting_errors(self.close_images)
        return super().event(event)

    def _release_project(self) -> None:
        """Stop the task and unlock the project: in IPython, the process outlives the window."""
        self.tasks.cancel_and_wait()
        if self.session is not None:
            self.session.project.close()

    def _open_request(self, request: OpenRequest) -> None:
        self.close_images()
        self._last_request = request
        self.reading.set_options(request.reading)
        self.dataset_description.setText("")
        self._start_task("Opening", partial(load_project, request), self._start_session)

    def _start_session(self, loaded: tuple[JobFactory, LoadedResult | None]) -> None:
        jobs, result = loaded
        project = jobs.project
        atexit.register(project.close)
        self.structure.setCurrentIndex(0)
        self.preview.setChecked(True)
        self.session = Session(
            self.viewer, self, jobs, self.tasks, self._start_task, self._show_error
        )
        self.session.select_structure()
        self.reading.set_options(project.reading)
        self.options_toggle.setChecked(False)
        self.dataset_description.setText(messages.describe_dataset(project))
        self.save_location.setText(f"Saved as you paint, in {project.directory}")
        self.show_message(messages.format_opened_message(project))
        if self.session.listed_indices:
            self.session.layers.go_to_slice(self.session.listed_indices[0])
        if result is not None:
            self.session.resume_result(result)

    def _connect_signals(self) -> None:
        actions: dict[Any, Callable[[Session], object]] = {
            self.structure.activated: Session.select_structure,
            self.annotation_mode.activated: Session.select_annotation_mode,
            self.suggest.clicked: Session.suggest_slice,
            self.brush.clicked: lambda session: session.select_tool("paint"),
            self.polygon.clicked: lambda session: session.select_tool("polygon"),
            self.erase.clicked: lambda session: session.select_tool("erase"),
            self.pick.clicked: lambda session: session.select_tool("pick"),
            self.background.clicked: Session.select_background_brush,
            self.new_object.clicked: lambda session: session.layers.select_unused_id(
                session.annotation
            ),
            self.finished.clicked: Session.toggle_finished,
            self.slices.clicked: lambda session: session.layers.go_to_slice(
                session.listed_indices[self.slices.currentRow()]
            ),
            self.train.clicked: lambda session: session.train_models(update=False),
            self.preview.clicked: Session.sync_slice,
            self.accept.clicked: Session.accept_prediction,
            self.update_model.clicked: lambda session: session.train_models(update=True),
            self.run.clicked: Session.segment_all,
            self.open_result.clicked: self._choose_result,
            self.report.clicked: Session.open_report,
            self.copy_run.clicked: Session.copy_run_command,
            self.copy_train.clicked: Session.copy_train_command,
        }
        for signal, action in actions.items():
            signal.connect(lambda *_, action=action: self._dispatch_action(action))
        self.open_file.clicked.connect(self._choose_file)
        self.open_directory.clicked.connect(self._choose_directory)
        self.import_layer.clicked.connect(self._import_layer)
        self.reading.reopen.clicked.connect(self._reopen_images)
        self.cancel.clicked.connect(self.tasks.cancel)
        # Qt does not call a bound method of a destroyed widget.
        self.destroyed.connect(lambda: self._release_project())
        self.tasks.progress_changed.connect(self._show_progress)
        self.tasks.failed.connect(self._show_error)
        self.tasks.finished.connect(self._refresh_widgets)
        self.viewer.dims.events.point.connect(self._on_slice_changed)
        self.viewer.layers.selection.events.active.connect(self._on_active_layer_changed)

    def _choose_file(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a stack or an image")[0]:
            self.open(Path(name))

    def _choose_directory(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open slices, a Zarr or a result"):
            self.open(Path(name))

    def _choose_result(self, session: Session) -> None:
        project = session.project
        initial_directory = str(session.jobs.find_latest_result() or project.directory)
        title = "Open a result of these images"
        if name := QFileDialog.getExistingDirectory(self, title, initial_directory):
            request = OpenRequest(Path(name), project.reading, project.directory, project.images)
            # The project is reopened with the result's options, but only if the result is valid.
            self._start_task(
                "Opening the result",
                lambda: LoadedResult.load(mitoshot.open_result(name), project.dataset),
                lambda _: self._open_request(request),
            )

    def _find_external_image(self) -> Image | None:
        """Return the last image layer that napari read from a file, such as a dropped one."""
        images = (layer for layer in reversed(self.viewer.layers) if isinstance(layer, Image))
        return next((layer for layer in images if layer.source.path), None)

    def _import_layer(self) -> None:
        if (layer := self._find_external_image()) is not None:
            self.viewer.layers.remove(layer)
            self.open(Path(str(layer.source.path)))

    def _reopen_images(self) -> None:
        if self._last_request is not None:
            reading = self.reading.get_options()
            request = replace(self._last_request, reading=reading, reset_options=True)
            self._call_reporting_errors(partial(self._open_request, request))

    def _on_slice_changed(self) -> None:
        if self.session is not None and self.session.layers.image in self.viewer.layers:
            self.session.sync_slice()

    def _on_active_layer_changed(self) -> None:
        self.import_layer.setVisible(self._find_external_image() is not None)
        if self.session is not None and self.session.layers.image in self.viewer.layers:
            self.session.sync_active_layer()
            self._refresh_widgets()

    def _dispatch_action(self, action: Callable[[Session], object]) -> None:
        if self.session is not None:
            self._call_reporting_errors(partial(action, self.session))

    def _call_reporting_errors(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self._show_error(error)
        self._refresh_widgets()

    def _save_project(self) -> None:
        if self.session is not None and self.session.project.has_unsaved_changes:
            self._call_reporting_errors(self.session.project.save)
            if self._save_failed and not self.session.project.has_unsaved_changes:
                self.show_message("Your labels are saved again.")
            self._save_failed = self.session.project.has_unsaved_changes

    def _start_task(
        self, title: str, function: Callable[[], Any], on_success: Callable[[Any], None]
    ) -> None:
        self._show_progress(title, 0, 0)
        self.tasks.start(function, on_success)

    def _show_progress(self, title: str, completed: int, total: int) -> None:
        if not self._save_failed:
            self.show_message(f"{title}…")
        self.progress.setRange(0, total)
        self.progress.setValue(completed)

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, TaskCancelledError):
            self.show_message("Cancelled.")
            return
        self.show_message(format_error(error), error=True)
        if self.session is None and "--" in str(error):
            self.options_toggle.setChecked(True)

    def _refresh_widgets(self) -> None:
        busy = self.tasks.busy
        self.progress_row.setVisible(busy)
        self.import_layer.setVisible(self._find_external_image() is not None)
        self.steps[0].setEnabled(not busy)
        self.reading.reopen.setEnabled(self._last_request is not None)
        for step in self.steps[1:]:
            step.setEnabled(self.session is not None)
        if self.session is None:
            self.background.hide()
            self.slices.clear()
            self.save_location.clear()
        else:
            self.session.refresh_widgets(busy=busy)
            self._on_slice_changed()
