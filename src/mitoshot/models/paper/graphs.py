"""One ONNX graph for each convolution, in float32 or in 8 bits.

Every graph maps (1, row, column, channel) to the same layout. It pads the columns, and the caller
supplies the halo rows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from mitoshot.core.arrays import Array
from mitoshot.models.paper.layers import Layer, get_layers

_PADS = (0, 1, 0, 1)
_TAP_ORDER = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0), (1, 1))
# With 7-bit weights no pair of products overflows 16 bits, as it can on x86 without VNNI.
_MAX_WEIGHT = 63
# Upsampling lowers the peaks of the training pixels, and other images reach higher ones.
_HEADROOM = 2
_MIN_RELATIVE_PEAK = 1 / 16


class Calibration(NamedTuple):
    """For each feature: its 8-bit quantization step, and its mean."""

    step: Array
    mean: Array

    @classmethod
    def from_features(cls, features: Array, blocks: int) -> Calibration:
        peak = features.max(axis=0)
        for layer in get_layers(blocks):
            layer_peak = peak[layer.features]
            np.maximum(layer_peak, max(layer_peak.max() * _MIN_RELATIVE_PEAK, 1e-3), out=layer_peak)
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        return cls(peak * np.float32(_HEADROOM / 255), mean)


def build_float32_graph(layer: Layer, weights: Mapping[str, Array]) -> bytes:
    kernel, bias = layer.get_tensors(weights)
    nodes = [
        helper.make_node("Conv", ["input", "kernel", "bias"], ["sum"], pads=_PADS),
        helper.make_node("Relu", ["sum"], ["output"]),
    ]
    constants = {"kernel": kernel, "bias": bias}
    return _serialize_graph(layer, nodes, constants, TensorProto.FLOAT, TensorProto.FLOAT)


def build_int8_graph(layer: Layer, weights: Mapping[str, Array], calibration: Calibration) -> bytes:
    """Features are in units of their quantization step. Saturation at 0 replaces the ReLU."""
    kernel, bias = layer.get_tensors(weights)
    step = calibration.step[layer.features]
    kernel, bias = kernel / step[:, None, None, None], bias / step
    constants: dict[str, Array] = {"one": np.array(1, np.float32), "zero": np.array(0, np.uint8)}
    # The scale and zero point of every 8-bit feature.
    quantization = ["one", "zero"]
    if layer.offset == 0:
        # The image itself stays in float32: this layer costs little.
        nodes = [
            helper.make_node("Conv", ["input", "kernel", "bias"], ["sum"], pads=_PADS),
            helper.make_node("QuantizeLinear", ["sum", *quantization], ["output"]),
        ]
        constants |= {"kernel": kernel, "bias": bias}
        return _serialize_graph(layer, nodes, constants, TensorProto.FLOAT, TensorProto.UINT8)
    inputs = slice(layer.offset - layer.input_channels, layer.offset)
    kernel *= calibration.step[inputs, None, None]
    scale = np.maximum(abs(kernel).max(axis=(1, 2, 3)) / _MAX_WEIGHT, 1e-6)
    kernel /= scale[:, None, None, None]
    rounded = _round_with_error_diffusion(kernel)
    # The bias compensates for the shift of the mean that rounding the weights causes.
    input_mean = calibration.mean[inputs] / calibration.step[inputs]
    bias = bias / scale + ((kernel - rounded).sum(axis=(2, 3)) * input_mean).sum(axis=1)
    constants |= {
        "kernel": rounded.astype(np.int8),
        "scale": scale,
        "kernel_zero": np.zeros(layer.channels, np.int8),
        "bias": np.rint(bias).astype(np.int32),
    }
    names = ["input", *quantization, "kernel", "scale", "kernel_zero", *quantization, "bias"]
    nodes = [helper.make_node("QLinearConv", names, ["output"], pads=_PADS)]
    return _serialize_graph(layer, nodes, constants, TensorProto.UINT8, TensorProto.UINT8)


def _round_with_error_diffusion(kernel: Array) -> Array:
    """Adjacent pixels are correlated, so each tap's rounding error is carried to the next tap."""
    rounded, error = np.empty_like(kernel), np.zeros(kernel.shape[:2], np.float32)
    for row, column in _TAP_ORDER:
        exact = kernel[..., row, column] + error
        rounded[..., row, column] = np.rint(exact).clip(-_MAX_WEIGHT, _MAX_WEIGHT)
        error = exact - rounded[..., row, column]
    return rounded


def _serialize_graph(
    layer: Layer,
    nodes: list[NodeProto],
    constants: Mapping[str, Array],
    input_type: int,
    output_type: int,
) -> bytes:
    """Wrap nodes that lead from "input" to "output", channels first."""
    transposed = "unpooled" if layer.pool > 1 else "input"
    input_nodes = [helper.make_node("Transpose", ["x"], [transposed], perm=[0, 3, 1, 2])]
    if layer.pool > 1:
        window = [layer.pool] * 2
        input_nodes.append(
            helper.make_node(
                "MaxPool", [transposed], ["input"], kernel_shape=window, strides=window
            )
        )
    graph = helper.make_graph(
        [*input_nodes, *nodes, helper.make_node("Transpose", ["output"], ["y"], perm=[0, 2, 3, 1])],
        layer.name,
        [helper.make_tensor_value_info("x", input_type, [1, None, None, layer.input_channels])],
        [helper.make_tensor_value_info("y", output_type, [1, None, None, layer.channels])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model.SerializeToString()
