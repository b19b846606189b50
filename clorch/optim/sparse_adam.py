"""Adam for embeddings with sparse gradients."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require, require_betas, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import Group, RuleOptimizer, State, Update
from clorch.optim.optimizer import ParamsT

__all__ = ["SparseAdam"]


def _sparse_adam(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    rows: Array,
    step_size: Array,
    mean_weight: Array,
    square_weight: Array,
    eps: Array,
    maximize: bool,
) -> Array:
    if maximize:
        grad = -grad
    held = rows.reshape(-1, 1) != 0
    for name, sample, weight in (("exp_avg", grad, mean_weight), ("exp_avg_sq", rounded(grad * grad), square_weight)):
        moved = rounded(state[name] + rounded(rounded(sample - state[name]) * weight))
        state[name] = xp.where(held, moved, state[name])
    direction = rounded(state["exp_avg"] / rounded(rounded(xp.sqrt(state["exp_avg_sq"])) + eps))
    return xp.where(held, param - rounded(step_size * direction), param)


class SparseAdam(RuleOptimizer):
    """Adam that changes only the rows that were looked up, and only their moments. `step` is a Python int."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        require_nonnegative(lr)
        require(lr > 0, "learning rate", lr)
        require(eps > 0, "epsilon value", eps)
        require_betas(betas)
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, defaults)
        if any(param.is_complex() for group in self.param_groups for param in group["params"]):
            raise ValueError("SparseAdam takes only real parameters")

    def _check(self, group: Group, param: Tensor) -> None:
        if param.grad._held_rows is None:
            raise RuntimeError(
                "SparseAdam was given a dense gradient. Use Adam, or make the embedding with sparse=True"
            )

    def _kind(self, group: Group, param: Tensor) -> Hashable:
        return id(param)

    def _can_skip_unread(self) -> bool:
        return False

    def _restore_counters(self, group: Group, state: State) -> None:
        """An int needs no conversion."""

    def _store_counter(self, states: Sequence[State], name: str, number: Number) -> None:
        for state in states:
            state[name] = int(number)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        (beta1, beta2), step = group["betas"], counters["step"]
        settings = {
            "rows": param.grad._held_rows,
            "step_size": group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step),
            "mean_weight": 1 - beta1,
            "square_weight": 1 - beta2,
            "eps": group["eps"],
            "maximize": bool(group.get("maximize")),
        }
        return Update(_sparse_adam, ("exp_avg", "exp_avg_sq"), settings)
