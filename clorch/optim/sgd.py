"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, constant
from clorch.optim import _loops
from clorch.optim._checks import require_compatible_hints, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import (
    Group,
    RuleOptimizer,
    State,
    Update,
    descent_problem,
    filled_like,
    has_sparse_gradient,
    objective,
    unless_zero,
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
    momentum: Array | None,
    grad_weight: Array,
    detaches_velocity: bool,
    nesterov: bool,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    if momentum is not None:
        velocity = rounded(rounded(momentum * state["momentum_buffer"]) + grad_weight * grad)
        velocity = state["momentum_buffer"] = constant(velocity) if detaches_velocity else velocity
        grad = rounded(grad + momentum * velocity) if nesterov else velocity
    return param - lr * grad


_loops.of_rule[_sgd] = _loops.RuleLoop("sgd", 1, ("lr", "momentum", "grad_weight", "nesterov"))


class SGD(RuleOptimizer):
    """Gradient descent, with optional momentum. `foreach` and `fused` change nothing: every step is fused."""

    _later_options = (
        ("nesterov", False),
        ("maximize", False),
        ("foreach", None),
        ("differentiable", False),
        ("fused", False),
    )
    _takes_sparse_gradients = True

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
        require_nonnegative(lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("nesterov=True needs momentum above 0 and dampening=0")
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

    def _initial_counters(self, group: Group) -> dict[str, Number]:
        return {}

    def _is_started(self, group: Group, param: Tensor) -> bool:
        return unless_zero(group["momentum"]) is None or self.state.get(param, {}).get("momentum_buffer") is not None

    _kind = _is_started

    def _initial_buffer(self, group: Group, name: str, param: Tensor) -> Tensor:
        return filled_like(param.grad)

    def _step_params(self, group: Group, params: Sequence[Tensor]) -> None:
        dense = []
        for param in params:
            if has_sparse_gradient(param):
                self._step_sparsely(group, param)
            else:
                dense.append(param)
        super()._step_params(group, dense)

    def _step_sparsely(self, group: Group, param: Tensor) -> None:
        """The momentum is sparse too, and holds each row that has ever had a gradient."""
        grad, momentum = -param.grad if group["maximize"] else param.grad, unless_zero(group["momentum"])
        if unless_zero(group["weight_decay"]) is not None:
            grad = grad.add(param, alpha=group["weight_decay"])
        if momentum is not None:
            velocity = self.state[param].get("momentum_buffer")
            if velocity is None:
                velocity = grad.detach().clone()
            else:
                velocity = (velocity * momentum).add(grad, alpha=1 - group["dampening"])
            velocity = self.state[param]["momentum_buffer"] = velocity.coalesce() if velocity.is_sparse else velocity
            grad = velocity * momentum + grad if group["nesterov"] else velocity
        lr = group["lr"]
        param.add_(grad, alpha=-(lr.reshape(()) if isinstance(lr, Tensor) else lr))

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        momentum, started = unless_zero(group["momentum"]), self._is_started(group, param)
        settings = objective(group) | {
            "lr": group["lr"],
            "momentum": momentum,
            "grad_weight": 1 - group["dampening"] if started else 1,
            # PyTorch starts the buffer from a detached gradient, even when the step is differentiable.
            "detaches_velocity": bool(group["differentiable"]) and not started,
            "nesterov": bool(group["nesterov"]),
        }
        return Update(_sgd, () if momentum is None else ("momentum_buffer",), settings)
