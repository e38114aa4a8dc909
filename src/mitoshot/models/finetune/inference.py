"""Inference on the CPU, in ONNX Runtime."""

import numpy as np
import onnxruntime

from mitoshot.core.arrays import Array
from mitoshot.core.errors import ModelError
from mitoshot.core.geometry import GRID, Geometry
from mitoshot.core.options import Compute
from mitoshot.imaging.intensity import SliceStats
from mitoshot.models.device import choose_device
from mitoshot.models.finetune.conventions import FLOAT_FILE, INT8_FILE, standardize
from mitoshot.models.method import TrainingResult
from mitoshot.models.predictor import Predictor


class OnnxPredictor(Predictor):
    def __init__(self, trained: TrainingResult, geometry: Geometry, compute: Compute) -> None:
        self.channels = trained.network.channels
        self.geometry = geometry
        name = FLOAT_FILE if compute.precision == "float32" else INT8_FILE
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = compute.threads or 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                trained.files[name], options, providers=["CPUExecutionProvider"]
            )
            output = self._run(np.zeros((trained.network.input_depth, GRID, GRID), np.float32))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ModelError(f"The model's {name} is missing or damaged.") from error
        if output.shape != (len(self.channels), *geometry.output_step[1:]):
            raise ModelError(f"The model's {name} does not match its manifest.")

    def compute_probabilities(self, image: Array, stats: SliceStats) -> Array:
        return self._run(standardize(image, stats))

    def _run(self, standardized: Array) -> Array:
        return self._session.run(None, {"image": standardized[None]})[0][0]


def load_predictor(trained: TrainingResult, geometry: Geometry, compute: Compute) -> Predictor:
    device = choose_device(compute.device)
    if device == "cpu":
        return OnnxPredictor(trained, geometry, compute)
    from mitoshot.models.finetune.gpu import TorchPredictor

    return TorchPredictor(trained, geometry, device, compute.precision)
