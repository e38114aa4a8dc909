"""Three-fold cross-validation over the labelled slices, for --validate."""

from dataclasses import replace

from mitoshot.analysis.metrics import PixelCounts
from mitoshot.analysis.object_matching import ObjectMatching, pool_matchings
from mitoshot.core.errors import InputError
from mitoshot.core.options import Compute
from mitoshot.core.progress import log
from mitoshot.core.slice_labels import SliceLabels
from mitoshot.models.manifest import Validation
from mitoshot.models.model import Model
from mitoshot.models.settings import Training
from mitoshot.training.held_out import pool_counts, segment_unseen
from mitoshot.training.model_training import train_model
from mitoshot.training.training_score import check_training_score
from mitoshot.training.training_set import TrainingSet

_FOLDS = 3


def check_validation(training_set: TrainingSet) -> None:
    examples = training_set.examples
    if any(example.scribbled for example in examples):
        # Scribbles avoid the edges, where the errors are, so any model would score well.
        raise InputError("--validate needs complete masks to score against, not scribbles.")
    if len({example.stats.digest for example in examples if example.ids.any()}) < _FOLDS:
        raise InputError("--validate needs three or more different labelled slices with objects.")


def train_and_validate(
    training_set: TrainingSet, training: Training, compute: Compute, *, start: Model | None = None
) -> Model:
    model = train_model(training_set, training, compute, start=start)
    check_training_score(model, training_set, compute)
    if not training.validate:
        return model
    validation = _cross_validate(training_set, training, replace(compute, scheduler=None))
    return Model(replace(model.manifest, validation=validation), model.files)


def _cross_validate(training_set: TrainingSet, training: Training, compute: Compute) -> Validation:
    # Images with objects are assigned first, in turn, so that every fold trains on some. Copies of
    # an image have one digest, and so are held out together.
    ordered = sorted(training_set.examples, key=lambda example: not example.ids.any())
    digests = list(dict.fromkeys(example.stats.digest for example in ordered))
    folds = [digests.index(example.stats.digest) % _FOLDS for example in training_set.examples]
    counts, matchings = PixelCounts(), []
    for held_out in range(_FOLDS):
        others = training_set.select([i for i, fold in enumerate(folds) if fold != held_out])
        model = train_model(others, training, compute)
        for labels, fold in zip(training_set.labels, folds, strict=True):
            if fold == held_out:
                pixels, matching = score_slice(model, labels, compute)
                counts += pixels
                matchings.append(matching)
    names = tuple(labels.name for labels in training_set.labels)
    log.info(
        f"Held-out IoU {counts.iou:.3f} and F1 {counts.f1:.3f} on slices {', '.join(names)}, "
        "each from a model trained without that slice's labels."
    )
    objects = pool_matchings(matchings)
    log.info("%s", objects.format_summary())
    return Validation(iou=counts.iou, f1=counts.f1, slices=names, measured_objects=objects)


def score_slice(
    model: Model, labels: SliceLabels, compute: Compute
) -> tuple[PixelCounts, ObjectMatching]:
    with segment_unseen(model, [labels], compute, objects=True) as slices:
        return pool_counts(slices), slices[0].match_objects()
