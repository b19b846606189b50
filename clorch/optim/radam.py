"""Rectified Adam (Liu et al., 2019)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require_betas, require_nonnegative
from clorch.optim._counters import Number, at_least
from clorch.optim._shell import (
    HINTS,
    Group,
    RuleOptimizer,
    State,
    Update,
    descent_problem,
    objective,
    track_mean,
    track_square,
)
from clorch.optim.optimizer import ParamsT

__all__ = ["RAdam"]


# The effective number of samples in the second moment, beyond which it is used.
_ENOUGH_SAMPLES = 5


def _radam(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    mean_weight: Array,
    mean_correction: Array,
    beta2: Array,
    square_weight: Array,
    root_correction: Array,
    rectifier: Array,
    spare_samples: Array,
    eps: Array,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    mean = track_mean(state, "exp_avg", grad, mean_weight, rounded)
    square = track_square(state, "exp_avg_sq", grad, beta2, square_weight, rounded)
    plain = rounded(rounded(mean / mean_correction) * lr)
    adapts = spare_samples > 0
    deviation = rounded(rounded(xp.sqrt(xp.where(adapts, square, 1))) + eps)
    adapted = rounded(rounded(plain * rounded(rounded(1 / deviation) * root_correction)) * rectifier)
    return param - xp.where(adapts, adapted, plain)


def _precision(samples: Number) -> Number:
    """The paper's rectifier is the root of the ratio of two of these."""
    samples = at_least(samples, _ENOUGH_SAMPLES)
    return (samples - 4) * (samples - 2) / samples


class RAdam(RuleOptimizer):
    """Plain momentum until the second moment rests on enough samples, and then Adam with its variance corrected."""

    _later_options = (*HINTS, ("decoupled_weight_decay", False))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr, epsilon=eps, weight_decay=weight_decay)
        require_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        (beta1, beta2), step = group["betas"], counters["step"]
        most_samples, correction = 2 / (1 - beta2) - 1, 1 - beta2**step
        samples = most_samples - 2 * step * beta2**step / correction
        settings = {
            "lr": group["lr"],
            "mean_weight": 1 - beta1,
            "mean_correction": 1 - beta1**step,
            "beta2": beta2,
            "square_weight": 1 - beta2,
            "root_correction": correction**0.5,
            "rectifier": (_precision(samples) / _precision(most_samples)) ** 0.5,
            "spare_samples": samples - _ENOUGH_SAMPLES,
            "eps": group["eps"],
        }
        return Update(_radam, ("exp_avg", "exp_avg_sq"), settings | objective(group))
