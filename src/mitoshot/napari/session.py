"""The panel's actions on an open project."""

from collections.abc import Callable
from functools import partial
from typing import Any

import napari
from qtpy.QtCore import QTimer, QUrl
from qtpy.QtGui import QDesktopServices, QGuiApplication

import mitoshot
from mitoshot import Structure
from mitoshot.napari import messages
from mitoshot.napari.annotation import BACKGROUND, OBJECT, Annotation
from mitoshot.napari.edits import fill_outlines, merge_prediction
from mitoshot.napari.form import Form
from mitoshot.napari.jobs import JobFactory
from mitoshot.napari.layers import ProjectLayers
from mitoshot.napari.preview import Preview
from mitoshot.napari.project import MITOCHONDRIA, STRUCTURES
from mitoshot.napari.result import LoadedResult
from mitoshot.napari.stacks import Array
from mitoshot.napari.tasks import TaskRunner

type StartTask = Callable[[str, Callable[[], Any], Callable[[Any], None]], None]


class Session:
    """`start_task(title, function, on_success)` starts a task of `tasks`, and shows its title."""

    def __init__(
        self,
        viewer: napari.Viewer,
        form: Form,
        jobs: JobFactory,
        tasks: TaskRunner,
        start_task: StartTask,
        on_error: Callable[[Exception], None],
    ) -> None:
        self.form, self.jobs, self.project, self._start_task = form, jobs, jobs.project, start_task
        self._call_in_child_process = tasks.call_in_child_process
        self.preview = Preview(lambda: self.layers.prediction.refresh(), on_error)
        self.layers = ProjectLayers(viewer, self.project, self.preview.slices.get, on_error)
        self.result: LoadedResult | None = None
        self.suggested_indices: list[int] = []
        self._preview_key: object = None
        self._previous_index = -1

    @property
    def structure(self) -> Structure:
        return STRUCTURES[self.form.structure.currentIndex()]

    @property
    def annotation(self) -> Annotation:
        return self.project.get_annotation(self.structure)

    @property
    def listed_indices(self) -> list[int]:
        return sorted({*self.annotation.annotated_indices, *self.suggested_indices})

    def select_structure(self) -> None:
        self.form.annotation_mode.setCurrentIndex(int(self.annotation.scribbled))
        self.layers.select_tool(self.annotation, "pan_zoom")

    def select_annotation_mode(self) -> None:
        self.project.set_scribbled(self.structure, bool(self.form.annotation_mode.currentIndex()))
        self.select_structure()

    def sync_active_layer(self) -> None:
        """Select in the panel the structure of the active layer."""
        annotation = self.layers.find_annotation(self.layers.viewer.layers.selection.active)
        for structure in STRUCTURES:
            if self.project.get_annotation(structure) is annotation:
                self.form.structure.setCurrentText(structure)
                self.form.annotation_mode.setCurrentIndex(int(self.annotation.scribbled))

    def sync_slice(self) -> None:
        """Update the preview, the checkbox and the caption for the current slice."""
        slice_index, annotation, jobs = self.layers.current_index, self.annotation, self.jobs
        is_visible = self.form.preview.isChecked() and self.structure in jobs.models
        digests = [model.digest for model in jobs.active_models.values()]
        preview_key = (self.structure, digests, jobs.segmenting) if is_visible else None
        if preview_key != self._preview_key:
            self._preview_key = preview_key
            self.preview.set_job_factory(
                partial(jobs.create_slice_job, self.structure) if is_visible else None
            )
            self.layers.prediction.visible = is_visible
            self.layers.prediction.refresh()
        self.preview.request_slice(slice_index)
        if slice_index != self._previous_index and self.project.dataset.separate:
            self.layers.fit_contrast()
        self._previous_index = slice_index
        self.form.finished.setChecked(slice_index in annotation.labelled_indices)
        title = messages.format_slice_title(self.project, slice_index)
        state = messages.format_slice_state(annotation, slice_index)
        self.layers.set_caption(f"{title}, {self.structure}: {state}")

    def select_tool(self, mode: str) -> None:
        self.layers.select_tool(
            self.annotation, mode, OBJECT if self.annotation.scribbled else None
        )

    def select_background_brush(self) -> None:
        self.layers.select_tool(self.annotation, "paint", BACKGROUND)

    def suggest_slice(self) -> None:
        """Go to the next unlabelled suggestion, or compute new suggestions if there is none."""
        labelled = self.annotation.labelled_indices
        if pending := [index for index in self.suggested_indices if index not in labelled]:
            slice_index = self.layers.current_index
            position = pending.index(slice_index) + 1 if slice_index in pending else 0
            self._go_to_suggestion(pending[position % len(pending)])
            return
        count = 2 + len(labelled) * (self.structure not in self.jobs.models)

        def on_success(suggestions: list[Any]) -> None:
            indices = (suggestion.number for suggestion in suggestions)
            self.suggested_indices = [index for index in indices if index not in labelled][:2]
            if self.suggested_indices:
                self._go_to_suggestion(self.suggested_indices[0])
            else:
                self.form.show_message("No other slice is worth labelling.")

        suggest = self.jobs.create_suggestion_job(self.structure, count)
        self._start_task("Choosing slices", suggest, on_success)

    def toggle_finished(self) -> None:
        slice_index, annotation = self.layers.current_index, self.annotation
        finished = self.form.finished.isChecked()
        mask = annotation.get_mask(slice_index)
        filled = finished and self.layers.replace_mask(annotation, slice_index, fill_outlines(mask))
        annotation.set_finished(slice_index, finished)
        self.form.show_message(
            messages.format_finished_message(
                len(annotation.labelled_indices), filled=filled, empty=not mask.any()
            )
            * finished
        )

    def train_models(self, *, update: bool) -> None:
        job = self.jobs.create_training_job(self.form.get_training_options(), update=update)
        unfinished = self.annotation.annotated_indices - self.annotation.labelled_indices

        def on_success(models: dict[Structure, mitoshot.Model]) -> None:
            self.jobs.save_models(job, models)
            self.suggested_indices = []
            self.form.preview.setChecked(True)
            self.form.show_message(
                f"The model is {'updated' if update else 'trained'}. Scroll to check it: yellow "
                "is what it finds." + " Unfinished slices were left out." * bool(unfinished)
            )

        self._start_task(
            "Preparing to train", partial(self._call_in_child_process, job), on_success
        )

    def accept_prediction(self) -> None:
        slice_index, annotation = self.layers.current_index, self.annotation

        def merge_objects(objects: Array) -> None:
            self.project.save()
            previous_mask = annotation.get_mask(slice_index)
            merged_mask = merge_prediction(previous_mask, objects, scribbled=annotation.scribbled)
            if changed := self.layers.replace_mask(annotation, slice_index, merged_mask):
                self.project.save()
                annotation.record_accept(slice_index, previous_mask)
            if not annotation.scribbled:
                annotation.set_finished(slice_index, True)
            self.select_tool("paint")
            self.form.show_message(
                messages.format_accepted_message(changed=changed, scribbled=annotation.scribbled)
            )

        self._start_task(
            "Segmenting",
            self.jobs.create_slice_job(self.structure, slice_index, objects=True),
            merge_objects,
        )

    def segment_all(self) -> None:
        job = self.jobs.create_run_job()

        def run_and_load() -> LoadedResult:
            result = mitoshot.open_result(self._call_in_child_process(job))
            return LoadedResult.load(result, self.project.dataset)

        self._start_task("Segmenting", run_and_load, self.show_result)

    def resume_result(self, result: LoadedResult) -> None:
        """Show an existing result, and import its model and segmentation options."""
        self.show_result(result)
        model_path = result.source.model_paths.get("model")
        self.jobs.import_settings(model_path, result.source.segmenting)
        if model_path is not None:
            self.form.show_message(
                f"{messages.format_result_message(result)} {messages.RESULT_MODEL_HINT}"
            )

    def show_result(self, result: LoadedResult) -> None:
        self.result = result
        self.form.preview.setChecked(False)
        self.layers.show_result(result)
        # The panel shrinks once the table is laid out.
        form = self.form
        QTimer.singleShot(100, lambda: form.scroll_area.ensureWidgetVisible(form.copy_run))
        form.show_message(messages.format_result_message(result))

    def open_report(self) -> None:
        if self.result is not None:
            source = self.result.source
            path = source.find_path("report")
            if path is None:
                raise mitoshot.InputError(f"{source.directory} has no report.")
            if not QDesktopServices.openUrl(QUrl.fromLocalFile(str(path))):
                raise mitoshot.InputError(f"Could not open {path} in a browser.")

    def copy_run_command(self) -> None:
        self._copy_command(self.jobs.format_run_command())

    def copy_train_command(self) -> None:
        self.project.save()
        self._copy_command(self.jobs.format_train_command(self.form.get_training_options()))

    def refresh_widgets(self, *, busy: bool) -> None:
        """Enable only the actions that are currently valid."""
        form, models, scribbled = self.form, self.jobs.models, self.annotation.scribbled
        for widget, enabled in (
            (form.suggest, not busy),
            (form.train, not busy),
            (form.open_result, not busy),
            (form.preview, self.structure in models),
            (form.accept, self.structure in models and not busy),
            (form.update_model, bool(self.jobs.updatable_structures) and not busy),
            (form.run, MITOCHONDRIA in models and not busy),
            (form.copy_run, MITOCHONDRIA in models),
            (form.copy_train, MITOCHONDRIA in self.jobs.labelled_structures),
            (form.report, self.result is not None),
        ):
            widget.setEnabled(enabled)
        for widget in (form.polygon, form.new_object, form.pick, form.finished):
            widget.setVisible(not scribbled)
        form.background.setVisible(scribbled)
        form.brush.setText("Object" if scribbled else "Paint")
        form.hint.setText(messages.SCRIBBLE_HINT if scribbled else messages.OUTLINE_HINT)
        items = [self._format_list_item(slice_index) for slice_index in self.listed_indices]
        if items != [form.slices.item(row).text() for row in range(form.slices.count())]:
            form.slices.clear()
            form.slices.addItems(items)

    def close(self) -> None:
        self.project.close()
        self.preview.set_job_factory(None)
        self.preview.tasks.cancel_and_wait()
        self.layers.close()

    def _format_list_item(self, slice_index: int) -> str:
        is_annotated = slice_index in self.annotation.annotated_indices
        state = (
            messages.format_slice_state(self.annotation, slice_index)
            if is_annotated
            else "suggested"
        )
        return f"{messages.format_slice_title(self.project, slice_index)}: {state}"

    def _go_to_suggestion(self, slice_index: int) -> None:
        self.layers.go_to_slice(slice_index)
        title = messages.format_slice_title(self.project, slice_index)
        brush = self.form.brush.text()
        self.form.show_message(f"{title} is worth labelling. Press “{brush}” to begin.")

    def _copy_command(self, command: str) -> None:
        QGuiApplication.clipboard().setText(command)
        self.form.show_message(f"Copied: {command}")
