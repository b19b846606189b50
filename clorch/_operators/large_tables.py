"""Working on a few rows of a large tensor, at a cost that does not depend on its size."""

from __future__ import annotations

import contextlib
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow
from clorch._runtime.execute import policy
from clorch._runtime.memory.storage import SMALL_ELEMENTS
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread


def on_the_spot(table: Tensor, *operands: Any) -> contextlib.AbstractContextManager[None]:
    """A block whose ops read and write a large table where it lies. As an input of a program it might be copied."""
    state, storage = this_thread(), table._storage
    is_free = state.capture is None and not state.levels and policy.executor != "hot" and storage.sharding is None
    if not (is_free and table.is_cpu and table.numel() > SMALL_ELEMENTS):
        return contextlib.nullcontext()
    for each in (*operands, table):
        if isinstance(each, Tensor) and not is_hollow(each) and not each._storage.is_on_host():
            each._storage.value.computed()
    return segment.eagerly()
