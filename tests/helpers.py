import numpy as np
import pytest
import torch

from mitoshot.cli import main
from mitoshot.models.finetune import hyperparameters
from mitoshot.training import cross_validation


def iou(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return (first & second).sum() / (first | second).sum()


def disc(shape, centre, radius):
    rows, columns = np.indices(shape)
    return np.hypot(rows - centre[0], columns - centre[1]) <= radius


def cli(capsys, *arguments):
    """Run a command in this process; return its status, output and messages."""
    status = 0
    try:
        main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not present, reason=f"torch has no {name} device"))
    for name, present in (("cuda", torch.cuda.is_available()), ("mps", torch.mps.is_available()))
]


def get_end_labels(sample):
    return {z: sample.mitochondria[z] > 0 for z in (0, len(sample.image) - 1)}


def accept_untrained_models(setitem):
    """A few steps of training cannot pass the check that a model reproduces its labels."""
    setitem(vars(cross_validation), "check_training_score", lambda *_: None)


def shorten_training(setitem):
    """Cut every round to a few steps, through `setitem(table, key, value)`."""
    accept_untrained_models(setitem)
    for effort, settings in hyperparameters.SELF_TRAINING.items():
        brief = settings._replace(teacher_crops=8, teacher_steps=4, pixel_count=1)
        brief = brief._replace(ensemble_steps=(4,) * min(len(settings.ensemble_steps), 2))
        setitem(hyperparameters.SELF_TRAINING, effort, brief)
    for table in (hyperparameters.ROUNDS, hyperparameters.WARM_START_ROUNDS):
        for effort, rounds in table.items():
            setitem(table, effort, (12,) * min(len(rounds), 2))
