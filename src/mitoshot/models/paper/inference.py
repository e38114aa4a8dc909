"""Inference with a paper model needs neither torch nor XGBoost."""

from collections.abc import Callable, Sequence

import numpy as np

from mitoshot.blocks.resources import get_thread_count
from mitoshot.core.arrays import Array
from mitoshot.core.box import ceil_div
from mitoshot.core.geometry import GRID, Geometry
from mitoshot.core.options import Compute
from mitoshot.imaging.intensity import SliceStats
from mitoshot.models.manifest import OBJECT
from mitoshot.models.method import TrainingResult
from mitoshot.models.paper.forest import read_forest
from mitoshot.models.paper.grey import GreyRange
from mitoshot.models.paper.linear import sigmoid
from mitoshot.models.paper.serialization import PaperModel
from mitoshot.models.paper.vgg import Band, Vgg
from mitoshot.models.predictor import Predictor

# The network's memory grows with the width alone, so wider images are processed in strips.
_STRIP_WIDTH = 2304


class PaperPredictor(Predictor):
    """`predict_logits` is the classifier, which takes a band of features."""

    channels = (OBJECT,)

    def __init__(
        self,
        vgg: Vgg,
        grey: GreyRange,
        geometry: Geometry,
        predict_logits: Callable[[Band], Array],
    ) -> None:
        self.geometry = geometry
        self._vgg, self._grey, self._predict_logits = vgg, grey, predict_logits

    def predict(self, inputs: Sequence[Array], stats: Sequence[SliceStats]) -> Array:
        return super().predict(
            inputs, [self._grey.adapt_stats(slice_stats, inputs[0].dtype) for slice_stats in stats]
        )

    def compute_probabilities(self, image: Array, stats: SliceStats) -> Array:
        normalized = self._grey.normalize(image[0], stats)
        result = np.empty(normalized.shape, np.float32)
        margin = ceil_div(self.geometry.receptive_radius, GRID) * GRID
        for left in range(0, normalized.shape[1], _STRIP_WIDTH):
            left_halo = min(left, margin)
            strip = normalized[:, left - left_halo : left + _STRIP_WIDTH + margin]
            for band in self._vgg.iter_bands(strip):
                logits = self._predict_logits(band)[:, left_halo : left_halo + _STRIP_WIDTH]
                result[band.start : band.stop, left : left + _STRIP_WIDTH] = sigmoid(logits)
        return result[None]


def load_predictor(
    training_result: TrainingResult, geometry: Geometry, compute: Compute
) -> Predictor:
    model = PaperModel.deserialize(training_result)
    linear, trees = model.linear, model.trees
    classifier = linear if trees is None else read_forest(trees, linear.selected_features)
    vgg = Vgg(
        model.weights,
        model.settings.blocks,
        threads=get_thread_count(compute),
        calibration=None if compute.precision == "float32" else model.calibration,
    )
    return PaperPredictor(vgg, model.grey, geometry, classifier.predict_logits)
