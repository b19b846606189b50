"""More ways to cut a tensor into views: by count, at indices, and into sliding windows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.views import make_view, separate
from clorch._operators.toolkit import METHOD, Array, Tensor, add_at, checks, composite, dtypes, method, op, xp

__all__ = ["dsplit", "hsplit", "tensor_split", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes", "vsplit"]


def _one_of(*given: Any) -> Any:
    present = [each for each in given if each is not None]
    if len(present) != 1:
        raise TypeError("expected exactly one of a number of sections and a sequence of indices")
    return present[0]


@composite(METHOD)
def tensor_split(
    input: Tensor,
    tensor_indices_or_sections: Any = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    cuts = _one_of(tensor_indices_or_sections, sections, indices)
    if not input.ndim:
        raise RuntimeError("tensor_split: cannot split a 0-dim tensor")
    dim = checks.wrap_dim(dim, input.ndim)
    if isinstance(cuts, Tensor):
        if cuts.ndim > 1 or cuts.dtype is not dtypes.int64 or not cuts.is_cpu:
            raise RuntimeError(
                "tensor_split: the cuts must be a 0D or 1D int64 CPU tensor, but they are "
                f"{cuts.ndim}D, {cuts.dtype} and on {cuts.device}"
            )
        cuts = cuts.tolist()
    if not isinstance(cuts, tuple | list | range):
        count = checks.integer(cuts, "sections")
        if count <= 0:
            raise RuntimeError(f"tensor_split: cannot split into {count} sections. Ask for 1 or more")
        length, longer = divmod(input.size(dim), count)
        cuts = [index * length + min(index, longer) for index in range(1, count)]
    bounds = itertools.pairwise((None, *checks.sizes((cuts,), "indices"), None))
    return tuple(input[(*[slice(None)] * dim, slice(start, stop))] for start, stop in bounds)


def _split_evenly(name: str, input: Tensor, cuts: Any, dim: int) -> Any:
    if input.ndim <= dim:
        raise RuntimeError(f"{name}: the input must be {dim + 1}D or more, but it is {input.ndim}D")
    if not isinstance(cuts, tuple | list) and (checks.integer(cuts, "sections") == 0 or input.size(dim) % int(cuts)):
        raise RuntimeError(f"{name}: the size {input.size(dim)} of dimension {dim} is not divisible by {cuts}")
    return tensor_split(input, cuts, dim)


@composite(METHOD)
def hsplit(input: Tensor, sections: Any = None, *, indices: Sequence[int] | None = None) -> Any:
    return _split_evenly("hsplit", input, _one_of(sections, indices), int(input.ndim > 1))


@composite(METHOD)
def vsplit(input: Tensor, sections: Any = None, *, indices: Sequence[int] | None = None) -> Any:
    if input.ndim < 2:
        raise RuntimeError(f"vsplit: the input must be 2D or more, but it is {input.ndim}D")
    return _split_evenly("vsplit", input, _one_of(sections, indices), 0)


@composite(METHOD)
def dsplit(input: Tensor, sections: Any = None, *, indices: Sequence[int] | None = None) -> Any:
    return _split_evenly("dsplit", input, _one_of(sections, indices), 2)


def _untracked(pieces: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Views that autograd takes for tensors of their own, so that each may be written to."""
    for piece in pieces:
        separate(piece)
        piece._counter = piece._counter and [0]
        piece._requires_grad = piece._node is not None
    return pieces


@composite(METHOD)
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _untracked(input.chunk(chunks, dim))


@composite(METHOD)
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _untracked(input.split(checks.integer(split_size, "split_size"), dim))


@composite(METHOD)
def unsafe_split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return _untracked(input.split_with_sizes(split_sizes, dim))


@op(portable=True, linear=True, node="UnfoldBackwardBackward0")
def overlap_add(windows: Array, dim: int, length: int, step: int) -> Array:
    """Add up windows where they overlap."""
    positions = step * xp.arange(windows.shape[dim])[:, None] + xp.arange(windows.shape[-1])
    zeros = xp.zeros((*windows.shape[:dim], length, *windows.shape[dim + 1 : -1]), windows.dtype)
    return add_at(zeros, (*[slice(None)] * dim, positions), xp.moveaxis(windows, -1, dim + 1))


@method
def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim, size, step = checks.wrap_dim(dimension, self.ndim), checks.integer(size, "size"), checks.integer(step, "step")
    shape, strides = [*self._layout.shape, size], [*self._layout.strides, 1]
    length = shape[dim] if self.ndim else 1
    if not 0 <= size <= length:
        raise RuntimeError(f"unfold: size must be between 0 and {length} at dimension {dim}, but it is {size}")
    if step <= 0:
        raise RuntimeError(f"unfold: step is {step} but must be > 0")
    if not self.ndim:
        return make_view(
            self, self._layout.restrided(shape, strides), self._offset, "UnfoldBackward0", lambda grad: grad.sum()
        )
    shape[dim], strides[dim], strides[-1] = (length - size) // step + 1, strides[dim] * step, strides[dim]
    layout = self._layout.restrided(shape, strides)
    return make_view(self, layout, self._offset, "UnfoldBackward0", lambda grad: overlap_add(grad, dim, length, step))
