"""How an index tensor and a dimension name elements, for the ops that gather and those that scatter."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from clorch._operators.arguments import require_tensors
from clorch._operators.indexing import index_limit
from clorch._operators.toolkit import Array, Tensor, dtypes, on_numpy, xp
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.limit import Limit

INDEX_DTYPES, LONG_ONLY = (dtypes.int64, dtypes.int32), (dtypes.int64,)


@functools.lru_cache(64)
def _coordinates(shape: tuple[int, ...], apart_from: int) -> list[Array]:
    dims = [(axis, size) for axis, size in enumerate(shape) if axis != apart_from]
    return [xp.arange(size).reshape(size, *[1] * (len(shape) - axis - 1)) for axis, size in dims]


@dataclasses.dataclass(frozen=True)
class Addressing:
    """With `slices`, each index names a whole slice across `dim`, as in `index_select`. Otherwise it names one element,
    whose other coordinates are the index's own, as in `gather`. A 0-d tensor is addressed as a vector of one element.
    """

    slices: bool
    error: type[Exception]
    allows_negative: bool = False

    def key(self, shape: Sequence[int], dim: int, index: Array) -> tuple[Any, ...]:
        index = self.wrapped(shape, dim, index)
        if self.slices:
            return (*[slice(None)] * dim, index)
        own = _coordinates(index.shape, dim) if on_numpy() else _coordinates.__wrapped__(index.shape, dim)
        return (*own[:dim], index, *own[dim:])

    def wrapped(self, shape: Sequence[int], dim: int, index: Array) -> Array:
        size = shape[dim] if shape else 1
        if index.size and not size:
            raise self.error(f"Dimension {dim} is empty, so every index is out of bounds")
        # The remainder wraps negative indices, and keeps bad ones harmless until the check reports them.
        return (index if index.ndim else index.reshape(1)) % (size or 1)


ELEMENTS, SLICES = Addressing(False, RuntimeError), Addressing(True, IndexError)
SLICES_FROM_EITHER_END = Addressing(True, IndexError, allows_negative=True)
# Some of PyTorch's kernels for slices raise the other type.
SLICES_WITH_RUNTIME_ERROR = Addressing(True, RuntimeError)


def index_limits(input_spec: Spec, dim: int, addressing: Addressing) -> dict[str, Limit]:
    size = input_spec.shape[dim] if input_spec.ndim else 1
    return {"index": index_limit(size, dim, lowest=-size * addressing.allows_negative, error=addressing.error)}


def require_index(
    name: str, index: Tensor, allowed: Sequence[dtypes.dtype], error: type[Exception] = RuntimeError
) -> None:
    require_tensors(name, index=index)
    if index.dtype not in allowed:
        raise error(f"{name}(): Expected dtype {' or '.join(map(str, allowed))} for index, but got {index.dtype}")


def require_vector(name: str, index: Tensor, error: type[Exception] = IndexError) -> None:
    if index.ndim > 1:
        raise error(f"{name}(): index must be 0D or 1D, but it has shape {list(index.shape)}")


def require_index_within(name: str, index: Tensor, other: Tensor, role: str, apart_from: int | None) -> None:
    """For elementwise addressing: `index` has the rank of `other`, and is no larger except along one dimension."""
    ours, theirs = index._layout.shape or (1,), other._layout.shape or (1,)
    if len(ours) != len(theirs):
        raise RuntimeError(f"{name}(): index and {role} differ in their number of dimensions")
    for axis, (size, limit) in enumerate(zip(ours, theirs, strict=True)):
        if size > limit and axis != apart_from:
            raise RuntimeError(
                f"{name}(): index {list(index.shape)} is larger than {role} {list(other.shape)} at dimension {axis}"
            )


def require_mask(name: str, mask: Tensor) -> None:
    require_tensors(name, mask=mask)
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: expected BoolTensor for mask, but got {mask.dtype}")
