"""RMSprop (Tieleman and Hinton, 2012), with the centred form of Graves (2013)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require_nonnegative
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
    unless_zero,
)
from clorch.optim.optimizer import ParamsT

__all__ = ["RMSprop"]


def _rmsprop(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    alpha: Array,
    weight: Array,
    eps: Array,
    momentum: Array,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    variance = track_square(state, "square_avg", grad, alpha, weight, rounded)
    if "grad_avg" in state:
        mean = track_mean(state, "grad_avg", grad, weight, rounded)
        variance = rounded(variance - mean * mean)
    deviation = rounded(rounded(xp.sqrt(variance)) + eps)
    if "momentum_buffer" not in state:
        return param - lr * grad / deviation
    velocity = state["momentum_buffer"] = rounded(rounded(momentum * state["momentum_buffer"]) + grad / deviation)
    return param - lr * velocity


class RMSprop(RuleOptimizer):
    """Steps divided by the gradient's recent root mean square, or its standard deviation if `centered`."""

    _later_options = (("momentum", 0), ("centered", False), *HINTS)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr, epsilon=eps, momentum=momentum, weight_decay=weight_decay, alpha=alpha)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        settings = {name: group[name] for name in ("lr", "alpha", "eps", "momentum")} | {"weight": 1 - group["alpha"]}
        buffers = ["square_avg"]
        if unless_zero(group["momentum"]) is not None:
            buffers.append("momentum_buffer")
        if group["centered"]:
            buffers.append("grad_avg")
        return Update(_rmsprop, tuple(buffers), settings | objective(group))
