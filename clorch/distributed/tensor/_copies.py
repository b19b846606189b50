"""A view that cuts across the ranks' parts, such as `weight[0]`, looks at a gathered copy that is kept current."""

from __future__ import annotations

import weakref
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, value_of
from clorch._runtime.memory.storage import Storage
from clorch.distributed.tensor._moves import moved
from clorch.distributed.tensor._placing import Placing

# For each storage that has such views, the writes through DTensors. Unlike a version, this counts those through
# `.data`, and unlike the storage's own notice it is the same on a rank whose part is empty.
_writes: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()


def note_write(tensor: Tensor) -> None:
    if _writes and tensor._storage in _writes:
        _writes[tensor._storage] += 1


class Copy:
    """`part` is this rank's part of `owner`, placed as `placing`."""

    def __init__(self, owner: Any, part: Tensor, placing: Placing) -> None:
        self.owner, self.part, self.placing = owner.detach(), detached(part), placing
        _writes.setdefault(owner._storage, 0)
        self._note_agreement()

    def _owners_state(self) -> tuple[Any, int]:
        return self.owner._counter and self.owner._counter[0], _writes[self.owner._storage]

    def _note_agreement(self) -> None:
        self._state, self._value = self._owners_state(), weakref.ref(self.owner._storage.value)

    def refresh(self) -> None:
        """After a change, this is a collective."""
        if self.owner._origin is not None:
            self.owner._origin.refresh()
        if self._owners_state() != self._state:
            _overwrite(self.part, moved(self.owner, self.owner._placing, self.placing))
            self._note_agreement()
        elif self.owner._storage.value is not self._value() and self.owner._storage.shared is None:
            raise RuntimeError(
                "This is a view of a DTensor whose part has changed since, in a way that the other ranks cannot know "
                "of. Take the view again"
            )

    def write_back(self) -> None:
        _overwrite(self.owner, moved(self.part, self.placing, self.owner._placing))
        if self.owner._origin is not None:
            self.owner._origin.write_back()
        self._note_agreement()


def _overwrite(target: Tensor, source: Tensor) -> None:
    target._storage.write(target._layout, target._offset, value_of(source))
    note_write(target)
    if target._counter is not None:
        target._counter[0] += 1
