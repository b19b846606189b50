"""Adadelta (Zeiler, 2012)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import HINTS, Group, RuleOptimizer, State, Update, descent_problem, objective, track_square
from clorch.optim.optimizer import ParamsT

__all__ = ["Adadelta"]


def _adadelta(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    rho: Array,
    weight: Array,
    eps: Array,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    square = track_square(state, "square_avg", grad, rho, weight, rounded)
    step_size, grad_size = (rounded(xp.sqrt(rounded(mean + eps))) for mean in (state["acc_delta"], square))
    delta = rounded(rounded(step_size / grad_size) * grad)
    track_square(state, "acc_delta", delta, rho, weight, rounded)
    return param - lr * delta


class Adadelta(RuleOptimizer):
    """Steps scaled by the ratio of recent step sizes to recent gradient sizes."""

    _later_options = HINTS

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr, epsilon=eps, weight_decay=weight_decay)
        require(0 <= rho <= 1, "rho value", rho)
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        settings = {"lr": group["lr"], "rho": group["rho"], "weight": 1 - group["rho"], "eps": group["eps"]}
        return Update(_adadelta, ("square_avg", "acc_delta"), settings | objective(group))
