"""Adam with Nesterov momentum (Dozat, 2016)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require_betas, require_nonnegative
from clorch.optim._counters import Number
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

__all__ = ["NAdam"]


def _nadam(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    grad_step: Array,
    mean_step: Array,
    mean_weight: Array,
    beta2: Array,
    square_weight: Array,
    correction: Array,
    eps: Array,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    mean = track_mean(state, "exp_avg", grad, mean_weight, rounded)
    square = track_square(state, "exp_avg_sq", grad, beta2, square_weight, rounded)
    deviation = rounded(rounded(xp.sqrt(rounded(square / correction))) + eps)
    return rounded(param - grad_step * grad / deviation) - mean_step * mean / deviation


class NAdam(RuleOptimizer):
    """Adam that looks one step ahead, with a momentum that rises towards `betas[0]`."""

    _later_options = (*HINTS, ("decoupled_weight_decay", False))

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr, epsilon=eps, weight_decay=weight_decay, momentum_decay=momentum_decay)
        require_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _initial_counters(self, group: Group) -> dict[str, Number]:
        return {"step": 0.0, "mu_product": 1.0}

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        lr, (beta1, beta2), step = group["lr"], group["betas"], counters["step"]
        mu, next_mu = (beta1 * (1 - 0.5 * 0.96 ** (at * group["momentum_decay"])) for at in (step, step + 1))
        product = counters["mu_product"] * mu
        settings = {
            "grad_step": lr * (1 - mu) / (1 - product),
            "mean_step": lr * next_mu / (1 - product * next_mu),
            "mean_weight": 1 - beta1,
            "beta2": beta2,
            "square_weight": 1 - beta2,
            "correction": 1 - beta2**step,
            "eps": group["eps"],
        }
        return Update(_nadam, ("exp_avg", "exp_avg_sq"), settings | objective(group), {"mu_product": product})
