"""The gathered copy that the views of a sharded DTensor look at."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor


class GatheredCopy:
    def __init__(self, owner: Any, whole: Tensor) -> None:
        self.owner, self.whole = owner.detach(), whole.detach()
        self.note_agreement()

    def note_agreement(self) -> None:
        # The version misses writes through `.data`, and the value those to a part that is empty or shared.
        self._value, self._version = self.owner._storage.value, self._owners_version()

    def _owners_version(self) -> Any:
        return self.owner._counter and self.owner._counter[0]

    def require_current(self) -> None:
        if self.owner._storage.value is not self._value or self._owners_version() != self._version:
            raise RuntimeError(
                "This is a view of a sharded DTensor that has changed since, which clorch cannot follow. "
                "Take the view again, or clone() it before the change to keep the old values"
            )
