"""The p-norms over dimensions, of which the other norms are made."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.dispatch.promotion import promote_types
from clorch._core.dispatch.signature import as_number
from clorch._operators.mathematics.portable import ratio_or_zero, squared_magnitude
from clorch._operators.reductions import reduced_count, restore_dims, rounded_to
from clorch._operators.shapes import reduced_shape
from clorch._operators.toolkit import (
    FLOATING,
    OUT,
    Array,
    Promote,
    Tensor,
    cast,
    checks,
    composite,
    dtypes,
    op,
    xp,
)
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.ir.layout import Spec


def _norm_gradient(grad: Array, input: Array, input_spec: Spec, result: Array, ord: float, dim: Any) -> Array:
    grad, result = restore_dims(grad, input, dim), restore_dims(result, input, dim)
    if ord == 0:
        return xp.zeros_like(input)
    if ord == 2 and input_spec.dtype.itemsize == 2:
        return grad * rounded_to(ratio_or_zero(input, result), input_spec.dtype)
    if ord == 2:
        return conjugate(input) * ratio_or_zero(grad, result)
    magnitude = xp.abs(input)
    direction = ratio_or_zero(conjugate(input), magnitude) if input.dtype.kind == "c" else xp.sign(input)
    if ord == 1:
        return direction * grad
    if math.isinf(ord):
        chosen = cast((magnitude == result) | xp.isnan(magnitude), grad.dtype)
        return direction * chosen * (grad / chosen.sum(checks.reduced_axes(dim, input.ndim), keepdims=True))
    share = ratio_or_zero(magnitude, result)
    return direction * grad * xp.where(share == 0, 0, xp.where(share == 0, 1, share) ** (ord - 1))


@op(
    promote=Promote.COMMON,
    portable=True,
    gradient=_norm_gradient,
    node="LinalgVectorNormBackward0",
    shape=reduced_shape,
)
def _norm(input: Array, ord: float, dim: Any, keepdim: bool) -> Array:
    axes = checks.reduced_axes(dim, input.ndim)
    if (ord < 0 or ord == math.inf) and not reduced_count(input, dim):
        raise RuntimeError(f"cannot compute the {ord} norm over an empty dimension, because it has no identity")
    if ord == 2:
        return xp.sqrt(squared_magnitude(input).sum(axes, keepdims=keepdim))
    magnitude = xp.abs(input)
    if math.isinf(ord):
        return (xp.max if ord > 0 else xp.min)(magnitude, axes, keepdims=keepdim)
    if ord == 0:
        return cast((magnitude != 0).sum(axes, keepdims=keepdim), magnitude.dtype)
    return (magnitude**ord).sum(axes, keepdims=keepdim) ** (1 / ord)


def norm_input(input: Tensor, dtype: dtypes.dtype | None) -> Any:
    if input.dtype._category < FLOATING:
        raise RuntimeError(f"norm: the input must be floating point or complex, not {input.dtype}")
    if dtype is None:
        return input
    dtype = dtypes.resolve(dtype)
    if dtype._category != input.dtype._category or promote_types(input.dtype, dtype) is not dtype:
        raise RuntimeError(
            f"norm: dtype must be of the input's kind and no narrower, but got {dtype} for {input.dtype}"
        )
    return input.to(dtype)


@composite(OUT)
def vector_norm(
    x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Any:
    ord = ord.item() if isinstance(ord, Tensor) else as_number(ord)
    if not isinstance(ord, int | float):
        raise TypeError(f"vector_norm(): argument 'ord' must be a real number, not {type(ord).__name__}")
    return _norm(norm_input(x, dtype), float(ord), dim, keepdim)
