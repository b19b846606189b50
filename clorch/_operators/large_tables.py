"""Working on a few rows of a large tensor, at a cost that does not depend on its size."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow, on_host
from clorch._core.tensor.mutation import require_writable
from clorch._runtime.execute import policy
from clorch._runtime.ir.arrays import add_in_place, with_numpy
from clorch._runtime.memory.storage import SMALL_ELEMENTS
from clorch._runtime.memory.windows import host_window
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread


def _is_best_used_on_host(table: Tensor, operands: Sequence[Any]) -> bool:
    """If so, the table and the operands have been computed."""
    state = this_thread()
    is_free = state.capture is None and not state.levels and policy.executor != "hot"
    if not (is_free and table.is_cpu and table.numel() > SMALL_ELEMENTS and table._storage.sharding is None):
        return False
    tensors = [each for each in (*operands, table) if isinstance(each, Tensor)]
    if state.dispatcher is not None or any(map(is_hollow, tensors)):
        return False
    for each in tensors:
        if not each._storage.is_on_host():
            each._storage.value.computed()
    return True


def on_the_spot(table: Tensor, *operands: Any) -> contextlib.AbstractContextManager[None]:
    """A block whose ops read a large table where it lies. As an input of a program it might be copied."""
    return segment.eagerly() if _is_best_used_on_host(table, operands) else contextlib.nullcontext()


def write_rows(table: Tensor, places: Sequence[Tensor], rows: Tensor, *, accumulate: bool = False) -> None:
    """`table.index_put_(places, rows, accumulate)`, for places that are known to be within range."""
    is_taped = this_thread().grad and (table.requires_grad or rows.requires_grad)
    if is_taped or table._layout.flipped or not _is_best_used_on_host(table, (*places, rows)):
        if len(places) > 1:
            table.index_put_(places, rows, accumulate)
        else:
            (table.index_add_ if accumulate else table.index_copy_)(0, places[0], rows)
        return
    require_writable(table, False)
    key, update, storage = tuple([np.array(on_host(each)) for each in places]), np.array(on_host(rows)), table._storage
    with storage.lock():
        flat = storage.open_for_writing()
        window = host_window(flat, table._layout, table._offset)
        with_numpy(add_in_place if accumulate else operator.setitem, window, key, update)
        storage.note_written(flat)
    if table._counter is not None:
        table._counter[0] += 1
