"""The focal loss (Lin et al., 2017)."""

from __future__ import annotations

from clorch._core.tensor.base import Tensor
from clorch.nn import functional as F
from clorch.vision.ops._utils import reduced


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """Binary cross-entropy of logits, in which easy examples count less. `alpha` is the positives' weight, or -1."""
    if not 0 <= alpha <= 1 and alpha != -1:
        raise ValueError(f"Invalid alpha {alpha}: it must be from 0 to 1, or -1 for no weighting")
    chance = inputs.sigmoid()
    chance_of_truth = chance * targets + (1 - chance) * (1 - targets)
    loss = F.binary_cross_entropy_with_logits(inputs, targets, reduction="none") * (1 - chance_of_truth) ** gamma
    return reduced(loss if alpha == -1 else (alpha * targets + (1 - alpha) * (1 - targets)) * loss, reduction)
