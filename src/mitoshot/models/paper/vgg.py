"""VGG-16's convolutions in ONNX Runtime, applied to an image one band of rows at a time.

A whole image's maps would take a kilobyte a pixel. Here each layer keeps only its latest rows,
and no row is computed twice.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnxruntime

from mitoshot.core.arrays import Array
from mitoshot.core.box import ceil_div
from mitoshot.models.paper.graphs import Calibration, build_float32_graph, build_int8_graph
from mitoshot.models.paper.layers import Layer, compute_receptive_radius, get_layers

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)
_BAND_ROWS = 32


class Band(NamedTuple):
    """The feature maps that cover image rows `start` to `stop`, valid until the next band is made.

    Each ring buffer is (row, column, channel), and stores row r of its layer at index r modulo its
    length. A stored value times its quantization step in `steps` is the feature.
    """

    start: int
    stop: int
    shape: tuple[int, int]
    layers: list[Layer]
    steps: Array
    ring_buffers: tuple[Array, ...]


class Vgg:
    """The first `blocks` blocks, in 8 bits if calibrated. Thread-safe."""

    def __init__(
        self,
        weights: Mapping[str, Array],
        blocks: int,
        *,
        threads: int,
        calibration: Calibration | None = None,
    ) -> None:
        self.blocks = blocks
        self.layers = get_layers(blocks)
        self._dtype = np.float32 if calibration is None else np.uint8
        if calibration is None:
            self._steps = np.ones(self.layers[-1].features.stop, np.float32)
            graphs = (build_float32_graph(layer, weights) for layer in self.layers)
        else:
            self._steps = calibration.step
            graphs = (build_int8_graph(layer, weights, calibration) for layer in self.layers)
        self._sessions = [_create_session(graph, threads) for graph in graphs]

    def iter_bands(self, image: Array) -> Iterator[Band]:
        """Bands from top to bottom, of a 0 to 1 image whose sides are multiples of every stride."""
        height, width = image.shape
        ring_buffers = tuple(
            np.empty(
                (min(rows, height // layer.stride), width // layer.stride, layer.channels),
                self._dtype,
            )
            for layer, rows in zip(self.layers, self._compute_buffer_rows(), strict=True)
        )
        computed_rows = [0] * len(ring_buffers)
        # The first steps only fill the buffers, so that no step is larger than a band.
        warmup_rows = ceil_div(compute_receptive_radius(self.blocks), _BAND_ROWS) * _BAND_ROWS
        for start in range(-warmup_rows, height, _BAND_ROWS):
            for layer_index, required_rows in enumerate(
                self._compute_required_rows(start + _BAND_ROWS)
            ):
                rows = np.arange(
                    computed_rows[layer_index],
                    min(required_rows, height // self.layers[layer_index].stride),
                )
                if rows.size:
                    self._convolve(layer_index, rows, image, ring_buffers)
                    computed_rows[layer_index] += rows.size
            if start >= 0:
                stop = min(start + _BAND_ROWS, height)
                yield Band(start, stop, (height, width), self.layers, self._steps, ring_buffers)

    def _compute_required_rows(self, stop: int) -> list[int]:
        """How many rows each layer must have computed to cover the image down to row `stop`."""
        required_rows = [stop // self.layers[-1].stride + 1]
        for layer in self.layers[:0:-1]:
            required_rows.insert(0, (required_rows[0] + 1) * layer.pool)
        return required_rows

    def _compute_buffer_rows(self) -> list[int]:
        # A band's upsampling also reads the row above it.
        return [rows + 1 for rows in self._compute_required_rows(_BAND_ROWS)]

    def _convolve(
        self, layer_index: int, rows: Array, image: Array, ring_buffers: tuple[Array, ...]
    ) -> None:
        layer, ring_buffer = self.layers[layer_index], ring_buffers[layer_index]
        input_rows = np.arange((rows[0] - 1) * layer.pool, (rows[-1] + 2) * layer.pool)
        if layer_index:
            source = ring_buffers[layer_index - 1].take(input_rows, axis=0, mode="wrap")
        else:
            source = (image.take(input_rows, axis=0, mode="clip")[..., None] - _MEAN) / _STD
        source[(input_rows < 0) | (input_rows >= len(image) // layer.stride * layer.pool)] = 0
        ring_buffer[rows % len(ring_buffer)] = self._sessions[layer_index].run(
            None, {"x": source[None]}
        )[0][0]


def _create_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Each layer has its own session: idle ones must hold neither memory nor a CPU.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
