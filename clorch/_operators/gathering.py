"""Reading the elements that an index or a mask names."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import numbers_of, on_host, wrap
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
from clorch._operators.shapes import has_dim, resized
from clorch._operators.toolkit import (
    METHOD,
    OUT,
    Array,
    Delegation,
    Raw,
    Tensor,
    add_at,
    by_layout,
    cast,
    checks,
    composite,
    dtypes,
    input_bounds,
    on_numpy,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.memory.value import from_host

__all__ = ["argwhere", "gather", "index_select", "masked_select", "nonzero", "take", "take_along_dim"]


def _returned_gradient(grad: Array, input_spec: Spec, dim: int, index: Array, addressing: Addressing) -> Array:
    grad = cast(grad, dtypes.widened(input_spec.dtype))
    zeros = xp.zeros(input_spec.shape or (1,), grad.dtype)
    return add_at(zeros, addressing.key(input_spec.shape, dim, index), grad)


@op(
    portable=True,
    gradient=_returned_gradient,
    limits=index_limits,
    bounds=input_bounds,
    saves=("input", "index"),
    shape=lambda input_spec, index_spec: index_spec.shape if input_spec.size else None,
)
def _gather(input: Array, dim: int, index: Raw, addressing: Addressing) -> Array:
    if on_numpy() and input.ndim:
        return input[addressing.key(input.shape, dim, index)].reshape(index.shape)
    positions = addressing.wrapped(input.shape, dim, index)
    window = tuple(slice(None if axis == dim else size) for axis, size in enumerate(positions.shape))
    return xp.take_along_axis(xp.atleast_1d(input)[window], positions, dim).reshape(index.shape)


def _selected_shape(input_spec: Spec, dim: int, index_spec: Spec) -> Shape | None:
    return resized(input_spec.shape, dim, *index_spec.shape or (1,)) if has_dim(input_spec, dim) else None


@op(portable=True, gradient=_returned_gradient, limits=index_limits, bounds=input_bounds, shape=_selected_shape)
def _index_select(input: Array, dim: int, index: Raw, addressing: Addressing) -> Array:
    selected = xp.take(xp.atleast_1d(input), addressing.wrapped(input.shape, dim, index), dim, mode="clip")
    if input.ndim and not input.shape[dim]:  # From an empty axis, JAX's result lacks the indices' shape.
        return selected.reshape(resized(input.shape, dim, *index.shape or (1,)))
    return selected if input.ndim else selected.reshape(())


@by_layout(METHOD | OUT | Form.EXACT_OUT | Form.SEPARATE_OUT)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Any:
    if sparse_grad:
        from clorch._operators.sparse.lookups import gathered_sparsely

        return gathered_sparsely(input, checks.wrap_dim(dim, input.ndim), index)
    dim = checks.wrap_dim(dim, input.ndim)
    if isinstance(index, Tensor) and not index.numel():
        return input.flatten()[:0].reshape(index.shape).clone()
    require_index("gather", index, INDEX_DTYPES)
    require_index_within("gather", index, input, "input", dim)
    return Delegation(_gather, input, dim, index, ELEMENTS)


@by_layout(METHOD | OUT | Form.EXACT_OUT | Form.SEPARATE_OUT)
def index_select(input: Tensor, dim: int, index: Tensor) -> Any:
    dim = checks.wrap_dim(dim, input.ndim)
    require_index("index_select", index, INDEX_DTYPES)
    require_vector("index_select", index)
    if not input.ndim and index.numel() != 1:
        raise RuntimeError(f"index_select(): a 0-dim input takes exactly one index, not {index.numel()}")
    plain = dim != 1 and input.numel()
    return Delegation(_index_select, input, dim, index, SLICES if plain else SLICES_WITH_RUNTIME_ERROR)


@composite(METHOD | OUT | Form.EXACT_OUT | Form.SEPARATE_OUT)
def take(input: Tensor, index: Tensor) -> Any:
    require_index("take", index, LONG_ONLY)
    taken = _index_select(input.reshape(-1), 0, index, SLICES_FROM_EITHER_END)
    return taken if index.ndim else taken.squeeze(0).clone()


@composite(METHOD | OUT | Form.EXACT_OUT | Form.SEPARATE_OUT)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    require_index("take_along_dim", indices, LONG_ONLY)
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim(): input is {input.ndim}D, but indices is {indices.ndim}D")
    dim = checks.wrap_dim(dim, input.ndim)
    if input.ndim:
        shape = checks.broadcast(*((*each.shape[:dim], 1, *each.shape[dim + 1 :]) for each in (input, indices)))
        input, indices = (each.expand(*shape[:dim], -1, *shape[dim + 1 :]) for each in (input, indices))
    size = input.shape[dim] if input.ndim else 1
    return _gather(input, dim, indices % size if size else indices, ELEMENTS)


def _positions(found: Any, like: Tensor) -> Any:
    return wrap(from_host(np.ascontiguousarray(found, np.int64))).to(like.device)


@composite(METHOD | OUT | Form.EXACT_OUT | Form.SEPARATE_OUT)
def masked_select(input: Tensor, mask: Tensor) -> Any:
    require_mask("masked_select", mask)
    shape = checks.broadcast(input.shape, mask.shape)
    chosen = _positions(np.flatnonzero(np.broadcast_to(on_host(mask), shape)), mask)
    return _index_select(input.expand(shape).reshape(-1), 0, chosen, SLICES)


@composite(METHOD | OUT | Form.EXACT_OUT)
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    if input.is_meta:
        raise NotImplementedError("nonzero(): the result's shape depends on the data, and a meta tensor has none")
    found = np.argwhere(np.atleast_1d(numbers_of(input)) if as_tuple else numbers_of(input))
    # PyTorch keeps each coordinate's column together in memory.
    columns = _positions(found.T, input)
    return columns.unbind(0) if as_tuple else columns.t().clone()


@composite(METHOD)
def argwhere(input: Tensor) -> Any:
    return nonzero(input)
