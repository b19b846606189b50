"""Adamax (Kingma and Ba, 2014)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require_betas, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import HINTS, Group, RuleOptimizer, State, Update, descent_problem, objective, track_mean
from clorch.optim.optimizer import ParamsT

__all__ = ["Adamax"]


def _adamax(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    step_size: Array,
    mean_weight: Array,
    beta2: Array,
    eps: Array,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    mean = track_mean(state, "exp_avg", grad, mean_weight, rounded)
    peak = state["exp_inf"] = xp.maximum(rounded(beta2 * state["exp_inf"]), rounded(xp.abs(grad) + eps))
    return param - step_size * mean / peak


class Adamax(RuleOptimizer):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    _later_options = HINTS

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        require_nonnegative(lr, epsilon=eps, weight_decay=weight_decay)
        require_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        beta1, beta2 = group["betas"]
        step_size = group["lr"] / (1 - beta1 ** counters["step"])
        settings = {"step_size": step_size, "mean_weight": 1 - beta1, "beta2": beta2, "eps": group["eps"]}
        return Update(_adamax, ("exp_avg", "exp_inf"), settings | objective(group))
