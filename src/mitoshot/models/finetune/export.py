"""The trained network as ONNX: float32 with batch norm folded, and int8."""

import logging
import operator
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import fx, nn

from mitoshot.core.arrays import Array
from mitoshot.models.finetune.network import ConvBN, Network

# Beyond this a probability is 0 or 1 in eight bits; clipping spends int8's steps where they count.
_MAX_LOGIT = 6.5
_FUNCTIONS: dict[Any, str] = {torch.relu: "Relu", operator.add: "Add"}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, ConvBN) or super().is_leaf_module(m, module_qualified_name)


def to_onnx(network: Network) -> onnx.ModelProto:
    """Translate the few operations that the network uses; torch.onnx takes seconds longer."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add_node(kind: str, inputs: list[Any], output: str, **attributes: Any) -> None:
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                inputs[index] = f"{output}.{index}"
                constants.append(numpy_helper.from_array(np.asarray(value, "f4"), inputs[index]))
        nodes.append(helper.make_node(kind, inputs, [output], output, **attributes))

    for node in _Tracer().trace(network).nodes:
        inputs = [source.name for source in node.all_input_nodes]
        module = network.get_submodule(str(node.target)) if node.op == "call_module" else None
        if isinstance(module, ConvBN):
            module = module.fold_batch_norm()
        if isinstance(module, nn.Conv2d):
            tensors = [parameter.detach().numpy() for parameter in module.parameters()]
            strides, pads = module.stride, [*module.padding] * 2
            if module.kernel_size == (7, 7):
                add_node("SpaceToDepth", inputs, "quads", blocksize=2)
                inputs, strides, pads = ["quads"], (1, 1), [2, 2, 1, 1]
                tensors[0] = _to_space_to_depth_kernels(tensors[0])
            add_node("Conv", inputs + tensors, node.name, strides=strides, pads=pads)
        elif isinstance(module, nn.MaxPool2d):
            add_node(
                "MaxPool", inputs, node.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
            )
        elif isinstance(module, nn.Upsample):
            add_node("Resize", [*inputs, "", [1, 1, 2, 2]], node.name, mode="linear")
        elif isinstance(module, nn.PixelShuffle):
            add_node("Clip", [*inputs, -_MAX_LOGIT, _MAX_LOGIT], "logits")
            add_node("Sigmoid", ["logits"], "folded")
            add_node("DepthToSpace", ["folded"], "probabilities", blocksize=2, mode="CRD")
        elif node.target in _FUNCTIONS:
            add_node(_FUNCTIONS[node.target], inputs, node.name)
        elif node.op not in ("placeholder", "output"):
            raise NotImplementedError(f"to_onnx cannot translate {module or node.target}")
    image, probabilities = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, channels, None, None])
        for name, channels in (("image", network.input_depth), ("probabilities", None))
    )
    graph = helper.make_graph(nodes, "mitoshot", [image], [probabilities], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _to_space_to_depth_kernels(kernels: Array) -> Array:
    """The stem's 7 × 7 kernels of stride 2, as 4 × 4 kernels on the four channels of 2 × 2 pixels.

    The sums are the same, but ONNX Runtime's fast int8 code needs four input channels.
    """
    padded = np.pad(kernels, [(0, 0), (0, 0), (1, 0), (1, 0)])
    quads = padded.reshape(len(kernels), -1, 4, 2, 4, 2).transpose(0, 3, 5, 1, 2, 4)
    return quads.reshape(len(kernels), -1, 4, 4)


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Sequence[Array]) -> None:
        self._feeds: Iterator[dict[str, Array]] = ({"image": image[None]} for image in images)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def to_int8(model: onnx.ModelProto, images: Sequence[Array]) -> bytes:
    """Quantise with the ranges seen on `images`, which are standardised and on the grid."""
    root = logging.getLogger()
    # The quantiser logs advice that does not apply through the root logger, and so would also
    # give that logger a handler if it had none.
    handler, advice = logging.NullHandler(), logging.Filter("mitoshot")
    root.addHandler(handler)
    root.addFilter(advice)
    try:
        with tempfile.TemporaryDirectory() as directory:
            source, target = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
            onnx.save(model, source)
            quantization.quantize_static(
                source,
                target,
                _CalibrationReader(images),
                per_channel=True,
                # Seven-bit weights cannot saturate the 16-bit sums of x86 without VNNI, so the
                # one file is right on every CPU.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
            )
            return target.read_bytes()
    finally:
        root.removeFilter(advice)
        root.removeHandler(handler)
