"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._ops.toolkit import Array, Rounding, Tensor, constant
from clorch.optim._shell import (
    Group,
    RuleOptimizer,
    State,
    Update,
    require_compatible_hints,
    require_nonnegative,
    unless_zero,
    zeros_for,
)
from clorch.optim.optimizer import ParamsT

__all__ = ["SGD"]


def _sgd(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    weight_decay: Array | None,
    momentum: Array | None,
    grad_weight: Array,
    detaches_velocity: bool,
    nesterov: bool,
    maximize: bool,
) -> Array:
    if maximize:
        grad = -grad
    if weight_decay is not None:
        grad = rounded(grad + weight_decay * param)
    if momentum is not None:
        velocity = rounded(rounded(momentum * state["momentum_buffer"]) + grad_weight * grad)
        velocity = state["momentum_buffer"] = constant(velocity) if detaches_velocity else velocity
        grad = rounded(grad + momentum * velocity) if nesterov else velocity
    return param - lr * grad


class SGD(RuleOptimizer):
    """Gradient descent, with optional momentum. `foreach` and `fused` change nothing: every step is fused."""

    _later_options = (
        ("nesterov", False),
        ("maximize", False),
        ("foreach", None),
        ("differentiable", False),
        ("fused", False),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        require_nonnegative("learning rate", lr)
        require_nonnegative("momentum value", momentum)
        require_nonnegative("weight_decay value", weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        require_compatible_hints(fused, foreach, differentiable)
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _steps_taken(self, group: Group, param: Tensor) -> float:
        """Only the first step with momentum differs from the rest, so there is no count to keep."""
        return 0 if unless_zero(group["momentum"]) is None or self.state[param].get("momentum_buffer") is None else 1

    def _initial_buffer(self, name: str, param: Tensor) -> Tensor:
        return zeros_for(param.grad)

    def _count_step(self, states: Sequence[State], steps_taken: float) -> None:
        pass

    def _update(self, group: Group, steps_taken: float) -> Update:
        momentum = unless_zero(group["momentum"])
        settings = {
            "lr": group["lr"],
            "weight_decay": unless_zero(group["weight_decay"]),
            "momentum": momentum,
            "grad_weight": 1 - group["dampening"] if steps_taken else 1,
            # PyTorch starts the buffer from a detached gradient, even when the step is differentiable.
            "detaches_velocity": bool(group["differentiable"]) and not steps_taken,
            "nesterov": bool(group["nesterov"]),
            "maximize": bool(group["maximize"]),
        }
        return Update(_sgd, () if momentum is None else ("momentum_buffer",), settings)
