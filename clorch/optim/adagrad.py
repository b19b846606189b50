"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, dtypes, xp
from clorch.optim._checks import require, require_compatible_hints, require_nonnegative
from clorch.optim._counters import Number, stored
from clorch.optim._kernel import rounded_to
from clorch.optim._shell import (
    Group,
    RuleOptimizer,
    State,
    Update,
    descent_problem,
    filled_like,
    has_sparse_gradient,
    objective,
)
from clorch.optim.optimizer import ParamsT

__all__ = ["Adagrad"]


def _adagrad(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    eps: Array,
    state_dtype: dtypes.dtype,
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    as_stored = functools.partial(rounded_to, dtype=state_dtype.to_real())
    total = state["sum"] = as_stored(state["sum"] + grad * grad)
    deviation = as_stored(as_stored(xp.sqrt(total)) + eps)
    return param - lr * grad / deviation


class Adagrad(RuleOptimizer):
    """Steps divided by the root of the sum of all squared gradients. The sums exist from the start."""

    _later_options = (("foreach", None), ("maximize", False), ("differentiable", False), ("fused", None))
    _takes_sparse_gradients = True

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        require_nonnegative(lr, lr_decay=lr_decay, weight_decay=weight_decay, epsilon=eps)
        require(initial_accumulator_value >= 0, "initial_accumulator_value value", initial_accumulator_value)
        require_compatible_hints(fused, foreach, differentiable)
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            for param in group["params"]:
                self.state[param] = {"step": stored(0), "sum": filled_like(param, initial_accumulator_value)}

    def share_memory(self) -> None:
        """Move the sums to shared memory."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _initial_buffer(self, group: Group, name: str, param: Tensor) -> Tensor:
        return filled_like(param, self.defaults["initial_accumulator_value"])

    def _kind(self, group: Group, param: Tensor) -> tuple[int | None, dtypes.dtype]:
        """The sums keep their dtype if the model is cast after they were made."""
        return id(param) if has_sparse_gradient(param) else None, self.state.get(param, {}).get("sum", param).dtype

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        lr = group["lr"] / (1 + (counters["step"] - 1) * group["lr_decay"])
        _, state_dtype = self._kind(group, param)
        settings = {"lr": lr, "eps": group["eps"]}
        return Update(_adagrad, ("sum",), settings | objective(group), constants=(("state_dtype", state_dtype),))
