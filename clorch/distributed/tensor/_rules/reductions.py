"""Reductions. Over a divided dimension each rank reduces its part, and only those results travel."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Hashable, Sequence
from typing import Any

from clorch._operators.algebra.vector_norms import vector_norm
from clorch._operators.comparison import where
from clorch._runtime.ir import dtypes
from clorch.distributed.tensor._choosing import Dims
from clorch.distributed.tensor._parts import completed, linked, part_of
from clorch.distributed.tensor._placing import AVERAGE, SUM
from clorch.distributed.tensor._rules import elementwise
from clorch.distributed.tensor._rules.registry import Call, Function, is_divided, listed_dims, positions, rule
from clorch.distributed.tensor.placement_types import Partial, _NormPartial

_TERMS = {"sum": SUM, "nansum": SUM, "count_nonzero": SUM, "any": SUM, "all": Partial("product")}
_EXTREMES = {"amax": "max", "max": "max", "amin": "min", "min": "min"}


def _reduced(call: Call, input: Any, dims: Sequence[int], term: Partial | None = None, **options: Any) -> Dims:
    keeps_dims = call.results[0].ndim == input.ndim
    kept: list[Hashable] = [None if dim in dims else dim for dim in range(input.ndim) if keeps_dims or dim not in dims]
    return Dims([(input, range(input.ndim))], tuple(kept), term, **options)


def widened(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (dtypes.float16, dtypes.bfloat16) else tensor


def _with_dims_kept(reduced: Any, like: Any, dims: Sequence[int]) -> Any:
    return reduced.reshape([1 if dim in dims else size for dim, size in enumerate(like.shape)])


@rule("all any count_nonzero nansum sum")
def _summed(call: Call, input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Dims | None:
    if call.name in ("all", "any") and (input.dtype is dtypes.uint8 or dim in ((), [])):
        return None
    linear = [[input]] if call.name == "sum" and dtype is None else []
    return _reduced(call, input, listed_dims(dim, input.ndim), _TERMS[call.name], linear=linear)


@rule("prod")
def _product(call: Call, input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Dims:
    return _reduced(call, input, listed_dims(dim, input.ndim), None if input.is_tracked else Partial("product"))


def averaged(total: Any, count: Any) -> Any:
    """`total / count`, where each rank's term is the mean of its own part if the parts are alike."""
    placing = total._placing
    ranks = 1 if placing.mesh._is_local else math.prod(map(placing.mesh.size, placing.terms))
    result = placing.with_placements([AVERAGE if each == SUM else each for each in placing.placements])
    assert set(placing.terms.values()) <= {SUM}
    mean = result.holding(part_of(total.detach()) / ((count if isinstance(count, int) else count.to_local()) / ranks))
    return linked(mean, total, "DivBackward0", lambda grad: grad / count)


@rule("mean")
def _mean(call: Call, input: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Dims | Function:
    dims = listed_dims(dim, input.ndim)
    if not is_divided(input, dims):
        return _reduced(call, input, dims)
    count = math.prod(input.size(each) for each in dims)
    is_even = input.placing.is_even(dims)

    def mean(input: Any, *args: Any, **kwargs: Any) -> Any:
        terms = completed(input if dtype is None else input.to(dtype))
        total = widened(terms).sum(dims, keepdim)
        return (averaged(total, count) if is_even else completed(total) / count).to(terms.dtype)

    return mean


@rule("std std_mean var var_mean")
def _spread(
    call: Call, input: Any, dim: Any = None, unbiased: Any = None, keepdim: bool = False, *, correction: Any = None
) -> Dims | Function:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    dims = listed_dims(dim, input.ndim)
    if not is_divided(input, dims):
        return _reduced(call, input, dims)
    freedom = math.prod(input.size(each) for each in dims) - (
        (unbiased is not False) if correction is None else correction
    )

    def spread(input: Any, *args: Any, **kwargs: Any) -> Any:
        wide = widened(input)
        mean = completed(wide.mean(dims, True))
        if call.name.startswith("std"):
            result = completed(vector_norm(wide - mean, 2, dims, keepdim)) / math.sqrt(max(freedom, 0))
        else:
            result = completed((wide - mean).abs().square().sum(dims, keepdim)) / max(freedom, 0)
        result = result if input.is_complex() else result.to(input.dtype)
        return (result, mean.reshape(result.shape).to(input.dtype)) if call.name.endswith("mean") else result

    return spread


@rule("amax amin max min")
def _extreme(
    call: Call, input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None
) -> Dims | Function | None:
    if len(call.operands) > 1:
        return elementwise.elementwise(call)
    dims, kind = listed_dims(dim, input.ndim), _EXTREMES[call.name]
    if len(call.results) > 1:
        return (
            functools.partial(_with_index, call, kind, dims[0], keepdim)
            if is_divided(input, dims)
            else _reduced(call, input, dims)
        )
    if not (input.is_tracked and is_divided(input, dims)):
        return _reduced(call, input, dims, Partial(kind), needs_every_part=True)

    def extreme(input: Any, *args: Any, **kwargs: Any) -> Any:
        seen = input.detach().clone()
        result = call.func(seen, *args, **kwargs)
        found = result.detach()

        def backward(grad: Any) -> Any:
            ties = seen == _with_dims_kept(completed(found), seen, dims)
            return _with_dims_kept(completed(grad), seen, dims) / completed(ties.sum(dims, True)) * ties

        return linked(result, input, f"A{kind}Backward0", backward)

    return extreme


def _first_index(kind: str, input: Any, dim: int) -> Any:
    """Of the extreme along `dim`, which is kept. NaN wins, as on one device."""
    input = input.detach()
    is_nan = input.isnan()
    has_nan = completed(is_nan.any(dim, True))
    wins = where(has_nan, is_nan, input == completed(getattr(input, f"a{kind}")(dim, True)))
    return completed(where(wins, positions(input, dim), input.size(dim)).amin(dim, True))


def _with_index(call: Call, kind: str, axis: int, keeps: bool, input: Any, *args: Any, **kwargs: Any) -> Any:
    index = _first_index(kind, input, axis)
    pair = completed(input.gather(axis, index)), index
    return type(call.func(call.operands[0], axis))([each if keeps else each.squeeze(axis) for each in pair])


@rule("argmax argmin")
def _position(call: Call, input: Any, dim: Any = None, keepdim: bool = False) -> Dims | Function:
    dims, shape = listed_dims(dim, input.ndim), call.results[0].shape
    if len(dims) > 1 or not is_divided(input, dims):
        return _reduced(call, input, dims)
    return lambda input, *args, **kwargs: _first_index(call.name.removeprefix("arg"), input, dims[0]).reshape(shape)


@rule("aminmax median nanmean nanmedian")
def _by_rows(call: Call, input: Any, dim: Any = None, *args: Any, **kwargs: Any) -> Dims:
    return _reduced(call, input, listed_dims(dim, input.ndim))


@rule("mode")
def _mode(call: Call, input: Any, dim: int = -1, keepdim: bool = False) -> Dims:
    return _by_rows(call, input, dim)


def shifted(input: Any, dims: Sequence[int]) -> tuple[Any, Any]:
    """The input less its maximum along `dims`, and that maximum, which is 0 where it is not finite."""
    highest = completed(input.detach().amax(dims, True))
    highest = where(highest.isfinite(), highest, 0)
    return input - highest, highest


def log_of_total(exponents: Any, dims: Sequence[int]) -> Any:
    return completed(exponents.exp().sum(dims, True)).log()


@rule("logsumexp")
def _logsumexp(call: Call, input: Any, dim: Any, keepdim: bool = False) -> Dims | Function:
    dims, like = listed_dims(dim, input.ndim), call.results[0]
    if not (is_divided(input, dims) and input.is_floating_point()):
        return _reduced(call, input, dims)

    def logsumexp(input: Any, *args: Any, **kwargs: Any) -> Any:
        exponents, highest = shifted(widened(input), dims)
        return (log_of_total(exponents, dims) + highest).reshape(like.shape).to(input.dtype)

    return logsumexp


@rule("norm")
def _norm(
    call: Call, input: Any, p: Any = None, dim: Any = None, keepdim: bool = False, **kwargs: Any
) -> Function | None:
    is_linalg = "ord" in inspect.signature(call.func).parameters
    order, dtype = kwargs.get("ord", p), kwargs.get("dtype")
    if order == "nuc" or (is_linalg and order not in (None, "fro") and len(listed_dims(dim, input.ndim)) > 1):
        return None
    return lambda input, *args, **kwargs: vector_norm(
        input, 2 if order in (None, "fro") else order, dim, keepdim, dtype=dtype
    )


@rule("vector_norm")
def _vector_norm(
    call: Call, x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Dims | Function:
    dims = listed_dims(dim, x.ndim)
    if not (x.is_tracked and is_divided(x, dims)):
        term = {math.inf: Partial("max"), -math.inf: Partial("min"), 0: SUM}.get(ord) or _NormPartial(norm_type=ord)
        return _reduced(call, x, dims, term, needs_every_part=ord < 0 or ord == math.inf)

    def norm(x: Any, *args: Any, **kwargs: Any) -> Any:
        x = x.clone() if dtype is None else x.to(dtype, copy=True)
        if math.isinf(ord):
            return x.abs().amax(dims, keepdim) if ord > 0 else x.abs().amin(dims, keepdim)

        def backward(grad: Any) -> Any:
            total = completed(vector_norm(x, ord, dims, True))
            total = total.masked_fill(total == 0, 1)
            slopes = (
                x / total if ord == 2 else x.sgn() * (x.abs().masked_fill(x == 0, 1) / total) ** (ord - 1) * (ord != 0)
            )
            return _with_dims_kept(completed(grad), x, dims) * slopes

        return linked(vector_norm(x.detach(), ord, dims, keepdim), x, "LinalgVectorNormBackward0", backward)

    return norm


@rule("normalize")
def _normalize(call: Call, input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: None = None) -> Function:
    return lambda input, *args, **kwargs: input / vector_norm(input, p, dim, True).clamp_min(eps)
