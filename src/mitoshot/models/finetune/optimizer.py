"""The optimisers. torch.optim is avoided because its first step imports torch._dynamo and triton.

That import takes seconds, prints leak warnings at exit, and crashes a process that has Mesa loaded.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

# One mapping from parameter to gradient for each shard of the batch.
type Gradients = Sequence[Mapping[Tensor, Tensor]]

_MOMENTUM, _SECOND_MOMENT_DECAY = 0.9, 0.99
_ADAM_RATE, _MUON_RATE = 0.012, 0.02
# The coefficients of a quintic that drives every singular value towards 1.
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 3


class Adam:
    """Adam (Kingma and Ba 2015) on many small parameters, as one vector."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._mean = torch.zeros_like(_to_vector(parameters))
        self._square = torch.zeros_like(self._mean)
        self._step_count = 0

    @torch.no_grad()
    def step(self, lr_scale: float, gradients: Gradients) -> None:
        first, *others = (_to_vector([shard[p] for p in self._parameters]) for shard in gradients)
        gradient = sum(others, first)
        self._step_count += 1
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._square.lerp_(gradient * gradient, 1 - _SECOND_MOMENT_DECAY)
        deviation = (self._square / (1 - _SECOND_MOMENT_DECAY**self._step_count)).sqrt_()
        rate = _ADAM_RATE * lr_scale / (1 - _MOMENTUM**self._step_count)
        updates = (self._mean / (deviation + 1e-8)).split([p.numel() for p in self._parameters])
        for parameter, update in zip(self._parameters, updates, strict=True):
            parameter.sub_(update.view(parameter.shape), alpha=rate)


class Muon:
    """Orthogonalised momentum (Jordan et al. 2024), for convolution kernels of one shape.

    In a few hundred steps it converges much further than Adam. A batch norm follows each kernel,
    so the kernel's norm has no effect, and is held fixed.
    """

    def __init__(self, kernels: Sequence[Tensor], dtype: torch.dtype) -> None:
        self._kernels = kernels
        self._momentum = torch.zeros_like(_to_matrices(kernels))
        self._dtype = dtype

    @torch.no_grad()
    def step(self, lr_scale: float, gradients: Gradients) -> None:
        first, *others = (_to_matrices([shard[k] for k in self._kernels]) for shard in gradients)
        gradient = sum(others, first)
        self._momentum.lerp_(gradient, 1 - _MOMENTUM)
        updates = self._orthogonalize(gradient.lerp_(self._momentum, _MOMENTUM))
        weights = _to_matrices(self._kernels)
        norms = _compute_norms(weights)
        weights.addcmul_(updates, norms, value=-_MUON_RATE * lr_scale / weights.shape[1] ** 0.5)
        weights.mul_(norms / _compute_norms(weights))
        for kernel, matrix in zip(self._kernels, weights, strict=True):
            rows = kernel.permute(0, 2, 3, 1)
            rows.copy_(matrix.view(rows.shape))

    def _orthogonalize(self, matrices: Tensor) -> Tensor:
        a, b, c = _NEWTON_SCHULZ
        x = matrices.mul_(1 / (_compute_norms(matrices) + 1e-7)).to(self._dtype)
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.float()


def _to_vector(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def _to_matrices(kernels: Sequence[Tensor]) -> Tensor:
    return torch.stack([kernel.detach().permute(0, 2, 3, 1).flatten(1) for kernel in kernels])


def _compute_norms(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
