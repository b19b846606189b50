"""Writing, adding or reducing into the elements that an index or a mask names."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.addressing import (
    ELEMENTS,
    INDEX_DTYPES,
    LONG_ONLY,
    SLICES,
    SLICES_FROM_EITHER_END,
    SLICES_WITH_RUNTIME_ERROR,
    Addressing,
    index_limits,
    require_index,
    require_index_within,
    require_mask,
    require_vector,
)
from clorch._operators.arguments import require_same_dtype, require_tensors
from clorch._operators.factories import require_representable
from clorch._operators.shapes import broadcast_shape, same_unless_empty
from clorch._operators.toolkit import (
    ALL,
    INPLACE,
    METHOD,
    Array,
    Delegation,
    Promote,
    Raw,
    Tensor,
    add_at,
    by_layout,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    formats,
    on_numpy,
    op,
    set_at,
    xp,
)
from clorch._runtime.ir.arrays import add_in_place
from clorch._runtime.ir.layout import Spec

__all__ = [
    "index_add",
    "index_copy",
    "index_fill",
    "index_reduce",
    "masked_scatter",
    "put",
    "scatter",
    "scatter_add",
    "scatter_reduce",
]

# For each reduction, NumPy's ufunc and the method of JAX's `array.at[key]`.
_COMBINERS = {
    "sum": (np.add, "add"),
    "prod": (np.multiply, "multiply"),
    "amax": (np.maximum, "max"),
    "amin": (np.minimum, "min"),
}

_addressed = functools.partial(op, portable=True, limits=index_limits, shape=same_unless_empty)


def _combine_at(array: Array, key: Any, updates: Array, reduce: str) -> Array:
    if array.dtype == bool:
        reduce = {"sum": "amax", "prod": "amin"}.get(reduce, reduce)
    ufunc, name = _COMBINERS[reduce]
    if not on_numpy():
        return getattr(xp.asarray(array).at[key], name)(updates)
    if ufunc is np.add:
        return add_at(array, key, updates)
    result = np.array(array)
    ufunc.at(result, key, updates)
    return result


def _source_gradient(grad: Array, dim: int, index: Array, addressing: Addressing) -> Array:
    return xp.atleast_1d(grad)[addressing.key(grad.shape, dim, index)]


def _unwritten_gradient(grad: Array, dim: int, index: Array, addressing: Addressing) -> Array:
    return set_at(xp.atleast_1d(grad), addressing.key(grad.shape, dim, index), 0)


def _fill_gradient(grad: Array, dim: int, index: Array, addressing: Addressing) -> Array:
    """A slice that the index names twice is still filled once."""
    filled = set_at(xp.zeros(grad.shape or (1,), bool), addressing.key(grad.shape, dim, index), True)
    return xp.where(filled, grad, xp.zeros_like(grad))


def _written(input: Array, dim: int, index: Raw, source: Raw, addressing: Addressing) -> Array:
    key = addressing.key(input.shape, dim, index)
    return set_at(xp.atleast_1d(input), key, cast(source, input.dtype)).reshape(input.shape)


def _write(input: Array, dim: int, index: Array, source: Any, addressing: Addressing) -> None:
    np.atleast_1d(input)[addressing.key(input.shape, dim, index)] = cast(np.asarray(source), input.dtype)


_replacing = functools.partial(_addressed, bounds=lambda input, source: input | source, overwrite=_write)
_writing = functools.partial(_replacing, gradient={"input": _unwritten_gradient, "source": _source_gradient})
_scatter = _writing(name="scatter")(_written)
_index_copy = _writing(name="index_copy")(_written)
_index_fill = _replacing(
    name="index_fill", strides=formats.like_input, gradient={"input": _unwritten_gradient, "source": _fill_gradient}
)(_written)


def _added(input: Array, dim: int, index: Raw, source: Array, addressing: Addressing) -> Array:
    key = addressing.key(input.shape, dim, index)
    return _combine_at(xp.atleast_1d(input), key, source, "sum").reshape(input.shape)


def _add_to_slices(input: Array, dim: int, index: Array, source: Array, addressing: Addressing) -> None:
    if not (input.ndim and index.ndim):
        input, index = np.atleast_1d(input, index)
    key: Any = (slice(None),) * dim + (index,) if dim else index
    add_in_place(input, key, source)


def _add_to_elements(input: Array, dim: int, index: Array, source: Array, addressing: Addressing) -> None:
    np.add.at(np.atleast_1d(input), addressing.key(input.shape, dim, index), source)


_adding = functools.partial(
    _addressed, promote=Promote.COMMON, gradient={"input": lambda grad: grad, "source": _source_gradient}
)
_scatter_add = _adding(name="scatter_add", overwrite=_add_to_elements)(_added)
_index_add = _adding(name="index_add", overwrite=_add_to_slices)(_added)


def _identity(reduce: str, dtype: np.dtype[Any]) -> Any:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if dtype.kind == "b":
        return reduce == "amin"
    lowest, highest = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return lowest if reduce == "amax" else highest


def _start(input: Array, key: Any, reduce: str, include_self: bool) -> Array:
    """What the source is combined with."""
    input = xp.atleast_1d(input)
    return input if include_self else set_at(input, key, xp.asarray(_identity(reduce, input.dtype), input.dtype))


def _counts(like: Array, key: Any, include_self: bool) -> Array:
    """How many terms each mean has."""
    counts = add_at(xp.full(like.shape, int(include_self), np.int32), key, 1)
    return xp.maximum(counts, 1)


def _nonzero_product(like: Array, key: Any, factors: Array) -> Array:
    """JAX cannot differentiate a scattered product, so the derivatives come from a sum of logarithms that is zero."""
    fixed = constant(factors)
    product = _combine_at(xp.ones_like(like), key, fixed, "prod")
    logarithms = xp.log(xp.where(xp.isfinite(fixed), factors / fixed, 1))
    return product * xp.exp(add_at(xp.zeros_like(like), key, logarithms))


def _product_of_zeros(count: Array, total: Array) -> Array:
    """A lone zero equals the sum of the zeros, which keeps its derivative."""
    return xp.where(count == 0, 1, xp.where(count == 1, total, 0))


def _product_shares(start: Array, key: Any, source: Array) -> tuple[Array, Array]:
    """For each factor of a product, the product of the others."""
    is_zero = source == 0
    factors, zeros = xp.where(is_zero, 1, source), xp.where(is_zero, source, 0)
    product = _nonzero_product(start, key, factors)
    count = add_at(xp.zeros(start.shape, np.int32), key, is_zero.astype(np.int32))
    total = add_at(xp.zeros_like(start), key, zeros)
    others = (start * product)[key] / factors * _product_of_zeros(count[key] - is_zero, total[key] - zeros)
    return product * _product_of_zeros(count, total), others


def _reduced_gradients(
    grad: Array,
    input: Array,
    dim: int,
    index: Array,
    source: Array,
    addressing: Addressing,
    reduce: str,
    include_self: bool,
    result: Array,
) -> tuple[Array, Array]:
    key = addressing.key(input.shape, dim, index)
    grad, input, result = map(xp.atleast_1d, (grad, input, result))
    own, others = 1, 1
    if reduce == "mean":
        grad = grad / cast(_counts(grad, key, include_self), grad.dtype)
    elif reduce == "prod":
        own, others = _product_shares(_start(input, key, reduce, include_self), key, source)
    elif reduce != "sum":
        # An element of the input that ties takes a share even if it was left out, as in PyTorch.
        own, others = cast(input == result, grad.dtype), cast(source == result[key], grad.dtype)
        grad = grad / add_at(own, key, others)
    return grad * own if include_self else set_at(grad * own, key, 0), grad[key] * others


def _reduced(
    input: Array, dim: int, index: Raw, source: Array, addressing: Addressing, reduce: str, include_self: bool
) -> Array:
    key = addressing.key(input.shape, dim, index)
    result = _combine_at(_start(input, key, reduce, include_self), key, source, "sum" if reduce == "mean" else reduce)
    if reduce == "mean":
        counts = _counts(result, key, include_self)
        result = result // counts if input.dtype.kind in "iu" else result / cast(counts, input.dtype)
    return cast(result, input.dtype).reshape(input.shape)


_reducing = functools.partial(_addressed, promote=Promote.COMMON, gradient={("input", "source"): _reduced_gradients})
_scatter_reduce = _reducing(name="scatter_reduce")(_reduced)
_index_reduce = _reducing(name="index_reduce")(_reduced)
# PyTorch keeps the running value in the tensor's own dtype, even if that is a half type.
_index_reduce_narrowly = _reducing(name="index_reduce", promote=Promote.EXACT)(_reduced)


def _require_reduction(name: str, reduce: str, allowed: tuple[str, ...], dtype: dtypes.dtype) -> None:
    if reduce not in allowed:
        raise RuntimeError(f"{name}(): reduce={reduce} is not among {', '.join(allowed)}")
    if (reduce == "mean" and dtype is dtypes.bool) or (reduce in ("amax", "amin") and dtype.is_complex):
        raise NotImplementedError(f'"{name}" with reduce={reduce} not implemented for {dtype}')


def _elements(name: str, input: Tensor, dim: int, index: Tensor, source: Any) -> tuple[int, Tensor, Any, Addressing]:
    """The arguments of a scatter, checked, with a source tensor cut down to the shape of the index."""
    dim = checks.wrap_dim(dim, input.ndim)
    require_tensors(name, index=index)
    if isinstance(source, Tensor):
        require_same_dtype(name, input, source)
    if not index.numel():
        nothing = [0] * max(input.ndim, 1)
        source = source.flatten()[:0].reshape(nothing) if isinstance(source, Tensor) else source
        return dim, index.long().reshape(nothing), source, ELEMENTS
    require_index(name, index, INDEX_DTYPES)
    require_index_within(name, index, input, "self", dim)
    if isinstance(source, Tensor) and source.shape != index.shape:
        require_index_within(name, index, source, "src", None)
        source = source[tuple(map(slice, index.shape or (1,)))] if source.ndim else source
    return dim, index, source, ELEMENTS


@composite(ALL | Form.EXACT_OUT | Form.SEPARATE_TARGET)
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None, reduce: str | None = None
) -> Any:
    if (src is None) == (value is None):
        raise TypeError("scatter() takes either a tensor as src or a number as value")
    if not isinstance(src, Tensor):
        number = src if value is None else value
        src = require_representable(number.item() if isinstance(number, Tensor) else number, input.dtype)
    if reduce is None:
        return _scatter(input, *_elements("scatter", input, dim, index, src))
    _require_reduction("scatter", reduce, ("add", "multiply"), input.dtype)
    require_tensors("scatter", index=index)
    source = src if isinstance(src, Tensor) else input.new_full(index.shape, src)
    return scatter_reduce(input, dim, index, source, "sum" if reduce == "add" else "prod")


@by_layout(ALL | Form.EXACT_OUT | Form.SEPARATE_TARGET)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
    return Delegation(_scatter_add, input, *_elements("scatter_add", input, dim, index, src))


@composite(ALL | Form.EXACT_OUT | Form.SEPARATE_TARGET)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    _require_reduction("scatter_reduce", reduce, ("sum", "prod", "mean", "amax", "amin"), input.dtype)
    return _scatter_reduce(input, *_elements("scatter_reduce", input, dim, index, src), reduce, include_self)


def _require_slices(
    name: str, input: Tensor, dim: int, index: Tensor, source: Tensor, error: type[Exception] = RuntimeError
) -> None:
    """`source` holds one slice of `input` for each index. `error` is for a wrong rank or number of slices."""
    require_vector(name, index)
    require_tensors(name, source=source)
    require_same_dtype(name, input, source)
    ours, theirs = list(input.shape or (1,)), list(source.shape or (1,))
    mismatch = f"{name}(): self {list(input.shape)} and source {list(source.shape)} may differ in size only along dim"
    if len(ours) != len(theirs):
        raise error(mismatch)
    if ours[:dim] + ours[dim + 1 :] != theirs[:dim] + theirs[dim + 1 :]:
        raise RuntimeError(mismatch)
    if index.numel() != theirs[dim]:
        raise error(f"{name}(): there are {index.numel()} indices for the {theirs[dim]} slices of source along dim")


@by_layout(ALL | Form.EXACT_OUT | Form.SEPARATE_TARGET)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    dim = checks.wrap_dim(dim, input.ndim)
    require_index("index_add", index, INDEX_DTYPES)
    _require_slices("index_add", input, dim, index, source)
    if isinstance(alpha, Tensor) or alpha != 1:
        return _index_add(input, dim, index, _times(source, alpha), SLICES)
    like_scatter = input.ndim > 1 and dim in (0, input.ndim - 1) and index.dtype is dtypes.int64
    return Delegation(_index_add, input, dim, index, source, SLICES_WITH_RUNTIME_ERROR if like_scatter else SLICES)


@op(
    portable=True,
    gradient=lambda grad, factor: grad * cast(factor, grad.dtype),
    node="MulBackward1",
    shape=lambda input_spec, factor_spec: broadcast_shape(input_spec.shape, factor_spec.shape),
)
def _times(input: Array, factor: Raw) -> Array:
    return input * cast(factor, input.dtype)


@by_layout(ALL | Form.EXACT_OUT | Form.SEPARATE_TARGET)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    dim = checks.wrap_dim(dim, input.ndim)
    require_index("index_copy", index, LONG_ONLY)
    _require_slices("index_copy", input, dim, index, source, IndexError)
    return Delegation(_index_copy, input, dim, index, source, SLICES)


@composite(METHOD | INPLACE | Form.SEPARATE_TARGET | Form.FILLS)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    require_index("index_fill", index, LONG_ONLY, IndexError)
    require_vector("index_fill", index, RuntimeError)
    if not input.is_complex() and (value.is_complex() if isinstance(value, Tensor) else isinstance(value, complex)):
        raise RuntimeError(f"index_fill: cannot write a complex value into a {input.dtype} tensor")
    if not isinstance(value, Tensor):
        value = require_representable(value, input.dtype)
    elif value.ndim:
        raise RuntimeError(f"index_fill: value takes a number or a 0-dim tensor, not a {value.ndim}D one")
    return _index_fill(input, checks.wrap_dim(dim, input.ndim), index, value, SLICES_FROM_EITHER_END)


@composite(ALL | Form.EXACT_OUT | Form.SEPARATE_TARGET)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    dim = checks.wrap_dim(dim, input.ndim)
    _require_reduction("index_reduce", reduce, ("prod", "mean", "amax", "amin"), input.dtype)
    require_index("index_reduce", index, INDEX_DTYPES)
    _require_slices("index_reduce", input, dim, index, source)
    reduced = _index_reduce_narrowly if reduce in ("mean", "prod") else _index_reduce
    return reduced(input, dim, index, source, SLICES, reduce, include_self)


@composite(METHOD | INPLACE | Form.SEPARATE_TARGET)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    require_index("put", index, LONG_ONLY)
    require_tensors("put", source=source)
    require_same_dtype("put", input, source)
    if index.numel() != source.numel():
        raise IndexError(f"put(): source has {source.numel()} elements, but index has {index.numel()}")
    write = _index_add if accumulate else _index_copy
    written = write(input.reshape(-1), 0, index.reshape(-1), source.reshape(-1), SLICES_FROM_EITHER_END)
    return input.clone().copy_(written.view(input.shape))


def _ranks(mask: Array, shape: tuple[int, ...], available: int) -> Array:
    """For each element that the mask selects, its place among those selected."""
    return (xp.broadcast_to(mask, shape).reshape(-1).cumsum().reshape(shape) - 1) % available


def _check_enough_source(input_spec: Spec, mask: Array, source_spec: Spec) -> None:
    needed = np.count_nonzero(np.broadcast_to(mask, checks.broadcast(input_spec.shape, mask.shape)))
    if needed > source_spec.size:
        raise RuntimeError(
            f"masked_scatter: the mask selects {needed} elements, but source has only {source_spec.size}"
        )


def _consumed_gradient(grad: Array, mask: Array, source_spec: Spec) -> Array:
    flat = xp.zeros(source_spec.size, grad.dtype)
    if flat.size:
        flat = add_at(flat, _ranks(mask, grad.shape, flat.size), xp.where(mask, grad, xp.zeros_like(grad)))
    return flat.reshape(source_spec.shape)


@op(
    portable=True,
    gradient={"input": lambda grad, mask: xp.where(mask, xp.zeros_like(grad), grad), "source": _consumed_gradient},
    check=_check_enough_source,
    shape=lambda input_spec, mask_spec: broadcast_shape(input_spec.shape, mask_spec.shape),
)
def _masked_scatter(input: Array, mask: Raw, source: Array) -> Array:
    shape = checks.broadcast(input.shape, mask.shape)
    if not source.size:
        return xp.broadcast_to(input, shape)
    return xp.where(mask, source.reshape(-1)[_ranks(mask, shape, source.size)], input)


@composite(METHOD | INPLACE | Form.ANY_TARGET)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Any:
    require_mask("masked_scatter", mask)
    require_tensors("masked_scatter", source=source)
    require_same_dtype("masked_scatter", input, source)
    return _masked_scatter(input, mask, source)
