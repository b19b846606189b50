"""The inputs that a function has been compiled for, by which the stances tell a recompilation."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._runtime.record.threads import this_thread
from clorch.nn import Module

_MOST_KINDS = 256

# What cannot vary, and the sizes and numbers. None stands for any size.
Description = tuple[Hashable, tuple[Any, ...]]


class KnownInputs:
    """As in PyTorch, a size that has had two values may have any from then on."""

    def __init__(self) -> None:
        self.was_called = False
        self._sizes: dict[Hashable, tuple[Any, ...]] = {}

    def __contains__(self, call: Description) -> bool:
        kind, sizes = call
        known = self._sizes.get(kind)
        if known is None:
            return False
        return known == sizes or all(old is None or old == new for old, new in zip(known, sizes, strict=True))

    def add(self, call: Description) -> None:
        kind, sizes = call
        if kind in self._sizes or len(self._sizes) < _MOST_KINDS:
            pairs = zip(self._sizes.get(kind, sizes), sizes, strict=True)
            self._sizes[kind] = tuple([old if old == new else None for old, new in pairs])


_by_code: weakref.WeakKeyDictionary[Any, KnownInputs] = weakref.WeakKeyDictionary()


def known_inputs(function: Any) -> KnownInputs:
    """Compiling a function twice, or two modules of one class, shares what is known."""
    owner = getattr(function, "__self__", function)
    key = type(owner) if isinstance(owner, Module) else getattr(function, "__code__", type(function))
    return _by_code.get(key) or _by_code.setdefault(key, KnownInputs())


def forget() -> None:
    _by_code.clear()


def described(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic: bool | None) -> Description:
    owner = getattr(function, "__self__", function)
    kind: list[Any] = [this_thread().grad, isinstance(owner, Module) and owner.training, *kwargs]
    sizes: list[Any] = []
    for leaf in trees.leaves((args, kwargs)):
        if isinstance(leaf, Tensor):
            kind.append((leaf.dtype, leaf.device, leaf.ndim, leaf.requires_grad))
            free = getattr(leaf, "_dynamo_dynamic_indices", ())
            sizes += [None if dim in free else size for dim, size in enumerate(leaf.shape)] if free else leaf.shape
        elif type(leaf) in (int, float):
            kind.append(type(leaf))
            sizes.append(leaf)
        else:
            kind.append(leaf if type(leaf) in (bool, str) else type(leaf))
    if dynamic is None:
        return tuple(kind), tuple(sizes)
    return tuple(kind) if dynamic else (*kind, *sizes), ()
