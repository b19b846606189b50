"""A pattern: where the stored entries of a sparse tensor lie, in any of the five layouts."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host, value_of, wrap
from clorch._operators.sparse.invariants import require_valid
from clorch._operators.toolkit import Array, Raw, Tensor, add_at, formats, on_numpy, op, xp
from clorch._runtime.ir.layout import Shape
from clorch._runtime.memory.value import from_host

COO, CSR, CSC = formats.sparse_coo, formats.sparse_csr, formats.sparse_csc
BSR, BSC = formats.sparse_bsr, formats.sparse_bsc
BY_ROWS, BY_COLUMNS, BLOCKED = (CSR, BSR), (CSC, BSC), (BSR, BSC)
COMPRESSED = (*BY_ROWS, *BY_COLUMNS)


def index_tensor(array: Any, device: Any, dtype: Any = np.int64) -> Tensor:
    """From indices that were worked out on the host."""
    return wrap(from_host(np.array(array, dtype, order="C")).moved_to(device))


def expanded(offsets: Array, count: int) -> Array:
    """The row of each of the `count` entries, given where each row starts."""
    if on_numpy() and offsets[0] == 0 and offsets[-1] == count and (lengths := np.diff(offsets)).min(initial=0) >= 0:
        return np.repeat(np.arange(len(lengths)), lengths)
    return xp.cumsum(add_at(xp.zeros(count + 1, np.int64), xp.clip(offsets[1:-1], 0, count), 1))[:-1]


@op(portable=True, differentiable=False)
def _decompressed(offsets: Raw, plain: Raw, block: Shape, by_rows: bool) -> Array:
    batch, count, lines = plain.shape[:-1], plain.shape[-1], offsets.shape[-1] - 1
    batches = math.prod(batch)
    if not plain.size:
        return xp.zeros((len(batch) + 2, 0), np.int64)
    starts = offsets.reshape(batches, -1)[:, :-1] + xp.arange(batches)[:, None] * count
    major = expanded(xp.append(starts.reshape(-1), plain.size), plain.size).reshape(plain.shape)
    major, minor = major % max(lines, 1) if batch else major, plain.astype(np.int64)
    rows, columns = (major, minor) if by_rows else (minor, major)
    if block:
        rows = rows[..., None, None] * block[0] + xp.arange(block[0])[:, None]
        columns = columns[..., None, None] * block[1] + xp.arange(block[1])
    shape = (*plain.shape, *block)
    leading = [xp.arange(size).reshape(-1, *[1] * (len(shape) - dim - 1)) for dim, size in enumerate(batch)]
    return xp.stack([xp.broadcast_to(each, shape).reshape(-1) for each in (*leading, rows, columns)])


@op(portable=True, differentiable=False, shape=lambda coordinates_spec: coordinates_spec.shape[1:])
def _keys(coordinates: Raw, steps: Shape) -> Array:
    keys = xp.zeros(coordinates.shape[1], np.int64)
    for dim, step in enumerate(steps):
        if step:
            keys = keys + coordinates[dim] * step
    return keys


def unraveled(keys: Any, shape: Sequence[int]) -> Any:
    """The coordinates that have these keys, on the host."""
    return np.stack(np.unravel_index(keys, shape)) if shape and len(keys) else np.zeros((len(shape), len(keys)), int)


def is_rising(keys: Any) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def grouped(keys: Any) -> tuple[Any, Any]:
    """The distinct keys in order, and the place of each key among them."""
    return (keys, np.arange(len(keys))) if is_rising(keys) else np.unique(keys, return_inverse=True)


class Pattern:
    """`shape` has the batch and sparse dimensions. `indices` are one tensor for COO, and otherwise two.

    A script can write to the indices, so they are checked whenever they have changed since they last were. Those that
    clorch has worked out are `trusted` at first. A compressed pattern `is_coalesced` if it is known to be in order.
    """

    def __init__(
        self,
        layout: formats.layout,
        shape: Sequence[int],
        indices: Sequence[Tensor],
        block: Shape = (),
        *,
        is_coalesced: bool = False,
        trusted: bool = True,
    ) -> None:
        self.layout, self.shape, self.indices, self.block = layout, tuple(shape), tuple(indices), block
        self.nnz, self.device = indices[-1].shape[-1], indices[0].device
        self.is_coalesced = is_coalesced or self.nnz < 2
        # The leading dimensions of the values, which hold one element for each entry.
        self.entry_shape = (self.nnz,) if layout is COO else (*indices[1].shape, *block)
        self.count = math.prod(self.entry_shape)
        self._checked = self._contents() if trusted else None
        # What follows from the indices. Copies share it, until either is written to.
        self._derived: dict[str, Any] = {}
        self._origin = object()

    def _contents(self) -> list[Any] | None:
        """Objects that stay the same while the indices do. Memory that NumPy shares has none."""
        storages = [each._storage.in_use() for each in self.indices]
        return None if any(each.shared is not None for each in storages) else [each.value for each in storages]

    def _is_checked(self) -> bool:
        now = self._contents()
        return now is not None and self._checked is not None and all(map(operator.is_, now, self._checked))

    def checked(self) -> tuple[Tensor, ...]:
        """The indices, for an op that relies on them."""
        if not self._is_checked():
            self._derived = {}
            self.require_valid(self.is_coalesced)
            self._checked = self._contents()
        return self.indices

    def require_valid(self, is_coalesced: bool) -> None:
        sizes = self.shape
        if self.layout is not COO:
            dim = -1 if self.layout in BY_ROWS else -2
            sizes = (self.shape[dim] // (self.block or (1, 1))[dim],)
        require_valid(self.indices, sizes, is_coalesced)

    def _remembered(self, name: str, work: Callable[[], Any]) -> Any:
        self.checked()
        if name not in self._derived:
            self._derived[name] = work()
        return self._derived[name]

    def copy(self) -> Pattern:
        """It costs nothing, since values never change."""
        twin, is_checked = copy.copy(self), self._is_checked()
        twin.indices = tuple([wrap(value_of(each)) for each in self.indices])
        twin._checked = twin._contents() if is_checked else None
        return twin

    def like(self, **changes: Any) -> Pattern:
        """The same, but for these arguments of the constructor."""
        fields = {name: getattr(self, name) for name in ("layout", "shape", "indices", "block", "is_coalesced")}
        fields["trusted"] = self._is_checked()
        return Pattern(**fields | changes)

    def descends_from(self, other: Pattern) -> bool:
        """Whether it is a copy of `other`, given that neither has been written to since."""
        return self._origin is other._origin

    def is_same_as(self, other: Pattern) -> bool:
        """False if that is not known without reading the indices."""
        return self._derived is other._derived and self._is_checked() and other._is_checked()

    def coordinates(self) -> Tensor:
        """A row for each dimension of `shape`, and a column for each entry."""
        indices = self.checked()
        return indices[0] if self.layout is COO else _decompressed(*indices, self.block, self.layout in BY_ROWS)

    def keys(self, shape: Sequence[int] | None = None) -> Tensor:
        """The place of each entry in a contiguous tensor of `shape`, which is broadcast where it has a size of 1."""
        shape = self.shape if shape is None else shape
        steps = tuple([math.prod(shape[dim + 1 :]) * (size != 1) for dim, size in enumerate(shape)])
        keys: Tensor = _keys(self.coordinates(), steps)
        return keys

    def host_coordinates(self) -> Any:
        return on_host(self.coordinates())

    def host_keys(self, shape: Sequence[int] | None = None) -> Any:
        return on_host(self.keys(shape))

    def is_in_order(self) -> bool:
        """Whether the entries are as a coalesced COO tensor would have them."""
        self.checked()
        if self.is_coalesced and self.layout in (COO, CSR):
            return True
        return bool(self._remembered("is_in_order", lambda: is_rising(self.host_keys())))

    def has_duplicates(self) -> bool:
        self.checked()
        return (
            not self.is_coalesced and self._remembered("count", lambda: len(grouped(self.host_keys())[0])) < self.count
        )


def coo(shape: Sequence[int], coordinates: Any, device: Any, *, is_coalesced: bool = False) -> Pattern:
    """From coordinates that were worked out on the host."""
    return Pattern(COO, shape, [index_tensor(coordinates, device)], is_coalesced=is_coalesced)


def coo_of_keys(shape: Sequence[int], keys: Any, device: Any, *, is_coalesced: bool = True) -> Pattern:
    return coo(shape, unraveled(keys, shape), device, is_coalesced=is_coalesced)
