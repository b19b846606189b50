"""Views of a part of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from clorch._core.tensor.views import ThroughZeros, make_view, make_views
from clorch._operators.joining import cat, stack
from clorch._operators.reshaping import remembered
from clorch._operators.toolkit import INTEGRAL, METHOD, Tensor, checks, composite, method
from clorch._runtime.ir.layout import Layout

__all__ = ["chunk", "diagonal", "narrow", "select", "split", "split_with_sizes", "unbind"]


def _sliced_dim(input: Tensor, dim: int, name: str, error: type[Exception] = RuntimeError) -> int:
    if not input.ndim:
        raise error(f"{name}() needs a tensor that is 1D or more.")
    return checks.wrap_dim(dim, input.ndim)


@remembered
def _without_dim(layout: Layout, dim: int) -> Layout:
    return layout.restrided(
        layout.shape[:dim] + layout.shape[dim + 1 :], layout.strides[:dim] + layout.strides[dim + 1 :]
    )


@remembered
def _with_length(layout: Layout, dim: int, length: int) -> Layout:
    return layout.restrided((*layout.shape[:dim], length, *layout.shape[dim + 1 :]), layout.strides)


@composite(METHOD)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    dim, index = _sliced_dim(input, dim, "select", IndexError), checks.integer(index, "index")
    layout = input._layout
    if not -layout.shape[dim] <= index < layout.shape[dim]:
        raise IndexError(
            f"select(): index {index} is out of range: dimension {dim} of shape "
            f"{list(layout.shape)} has no such position"
        )
    offset = input._offset + index % layout.shape[dim] * layout.strides[dim]
    backward = ThroughZeros(input, select, (dim, index))
    return make_view(input, _without_dim(layout, dim), offset, "SelectBackward0", backward)


def sliced(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """`start:end:step` along one dimension."""
    dim = _sliced_dim(input, dim, "slice", IndexError)
    if checks.integer(step, "step") <= 0:
        raise RuntimeError("slice step must be positive")
    return input[(*[slice(None)] * dim, slice(start, end, step))]


@composite(METHOD)
def narrow(input: Tensor, dim: int, start: Any, length: int) -> Tensor:
    if isinstance(start, Tensor) and (start.ndim or start.dtype._category != INTEGRAL):
        raise RuntimeError(
            f"narrow(): start takes an int or a 0-dim integer tensor, not {start.dtype} {list(start.shape)}"
        )
    dim, start, length = (
        _sliced_dim(input, dim, "narrow"),
        checks.integer(start, "start"),
        checks.integer(length, "length"),
    )
    size = input._layout.shape[dim]
    if length < 0:
        raise RuntimeError("narrow(): length cannot be negative.")
    if not -size <= start <= size:
        raise IndexError(f"narrow(): start={start} is not between {-size} and {size}")
    first = start + size if start < 0 else start
    if first + length > size:
        raise RuntimeError(f"start ({first}) + length ({length}) exceeds dimension size ({size}).")
    offset = input._offset + first * input._layout.strides[dim]
    backward = ThroughZeros(input, narrow, (dim, first, length))
    return make_view(input, _with_length(input._layout, dim, length), offset, "SliceBackward0", backward)


def _pieces(input: Tensor, lengths: Sequence[int], dim: int, node: str) -> tuple[Tensor, ...]:
    layout = input._layout
    windows = [
        (_with_length(layout, dim, length), input._offset + start * layout.strides[dim])
        for length, start in zip(lengths, itertools.accumulate(lengths, initial=0), strict=False)
    ]
    return make_views(input, windows, node, lambda grads: cat(grads, dim))


@composite(METHOD)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    dim, lengths = _sliced_dim(input, dim, "split"), checks.sizes((split_sizes,), "split_sizes")
    if any(length < 0 for length in lengths) or sum(lengths) != input.size(dim):
        raise RuntimeError(
            f"split: the sizes {list(lengths)} must add up to {input.size(dim)}, the size of "
            f"dimension {dim}, and none can be negative"
        )
    return _pieces(input, lengths, dim, "SplitWithSizesBackward0")


@composite(METHOD)
def _split(self: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    if isinstance(split_size, tuple | list):
        pieces: tuple[Tensor, ...] = split_with_sizes(self, split_size, dim)
        return pieces
    dim, length = _sliced_dim(self, dim, "split"), checks.integer(split_size, "split_size")
    size = self._layout.shape[dim]
    if length < 0 or (length == 0 and size):
        raise RuntimeError(f"split expects a positive split_size for a dimension of size {size}, but got {length}")
    lengths = [min(length, size - start) for start in range(0, size, length)] if size else [0]
    return _pieces(self, lengths, dim, "SplitBackward0")


@composite()
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> Any:
    return _split(tensor, split_size_or_sections, dim)


@composite(METHOD)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> Any:
    dim = _sliced_dim(input, dim, "chunk")
    if checks.integer(chunks, "chunks") <= 0:
        raise RuntimeError(f"chunk: chunks={chunks} is below the minimum of 1")
    size = input._layout.shape[dim]
    return _split(input, -(-size // chunks) if size else [0] * chunks, dim)


@composite(METHOD)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    dim = _sliced_dim(input, dim, "unbind", IndexError)
    layout, step = _without_dim(input._layout, dim), input._layout.strides[dim]
    windows = [(layout, input._offset + index * step) for index in range(input._layout.shape[dim])]
    return make_views(input, windows, "UnbindBackward0", lambda grads: stack(grads, dim))


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(unbind(self))


@composite(METHOD)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    shape, strides = input._layout.shape, input._layout.strides
    rows, columns = checks.wrap_dim(dim1, len(shape)), checks.wrap_dim(dim2, len(shape))
    if rows == columns:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - first_row, shape[columns] - first_column), 0)
    start = input._offset + (first_row * strides[rows] + first_column * strides[columns] if length else 0)
    others = [dim for dim in range(len(shape)) if dim not in (rows, columns)]
    layout = input._layout.restrided(
        [*(shape[dim] for dim in others), length], [*(strides[dim] for dim in others), strides[rows] + strides[columns]]
    )
    backward = ThroughZeros(input, diagonal, (offset, dim1, dim2))
    return make_view(input, layout, start, "DiagonalBackward0", backward)
