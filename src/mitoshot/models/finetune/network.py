"""ResNet-18 up to layer3 at half its width, with a light top-down decoder."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from mitoshot.core.arrays import Array
from mitoshot.core.errors import ModelError
from mitoshot.models.finetune.conventions import WEIGHTS_FILE
from mitoshot.models.manifest import NetworkGeometry
from mitoshot.models.method import TrainingResult

ENCODER_PREFIXES = ("conv1", "bn1", "layer1", "layer2", "layer3")
_NORM_STATE = ("weight", "bias", "running_mean", "running_var")
# Channels in the stem and the decoder: ResNet-18's own number, and the half that is kept.
FULL_WIDTH, HALF_WIDTH = 64, 32
# The encoder sees 105 pixels each way, and the decoder's upsampling and mixing add the rest.
GEOMETRY = NetworkGeometry(output_stride=2, receptive_radius=152)


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Channels last is fastest on CPUs and CUDA, but breaks some backward passes on MPS."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


class ConvBN(nn.Sequential):
    """A convolution and its batch norm, which export folds into one."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False),
            # Batches are tiny, so the running statistics need many of them.
            nn.BatchNorm2d(outputs, momentum=0.03),
        )

    def load_pretrained(
        self, weights: Mapping[str, Tensor], conv: str, norm: str, inputs: Tensor, outputs: Tensor
    ) -> None:
        """Load the selected channels of a pretrained convolution and batch norm."""
        state = {f"1.{name}": weights[f"{norm}.{name}"][outputs] for name in _NORM_STATE}
        state["0.weight"] = weights[f"{conv}.weight"][outputs][:, inputs]
        self.load_state_dict(state, strict=False)

    def fold_batch_norm(self) -> nn.Conv2d:
        conv, norm = self
        assert isinstance(conv, nn.Conv2d)
        assert isinstance(norm, nn.BatchNorm2d)
        return nn.utils.fuse_conv_bn_eval(conv, norm)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = ConvBN(inputs, outputs, 3, stride)
        self.second = ConvBN(outputs, outputs, 3)
        self.shortcut = ConvBN(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        skip = x if self.shortcut is None else self.shortcut(x)
        return torch.relu(self.second(torch.relu(self.first(x))) + skip)


class DecoderBlock(nn.Module):
    """Add the coarser decoder level to one level of the encoder."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.up = nn.Upsample(scale_factor=2, mode="bilinear")
        self.project = ConvBN(features, width, 1)
        self.mix = ConvBN(width, width, 3)

    def forward(self, coarse: Tensor, features: Tensor) -> Tensor:
        return torch.relu(self.mix(self.up(coarse) + self.project(features)))


class Network(nn.Module):
    """Maps (n, input_depth, y, x) standardised images to logits at half their size."""

    def __init__(self, channel_count: int, input_depth: int = 1, width: int = HALF_WIDTH) -> None:
        super().__init__()
        self.channel_count, self.input_depth, self.width = channel_count, input_depth, width
        first, second, third = width, 2 * width, 4 * width
        self.stem = ConvBN(input_depth, first, 7, 2)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = nn.Sequential(ResidualBlock(first, first), ResidualBlock(first, first))
        self.layer2 = nn.Sequential(ResidualBlock(first, second), ResidualBlock(second, second))
        self.layer3 = nn.Sequential(ResidualBlock(second, third), ResidualBlock(third, third))
        self.top = ConvBN(third, width, 1)
        self.merge2 = DecoderBlock(second, width)
        self.merge1 = DecoderBlock(first, width)
        # The stem's detail is folded down, and four logits unfolded again, because work on
        # the stem's own grid is slow for what it adds.
        self.detail = ConvBN(first, width, 2, 2)
        self.last = ConvBN(width, width, 3)
        self.head = nn.Conv2d(width, 4 * channel_count, 1)
        self.unfold = nn.PixelShuffle(2)
        # Most pixels are background; starting there saves the first steps.
        self.head.bias = nn.Parameter(torch.full((4 * channel_count,), -2.5))

    @classmethod
    def restore(cls, trained: TrainingResult) -> Network:
        try:
            described = trained.network
            width = described.architecture.width
            network = cls(len(described.channels), described.input_depth, width)
            network.load_state_dict(safetensors.torch.load(trained.files[WEIGHTS_FILE]))
        except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise ModelError(f"The model's {WEIGHTS_FILE} is missing or damaged.") from error
        return network.eval()

    def forward(self, image: Tensor) -> Tensor:
        stem = torch.relu(self.stem(image))
        first = self.layer1(self.pool(stem))
        second = self.layer2(first)
        x = self.merge2(self.top(self.layer3(second)), second)
        x = torch.relu(self.merge1(x, first) + self.detail(stem))
        return self.unfold(self.head(torch.relu(self.last(x))))

    def load_imagenet(self, pretrained: Mapping[str, Array]) -> None:
        """Start from ResNet-18, keeping in each layer the channels of largest batch-norm scale."""
        weights = {name: torch.tensor(array) for name, array in pretrained.items()}
        weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True) / self.input_depth

        def select_channels(*norms: str) -> Tensor:
            scale = torch.stack([weights[f"{norm}.weight"].abs() for norm in norms]).sum(0)
            return scale.topk(len(scale) * self.width // FULL_WIDTH).indices

        # Channels that are added together must be chosen together.
        residual = select_channels("bn1")
        self.stem.load_pretrained(
            weights, "conv1", "bn1", torch.tensor([0] * self.input_depth), residual
        )
        for layer in ("layer1", "layer2", "layer3"):
            for index in range(2):
                prefix, inputs = f"{layer}.{index}", residual
                block = self.get_submodule(prefix)
                assert isinstance(block, ResidualBlock)
                if block.shortcut is not None:
                    shortcut = f"{prefix}.downsample"
                    residual = select_channels(f"{shortcut}.1", f"{layer}.0.bn2", f"{layer}.1.bn2")
                    block.shortcut.load_pretrained(
                        weights, f"{shortcut}.0", f"{shortcut}.1", inputs, residual
                    )
                inner = select_channels(f"{prefix}.bn1")
                block.first.load_pretrained(
                    weights, f"{prefix}.conv1", f"{prefix}.bn1", inputs, inner
                )
                block.second.load_pretrained(
                    weights, f"{prefix}.conv2", f"{prefix}.bn2", inner, residual
                )
