"""Adam (Kingma and Ba, 2014)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._ops.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._shell import (
    Group,
    RuleOptimizer,
    State,
    Update,
    require_compatible_hints,
    require_nonnegative,
    unless_zero,
)
from clorch.optim.optimizer import ParamsT

__all__ = ["Adam"]


def _adam(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    step_size: Array,
    mean_weight: Array,
    beta2: Array,
    square_weight: Array,
    root_correction: Array,
    eps: Array,
    weight_decay: Array | None,
    shrinkage: Array | None,
    maximize: bool,
) -> Array:
    if maximize:
        grad = -grad
    if weight_decay is not None:
        grad = rounded(grad + weight_decay * param)
    if shrinkage is not None:
        param = rounded(param * shrinkage)
    mean = state["exp_avg"] = rounded(state["exp_avg"] + mean_weight * (grad - state["exp_avg"]))
    square = state["exp_avg_sq"] = rounded(rounded(beta2 * state["exp_avg_sq"]) + square_weight * grad * grad)
    if "max_exp_avg_sq" in state:
        square = state["max_exp_avg_sq"] = xp.maximum(state["max_exp_avg_sq"], square)
    deviation = rounded(rounded(xp.sqrt(square)) / root_correction)
    return param - step_size * mean / rounded(deviation + eps)


def _checked_betas(betas: Sequence[Any]) -> tuple[Any, ...]:
    for index in (0, 1):
        if isinstance(betas[index], Tensor) and betas[index].numel() != 1:
            raise ValueError(f"Tensor betas[{index}] must be 1-element")
        if not 0 <= betas[index] < 1:
            raise ValueError(f"Invalid beta parameter at index {index}: {betas[index]}")
    if not any(isinstance(betas[0], kind) and isinstance(betas[1], kind) for kind in (float, Tensor)):
        raise ValueError("betas must be either both floats or both Tensors")
    return tuple(beta.squeeze() if isinstance(beta, Tensor) and beta.ndim else beta for beta in betas)


class Adam(RuleOptimizer):
    """Adaptive moment estimation. `foreach`, `fused` and `capturable` change nothing: every step is fused."""

    _later_options = (
        ("amsgrad", False),
        ("maximize", False),
        ("foreach", None),
        ("capturable", False),
        ("differentiable", False),
        ("decoupled_weight_decay", False),
        ("fused", None),
    )

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        require_nonnegative("learning rate", lr)
        require_nonnegative("epsilon value", eps)
        require_nonnegative("weight_decay value", weight_decay)
        require_compatible_hints(fused, foreach, differentiable)
        defaults = {
            "lr": lr,
            "betas": _checked_betas(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _update(self, group: Group, steps_taken: float) -> Update:
        lr, (beta1, beta2), step = group["lr"], group["betas"], steps_taken + 1
        decay, decoupled = unless_zero(group["weight_decay"]), group["decoupled_weight_decay"]
        # These are worked out here, in double precision: 1 - beta2 loses four digits in float32.
        settings = {
            "step_size": lr / (1 - beta1**step),
            "mean_weight": 1 - beta1,
            "beta2": beta2,
            "square_weight": 1 - beta2,
            "root_correction": (1 - beta2**step) ** 0.5,
            "eps": group["eps"],
            "weight_decay": None if decoupled else decay,
            "shrinkage": 1 - lr * decay if decoupled and decay is not None else None,
            "maximize": bool(group["maximize"]),
        }
        buffers = ("exp_avg", "exp_avg_sq")
        return Update(_adam, (*buffers, "max_exp_avg_sq") if group["amsgrad"] else buffers, settings)
