"""The teacher: a small decoder on frozen DINOv2 features.

It is less accurate than the network at edges, but its errors differ, so it can reject the
look-alikes that self-training would reinforce. It is used only during training.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mitoshot.core.arrays import Array
from mitoshot.core.box import ceil_div
from mitoshot.models.finetune import dinov2
from mitoshot.models.finetune.augmentation import Batch
from mitoshot.models.finetune.loop import map_on_threads
from mitoshot.models.finetune.network import GEOMETRY, ConvBN, DecoderBlock

TILE_SIDE = 128
_WIDTH = 32
_FEATURE_DROPOUT = 0.2


class TeacherDecoder(nn.Module):
    """Maps standardised images and their features to object logits on the output grid."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.stem = ConvBN(1, _WIDTH // 2, 5, 2)
        self.down = ConvBN(_WIDTH // 2, _WIDTH, 3, 2)
        self.head_tokens = nn.Conv2d(feature_count, 2 * _WIDTH, 1)
        # A batch norm follows, so large weights lower the effective learning rate of Adam.
        nn.init.normal_(self.head_tokens.weight, std=0.3)
        self.norm = nn.BatchNorm2d(2 * _WIDTH, momentum=0.03)
        self.context = ConvBN(2 * _WIDTH, _WIDTH, 3)
        self.merge = DecoderBlock(_WIDTH, _WIDTH)
        self.head = nn.Conv2d(_WIDTH, 4, 3, padding=1)
        self.head.bias = nn.Parameter(torch.full((4,), -2.5))

    def forward(self, image: Tensor, features: Tensor) -> Tensor:
        detail = torch.relu(self.down(torch.relu(self.stem(image))))
        tokens = torch.relu(self.context(torch.relu(self.norm(self.head_tokens(features)))))
        return functional.pixel_shuffle(self.head(self.merge(tokens, detail)), 2)


def resample_batches(crops: Batch, size: int, random: np.random.Generator) -> Iterator[Batch]:
    """Yield random batches of `size` from encoded `crops`, with dropout of whole features."""
    assert crops.features is not None
    while True:
        indices = torch.tensor(random.integers(len(crops.images), size=size))
        kept = random.random((size, crops.features.shape[1], 1, 1)) >= _FEATURE_DROPOUT
        features = crops.features[indices] * crops.features.new_tensor(
            np.float32(kept / (1 - _FEATURE_DROPOUT))
        )
        targets, weights = crops.targets[indices], crops.weights[indices]
        yield Batch(crops.images[indices], targets, weights, features)


def encode_crops(encoder: dinov2.Encoder, batches: Sequence[Batch], workers: int) -> Batch:
    """Return all of `batches` as one batch with features."""
    images, targets, weights, _ = zip(*batches, strict=True)
    features = map_on_threads("Encoding the labels", encoder.encode, images, workers)
    return Batch(torch.cat(images), torch.cat(targets), torch.cat(weights), torch.cat(features))


class Teacher:
    def __init__(self, encoder: dinov2.Encoder, decoder: TeacherDecoder, workers: int) -> None:
        self._encoder, self._decoder, self._workers = encoder, decoder, workers

    def predict_all(self, images: Sequence[Array]) -> list[Array]:
        return map_on_threads("Checking pseudo-labels", self.predict, images, self._workers)

    @torch.no_grad()
    def predict(self, image: Array) -> Array:
        """Return object probabilities on the output grid, for a standardised (y, x) image."""
        rows, columns = (ceil_div(length, TILE_SIDE) for length in image.shape)
        margins = [(0, -length % TILE_SIDE) for length in image.shape]
        device = self._decoder.head.weight.device
        padded = torch.tensor(np.pad(image, margins, "symmetric"), device=device)[None, None]
        tiles = padded.view(rows, TILE_SIDE, columns, TILE_SIDE).transpose(1, 2).flatten(0, 1)
        # Tiles do not overlap; the decoder runs across their seams.
        features = self._encoder.encode(tiles[:, None]).unflatten(0, (rows, columns))
        features = features.permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)[None]
        logits = self._decoder(padded, features.float())[0, 0]
        height, width = (ceil_div(length, GEOMETRY.output_stride) for length in image.shape)
        return logits[:height, :width].sigmoid().cpu().numpy()
