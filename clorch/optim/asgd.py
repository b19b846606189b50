"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require_nonnegative
from clorch.optim._counters import Number, at_least
from clorch.optim._shell import HINTS, Group, RuleOptimizer, State, Update, descent_problem, objective
from clorch.optim.optimizer import ParamsT

__all__ = ["ASGD"]


def _asgd(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    eta: Array,
    retention: Array,
    mu: Array,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    param = rounded(rounded(param * retention) - eta * grad)
    state["ax"] = xp.where(mu == 1, param, state["ax"] + rounded(rounded(param - state["ax"]) * mu))
    return param


class ASGD(RuleOptimizer):
    """Gradient descent at a falling rate `eta`. From step `t0` on, the state's `ax` is the mean of the iterates."""

    _later_options = HINTS

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        require_nonnegative(lr, weight_decay=weight_decay)
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _initial_counters(self, group: Group) -> dict[str, Number]:
        return {"step": 0.0, "eta": group["lr"], "mu": 1.0}

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        lr, lambd, step, eta = group["lr"], group["lambd"], counters["step"], counters["eta"]
        settings = {"eta": eta, "retention": 1 - lambd * eta, "mu": counters["mu"]}
        following = {"eta": lr / (1 + lambd * lr * step) ** group["alpha"], "mu": 1 / at_least(step - group["t0"], 1)}
        return Update(_asgd, ("ax",), settings | objective(group), following)
