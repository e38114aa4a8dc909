"""How uncertain a model is of each slice."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mitoshot.blocks.runner import Runner
from mitoshot.core.arrays import Array, LazyArray, read_slice
from mitoshot.inference.prediction import Prediction
from mitoshot.postprocessing.output_grid import FOREGROUND_LEVEL


def compute_uncertainty(runner: Runner, predictions: Sequence[Prediction]) -> list[float]:
    """Return, for each slice, the uncertain fraction of its likely objects' area."""
    arrays = [prediction.grid_probability for prediction in predictions]
    items = [(index, z) for index, array in enumerate(arrays) for z in range(array.shape[0])]
    return list(runner.stream("Measuring uncertainty", partial(_measure_slice, arrays), items))


def is_uncertain(probability: Array) -> Array:
    """Return which uint8 probabilities lie between 0.2 and 0.8."""
    return (probability > 51) & (probability < 204)


def _measure_slice(arrays: Sequence[LazyArray], item: tuple[int, int]) -> float:
    probability = read_slice(arrays[item[0]], item[1])
    uncertain = is_uncertain(probability)
    likely_count = np.count_nonzero(uncertain | (probability >= FOREGROUND_LEVEL))
    # The added term keeps nearly empty slices from ranking first.
    return float(np.count_nonzero(uncertain) / (likely_count + probability.size / 200))
