"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

from collections.abc import Mapping

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import HINTS, Group, RuleOptimizer, State, Update, filled_like
from clorch.optim.optimizer import ParamsT

__all__ = ["Rprop"]


def _rprop(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    shrink: Array,
    grow: Array,
    smallest: Array,
    largest: Array,
    maximize: bool,
) -> Array:
    if maximize:
        grad = -grad
    agreement = rounded(grad * state["prev"])
    factor = rounded(xp.where(agreement > 0, grow, xp.where(agreement < 0, shrink, 1)))
    size = state["step_size"] = rounded(xp.minimum(xp.maximum(state["step_size"] * factor, smallest), largest))
    # An element that overshot stays where it is, and is not punished again at the next step.
    grad = state["prev"] = xp.where(agreement < 0, 0, grad)
    return param - xp.where(grad > 0, size, xp.where(grad < 0, -size, 0))


class Rprop(RuleOptimizer):
    """Each element has a step size, which starts at `lr`, grows while its gradient keeps its sign, and else shrinks."""

    _later_options = HINTS

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr)
        require(0 < etas[0] < 1 < etas[1], "eta values", f"{etas[0]}, {etas[1]}")
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _initial_buffer(self, group: Group, name: str, param: Tensor) -> Tensor:
        return filled_like(param.grad, group["lr"]) if name == "step_size" else filled_like(param)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        (shrink, grow), (smallest, largest) = group["etas"], group["step_sizes"]
        settings = {"shrink": shrink, "grow": grow, "smallest": smallest, "largest": largest}
        return Update(_rprop, ("prev", "step_size"), settings | {"maximize": bool(group["maximize"])})
