"""The layout of VGG-16's convolutions, and their pretrained weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mitoshot.core.arrays import Array
from mitoshot.core.errors import ModelError
from mitoshot.models.weights import VGG16, load_weights

# For each block: its channels, and its convolutions' positions in torchvision's `features`.
_BLOCKS = (
    (64, (0, 2)),
    (128, (5, 7)),
    (256, (10, 12, 14)),
    (512, (17, 19, 21)),
    (512, (24, 26, 28)),
)


class Layer(NamedTuple):
    """One convolution.

    Attributes
    ----------
    pool
        2 where max pooling comes before it, else 1.
    offset
        Where its channels start in a hypercolumn.
    """

    name: str
    block: int
    pool: int
    input_channels: int
    channels: int
    offset: int

    @property
    def stride(self) -> int:
        return 2**self.block

    @property
    def features(self) -> slice:
        return slice(self.offset, self.offset + self.channels)

    def get_tensors(self, weights: Mapping[str, Array]) -> tuple[Array, Array]:
        """The layer's kernel and bias, validated and as float32."""
        kernel, bias = (weights.get(f"{self.name}.{part}") for part in ("weight", "bias"))
        if (
            kernel is None
            or bias is None
            or (kernel.shape, bias.shape)
            != ((self.channels, self.input_channels, 3, 3), (self.channels,))
            or not (np.isfinite(kernel).all() and np.isfinite(bias).all())
        ):
            raise ModelError(f"The weights are not VGG-16's: {self.name} is missing or damaged.")
        return np.asarray(kernel, np.float32), np.asarray(bias, np.float32)


def get_layers(blocks: int) -> list[Layer]:
    result: list[Layer] = []
    input_channels, offset = 3, 0
    for block, (channels, positions) in enumerate(_BLOCKS[:blocks]):
        for position in positions:
            pool = 2 if block and position == positions[0] else 1
            result.append(
                Layer(f"features.{position}", block, pool, input_channels, channels, offset)
            )
            input_channels, offset = channels, offset + channels
    return result


def get_feature_blocks(blocks: int) -> Array:
    """The block, counted from 0, that each feature of a hypercolumn comes from."""
    return np.concatenate([np.full(layer.channels, layer.block) for layer in get_layers(blocks)])


def compute_receptive_radius(blocks: int) -> int:
    """The radius of a hypercolumn's receptive field in pixels, upsampling included."""
    strides = [layer.stride for layer in get_layers(blocks)]
    return sum(strides) + (3 * strides[-1] // 2 - 1)


def load_pretrained(blocks: int, directory: Path | None) -> dict[str, Array]:
    return load_weights(VGG16, directory, tuple(f"{layer.name}." for layer in get_layers(blocks)))
