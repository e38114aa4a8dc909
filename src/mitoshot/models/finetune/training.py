"""Fine-tuning one network for one round. `mitoshot.training.rounds` orders the rounds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, repeat

import numpy as np
import safetensors.torch
import torch

from mitoshot.blocks.resources import get_thread_count
from mitoshot.core.arrays import Array
from mitoshot.core.geometry import GRID
from mitoshot.core.options import Compute
from mitoshot.models.device import choose_device
from mitoshot.models.example import Example
from mitoshot.models.finetune import dinov2, hyperparameters, teacher
from mitoshot.models.finetune.augmentation import Batch, CropSource, generate_batches
from mitoshot.models.finetune.conventions import FLOAT_FILE, INT8_FILE, WEIGHTS_FILE
from mitoshot.models.finetune.export import to_int8, to_onnx
from mitoshot.models.finetune.loop import run_steps
from mitoshot.models.finetune.network import ENCODER_PREFIXES, GEOMETRY, HALF_WIDTH, Network
from mitoshot.models.manifest import (
    BOUNDARY,
    CONTACT,
    OBJECT,
    Architecture,
    InferenceSettings,
    NetworkDescription,
)
from mitoshot.models.method import TrainingResult
from mitoshot.models.scale import compute_object_width
from mitoshot.models.settings import Training
from mitoshot.models.weights import DINOV2, RESNET18, load_weights

_CHANNELS = (OBJECT, BOUNDARY, CONTACT)
# Batch size and crop side. Objects that stay wide, such as cells, need more context.
_CROPS, _WIDE_CROPS = (8, 96), (4, 176)
# More shards would leave batch norm too few crops in each.
_CPU_SHARDS, _MAX_THREADS_PER_SHARD = 2, 4
_CALIBRATION_SIDE, _CALIBRATION_IMAGES = 512, 8


class Trainer:
    """Trains networks on labelled `examples`, downsampled by `scale`. See `open_trainer`."""

    def __init__(
        self, examples: Sequence[Example], scale: float, training: Training, compute: Compute
    ) -> None:
        self.device = torch.device(choose_device(compute.device))
        self.bfloat16 = compute.precision == "auto" and _has_bfloat16(self.device)
        self.has_wide_objects = (
            compute_object_width(examples) > 2 * hyperparameters.WORKING_WIDTH * scale
        )
        self._examples, self._scale, self._training = examples, scale, training
        self._random = np.random.default_rng(training.seed)
        self._shard_count = _CPU_SHARDS if self.device.type == "cpu" else 1
        self.workers = min(self._shard_count, get_thread_count(compute))
        self._labelled: dict[int, list[CropSource]] = {}

    def create_network(self, input_depth: int = 1, width: int = HALF_WIDTH) -> Network:
        network = Network(len(_CHANNELS), input_depth, width)
        network.load_imagenet(load_weights(RESNET18, self._training.weights, ENCODER_PREFIXES))
        return network

    def train(
        self,
        network: Network,
        pseudo_labels: Iterable[Example] = (),
        *,
        title: str,
        steps: int,
        lr_scale: float = 1,
        artefacts: bool = False,
        pseudo_label_fraction: float = 0,
    ) -> None:
        """Train `network` in place. `artefacts` adds defocus, curtaining and shading."""
        sources = self._get_labelled(network.input_depth)
        sources = sources + self._create_sources(pseudo_labels, network.input_depth)
        batch_size, side = _WIDE_CROPS if self.has_wide_objects else _CROPS
        shards = [
            generate_batches(
                sources,
                batch_size // self._shard_count,
                side,
                random,
                # Artefacts hide the shade and grain by which a crop inside a wide object is known.
                artefacts=artefacts and not self.has_wide_objects,
                pseudo_label_fraction=pseudo_label_fraction,
            )
            for random in self._random.spawn(self._shard_count)
        ]
        run_steps(
            network,
            shards,
            title=title,
            steps=steps,
            lr_scale=lr_scale,
            device=self.device,
            bfloat16=self.bfloat16,
            workers=self.workers,
        )

    def train_teacher(self, crop_count: int, steps: int) -> teacher.Teacher:
        """Encode `crop_count` augmented crops of the labels once, and train a decoder on them."""
        weights = load_weights(DINOV2, self._training.weights, dinov2.PREFIXES)
        dtype = torch.bfloat16 if self.bfloat16 else torch.float32
        encoder = dinov2.Encoder(weights, teacher.TILE_SIDE, self.device, dtype)
        batches = generate_batches(
            self._get_labelled(1),
            _CROPS[0],
            teacher.TILE_SIDE,
            self._random,
            artefacts=False,
            pseudo_label_fraction=0,
        )
        crops = teacher.encode_crops(
            encoder, list(islice(batches, crop_count // _CROPS[0])), self.workers
        )
        decoder = teacher.TeacherDecoder(encoder.feature_count)
        run_steps(
            decoder,
            [
                teacher.resample_batches(crops, _CROPS[0] // self._shard_count, random)
                for random in self._random.spawn(self._shard_count)
            ],
            title="Training the teacher",
            steps=steps,
            lr_scale=1,
            device=self.device,
            bfloat16=self.bfloat16,
            workers=self.workers,
        )
        return teacher.Teacher(encoder, decoder, self.workers)

    def export(
        self, network: Network, inference: InferenceSettings, steps: Sequence[int]
    ) -> TrainingResult:
        graph = to_onnx(network.cpu())
        state = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
        labelled = self._get_labelled(network.input_depth)
        samples = labelled[:: max(len(labelled) // _CALIBRATION_IMAGES, 1)]
        description = NetworkDescription(
            architecture=Architecture(name="resnet18-fpn", width=network.width),
            geometry=GEOMETRY,
            normalization="slice-z-score",
            channels=_CHANNELS[: network.channel_count],
            input_depth=2 if network.input_depth == 2 else 1,
            scale=self._scale,
            inference=inference,
            recipe={
                "weights": f"{RESNET18.repository}@{RESNET18.revision}",
                "effort": self._training.effort,
                "steps": list(steps),
                "seed": self._training.seed,
                "trained_in": f"{'bfloat16' if self.bfloat16 else 'float32'} on {self.device.type}",
            },
        )
        files = {
            WEIGHTS_FILE: safetensors.torch.save(state),
            FLOAT_FILE: graph.SerializeToString(),
            INT8_FILE: to_int8(graph, list(map(_get_calibration_window, samples))),
        }
        return TrainingResult(description, files)

    def _get_labelled(self, input_depth: int) -> list[CropSource]:
        if input_depth not in self._labelled:
            self._labelled = {input_depth: self._create_sources(self._examples, input_depth)}
        return self._labelled[input_depth]

    def _create_sources(self, examples: Iterable[Example], input_depth: int) -> list[CropSource]:
        # MPS lacks or miscomputes several operations of the augmentation, which is cheap on a CPU.
        device = self.device if self.device.type == "cuda" else torch.device("cpu")
        # Pseudo-labels are made at the working scale.
        return [
            CropSource(example, 1 if example.pseudo_labelled else self._scale, device, input_depth)
            for example in examples
        ]


@contextmanager
def open_trainer(
    examples: Sequence[Example], scale: float, training: Training, compute: Compute
) -> Iterator[Trainer]:
    """Seed torch and set its threads, and restore the caller's settings afterwards."""
    trainer = Trainer(examples, scale, training, compute)
    cudnn = torch.backends.cudnn
    thread_count, deterministic = torch.get_num_threads(), cudnn.deterministic
    torch.set_num_threads(min(get_thread_count(compute) // trainer.workers, _MAX_THREADS_PER_SHARD))
    cudnn.deterministic = True
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(training.seed)
            yield trainer
    finally:
        torch.set_num_threads(thread_count)
        cudnn.deterministic = deterministic


def run_trial_step(device_name: str) -> None:
    """Take one training step on zeros, which raises if the device cannot run the network."""
    device = torch.device(device_name)
    targets = torch.zeros(2, len(_CHANNELS), GRID, GRID)
    batch = Batch(torch.zeros(2, 1, 2 * GRID, 2 * GRID), targets, targets + 1)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        network = Network(len(_CHANNELS))
        run_steps(
            network,
            [repeat(batch)],
            title="Checking the GPU",
            steps=1,
            lr_scale=1,
            device=device,
            bfloat16=_has_bfloat16(device),
            workers=1,
        )
    # The copy waits for the device, and so raises any asynchronous error.
    network.cpu()


def _get_calibration_window(source: CropSource) -> Array:
    """Return a window on the tile grid that holds an object, if the example has one."""
    pixels = source.object_pixels if source.object_pixels.size else source.labelled_pixels
    centre = np.unravel_index(pixels[pixels.size // 2], source.shape)
    top, left = (
        max(min(position - _CALIBRATION_SIDE // 2, length - _CALIBRATION_SIDE), 0)
        for position, length in zip(centre, source.shape, strict=True)
    )
    window = source.image[0, :, top : top + _CALIBRATION_SIDE, left : left + _CALIBRATION_SIDE]
    margins = [(0, -length % GRID) for length in window.shape[1:]]
    return np.pad(window.cpu().numpy(), [(0, 0), *margins], "symmetric")


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has bfloat16. Emulated, it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
