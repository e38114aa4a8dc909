"""The training loss."""

from torch import Tensor
from torch.nn import functional

_BOUNDARY_WEIGHT = 0.5


def compute_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy on every channel and Dice on the first, with a weight for each pixel."""
    entropy = functional.binary_cross_entropy_with_logits(
        logits, targets, weights, reduction="none"
    )
    weight, target, predicted = weights[:, 0], targets[:, 0], logits[:, 0].sigmoid()
    # With squared terms, the optimum for a partly covered output pixel is its area fraction, which
    # locates edges more finely than the output grid.
    error, total = (predicted - target) ** 2, predicted**2 + target**2
    dice = (weight * error).sum() / ((weight * total).sum() + 1)
    weighted_entropy = entropy[:, 0].sum() + _BOUNDARY_WEIGHT * entropy[:, 1:].sum()
    return weighted_entropy / (weight.sum() + 1) + dice
