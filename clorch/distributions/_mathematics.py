"""Shapes, draws and formulas that several distributions use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import clorch.nn.functional as F
from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch._operators.arranging.grids import broadcast_tensors
from clorch._operators.sampling import rand
from clorch.distributions.utils import _standard_normal

Shape = Sequence[int]
Parameter = Tensor | float | None
EMPTY = Size()


def broadcastable(first: Shape, second: Shape) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def uniform_like(parameter: Tensor, shape: Shape) -> Any:
    return rand(shape, dtype=parameter.dtype, device=parameter.device)


def normal_like(parameter: Tensor, shape: Shape) -> Any:
    return _standard_normal(shape, parameter.dtype, parameter.device)


def at_least_tiny(sample: Tensor) -> Any:
    """Lift a positive sample that underflowed, and leave its gradient alone."""
    return sample + (finfo(sample.dtype).tiny - sample.detach()).clamp(min=0)


def log_beta(a: Any, b: Any) -> Any:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def binary_cross_entropy(logits: Tensor, value: Tensor) -> Any:
    return F.binary_cross_entropy_with_logits(*broadcast_tensors(logits, value), reduction="none")
