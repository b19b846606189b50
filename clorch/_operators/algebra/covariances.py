"""Covariances and correlations between the rows of a matrix."""

from __future__ import annotations

from typing import Any

from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import (
    FLOATING,
    INTEGRAL,
    METHOD,
    Array,
    Promote,
    Raw,
    Tensor,
    checks,
    composite,
    dtypes,
    op,
    xp,
)
from clorch._runtime.observe import callsite


def _require_usable_weights(weights: Array, fweights: Array | None, aweights: Array | None) -> None:
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None and (given < 0).any():
            raise RuntimeError(f"cov(): {name} cannot be negative")
    if weights.size and not weights.any():
        raise RuntimeError("cov(): cannot average with weights whose total is zero")


@op(
    portable=True,
    check=_require_usable_weights,
    gradient={"weights": lambda grad: grad, ("fweights", "aweights"): None},
)
def _checked_weights(weights: Array, fweights: Raw | None, aweights: Raw | None) -> Array:
    return weights


def _weighted_cov(variables: Tensor, correction: int, fweights: Any, aweights: Any) -> Any:
    weights = aweights if fweights is None else fweights if aweights is None else fweights * aweights
    weights = _checked_weights(weights, fweights, aweights)
    total = weights.sum()
    deviations = variables - (variables * weights).sum(1, True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return deviations.mm((deviations * weights).mH) / (total - lost).clamp(min=0)


def _require_weights(name: str, weights: Tensor | None, category: int, count: int) -> None:
    if weights is None:
        return
    require_tensors("cov", **{name: weights})
    if weights.ndim > 1 or weights.numel() != count:
        raise RuntimeError(f"cov(): expected {name} to hold {count} weights, but its shape is {list(weights.shape)}")
    if weights.dtype._category != category:
        kind = "an integral" if category == INTEGRAL else "a floating point"
        raise RuntimeError(f"cov(): expected {name} to have {kind} dtype but got {weights.dtype}")


@composite(METHOD)
def cov(input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Any:
    if input.ndim > 2:
        raise RuntimeError(f"cov(): the input must be at most 2D, but it is {input.ndim}D")
    if input.dtype is dtypes.bool:
        raise RuntimeError("cov(): the input is bool. Convert it to a numeric dtype")
    count = input.shape[-1] if input.ndim else 1
    _require_weights("fweights", fweights, INTEGRAL, count)
    _require_weights("aweights", aweights, FLOATING, count)
    correction = checks.integer(correction, "correction")
    if fweights is None and count <= correction:
        message = f"cov(): degrees of freedom is <= 0. Give more observations than the correction of {correction}"
        callsite.warn(message)
    variables = input if input.ndim == 2 else input.reshape(1, count)
    if fweights is not None or aweights is not None:
        return _weighted_cov(variables, correction, fweights, aweights).squeeze()
    deviations = variables - variables.sum(1, True) / count
    return (deviations.mm(deviations.mH) / max(count - correction, 0)).squeeze()


def _clipped(array: Array) -> Array:
    return xp.where(xp.abs(array) > 1, xp.sign(array), array)


@op(promote=Promote.FLOAT, portable=True, saves=())
def _within_one(ratios: Array) -> Array:
    return _clipped(ratios.real) + 1j * _clipped(ratios.imag) if ratios.dtype.kind == "c" else _clipped(ratios)


@composite(METHOD)
def corrcoef(input: Tensor) -> Any:
    covariance = cov(input)
    if not covariance.ndim:
        return _within_one(covariance / covariance)
    spread = covariance.diagonal().real.sqrt()
    return _within_one(covariance / spread[:, None] / spread)
