"""The part of a parameter, and of its state, that a sparse gradient names."""

from __future__ import annotations

import numpy as np

from clorch._operators.large_tables import on_the_spot, write_rows
from clorch._operators.toolkit import Array, Promote, Raw, Tensor, add_at, op, set_at, xp
from clorch._runtime.record.threads import this_thread


@op(promote=Promote.MATCH, portable=True, differentiable=False, shape=lambda entries_spec: entries_spec.shape)
def _totals_by_key(keys: Raw, entries: Array) -> Array:
    """For each entry, the sum of all that have its key. Unlike `coalesce`, this reads nothing to learn a shape."""
    if len(keys) < 2:
        return entries
    order = xp.argsort(keys)
    runs = xp.cumsum(xp.append(False, keys[order[1:]] != keys[order[:-1]]), dtype=np.int64)
    places = set_at(xp.zeros(len(keys), np.int64), order, runs)
    return add_at(xp.zeros_like(entries), places, entries)[places]


class Rows:
    """A row that is named twice has its whole gradient both times, and so is written twice with the same result."""

    def __init__(self, grad: Tensor) -> None:
        from clorch._operators.sparse.tensor import pattern_of

        # A differentiable step must not count such a row twice.
        grad = grad.to_sparse().coalesce() if this_thread().grad else grad.to_sparse()
        pattern = pattern_of(grad)
        self.places = pattern.coordinates().unbind()
        self.grad = grad.values() if pattern.is_coalesced else _totals_by_key(pattern.keys(), grad._values())

    def of(self, table: Tensor) -> Tensor:
        with on_the_spot(table, *self.places):
            rows: Tensor = table.index_select(0, *self.places) if len(self.places) == 1 else table[self.places]
        return rows if self.places else rows.expand(self.grad.shape)

    def write(self, table: Tensor, rows: Tensor) -> None:
        if self.places:
            write_rows(table, self.places, rows.to(table.dtype))
        elif len(rows):
            table.copy_(rows[0])
