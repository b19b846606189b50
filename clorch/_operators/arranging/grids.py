"""Broadcasting several tensors at once, and the grids and combinations of their elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._operators.arranging.stacking import nonempty_list, tensor_list
from clorch._operators.construction import tensor
from clorch._operators.joining import stack
from clorch._operators.toolkit import INTEGRAL, Tensor, checks, composite, dtypes
from clorch._runtime.observe import callsite

__all__ = ["broadcast_tensors", "cartesian_prod", "combinations", "meshgrid", "unravel_index"]


@overridable
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = checks.broadcast(*(each._layout.shape for each in tensor_list("broadcast_tensors", tensors)))
    return tuple([each if each._layout.shape == shape else each.expand(shape) for each in tensors])


@overridable
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    is_one_list = len(tensors) == 1 and isinstance(tensors[0], tuple | list)
    axes = nonempty_list("meshgrid", tensors[0] if is_one_list else tensors)
    if indexing is None:
        callsite.warn("torch.meshgrid: pass the indexing argument. Without it, 'ij' is used")
    elif indexing not in ("ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing takes 'xy' or 'ij', not {indexing}")
    if any(axis.dtype is not axes[0].dtype or axis.device is not axes[0].device for axis in axes):
        raise RuntimeError("meshgrid: the tensors differ in dtype or device")
    if any(axis.ndim > 1 for axis in axes):
        raise RuntimeError("torch.meshgrid: Expected 0D or 1D tensors in the tensor list")
    dims = list(range(len(axes)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = [axes[dim].numel() for dim in dims]
    return tuple(
        axis.view([size if dim == own else 1 for dim, size in enumerate(shape)]).expand(shape)
        for axis, own in zip(axes, dims, strict=True)
    )


@overridable
def cartesian_prod(*tensors: Tensor) -> Any:
    for each in nonempty_list("cartesian_prod", tensors):
        if each.ndim != 1:
            raise RuntimeError(f"cartesian_prod: takes 1D tensors, but one has shape {list(each.shape)}")
    if len(tensors) == 1:
        return tensors[0]
    return stack([grid.flatten() for grid in meshgrid(tensors, indexing="ij")], 1)


@composite()
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Any:
    if input.ndim != 1:
        raise RuntimeError(f"combinations: takes a 1D tensor, not one of shape {list(input.shape)}")
    if checks.integer(r, "r") < 0:
        raise RuntimeError(f"combinations: r={r} is negative")
    if r == 0:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    chosen = np.fromiter(itertools.chain.from_iterable(choose(range(len(input)), r)), np.int64)
    return stack([input.index_select(0, tensor(column, device=input.device)) for column in chosen.reshape(-1, r).T], 1)


@overridable
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    if not isinstance(indices, Tensor) or indices.dtype._category != INTEGRAL:
        raise TypeError(f"expected 'indices' to be a tensor of integer dtype, but got {indices!r}")
    sizes = checks.sizes((shape,), "shape")
    if any(size < 0 for size in sizes):
        raise ValueError(f"The shape {sizes} has a negative size")
    steps = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
    step, size = (tensor(each, dtype=dtypes.int64, device=indices.device) for each in (steps, sizes))
    coordinates: tuple[Tensor, ...] = (indices.unsqueeze(-1) // step % size).unbind(-1)
    return coordinates
