"""The library calls that the panel makes for a project, and the equivalent command lines."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mitoshot
from mitoshot import Structure
from mitoshot.napari.project import MITOCHONDRIA, STRUCTURES, Project
from mitoshot.napari.stacks import Array
from mitoshot.napari.training import StructureLabels, TrainingJob

# Jobs in the window's process stay on the CPU, because looking for a GPU imports torch.
_CPU = mitoshot.Compute(device="cpu")
_ROI_OPTIONS: dict[Structure, str] = {"nucleus": "exclude", "cell": "within"}


class JobFactory:
    """Holds the project's models. A job is a function whose inputs are copied at its creation."""

    def __init__(self, project: Project) -> None:
        self.project = project
        # The options of an imported result. `within`, `exclude` and `cell` come from the project.
        self.segmenting = mitoshot.Segmenting()
        self.models: dict[Structure, mitoshot.Model] = {}
        self._paths = {structure: self.get_model_path(structure) for structure in STRUCTURES}
        for structure, path in (self._paths | project.imported_paths).items():
            if path.exists():
                self._load_source(structure, path)

    def get_model_path(self, structure: Structure) -> Path:
        """Return the output path of training, which is never in a result directory."""
        return self.project.directory / f"{structure}.mitoshot"

    def import_settings(self, model_path: Path | None, segmenting: mitoshot.Segmenting) -> None:
        """Use a result's model and options. A nucleus or cell labelled here keeps its model."""
        if model_path is not None:
            self._load_source(MITOCHONDRIA, model_path)
        for structure, option in _ROI_OPTIONS.items():
            path = getattr(segmenting, option)
            if path is not None and structure not in self.labelled_structures:
                self._load_source(structure, path)
                self.project.set_imported_path(structure, path)
        if segmenting.within is not None:
            self.project.update_state(cell=segmenting.cell)
        self.segmenting = replace(segmenting, within=None, exclude=None, cell="all")

    @property
    def labelled_structures(self) -> list[Structure]:
        """Structures with labels, in training order: mitochondria need the cell model."""
        return [
            structure
            for structure in STRUCTURES[::-1]
            if self.project.get_annotation(structure).labelled_indices
        ]

    @property
    def active_structures(self) -> list[Structure]:
        """Structures whose model or mask is used. A nucleus or cell needs labels or an import."""
        trained = {MITOCHONDRIA, *self.labelled_structures} & self.models.keys()
        active = trained | self.project.imported_paths.keys()
        return [structure for structure in STRUCTURES if structure in active]

    @property
    def active_models(self) -> dict[Structure, mitoshot.Model]:
        active = self.active_structures
        return {structure: model for structure, model in self.models.items() if structure in active}

    @property
    def updatable_structures(self) -> list[Structure]:
        return [
            structure
            for structure, model in self.models.items()
            if model.manifest.method == "finetune"
        ]

    def create_training_job(self, training: mitoshot.Training, *, update: bool) -> TrainingJob:
        """Return a job that trains mitochondria, and first a nucleus or cell with new labels."""
        self.project.save()
        if not self.labelled_structures:
            raise mitoshot.LabelError(
                "No slice is labelled yet. Paint every object on a slice, and tick “Finished”."
            )
        pending_labels = []
        for structure in self.labelled_structures:
            annotation = self.project.get_annotation(structure)
            labels = StructureLabels(
                structure, annotation.get_labelled_masks(), annotation.scribbled
            )
            labels.check_values()
            has_changed = self.project.state["trained"].get(structure) != labels.compute_digest()
            if structure == MITOCHONDRIA or structure not in self.models or has_changed:
                pending_labels.append(labels)
        warm_starts = self.updatable_structures if update else []
        return TrainingJob(
            images=self.project.images,
            reading=self.project.reading,
            training=training,
            labels=pending_labels,
            start_models={structure: self.models[structure] for structure in warm_starts},
            cells=self._paths["cell"] if self.project.in_cells else None,
            cell=self.project.state["cell"],
        )

    def save_models(self, job: TrainingJob, models: dict[Structure, mitoshot.Model]) -> None:
        """Save and use the `models` that `job` returned."""
        for labels in job.labels:
            structure, state = labels.structure, self.project.state
            path = self.get_model_path(structure)
            models[structure].save(path)
            self._paths[structure], self.models[structure] = path, models[structure]
            self.project.update_state(
                trained=state["trained"] | {structure: labels.compute_digest()}
            )
            self.project.set_imported_path(structure, None)
        if MITOCHONDRIA in models:
            # The new model was trained on the images as stored.
            self.segmenting = replace(self.segmenting, invert=None)

    def create_slice_job(
        self, structure: Structure, slice_index: int, *, objects: bool = False
    ) -> Callable[[], Array]:
        """Return a job that computes one slice's mask, or its ids if `objects` is true."""
        single_slice = mitoshot.select_slice(self.project.dataset, slice_index)
        # Masks and `cell` refer to the whole dataset, so only models apply to a single slice.
        roi_options = _get_roi_options(self.active_models) if structure == MITOCHONDRIA else {}
        # The model has been used on this dataset, so the images are not checked against it.
        segmenting = replace(self.segmenting, check_images=False, **roi_options)
        model = self.models[structure]

        def segment() -> Array:
            segmentation = mitoshot.segment(
                single_slice, model, objects=objects, segmenting=segmenting, compute=_CPU
            )
            return np.asarray(segmentation.objects if objects else segmentation.mask)

        return segment

    def create_suggestion_job(self, structure: Structure, count: int) -> Callable[[], list[Any]]:
        model = self.models.get(structure)
        return partial(mitoshot.suggest, self.project.dataset, model, count=count, compute=_CPU)

    def find_latest_result(self) -> Path | None:
        return next(filter(mitoshot.is_result, reversed(self._list_results().values())), None)

    def create_run_job(self) -> Callable[[], Path]:
        """Return a job for a child process that writes a result and returns its directory."""
        return partial(
            _run_model,
            self.project.images,
            self._get_next_result_path(),
            model=self._paths[MITOCHONDRIA],
            segmenting=self._get_run_options(),
            reading=self.project.reading,
            # The directory contains at most a cancelled run, possibly of an older model.
            overwrite=True,
        )

    def format_run_command(self) -> str:
        arguments = {"--model": self._paths[MITOCHONDRIA], "-o": self._get_next_result_path()}
        return mitoshot.command_line(
            "run", self.project.images, arguments, self._get_run_options(), self.project.reading
        )

    def format_train_command(self, training: mitoshot.Training) -> str:
        directory = self.project.get_annotation(MITOCHONDRIA).directory
        arguments = {"--labels": directory, "-o": "model.mitoshot"}
        # Labels drawn inside cells require --within, even if the cell model is not trained yet.
        cells = mitoshot.Segmenting(within=self._paths["cell"], cell=self.project.state["cell"])
        groups = (cells, training) if self.project.in_cells else (training,)
        return mitoshot.command_line(
            "train", self.project.images, arguments, *groups, self.project.reading
        )

    def _load_source(self, structure: Structure, path: Path) -> None:
        """Use the model at `path`. A nucleus or cell may instead be a mask, which is not read."""
        try:
            self.models[structure] = mitoshot.Model.load(path)
        except mitoshot.ModelError:
            if path.suffix == ".mitoshot":
                raise
            self.models.pop(structure, None)
        self._paths[structure] = path

    def _get_run_options(self) -> mitoshot.Segmenting:
        paths = {structure: self._paths[structure] for structure in self.active_structures}
        cell = self.project.state["cell"] if "cell" in paths else "all"
        return replace(self.segmenting, cell=cell, **_get_roi_options(paths))

    def _list_results(self) -> dict[int, Path]:
        """Return the result_N directories in order of N, except those of unfinished runs."""
        paths = {
            int(index): path
            for path in self.project.directory.glob("result_*/")
            if (index := path.name.removeprefix("result_")).isdecimal()
            and any(entry.suffix != ".partial" for entry in path.iterdir())
        }
        return dict(sorted(paths.items()))

    def _get_next_result_path(self) -> Path:
        return self.project.directory / f"result_{max(self._list_results(), default=0) + 1}"


def _get_roi_options(sources: Mapping[Structure, Any]) -> dict[str, Any]:
    return {option: sources.get(structure) for structure, option in _ROI_OPTIONS.items()}


def _run_model(images: Path, output_directory: Path, **options: Any) -> Path:
    mitoshot.run(images, None, output_directory, **options)
    return output_directory
