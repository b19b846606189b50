"""Products, log-sum-exps, and totals that skip or count elements."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.extrema import nonempty_axes
from clorch._operators.reductions import accumulated, as_double, restore_dims, rounded_to
from clorch._operators.shapes import reduced_shape, same_along_dim, same_shape
from clorch._operators.toolkit import (
    ALL,
    COMPLEX,
    FLOATING,
    METHOD,
    OUT,
    Array,
    Promote,
    Rounding,
    Tensor,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    op,
    xp,
)
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax, jnp

__all__ = [
    "count_nonzero",
    "cumprod",
    "hash_tensor",
    "logcumsumexp",
    "logsumexp",
    "nanmean",
    "nansum",
    "prod",
]


@op(promote=Promote.LONG, portable=True, saves=("input", "result"), flat_gradient=True, shape=reduced_shape)
def _prod(input: Array, dim: int | None, keepdim: bool) -> Array:
    return input.prod(checks.reduced_axes(dim, input.ndim), keepdims=keepdim)


@composite(METHOD | OUT | Form.OUT_AS_DTYPE)
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    return accumulated(_prod, input, dtype, None if dim is None else checks.integer(dim, "dim"), keepdim)


def _running_product(input: Array, dim: int) -> Array:
    axis = checks.wrap_dim(dim, input.ndim)
    return cast(as_double(input).cumprod(axis), input.dtype) if input.ndim else input


def _half_cumprod_gradient(grad: Array, input: Array, result: Array, dim: int, rounded: Rounding) -> Array:
    """PyTorch divides each factor out of the rounded products again. At a row's first zero it multiplies the rest."""
    (exact,) = jax.vjp(lambda factors: _running_product(factors, dim), input)[1](grad)
    if input.size <= 1:
        return exact
    axis, is_zero = dim % input.ndim, input == 0
    later = rounded(jax.lax.cumsum(rounded(result * grad), axis, reverse=True))
    zeros = is_zero.cumsum(axis)
    before = rounded(xp.where(zeros == 0, input, 1).prod(axis, keepdims=True))
    after = rounded(rounded(xp.where(zeros > is_zero, input, 1).cumprod(axis)) * grad)
    at_first_zero = before * rounded(xp.where(zeros > 0, after, 0).sum(axis, keepdims=True))
    coarse = constant(xp.where(is_zero, xp.where(zeros == 1, at_first_zero, 0), later / input))
    # Differentiating the quotient would leave terms that cancel, so higher derivatives come from the exact form.
    return coarse + xp.where(xp.isfinite(exact), exact - constant(exact), 0)


_cumulative = functools.partial(
    op, name="cumprod", promote=Promote.LONG, saves=("input", "result"), shape=same_along_dim
)
_cumprod = _cumulative(portable=True)(_running_product)
_half_cumprod = _cumulative(gradient=_half_cumprod_gradient)(_running_product)


@composite(ALL | Form.OUT_AS_DTYPE)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Any:
    is_half = (dtype or input.dtype) in (dtypes.float16, dtypes.bfloat16)
    return accumulated(_half_cumprod if is_half else _cumprod, input, dtype, dim)


def _logsumexp_gradient(grad: Array, input: Array, input_spec: Spec, result: Array, dim: Any) -> Array:
    exponents = rounded_to(input - restore_dims(result, input, dim), input_spec.dtype)
    return restore_dims(grad, input, dim) * rounded_to(xp.exp(exponents), input_spec.dtype)


@op(
    METHOD | OUT | Form.OUT_WIDENS,
    promote=Promote.FLOAT,
    portable=True,
    gradient=_logsumexp_gradient,
    shape=reduced_shape,
)
def logsumexp(input: Array, dim: Any, keepdim: bool = False) -> Array:
    axes = checks.reduced_axes(dim, input.ndim)
    largest = constant(input).real.max(axes, keepdims=True, initial=-xp.inf)
    shift = xp.where(xp.isinf(largest), 0, largest)
    total = xp.log(xp.exp(input - shift).sum(axes, keepdims=True)) + shift
    return total if keepdim else total.squeeze(axes)


def _logcumsumexp_gradient(grad: Array, input: Array, result: Array, dim: int) -> Array:
    """Solves `carried[i] = grad[i] + exp(result[i] - result[i + 1]) * carried[i + 1]`, which cannot overflow."""
    if input.size <= 1:
        return grad

    def chain(later: tuple[Array, Array], earlier: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0], earlier[1] + jnp.exp(earlier[0] - later[0]) * later[1]

    _, carried = jax.lax.associative_scan(chain, (result, grad), reverse=True, axis=dim % input.ndim)
    return jnp.exp(input - result) * carried


def _add_complex_exponent(total: Array, term: Array) -> tuple[Array, Array]:
    grows = total.real < term.real
    larger, smaller = jnp.where(grows, term, total), jnp.where(grows, total, term)
    tied_infinities = jnp.isinf(larger.real) & (larger.real == smaller.real)
    is_overflow = tied_infinities & (larger.real > 0)
    total = larger + jnp.log1p(jnp.exp(jnp.where(tied_infinities, 0, smaller - larger)))
    # Two infinite magnitudes leave only their directions to add.
    overflowed = jnp.log(jnp.exp(jnp.where(is_overflow, larger, 0)) + jnp.exp(jnp.where(is_overflow, smaller, 0)))
    total = jnp.where(is_overflow, overflowed, total)
    return total, total


@op(METHOD | OUT | Form.EXACT_OUT, promote=Promote.MATCH, gradient=_logcumsumexp_gradient, shape=same_along_dim)
def logcumsumexp(input: Array, dim: int) -> Array:
    axis = checks.wrap_dim(dim, input.ndim)
    if input.size <= 1:
        return input
    if input.dtype.kind != "c":
        return cast(jax.lax.cumlogsumexp(as_double(input), axis), input.dtype)
    # Which branch of the logarithm a total lands on depends on the order of the additions.
    terms = jnp.moveaxis(as_double(input), axis, 0)
    _, totals = jax.lax.scan(_add_complex_exponent, jnp.full_like(terms[0], -jnp.inf), terms)
    return cast(jnp.moveaxis(totals, 0, axis), input.dtype)


@op(promote=Promote.COMMON, portable=True, gradient=lambda grad, input: grad * ~xp.isnan(input), shape=same_shape)
def _nan_to_zero(input: Array) -> Array:
    return xp.where(xp.isnan(input), 0, input)


@composite(METHOD | OUT | Form.OUT_AS_DTYPE)
def nansum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    if input.dtype.is_complex and input.is_cpu:
        raise RuntimeError(f"nansum(): complex inputs are not supported on the CPU, but got {input.dtype}")
    return (_nan_to_zero(input) if input.dtype._category >= FLOATING else input).sum(dim, keepdim, dtype=dtype)


@composite(METHOD | OUT | Form.OUT_AS_DTYPE)
def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    for given in (input.dtype, dtypes.resolve(dtype or input.dtype)):
        if given._category < FLOATING:
            raise RuntimeError(f"nanmean(): the dtype is {given}, but it needs to be floating point or complex")
    return nansum(input, dim, keepdim, dtype=dtype) / (input == input).sum(dim, keepdim)


@op(METHOD, portable=True, differentiable=False, shape=lambda input_spec, dim: reduced_shape(input_spec, dim, False))
def count_nonzero(input: Array, dim: Any = None) -> Array:
    return (input != 0).sum(checks.reduced_axes(dim, input.ndim), dtype=np.int64)


@op(METHOD | OUT | Form.EXACT_OUT, refuses=(COMPLEX,), differentiable=False)
def hash_tensor(input: Array, dim: Any = (), *, keepdim: bool = False, mode: int = 0) -> Array:
    """The exclusive or of the elements' bits, once they are widened to 64."""
    if mode != 0:
        raise RuntimeError(f"Unknown hash_tensor mode: {mode}")
    axes = nonempty_axes(input, dim, "hash_tensor")
    wide = cast(input, dtypes.float64 if dtypes.of(input).is_floating_point else dtypes.int64)
    hashed = jax.lax.reduce_xor(jax.lax.bitcast_convert_type(wide, np.uint64), axes)
    return restore_dims(hashed, input, dim) if keepdim else hashed
