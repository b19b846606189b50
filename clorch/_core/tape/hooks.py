"""Adding hooks, and the handles that remove them."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

_ids = itertools.count()


class RemovableHandle:
    """Removes the entry `id` from `hooks_dict`, and from the dictionaries in `extra_dict`."""

    __module__ = "clorch.utils.hooks"  # Pickles name it so.

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extras = [] if extra_dict is None else extra_dict if isinstance(extra_dict, list) else [extra_dict]
        self.id = next(_ids)
        while self.id in hooks_dict:  # Hooks that were unpickled keep the ids of another process.
            self.id = next(_ids)
        self._refer_to(hooks_dict, extras)

    def _refer_to(self, hooks_dict: Any, extras: Iterable[Any]) -> None:
        self.hooks_dict_ref, self.extra_dict_ref = weakref.ref(hooks_dict), tuple(map(weakref.ref, extras))

    def remove(self) -> None:
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            owner = reference()
            if owner is not None:
                owner.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, ...]:
        """In PyTorch's layout, since lazy modules are pickled with their handles."""
        owners = (reference() for reference in (self.hooks_dict_ref, *self.extra_dict_ref))
        tables: list[Any] = [OrderedDict() if owner is None else owner for owner in owners]
        return tables[0], self.id, tuple(tables[1:])

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.id = state[1]
        self._refer_to(state[0], state[2] if len(state) > 2 else ())

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_hook(
    hooks: Any, hook: Callable[..., Any], *options: tuple[dict[int, bool], bool], prepend: bool = False
) -> RemovableHandle:
    """Add `hook` to an `OrderedDict`, and list its id in the table of each option that is on."""
    chosen = [flags for flags, is_on in options if is_on]
    handle = RemovableHandle(hooks, extra_dict=chosen)
    hooks[handle.id] = hook
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    for flags in chosen:
        flags[handle.id] = True
    return handle
