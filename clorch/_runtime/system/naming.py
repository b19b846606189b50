"""Once clorch stands in for PyTorch, its public modules, classes and functions take PyTorch's names."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

_Item = TypeVar("_Item")

_OWN_PACKAGES = {"torch": "clorch", "torchvision": "clorch.vision"}
# PyTorch has nothing of these names, so their pickles need not name it.
_CLORCH_ALONE = frozenset({"checkpoint", "datasets", "kernel_cache", "llm", "memory", "zoo"})

# By identity, with the object to keep it alive.
_definitions: dict[int, tuple[str, Any]] = {}
_waiting: list[tuple[Any, str]] = []


def stands_in() -> bool:
    """Whether `torch` means clorch in this process."""
    return sys.modules.get("torch") is sys.modules["clorch"]


def own_name(name: str) -> str:
    """The name in clorch of a module under `torch` or `torchvision`. Other names are unchanged."""
    package, dot, rest = name.partition(".")
    return _OWN_PACKAGES.get(package, package) + dot + rest


@functools.cache
def other_names(own: str) -> tuple[str, ...]:
    """What a module of clorch is also called, with the name that users know last."""
    packages = [(alias, package) for alias, package in _OWN_PACKAGES.items() if f"{own}.".startswith(f"{package}.")]
    return tuple(alias + own.removeprefix(package) for alias, package in packages)


def package_of(module: object) -> str:
    """The first part of a module's name, which is `clorch` for ours under any name."""
    package = str(module).partition(".")[0]
    return "clorch" if package in _OWN_PACKAGES and stands_in() else package


def defining_module(item: object, default: str = "") -> str:
    """The `__module__` that a class or a function had before it was renamed."""
    if (definition := _definitions.get(id(item))) is not None:
        return definition[0]
    return str(getattr(item, "__module__", default))


def shown_in(module: str) -> Callable[[_Item], _Item]:
    """For a class that no public module holds when it loads. `module` is PyTorch's for it."""

    def declare(item: _Item) -> _Item:
        _waiting.append((item, module))
        if stands_in():
            rename_declared()
        return item

    return declare


def rename_declared() -> None:
    while _waiting:
        _rename(*_waiting.pop())


def rename_module(own: str, module: ModuleType) -> None:
    """Rename a module that has finished loading, and what it defines or exports."""
    if _is_public(own):
        members = dict(vars(module))
        exported = frozenset(members.get("__all__", members if "__path__" in members else ()))
        for name, member in members.items():
            rename_member(own, name, member, is_exported=name in exported)
        module.__name__ = other_names(own)[-1]


def rename_member(own: str, name: str, member: Any, *, is_exported: bool = True) -> None:
    """What a private module defines is named after the first public one that exports it, where pickle can find it."""
    if not callable(member) or not (isinstance(member, type) or hasattr(member, "__qualname__")):
        return
    home = getattr(member, "__module__", None)
    if type(home) is not str or not other_names(home):
        return
    if _is_public(home):
        _rename(member, other_names(home)[-1])
    elif is_exported and member.__qualname__ == name and _is_public(own):
        _rename(member, other_names(own)[-1])


@functools.cache
def _is_public(own: str) -> bool:
    return "._" not in own and _CLORCH_ALONE.isdisjoint(own.split(".")[1:2])


def _rename(item: Any, module: str) -> None:
    defined_in = item.__module__
    try:
        item.__module__ = module
    except (AttributeError, TypeError):  # A bound method, or a compiled class.
        return
    _definitions.setdefault(id(item), (defined_in, item))
