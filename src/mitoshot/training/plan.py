"""The checks before training, and the one to three trainings of a `run`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute
from mitoshot.inference.job import Job
from mitoshot.inference.roi import RoiSelection, open_roi
from mitoshot.io.labels.options import IDS, LabelOptions
from mitoshot.io.labels.reading import LabelSource
from mitoshot.models.model import Model
from mitoshot.models.settings import Structure, Training
from mitoshot.training.cross_validation import check_validation, train_and_validate
from mitoshot.training.labels import load_training_set, open_training_labels, read_training_set
from mitoshot.training.training_set import TrainingSet


def check_trainable(
    training_set: TrainingSet | None, training: Training, start: Model | None = None
) -> None:
    defaults = Training()
    if training.method == "paper" and training.effort != defaults.effort:
        raise InputError("--effort applies to --method finetune, not to paper. Leave it out.")
    if training.method == "finetune" and training.paper != defaults.paper:
        raise InputError("The --paper.* options need --method paper.")
    if start and (start.manifest.method, training.method) != ("finetune", "finetune"):
        raise InputError("--from continues a finetune model, with --method finetune.")
    if training.validate and start:
        raise InputError("--validate cannot hold out slices that the --from model has seen.")
    if training.validate and training_set:
        check_validation(training_set)


class TrainingPlan:
    """The trainings of a run. Creating it reads and checks all of their labels."""

    def __init__(
        self,
        job: Job,
        labels: LabelSource | None,
        roi_labels: Mapping[Structure, Any],
        labelling: LabelOptions,
        training: Training,
        compute: Compute,
    ) -> None:
        sources = {name: source for name, source in roi_labels.items() if source is not None}
        if ("nucleus" in sources and job.rois.exclude) or ("cell" in sources and job.rois.within):
            raise InputError("Give --nucleus-labels or --exclude, and --cell-labels or --within.")
        dataset, first_slice = job.dataset, labelling.first_slice
        self._training, self._compute = training, compute
        self.roi_sets = {
            name: read_training_set(
                dataset,
                source,
                LabelOptions(
                    label=IDS if name == "cell" else None,
                    first_slice=first_slice,
                    check_fit=labelling.check_fit,
                ),
                compute,
                name,
            )
            for name, source in sources.items()
        }
        drawn = open_roi(sources.get("cell"), dataset, allow_missing=True, first_slice=first_slice)
        #: The job's selection, with any drawn cells in place of the model that will learn them.
        self.rois = replace(job.rois, within=drawn or job.rois.within)
        self.rois.check_point(dataset)
        self._training_set: TrainingSet | None = None
        if labels is None:
            return
        self._labels = open_training_labels(dataset, labels, labelling, training.structure)
        # Drawn cells say best where the labels are complete, if they are on the same slices.
        is_covered = drawn is not None and {item.slice_index for item in self._labels.slices} <= {
            item.slice_index for item in self.roi_sets["cell"].labels
        }
        self._drawn_cells = drawn if is_covered else None
        # Only the cell model can follow --cell through a stack as inference will.
        is_tracked = self.rois.point is not None and len(dataset.slices) > len(dataset.volumes)
        if drawn is None or (is_covered and not is_tracked):
            self._training_set = load_training_set(self._labels, compute, self.rois)
        check_trainable(self._training_set, training)

    def train_roi(self, name: Structure) -> Model:
        training = replace(self._training, structure=name, scale=None, validate=False)
        return train_and_validate(self.roi_sets[name], training, self._compute)

    def train(self, rois: RoiSelection) -> Model:
        training_set = self._training_set or load_training_set(
            self._labels, self._compute, rois, self._drawn_cells
        )
        check_trainable(training_set, self._training)
        return train_and_validate(training_set, self._training, self._compute)
