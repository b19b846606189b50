"""Matrix norms, the functions that choose between them and vector norms, and what is built on either."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.destinations import Form
from clorch._operators.algebra.matrices import require_factorable, require_inexact
from clorch._operators.algebra.singular import svdvals
from clorch._operators.algebra.solving import inv_ex
from clorch._operators.algebra.vector_norms import norm_input, vector_norm
from clorch._operators.arguments import require_matrices, require_tensors
from clorch._operators.toolkit import ALL, METHOD, OUT, Tensor, checks, composite, dtypes, formats, method

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _require_order(name: str, ord: Any) -> None:
    if ord not in _ORDERS:
        raise RuntimeError(f"{name}: Order {ord} not supported. Give 'fro', 'nuc', or plus or minus 1, 2 or inf")


def _extreme(values: Tensor, largest: bool) -> Any:
    if largest:
        return values.amax(-1) if values.shape[-1] else values.sum(-1)
    return values.amin(-1)


@composite(OUT)
def matrix_norm(
    input: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Any:
    require_matrices("linalg.matrix_norm", input)
    _require_order("linalg.matrix_norm", ord)
    dims = checks.wrap_dims(dim, input.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"linalg.matrix_norm: dim takes exactly two dimensions, not {dim}")
    if ord == "fro":
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    matrices = norm_input(input, dtype).movedim(dims, (-2, -1))
    if ord == "nuc":
        result = svdvals(matrices).sum(-1)
    elif abs(ord) == 2:
        result = _extreme(svdvals(matrices), ord > 0)
    else:
        result = _extreme(vector_norm(matrices, 1, -2 if abs(ord) == 1 else -1), ord > 0)
    return result.unsqueeze(min(dims)).unsqueeze(max(dims)) if keepdim else result


@composite(OUT, name="norm")
def linalg_norm(
    input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Any:
    dims = tuple(range(input.ndim)) if dim is None else checks.wrap_dims(dim, input.ndim)
    if len(dims) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm: given dim or ord, it takes 1 or 2 dimensions, but got {len(dims)}")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, 2 if ord is None else ord, dims, keepdim, dtype=dtype)


@composite(OUT)
def _any_norm(input: Tensor, p: Any, dim: Any, keepdim: bool, dtype: dtypes.dtype | None) -> Any:
    if not isinstance(p, str):
        return vector_norm(input, 2 if p is None else p, dim, keepdim, dtype=dtype)
    if p not in ("fro", "nuc"):
        raise RuntimeError(f"norm: Order {p} not supported. Give a number, 'fro' or 'nuc'")
    if p == "fro" and (dim is None or np.size(dim) <= 2):
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    axes = checks.reduced_axes(dim, input.ndim)
    if len(axes) != 2:
        raise RuntimeError(f"norm: dim must be a 2-tuple for p='{p}', but got {axes}")
    return matrix_norm(input, "nuc", axes, keepdim, dtype=dtype)


@overridable
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Any = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
) -> Any:
    return _any_norm(input, p, dim, keepdim, dtype, out=out)


def _norm_method(
    self: Tensor,
    p: float | str | None = "fro",
    dim: Any = None,
    keepdim: bool = False,
    dtype: dtypes.dtype | None = None,
) -> Any:
    return _any_norm(self, p, dim, keepdim, dtype)


_norm_method.__name__ = _norm_method.__qualname__ = "norm"
method(_norm_method)


@composite(METHOD)
def dist(input: Tensor, other: Tensor, p: float = 2) -> Any:
    require_tensors("dist", other=other)
    return vector_norm(input - other, p)


@composite(OUT | Form.EXACT_OUT)
def nuclear_norm(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, bool):
        dim, keepdim = None, dim
    return linalg_norm(input, "nuc", dim, keepdim)


@composite(OUT | Form.EXACT_OUT)
def frobenius_norm(input: Tensor, dim: Any, keepdim: bool = False) -> Any:
    if len(checks.wrap_dims(dim, input.ndim)) > 2:
        raise RuntimeError(f"frobenius_norm: dim lists more than 2 dimensions: {dim}")
    return vector_norm(input, 2, dim, keepdim)


@composite(OUT)
def cond(input: Tensor, p: Any = None) -> Any:
    p = 2 if p is None else p
    _require_order("linalg.cond", p)
    require_factorable("linalg.cond", input, square=p not in (2, -2))
    if not input.numel():
        return input.new_zeros(input.shape[:-2], dtype=input.dtype.to_real())
    if p in (2, -2):
        values = svdvals(input)
        return values[..., 0] / values[..., -1] if p > 0 else values[..., -1] / values[..., 0]
    inverse, info = inv_ex(input)
    singular = info > 0
    result = matrix_norm(input, p) * matrix_norm(inverse.masked_fill(singular[..., None, None], 0), p)
    return result.masked_fill(singular | (result != result), math.inf)


@composite(ALL)
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Any:
    require_inexact("renorm", input)
    if isinstance(p, complex) or p <= 0:
        raise RuntimeError(f"renorm: p must be real and positive, but got {p}")
    if isinstance(maxnorm, complex) or maxnorm < 0:
        raise RuntimeError(f"renorm: expected maxnorm to be real and >= 0 but got {maxnorm}")
    if input.ndim < 2:
        raise RuntimeError(f"renorm: the input must be 2D or more, but it is {input.ndim}D")
    others = [each for each in range(input.ndim) if each != checks.wrap_dim(dim, input.ndim)]
    # The norms are taken of a copy, so that `renorm_` overwrites nothing that their gradient needs.
    wide = input.to(dtypes.widened(input.dtype), copy=True, memory_format=formats.contiguous_format)
    norms = vector_norm(wide, p, others, True)
    factors = (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)
    return (wide * factors).to(input.dtype)
