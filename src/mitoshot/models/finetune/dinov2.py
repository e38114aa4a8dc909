"""The frozen DINOv2 ViT-S/14 encoder (Oquab et al. 2024), on one input channel."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from mitoshot.core.arrays import Array

PREFIXES = ("embeddings", "encoder")
# The side of a token in working pixels. Images are upsampled to the encoder's patch size.
TOKEN_SIDE = 8
_PATCH_SIDE, _WIDTH, _HEAD_COUNT = 14, 384, 6
# The blocks whose outputs are concatenated, counted from 1.
_FEATURE_BLOCKS = (3, 6, 9, 12)
_BATCH_SIZE = 4
_PRETRAINED_GRID = 37


class Encoder:
    """Maps (n, 1, side, side) standardised tiles to tokens. It is thread-safe."""

    def __init__(
        self, weights: Mapping[str, Array], side: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._weights = {
            name: torch.tensor(array).to(device, dtype) for name, array in weights.items()
        }
        self._token_count = side // TOKEN_SIDE
        self.feature_count = _WIDTH * len(_FEATURE_BLOCKS)
        embeddings = torch.tensor(weights["embeddings.position_embeddings"]).float()
        grid = embeddings[:, 1:].unflatten(1, (_PRETRAINED_GRID, -1)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, (self._token_count,) * 2, mode="bicubic")
        self._positions = grid.flatten(2).mT.to(device)
        self._class_token = self._weights["embeddings.cls_token"] + embeddings[:, :1].to(device)
        self._device, self._dtype = device, dtype

    @torch.no_grad()
    def encode(self, tiles: Tensor) -> Tensor:
        """Return (n, feature, y, x) features in half precision."""
        return torch.cat(
            [self._encode_batch(batch) for batch in tiles.to(self._device).split(_BATCH_SIZE)]
        )

    def _encode_batch(self, tiles: Tensor) -> Tensor:
        size = (self._token_count * _PATCH_SIDE,) * 2
        pixels = functional.interpolate(tiles, size, mode="bilinear").to(self._dtype)
        projection = "embeddings.patch_embeddings.projection"
        kernels = self._weights[f"{projection}.weight"].sum(1, keepdim=True)
        patches = functional.conv2d(
            pixels, kernels, self._weights[f"{projection}.bias"], _PATCH_SIDE
        )
        class_tokens = self._class_token.expand(len(tiles), -1, -1)
        tokens = torch.cat([class_tokens, patches.flatten(2).mT + self._positions], 1)
        features = []
        for index in range(max(_FEATURE_BLOCKS)):
            tokens = self._apply_block(f"encoder.layer.{index}", tokens)
            if index + 1 in _FEATURE_BLOCKS:
                features.append(functional.layer_norm(tokens[:, 1:], (_WIDTH,)).half())
        return torch.cat(features, 2).unflatten(1, (self._token_count, -1)).permute(0, 3, 1, 2)

    def _apply_block(self, block: str, tokens: Tensor) -> Tensor:
        """The residual stream stays in float32, since a few of its channels are very large."""

        def get_parameters(name: str) -> tuple[Tensor, Tensor]:
            return self._weights[f"{block}.{name}.weight"], self._weights[f"{block}.{name}.bias"]

        def project(name: str, x: Tensor) -> Tensor:
            return functional.linear(x, *get_parameters(name))

        def normalize(name: str, x: Tensor) -> Tensor:
            return functional.layer_norm(x.to(self._dtype), (_WIDTH,), *get_parameters(name), 1e-6)

        x = normalize("norm1", tokens)
        query, key, value = (
            project(f"attention.attention.{name}", x)
            .unflatten(2, (_HEAD_COUNT, -1))
            .transpose(1, 2)
            for name in ("query", "key", "value")
        )
        x = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = project("attention.output.dense", x)
        tokens = tokens.addcmul(x, self._weights[f"{block}.layer_scale1.lambda1"])
        x = project("mlp.fc2", functional.gelu(project("mlp.fc1", normalize("norm2", tokens))))
        return tokens.addcmul_(x, self._weights[f"{block}.layer_scale2.lambda1"])
