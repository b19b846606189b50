"""Putting a max pool's results, or their gradients, back where they came from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.neural.pooling import pool_axes
from clorch._operators.neural.windows import Sizes, flat_planes, read_planes, require_planes, shaped_planes
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    OUT,
    Array,
    Promote,
    Raw,
    Tensor,
    checks,
    composite,
    dtypes,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.limit import Limit, within

__all__ = ["max_unpool1d", "max_unpool2d", "max_unpool3d"]


def _index_limits(sizes: Sequence[int]) -> dict[str, Limit]:
    message = f"Found an invalid max index: {{}} (the output's size is {list(sizes)})"
    return {"indices": within(0, math.prod(sizes) - 1, RuntimeError, message)}


def _scatter_into(fill: Array, indices: Array, sizes: Sequence[int]) -> Any:
    """Flat planes of `sizes` that hold `fill`, ready to be updated at `indices`."""
    flat = flat_planes(indices, len(sizes))
    *batch, _, channel = np.indices(flat.shape, sparse=True)
    return xp.full((*flat.shape[:-2], math.prod(sizes), flat.shape[-1]), fill).at[(*batch, flat, channel)]


@op(
    linear=True,
    refuses=(BOOLEAN, INTEGRAL, COMPLEX),
    strides=lambda result, operands: formats.channels_last_if_any(result, operands[:1]),
    gradient=lambda grad, indices, sizes: read_planes(grad, indices, len(sizes)),
    limits=_index_limits,
    node="MaxUnpool2DBackward0",
)
def _max_unpool(input: Array, indices: Raw, sizes: Sequence[int]) -> Array:
    # Of several elements with one index the last wins, and a scatter of the values would leave the order open.
    flat = flat_planes(input, len(sizes))
    source = _scatter_into(np.int32(-1), indices, sizes).max(np.arange(flat.shape[-2], dtype=np.int32)[:, None])
    return shaped_planes(xp.where(source >= 0, xp.take_along_axis(flat, source, -2, mode="clip"), 0), sizes)


def _require_indices(indices: Tensor, values: Tensor) -> None:
    if not isinstance(indices, Tensor):
        raise TypeError(f"argument 'indices' must be Tensor, not {type(indices).__name__}")
    if indices.dtype is not dtypes.int64:
        raise RuntimeError(f"indices must be int64, as max pooling returns them, not {indices.dtype}")
    if indices.shape != values.shape:
        raise RuntimeError(f"Expected indices of size {list(values.shape)}, but got {list(indices.shape)}")


def _chosen_sizes(output_size: Sequence[int], usual: Sequence[int], strides: Sequence[int]) -> Sequence[int]:
    """A pool forgets less than one stride of its input, which `output_size` may restore."""
    sizes = checks.sizes((output_size,), "output_size")
    if len(sizes) not in (len(usual), len(usual) + 2):
        raise ValueError(f"output_size should have {len(usual)} or {len(usual) + 2} elements, but got {list(sizes)}")
    sizes = sizes[-len(usual) :]
    for dim, (size, middle, step) in enumerate(zip(sizes, usual, strides, strict=True)):
        if abs(size - middle) >= step:
            raise ValueError(
                f"output_size={list(sizes)} is out of reach: its dim {dim} has to lie "
                f"between {middle - step} and {middle + step}"
            )
    return sizes


def _define(spatial: int) -> Any:
    @composite(name=f"max_unpool{spatial}d")
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Any:
        require_planes(input, spatial)
        _require_indices(indices, input)
        kernel, pads = checks.per_dim(kernel_size, spatial, "kernel_size"), checks.per_dim(padding, spatial, "padding")
        strides = kernel if stride is None else checks.per_dim(stride, spatial, "stride")
        sizes: Sequence[int] = [
            (count - 1) * step + length - 2 * pad
            for count, step, length, pad in zip(input.shape[-spatial:], strides, kernel, pads, strict=True)
        ]
        if output_size is not None:
            sizes = _chosen_sizes(output_size, sizes, strides)
        if min(sizes) < 0:
            raise ValueError(f"The output's size {list(sizes)} must not be negative")
        if spatial < 3:
            return _max_unpool(input, indices, sizes)
        if min(strides) <= 0:
            raise RuntimeError(f"stride={list(strides)} has a step that is not positive")
        return _max_unpool(input, indices, sizes).contiguous()

    return max_unpool


max_unpool1d, max_unpool2d, max_unpool3d = map(_define, (1, 2, 3))


@op(
    promote=Promote.MATCH,
    linear=True,
    strides=lambda result, operands: formats.channels_last_if_any(result, operands[1:2]),
    limits=_index_limits,
)
def _max_pool_backward(grad_output: Array, input: Array, indices: Raw, sizes: Sequence[int]) -> Array:
    totals = _scatter_into(xp.zeros((), input.dtype), indices, sizes).add(flat_planes(grad_output, len(sizes)))
    return shaped_planes(totals, sizes)


@composite(OUT)
def max_pool2d_with_indices_backward(
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Tensor,
) -> Any:
    axes = pool_axes(self, 2, kernel_size, stride, padding, dilation, ceil_mode)
    expected = (*self.shape[:-2], *(axis.windows for axis in axes))
    if grad_output.shape != expected:
        raise RuntimeError(f"Expected grad_output of size {list(expected)}, but got {list(grad_output.shape)}")
    _require_indices(indices, grad_output)
    return _max_pool_backward(grad_output, self, indices, self.shape[-2:])
