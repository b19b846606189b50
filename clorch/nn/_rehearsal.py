"""Running a model on shapes alone, and undoing whatever that does to it."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Collection, Iterator
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir.devices import META, selection
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter, is_lazy
from clorch.nn.utils.rnn import PackedSequence
from clorch.random import get_rng_state, set_rng_state


class Rehearsal:
    """Swaps tensors for meta ones inside modules, lists, tuples and dicts.

    It edits the objects in place and does not copy them, because closures and hooks refer to the originals.
    """

    def __init__(self, undo: contextlib.ExitStack) -> None:
        self._undo = undo
        # By id: the object, held so that its id is not reused, and what stands in for it.
        self._seen: dict[int, tuple[Any, Any]] = {}

    def without_data(self, item: Any) -> Any:
        if not isinstance(item, Tensor | Module | dict | list | set | tuple):
            return item
        if id(item) not in self._seen:
            self._seen[id(item)] = item, item
            self._seen[id(item)] = item, self._stand_in(item)
        return self._seen[id(item)][1]

    def _stand_in(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            return _meta_twin(item)
        if isinstance(item, tuple):
            return self._tuple_stand_in(item)
        if isinstance(item, Module):
            self._undo.callback(object.__setattr__, item, "__class__", type(item))  # Lazy layers change their class.
            self.without_data(vars(item))
        elif isinstance(item, set):
            self._undo.callback(item.update, set(item))
            self._undo.callback(item.clear)
        elif isinstance(item, list):
            self._undo.callback(item.__setitem__, slice(None), list(item))
            item[:] = map(self.without_data, item)
        else:
            self._undo.callback(_restore_items, item, dict(item.items()))
            for key, value in list(item.items()):
                if (stand_in := self.without_data(value)) is not value:
                    item[key] = stand_in
        return item

    def _tuple_stand_in(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        swapped = [self.without_data(item) for item in items]
        if isinstance(items, PackedSequence):
            swapped[1] = items.batch_sizes  # These decide shapes, so they keep their values.
        return items if _same(swapped, items) else tuple.__new__(type(items), swapped)


def _same(first: Collection[Any], second: Collection[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _restore_items(table: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if not (_same(table.keys(), saved.keys()) and _same(table.values(), saved.values())):
        table.clear()
        for key, value in saved.items():
            table[key] = value


def _meta_twin(tensor: Tensor) -> Tensor:
    if is_lazy(tensor):
        return type(tensor)(tensor.requires_grad, META, tensor.dtype)
    twin = empty(tensor.shape, dtype=tensor.dtype, device=META)
    return Parameter(twin, tensor.requires_grad) if isinstance(tensor, Parameter) else twin


@contextlib.contextmanager
def rehearsal() -> Iterator[Rehearsal]:
    """In the block, every device is the meta device. After it, all that `without_data` was given is as it was."""
    with contextlib.ExitStack() as undo, META:
        undo.callback(set_rng_state, get_rng_state())
        undo.callback(setattr, selection, "only", selection.only)
        selection.only = META
        yield Rehearsal(undo)
