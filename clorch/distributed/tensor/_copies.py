"""A view that cuts across the ranks' parts, such as `weight[0]`, looks at a gathered copy that is kept current."""

from __future__ import annotations

import weakref
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.memory.storage import Storage
from clorch._runtime.record.threads import this_thread
from clorch.autograd.grad_mode import set_grad_enabled

# For each storage that has such views, the writes through DTensors. Unlike a version, this counts those through
# `.data`, and unlike the storage's own notice it is the same on a rank whose part is empty.
_writes: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()


def note_write(tensor: Tensor) -> None:
    if _writes and tensor._storage in _writes:
        _writes[tensor._storage] += 1


class Copy:
    """`gathered` is `owner` with other placements."""

    def __init__(self, owner: Any, gathered: Any) -> None:
        self.owner, self.gathered, self.is_tracked = owner, gathered, this_thread().grad
        _writes.setdefault(owner._storage, 0)
        self._note_agreement()

    def _owners_state(self) -> tuple[Any, int]:
        return self.owner._counter and self.owner._counter[0], _writes.setdefault(self.owner._storage, -1)

    def _note_agreement(self) -> None:
        self._state, self._value = self._owners_state(), weakref.ref(self.owner._storage.value)

    def refresh(self) -> None:
        """After a change, this is a collective."""
        if self.owner._origin is not None:
            self.owner._origin.refresh()
        if self._owners_state() != self._state:
            with set_grad_enabled(self.is_tracked):
                self.gathered.copy_(self.owner)
            self._note_agreement()
        elif self.owner._storage.value is not self._value() and self.owner._storage.shared is None:
            raise RuntimeError(
                "This is a view of a DTensor whose part has changed since, in a way that the other ranks cannot know "
                "of. Take the view again"
            )

    def write_back(self, is_tracked: bool) -> None:
        with set_grad_enabled(is_tracked):
            self.owner.copy_(self.gathered)
        self._note_agreement()
