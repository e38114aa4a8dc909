"""The training loop."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import methodcaller

import torch
from torch import Tensor, nn

from mitoshot.core.progress import track_progress
from mitoshot.models.finetune.augmentation import Batch
from mitoshot.models.finetune.losses import compute_loss
from mitoshot.models.finetune.network import get_memory_format
from mitoshot.models.finetune.optimizer import Adam, Muon

_WARM_UP_FRACTION = 0.1


def run_steps(
    network: nn.Module,
    shards: Sequence[Iterator[Batch]],
    *,
    title: str,
    steps: int,
    lr_scale: float,
    device: torch.device,
    bfloat16: bool,
    workers: int,
) -> None:
    """Train `network` in place. Each step takes one batch from every shard.

    Shards run concurrently on `workers` threads. The operations are too small for torch's own
    threads, which synchronise after each one and slow down tenfold when a core is contended.
    """
    network.to(device, memory_format=get_memory_format(device)).train()  # type: ignore[call-overload]
    # Replicas share the parameters, and have their own batch-norm statistics.
    copies = (copy.deepcopy(network, {id(p): p for p in network.parameters()}) for _ in shards[1:])
    replicas = [network, *copies]
    optimizers = _create_optimizers(network, torch.bfloat16 if bfloat16 else torch.float32)
    compute_gradients = partial(_compute_gradients, bfloat16=bfloat16)
    with ThreadPoolExecutor(workers) as pool:
        # With one worker everything runs on this thread, as MPS requires.
        apply = pool.map if workers > 1 else map
        for step in track_progress(title, range(steps), steps):
            warm_up = (step + 1) / (steps * _WARM_UP_FRACTION)
            decay = (1 - step / steps) / (1 - _WARM_UP_FRACTION)
            gradients = list(apply(compute_gradients, replicas, shards))
            list(apply(methodcaller("step", lr_scale * min(warm_up, decay), gradients), optimizers))
    network.eval()


def map_on_threads[T, R](
    title: str, function: Callable[[T], R], items: Sequence[T], workers: int
) -> list[R]:
    """Apply `function` on `workers` threads, or with one worker on this thread."""
    with ThreadPoolExecutor(workers) as pool:
        try:
            results = pool.map(function, items) if workers > 1 else map(function, items)
            return list(track_progress(title, results, len(items)))
        finally:
            pool.shutdown(cancel_futures=True)


def _create_optimizers(network: nn.Module, dtype: torch.dtype) -> list[Adam | Muon]:
    kernels: dict[torch.Size, list[Tensor]] = defaultdict(list)
    others: list[Tensor] = []
    for name, parameter in network.named_parameters():
        is_kernel = parameter.ndim == 4 and not name.startswith("head")
        (kernels[parameter.shape] if is_kernel else others).append(parameter)
    # The largest groups start first, which balances the workers.
    groups = sorted(kernels.values(), key=lambda group: -len(group) * group[0].numel())
    return [*(Muon(group, dtype) for group in groups), Adam(others)]


def _compute_gradients(
    network: nn.Module, shard: Iterator[Batch], *, bfloat16: bool
) -> dict[Tensor, Tensor]:
    parameters = list(network.parameters())
    device = parameters[0].device
    images, targets, weights, features = next(shard)
    memory_format = get_memory_format(device)
    inputs = [images.to(device, memory_format=memory_format)]
    if features is not None:
        dtype = torch.bfloat16 if bfloat16 else torch.float32
        inputs.append(features.to(device, dtype, memory_format=memory_format))
    with torch.autocast(device.type, torch.bfloat16, bfloat16, cache_enabled=False):
        logits = network(*inputs)
    # The teacher and older models have fewer channels than the batch.
    targets, weights = (maps[:, : logits.shape[1]].to(device) for maps in (targets, weights))
    loss = compute_loss(logits.float().contiguous(), targets, weights)
    return dict(zip(parameters, torch.autograd.grad(loss, parameters), strict=True))
