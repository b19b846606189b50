"""Adam (Kingma and Ba, 2014)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim import _loops
from clorch.optim._checks import require_betas, require_compatible_hints, require_nonnegative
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
    **problem: Any,
) -> Array:
    param, grad = descent_problem(param, grad, rounded, **problem)
    mean = track_mean(state, "exp_avg", grad, mean_weight, rounded)
    square = track_square(state, "exp_avg_sq", grad, beta2, square_weight, rounded)
    if "max_exp_avg_sq" in state:
        square = state["max_exp_avg_sq"] = xp.maximum(state["max_exp_avg_sq"], square)
    deviation = rounded(rounded(xp.sqrt(square)) / root_correction)
    return param - step_size * mean / rounded(deviation + eps)


_loops.of_rule[_adam] = _loops.RuleLoop(
    "adam", 2, ("step_size", "mean_weight", "beta2", "square_weight", "root_correction", "eps")
)


def _checked_betas(betas: Sequence[Any]) -> tuple[Any, ...]:
    require_betas(betas)
    if not any(isinstance(betas[0], kind) and isinstance(betas[1], kind) for kind in (float, Tensor)):
        raise ValueError("betas takes two floats or two tensors, not a mix")
    return tuple(beta.squeeze() if isinstance(beta, Tensor) and beta.ndim else beta for beta in betas)


class Adam(RuleOptimizer):
    """Adaptive moment estimation. `foreach`, `fused` and `capturable` change nothing: every step is fused."""

    _later_options = (("amsgrad", False), *HINTS, ("decoupled_weight_decay", False), ("fused", None))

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
        require_nonnegative(lr, epsilon=eps, weight_decay=weight_decay)
        require_compatible_hints(fused, foreach, differentiable)
        if foreach and not capturable and any(isinstance(option, Tensor) for option in (lr, *betas)):
            raise ValueError("With foreach=True, a tensor as lr or betas needs capturable=True")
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

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        lr, (beta1, beta2), step = group["lr"], group["betas"], counters["step"]
        settings = objective(group) | {
            "step_size": lr / (1 - beta1**step),
            "mean_weight": 1 - beta1,
            "beta2": beta2,
            "square_weight": 1 - beta2,
            "root_correction": (1 - beta2**step) ** 0.5,
            "eps": group["eps"],
        }
        buffers = ("exp_avg", "exp_avg_sq")
        return Update(_adam, (*buffers, "max_exp_avg_sq") if group["amsgrad"] else buffers, settings)
