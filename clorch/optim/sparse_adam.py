"""Adam for embeddings with sparse gradients."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from clorch._operators.toolkit import Array, Rounding, Tensor, xp
from clorch.optim._checks import require, require_betas, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import Group, RuleOptimizer, State, Update, has_sparse_gradient
from clorch.optim.optimizer import ParamsT

__all__ = ["SparseAdam"]


def _sparse_adam(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    step_size: Array,
    mean_weight: Array,
    square_weight: Array,
    eps: Array,
    maximize: bool,
) -> Array:
    if maximize:
        grad = -grad
    for name, sample, weight in (("exp_avg", grad, mean_weight), ("exp_avg_sq", rounded(grad * grad), square_weight)):
        state[name] = rounded(state[name] + rounded(rounded(sample - state[name]) * weight))
    direction = rounded(state["exp_avg"] / rounded(rounded(xp.sqrt(state["exp_avg_sq"])) + eps))
    return param - rounded(step_size * direction)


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
        if any(param.is_complex() or param.is_sparse for group in self.param_groups for param in group["params"]):
            raise ValueError("SparseAdam takes only real, strided parameters. It is their gradients that are sparse")

    def _check(self, group: Group, param: Tensor) -> None:
        if not has_sparse_gradient(param):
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
            "step_size": group["lr"] * (1 - beta2**step) ** 0.5 / (1 - beta1**step),
            "mean_weight": 1 - beta1,
            "square_weight": 1 - beta2,
            "eps": group["eps"],
            "maximize": bool(group.get("maximize")),
        }
        return Update(_sparse_adam, ("exp_avg", "exp_avg_sq"), settings)
