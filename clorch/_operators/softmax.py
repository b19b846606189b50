"""Softmax and its logarithm."""

from __future__ import annotations

from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.reductions import rounded_to
from clorch._operators.shapes import same_along_dim
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Loops,
    Promote,
    Tensor,
    checks,
    composite,
    constant,
    dtypes,
    loops,
    op,
    xp,
)
from clorch._runtime.loops.arrays import empty

__all__ = ["_log_softmax_backward_data", "_safe_softmax", "_softmax_backward_data", "log_softmax", "softmax"]

_REAL_FLOATS: dict[str, Any] = {"promote": Promote.COMMON, "portable": True, "refuses": (BOOLEAN, INTEGRAL, COMPLEX)}


def _total(array: Array, dim: int) -> Array:
    return array.sum(checks.reduced_axes(dim, array.ndim), keepdims=True)


def _shifted(input: Array, dim: int) -> Array:
    return input - constant(input).max(checks.reduced_axes(dim, input.ndim), keepdims=True, initial=-xp.inf)


def softmax_gradient(grad: Array, result: Array, dim: int) -> Array:
    return result * (grad - _total(grad * result, dim))


def _along(dim: int, loop: Any, *arrays: Array) -> Array:
    if not arrays[0].ndim or dim % arrays[0].ndim == arrays[0].ndim - 1:
        result = empty(arrays[0].shape)
        loop(result, *arrays)
        return result
    return _along(-1, loop, *[array.swapaxes(dim, -1) for array in arrays]).swapaxes(dim, -1)


@op(
    **_REAL_FLOATS,
    gradient=softmax_gradient,
    shape=same_along_dim,
    loops=Loops(
        lambda input, dim: _along(dim, loops.softmax, input),
        lambda grad, result, dim: _along(dim, loops.softmax_gradient, grad, result),
    ),
)
def _softmax(input: Array, dim: int) -> Array:
    weights = xp.exp(_shifted(input, dim))
    return weights * (1 / _total(weights, dim))


def _log_softmax_gradient(grad: Array, result: Array, dim: int) -> Array:
    return grad - xp.exp(result) * _total(grad, dim)


@op(
    **_REAL_FLOATS,
    gradient=_log_softmax_gradient,
    shape=same_along_dim,
    loops=Loops(
        lambda input, dim: _along(dim, loops.log_softmax, input),
        lambda grad, result, dim: _along(dim, loops.log_softmax_gradient, grad, result),
    ),
)
def _log_softmax(input: Array, dim: int, total_dtype: dtypes.dtype | None) -> Array:
    shifted = _shifted(input, dim)
    total = rounded_to(_total(xp.exp(shifted), dim), total_dtype)
    return shifted - rounded_to(xp.log(total), total_dtype)


@composite(METHOD | OUT | Form.EXACT_OUT)
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Any:
    return _softmax(input if dtype is None else input.to(dtype), checks.integer(dim, "dim"))


@composite(METHOD | OUT | Form.EXACT_OUT)
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Any:
    input, dim = input if dtype is None else input.to(dtype), checks.wrap_dim(dim, input.ndim)
    # PyTorch's CPU kernel for the last dimension keeps the total in a half type, where its others keep float32.
    is_coarse = input.is_cpu and dim == input.ndim - 1
    return _log_softmax(input, dim, input.dtype if is_coarse else None)


@op(**_REAL_FLOATS, gradient=softmax_gradient, node="SafeSoftmaxBackward0", shape=same_along_dim)
def _softmax_or_zeros(input: Array, dim: int) -> Array:
    weights = xp.exp(_shifted(input, dim))
    is_masked = (input == -xp.inf).all(checks.reduced_axes(dim, input.ndim), keepdims=True)
    return xp.where(is_masked, 0, weights * (1 / _total(weights, dim)))


@composite(name="_safe_softmax")
def _safe_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Any:
    """A row that is all -inf gives zeros, where `softmax` gives NaN."""
    return _softmax_or_zeros(input if dtype is None else input.to(dtype), checks.integer(dim, "dim"))


@op(**_REAL_FLOATS)
def _pulled_back(grad: Array, output: Array, dim: int, logarithmic: bool) -> Array:
    return (_log_softmax_gradient if logarithmic else softmax_gradient)(grad, output, dim)


def _backward_data(grad: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype, logarithmic: bool) -> Any:
    result = _pulled_back(grad, output, checks.integer(dim, "dim"), logarithmic)
    if grad.shape != output.shape or grad.dtype is not output.dtype:
        raise RuntimeError(
            f"softmax backward: the gradient is {grad.dtype} {list(grad.shape)}, "
            f"but the output is {output.dtype} {list(output.shape)}"
        )
    # Only a GPU computes a float32 softmax straight from float16.
    if input_dtype is not dtypes.float16 or grad.dtype is not dtypes.float32:
        return result
    if grad.is_cpu:
        raise RuntimeError("softmax backward: a float32 gradient for a float16 input is not supported on the CPU")
    return result.to(input_dtype)


@composite(OUT, name="_softmax_backward_data")
def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Any:
    return _backward_data(grad_output, output, dim, input_dtype, False)


@composite(OUT, name="_log_softmax_backward_data")
def _log_softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: dtypes.dtype) -> Any:
    return _backward_data(grad_output, output, dim, input_dtype, True)
