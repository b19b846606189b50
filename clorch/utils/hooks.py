"""Handles for removing hooks."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from typing import Any

__all__ = ["RemovableHandle"]

_ids = itertools.count()


class RemovableHandle:
    """Removes the entry `id` from `hooks_dict`, and from the dictionaries in `extra_dict`."""

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extras = [] if extra_dict is None else extra_dict if isinstance(extra_dict, list) else [extra_dict]
        self.id = next(_ids)
        while self.id in hooks_dict:  # Hooks that were unpickled keep the ids of another process.
            self.id = next(_ids)
        self._owners = [weakref.ref(owner) for owner in (hooks_dict, *extras)]

    def remove(self) -> None:
        for reference in self._owners:
            owner = reference()
            if owner is not None:
                owner.pop(self.id, None)

    def __getstate__(self) -> tuple[int, list[Any]]:
        return self.id, [owner for owner in (reference() for reference in self._owners) if owner is not None]

    def __setstate__(self, state: tuple[int, list[OrderedDict[int, Any]]]) -> None:
        self.id, self._owners = state[0], [weakref.ref(owner) for owner in state[1]]

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
