"""Inference on a GPU, through torch. Raw pixels are uploaded, and uint8 is downloaded."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mitoshot.core.arrays import Array
from mitoshot.core.geometry import Geometry
from mitoshot.core.options import Precision
from mitoshot.imaging.intensity import SliceStats
from mitoshot.imaging.resampling import fill_nodata
from mitoshot.models.finetune.network import Network, get_memory_format
from mitoshot.models.method import TrainingResult
from mitoshot.models.predictor import Predictor

# Three CUDA streams keep the card busy during transfers, without filling its memory.
_CUDA_STREAMS = threading.Semaphore(3)
# Metal aborts the process if two threads call it at once, even through different predictors.
_SINGLE_CALLER = threading.Semaphore(1)


class TorchPredictor(Predictor):
    def __init__(
        self, trained: TrainingResult, geometry: Geometry, device: str, precision: Precision
    ) -> None:
        self.channels = trained.network.channels
        self.geometry = geometry
        self._device = torch.device(device)
        cuda = self._device.type == "cuda"
        self._dtype = torch.float16 if cuda and precision == "auto" else torch.float32
        self._semaphore = _CUDA_STREAMS if cuda else _SINGLE_CALLER
        with self._semaphore:
            self._network = Network.restore(trained).to(self._device, self._dtype)
        if cuda:
            torch.cuda.synchronize(self._device)

    def predict(self, inputs: Sequence[Array], stats: Sequence[SliceStats]) -> Array:
        images, *others = inputs
        shape = self.get_working_shape(images)
        if images.dtype != np.uint8 or any(slice_stats.nodata_count for slice_stats in stats):
            images = np.stack(list(map(fill_nodata, images, stats)), dtype=np.float32)
        with self._semaphore, self._open_stream(), torch.inference_mode():
            result = self._predict_blocks([images, *others], shape, stats)
        result[:, [slice_stats.blank for slice_stats in stats]] = 0
        return result

    def compute_probabilities(self, image: Array, stats: SliceStats) -> Array:
        with self._semaphore, torch.inference_mode():
            return self._forward(self._upload(image[None]), [stats])[0].cpu().numpy()

    def _predict_blocks(
        self, blocks: Sequence[Array], shape: tuple[int, int], stats: Sequence[SliceStats]
    ) -> Array:
        """A function of its own, so that its tensors are freed before the semaphore is."""
        planes = [_resample(self._upload(block)[:, None].float(), shape) for block in blocks]
        probabilities = self._forward(torch.cat(planes, 1), stats)
        return (probabilities * 255).round().byte().transpose(0, 1).cpu().numpy()

    def _forward(self, images: Tensor, stats: Sequence[SliceStats]) -> Tensor:
        moments = np.array([(item.mean, item.std or 1) for item in stats], np.float32)
        mean, std = self._upload(moments).T[..., None, None, None]
        memory_format = get_memory_format(self._device)
        standardized = ((images - mean) / std).to(self._dtype, memory_format=memory_format)
        return self._network(standardized).float().sigmoid()

    def _upload(self, array: Array) -> Tensor:
        host = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self._device.type == "cuda":
            return host.pin_memory().to(self._device, non_blocking=True)
        return host.to(self._device)

    def _open_stream(self) -> AbstractContextManager[object]:
        if self._device.type == "cuda":
            return torch.cuda.stream(torch.cuda.Stream(self._device))
        return nullcontext()


def _resample(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """As `imaging.resampling.resample`: area means to downsample, bilinear to upsample."""
    if shape[0] > images.shape[2] or shape[1] > images.shape[3]:
        return functional.interpolate(images, shape, mode="bilinear")
    return _downsample_rows(_downsample_rows(images, shape[1]).mT, shape[0]).mT


def _downsample_rows(images: Tensor, length: int) -> Tensor:
    """Area means along the last axis. The overlaps are periodic, so one small matrix serves."""
    periods = np.gcd(images.shape[-1], length)
    old, new = images.shape[-1] // periods, length // periods
    if new == 1:
        return images.unflatten(-1, (periods, old)).mean(-1)
    overlaps = np.eye(old, dtype=np.float32).repeat(new, axis=1).reshape(old, new, old).mean(axis=2)
    return (images.unflatten(-1, (periods, old)) @ images.new_tensor(overlaps)).flatten(-2)
