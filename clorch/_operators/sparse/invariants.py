"""What the indices of a sparse tensor must satisfy. These checks read them on the host."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, Raw, op, xp
from clorch._runtime.ir.layout import Shape


@dataclasses.dataclass
class _Settings:
    # Whether constructors check at once. Otherwise the first op that relies on the indices does.
    checks_at_once: bool = False


settings = _Settings()


def _require_below(indices: Array, size: int, what: str) -> None:
    # As an unsigned number, a negative one is huge.
    if indices.size and indices.view(f"u{indices.itemsize}").max() >= min(size, 2 ** (8 * indices.itemsize - 1)):
        culprit = indices[(indices < 0) | (indices >= size)][0]
        raise RuntimeError(f"This sparse tensor is invalid: it has the index {culprit} {what}, whose size is {size}")


def _check_coordinates(coordinates: Array, shape: Shape, is_coalesced: bool) -> None:
    for dim, size in enumerate(shape):
        _require_below(coordinates[dim], size, f"in dimension {dim}")
    if is_coalesced and coordinates.shape[1] > 1:
        keys: Any = coordinates[0] if shape else np.zeros(2)
        for dim in range(1, len(shape)):
            keys = keys * shape[dim] + coordinates[dim]
        if (keys[1:] <= keys[:-1]).any():
            raise RuntimeError("This sparse tensor is marked as coalesced, but its indices repeat or are out of order")


def _check_compressed(offsets: Array, plain: Array, size: int, is_coalesced: bool) -> None:
    count = plain.shape[-1]
    if (
        (offsets[..., 0] != 0).any()
        or (offsets[..., -1] != count).any()
        or (offsets[..., 1:] < offsets[..., :-1]).any()
    ):
        raise RuntimeError(f"This sparse tensor is invalid: its compressed indices must rise from 0 to nnz={count}")
    _require_below(plain, size, "in the dimension that is not compressed")
    if is_coalesced and plain.size:
        may_fall = np.zeros((*plain.shape[:-1], count + 1), bool)
        np.put_along_axis(may_fall, offsets, True, -1)
        if ((plain[..., 1:] <= plain[..., :-1]) & ~may_fall[..., 1:-1]).any():
            raise RuntimeError(
                "This sparse tensor is invalid: within a compressed row or column, indices must be sorted and distinct"
            )


def _check(indices: Sequence[Array], sizes: Shape, is_coalesced: bool) -> None:
    if len(indices) == 1:
        _check_coordinates(indices[0], sizes, is_coalesced)
    else:
        _check_compressed(indices[0], indices[1], sizes[-1], is_coalesced)


@op(name="sparse_invariants", portable=True, differentiable=False, check=_check, shape=lambda: ())
def require_valid(indices: Sequence[Raw], sizes: Shape, is_coalesced: bool) -> Array:
    """`sizes` are those of the dimensions that the last of `indices` addresses."""
    return xp.zeros((), bool)
