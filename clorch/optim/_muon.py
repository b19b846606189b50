"""Muon (Jordan et al., 2024), with the choice of scaling of Liu et al. (2025)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from clorch._operators.toolkit import Array, Rounding, Tensor, cast, dtypes, on_numpy, xp
from clorch.optim._checks import require, require_nonnegative
from clorch.optim._counters import Number
from clorch.optim._shell import Group, RuleOptimizer, State, Update, filled_like, track_mean
from clorch.optim.optimizer import ParamsT

__all__ = ["Muon"]


_SCALINGS = (None, "original", "match_rms_adamw")
_MOST_ITERATIONS = 99


def _coarse(array: Array) -> Array:
    return cast(cast(array, dtypes.bfloat16), dtypes.float32)


def _product(left: Array, right: Array) -> Array:
    """The operands hold bfloat16 values, which an accelerator multiplies much faster in that type."""
    if on_numpy():
        return left @ right
    return xp.matmul(cast(left, dtypes.bfloat16), cast(right, dtypes.bfloat16), preferred_element_type=left.dtype)


def _multiply_add(factor: Array, array: Array, addend: Array) -> Array:
    """The product is not rounded, as in PyTorch's `addmm`. The iteration would magnify one changed bit."""
    return _coarse(cast(factor, dtypes.float64) * cast(array, dtypes.float64) + cast(addend, dtypes.float64))


def _orthogonalized(matrix: Array, coefficients: Sequence[Array], iterations: int) -> Array:
    """Each iteration puts the singular values through an odd quintic, which pushes them towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T, coefficients, iterations).T
    linear, cubic, quintic = (cast(coefficient, dtypes.float32) for coefficient in coefficients)
    for _ in range(iterations):
        gram = _coarse(_product(matrix, matrix.T))
        polynomial = _multiply_add(cubic, gram, quintic * _product(gram, gram))
        matrix = _multiply_add(linear, matrix, _product(polynomial, matrix))
    return matrix


def _muon(
    param: Array,
    grad: Array,
    state: State,
    rounded: Rounding,
    *,
    lr: Array,
    shrinkage: Array,
    momentum: Array,
    weight: Array,
    linear: Array,
    cubic: Array,
    quintic: Array,
    eps: Array,
    nesterov: bool,
    normalizes_buffer: bool,
    matches_adamw: bool,
    iterations: int,
) -> Array:
    direction = track_mean(state, "momentum_buffer", grad, weight, rounded)
    if nesterov:
        direction = rounded(direction + (momentum - 1) * (direction - grad))
    direction = _coarse(direction)
    direction = _coarse(direction / _coarse(xp.maximum(xp.sqrt((direction * direction).sum()), eps)))
    if normalizes_buffer:
        state["momentum_buffer"] = direction
    direction = cast(_orthogonalized(direction, (linear, cubic, quintic), iterations), param.dtype)
    rows, columns = param.shape
    scale = 0.2 * math.sqrt(max(rows, columns)) if matches_adamw else math.sqrt(max(1, rows / max(1, columns)))
    return rounded(param * shrinkage) - lr * scale * direction


def _require_matrix(param: Tensor) -> None:
    if param.ndim != 2:
        raise ValueError(f"Muon only supports 2D parameters, but one has shape {list(param.shape)}. Give it to AdamW")


class Muon(RuleOptimizer):
    """Momentum for matrices, made nearly orthogonal by a Newton-Schulz iteration in bfloat16."""

    __module__ = "clorch.optim"
    _takes_complex_parameters = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        require_nonnegative(lr, momentum=momentum, weight_decay=weight_decay)
        require(adjust_lr_fn in _SCALINGS, f"adjust_lr_fn, which must be one of {_SCALINGS}", adjust_lr_fn)
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            for param in group["params"]:
                _require_matrix(param)

    def _initial_counters(self, group: Group) -> dict[str, Number]:
        return {}

    def _initial_buffer(self, group: Group, name: str, param: Tensor) -> Tensor:
        return filled_like(param.grad)

    def _check(self, group: Group, param: Tensor) -> None:
        super()._check(group, param)
        _require_matrix(param)
        iterations, coefficients = group["ns_steps"], group["ns_coefficients"]
        require(iterations <= _MOST_ITERATIONS, f"ns_steps, which must be at most {_MOST_ITERATIONS}", iterations)
        require(len(coefficients) == 3, "ns_coefficients, which must be three numbers", coefficients)

    def _update(self, group: Group, param: Tensor, counters: Mapping[str, Number]) -> Update:
        settings = dict(zip(("linear", "cubic", "quintic"), group["ns_coefficients"], strict=True)) | {
            "lr": group["lr"],
            "shrinkage": 1 - group["lr"] * group["weight_decay"],
            "momentum": group["momentum"],
            "weight": 1 - group["momentum"],
            "eps": group["eps"],
            "nesterov": bool(group["nesterov"]),
            # With no conversion to copy it first, PyTorch normalizes the buffer itself.
            "normalizes_buffer": param.dtype is dtypes.bfloat16 and not group["nesterov"],
            "matches_adamw": group["adjust_lr_fn"] == "match_rms_adamw",
        }
        return Update(_muon, ("momentum_buffer",), settings, constants=(("iterations", group["ns_steps"]),))
