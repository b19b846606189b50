"""Copies of a module that share its tensors, and have their own mode and attributes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any

from clorch._core.support.trees import trees
from clorch.jit._settings.calls import is_the_programs
from clorch.nn import Module
from clorch.nn.modules.module import _HOOK_TABLES

_TABLES = ("_parameters", "_buffers", "_non_persistent_buffers_set", *_HOOK_TABLES)


def copy_of(root: Module, keeps: Callable[[Module], bool], with_settings: bool) -> Module:
    """`with_settings` also copies lists, dicts and plain objects. A layer for which `keeps` holds is not copied."""
    copies: dict[int, Any] = {}

    def module_copy(module: Module) -> Module:
        if module is not root and keeps(module):
            return module
        if id(module) not in copies:
            twin = copies[id(module)] = object.__new__(type(module))
            attributes = vars(twin)
            attributes.update(vars(module))
            attributes.pop("_compiled_call_impl", None)
            attributes["_modules"] = {
                name: None if child is None else module_copy(child) for name, child in module._modules.items()
            }
            attributes.update({name: copy.copy(attributes[name]) for name in _TABLES if name in attributes})
        return copies[id(module)]

    def setting_copy(value: Any) -> Any:
        if type(value) is MethodType and id(value.__self__) in copies:
            return MethodType(value.__func__, copies[id(value.__self__)])
        if isinstance(value, Module):
            return copies.get(id(value), value)
        if with_settings and type(value) in (list, dict, tuple):
            return trees.mapped(setting_copy, value)
        return copy.copy(value) if with_settings and _is_plain_object(value) else value

    result = module_copy(root)
    for twin in copies.values():
        attributes = vars(twin)
        for name in attributes.keys() - {"_modules", *_TABLES}:
            attributes[name] = setting_copy(attributes[name])
    return result


def _is_plain_object(value: Any) -> bool:
    kind = type(value)
    is_only_data = kind.__new__ is object.__new__ and not hasattr(kind, "__del__") and not callable(value)
    return is_only_data and is_the_programs(kind.__module__)
