import pytest

from mitoshot import Compute, InputError, PaperSettings, Training, train
from tests.helpers import get_end_labels


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", "Paper"),
        ("structure", "nuclei"),
        ("effort", "medium"),
        ("scale", 0.5),
        ("seed", -1),
    ],
)
def test_a_bad_option_is_named_before_any_training(name, value):
    with pytest.raises(InputError, match=f"--{name} must be .*, not {value}"):
        Training(**{name: value})


def test_unknown_precision_is_refused():
    with pytest.raises(InputError, match="--precision"):
        Compute(precision="fp32")


@pytest.mark.parametrize(
    ("training", "option"),
    [
        (Training(method="paper", effort="high"), "--effort"),
        (Training(paper=PaperSettings(trees=9)), "--paper"),
    ],
)
def test_option_of_other_method_is_refused(sample, training, option):
    with pytest.raises(InputError, match=option):
        train(sample.image, get_end_labels(sample), training=training)
