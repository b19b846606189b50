"""Adafactor (Shazeer and Stern, 2018)."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

from clorch._core.support.limits import finfo
from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import (
    Group,
    RuleOptimizer,
    State,
    Update,
    descent_problem,
    filled_like,
    objective,
    track_mean,
)
from clorch.optim.optimizer import ParamsT

__all__ = ["Adafactor"]


_MEANS = (("row_var", -1), ("col_var", -2))


def _norm(array: Array, rounded: Rounding, axis: int | None = None) -> Array:
    return rounded(xp.sqrt((array * array).sum(axis, keepdims=axis is not None)))


def _second_moment(grad: Array, state: State, rounded: Rounding, weight: Array, floor: Array) -> Array:
    if "variance" in state:
        return track_mean(state, "variance", rounded(grad * grad), weight, rounded)
    for name, axis in _MEANS:
        track_mean(state, name, rounded(rounded(_norm(grad, rounded, axis) ** 2) / grad.shape[axis]), weight, rounded)
    overall = rounded(xp.maximum(state["row_var"].mean(-2, keepdims=True), floor))
    return rounded(rounded(state["row_var"] * state["col_var"]) / overall)


def _adafactor(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    largest_rate: Array,
    weight: Array,
    floor: Array,
    smallest_size: Array,
    threshold: Array,
    **problem: Any,
) -> Array:
    root_count = math.sqrt(param.size)
    step_size = xp.maximum(smallest_size, _norm(param, rounded) / root_count) * xp.minimum(lr, largest_rate)
    param, grad = descent_problem(param, grad, rounded, **problem)
    variance = rounded(xp.maximum(_second_moment(grad, state, rounded, weight, floor), floor * floor))
    direction = rounded(rounded(1 / xp.sqrt(variance)) * grad)
    excess = xp.maximum(1, _norm(direction, rounded) / (root_count * threshold))
    return param - step_size / excess * direction


class Adafactor(RuleOptimizer):
    """Steps in proportion to the parameter's size. A matrix keeps second moments only for its rows and columns."""

    __module__ = "clorch.optim"
    _later_options = (("foreach", None),)
    _takes_complex_parameters = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        require_nonnegative(lr, weight_decay=weight_decay, epsilon1=eps[0] or 0, epsilon2=eps[1])
        require(beta2_decay <= 0, "beta2_decay, which must not be positive", beta2_decay)
        require(d >= 1, "clipping threshold d, which must be at least 1", d)
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _initial_buffer(self, group: Group, name: str, param: Tensor) -> Tensor:
        return filled_like(param.grad, mean_over=dict(_MEANS).get(name))

    def _kind(self, group: Group, param: Tensor) -> Hashable:
        return param.ndim > 1

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        (floor, smallest_size), step = group["eps"], counters["step"]
        settings = objective(group | {"decoupled_weight_decay": True}) | {
            "lr": group["lr"],
            "largest_rate": step**-0.5,
            "weight": step ** group["beta2_decay"],
            "floor": finfo(param.dtype).eps if floor is None else floor,
            "smallest_size": smallest_size,
            "threshold": group["d"],
        }
        if self._kind(group, param):
            return Update(_adafactor, ("row_var", "col_var"), settings, means=_MEANS)
        return Update(_adafactor, ("variance",), settings)
