"""The distinct elements or slices of a tensor. How many there are depends on the data, so it is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host, wrap
from clorch._operators.toolkit import METHOD, Tensor, cast, checks, composite, dtypes
from clorch._operators.underived import without_derivative
from clorch._runtime.memory.value import from_host

__all__ = ["unique", "unique_consecutive"]


def _slices(name: str, input: Tensor, dim: int | None) -> Any:
    """The things to compare, along the first dimension of a NumPy array."""
    if input.dtype.is_complex:
        raise NotImplementedError(f'"{name}" not implemented for {input.dtype}')
    if input.is_meta:
        raise NotImplementedError(f"{name}(): the result's shape depends on the data, and a meta tensor has none")
    if dim is None:
        return on_host(input).reshape(-1)
    if not input.ndim:
        raise IndexError(f"dim={dim} was given for a 0-dim tensor")
    slices = np.moveaxis(on_host(input), checks.wrap_dim(dim, input.ndim), 0)
    if 0 in slices.shape[1:]:
        raise RuntimeError(f"{name}(): only dimension {dim} may be empty, but the shape is {list(input.shape)}")
    return slices


def _runs(name: str, input: Tensor, dim: int | None, sorts: bool, return_inverse: bool, return_counts: bool) -> Any:
    slices = _slices(name, input, dim)
    count = len(slices)
    keys = cast(slices, dtypes.widened(input.dtype)).reshape(count, slices.size // count if count else 1)
    order = np.lexsort(keys.T[::-1]) if sorts else np.arange(count)
    keys = keys[order]
    begins = np.ones(count, bool)
    begins[1:] = (keys[1:] != keys[:-1]).any(1)
    starts = np.flatnonzero(begins)
    found = [np.moveaxis(slices[order[starts]], 0, dim or 0)]
    if return_inverse:
        inverse = np.empty(count, np.int64)
        inverse[order] = begins.cumsum() - 1
        found.append(inverse.reshape(input.shape) if dim is None else inverse)
    if return_counts:
        found.append(np.diff(starts, append=count).astype(np.int64))
    values, *others = (wrap(from_host(np.array(array, order="C"))).to(input.device) for array in found)
    if dim is not None and values.numel():
        # PyTorch keeps each slice together in memory.
        values = values.movedim(dim, 0).contiguous().movedim(0, dim).clone()
    (values,) = without_derivative([values], [input], f"{name} has no derivative. Detach its input")
    return (values, *others) if others else values


@composite(METHOD)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Always sorted, which `sorted=False` allows."""
    return _runs("unique", input, dim, True, return_inverse, return_counts)


@composite(METHOD)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _runs("unique_consecutive", input, dim, False, return_inverse, return_counts)
