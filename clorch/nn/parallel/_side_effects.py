"""Whether calling a module can change nothing but tensors, so that one call may stand for those of all replicas.

A trial cannot tell: by its end, a list has been appended to or a line printed. So this reads the code. It follows each
name that the code mentions, and gives up at any assignment to an attribute or a global, and at any mutable object.
"""

from __future__ import annotations

import builtins
import collections
import dis
import enum
import functools
import types
from collections.abc import Iterable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.system.naming import package_of
from clorch.nn.modules.module import Module

_CONSTANTS = (types.NoneType, types.EllipsisType, int, float, complex, str, bytes, range, slice, enum.Enum)
_INERT = (*_CONSTANTS, Tensor, devices.device, dtypes.dtype)
_TRUSTED_PACKAGES = ("clorch", "math", "operator", "typing")
_HARMLESS_BUILTINS = frozenset(
    """
    abs all any bool callable complex dict divmod enumerate filter float frozenset hasattr int isinstance len list map
    max min object pow range reversed round set slice sorted str sum super tuple type zip
    """.split()  # noqa: SIM905
)
_OUTSIDE_CALLS = ("__annotate_func__", "__eq__", "__init__", "__post_init__", "__replace__", "__repr__", "__setstate__")
_WRITES = ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME")


class _Mutable(Exception):
    pass


@functools.lru_cache(maxsize=1024)
def _reads(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes and the globals that the code reads, which is all that it may do with them."""
    steps = list(dis.get_instructions(code))
    for step in steps:
        if step.opname in _WRITES or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars):
            raise _Mutable
    inner = [_reads(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    own_globals = frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    return (
        frozenset(code.co_names).union(*(names for names, _ in inner)),
        own_globals.union(*(names for _, names in inner)),
    )


def _is_trusted(thing: Any) -> bool:
    """For a module, a class or a built-in function."""
    home = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None) or ""
    if home == "builtins":
        return thing.__name__ in _HARMLESS_BUILTINS or (isinstance(thing, type) and issubclass(thing, Exception))
    return package_of(home).lstrip("_") in _TRUSTED_PACKAGES


def _is_implicit(name: str, member: Any) -> bool:
    """Whether it is a method that a call, an operator or a statement runs without naming it."""
    return name.startswith("__") and isinstance(member, types.FunctionType) and name not in _OUTSIDE_CALLS


class _Search:
    def __init__(self) -> None:
        self.names = {"forward"}
        self.seen: dict[int, Any] = {}
        # The attributes of each object and class that was reached. Any of `names` may lead further.
        self.tables: list[Any] = []

    def run(self, roots: Iterable[Any]) -> None:
        found = list(roots)
        while found:
            for thing in found:
                self._visit(thing)
            named = (table[name] for table in self.tables for name in self.names.intersection(table))
            found = [thing for thing in named if id(thing) not in self.seen]

    def _visit(self, thing: Any) -> None:
        if id(thing) not in self.seen:
            self.seen[id(thing)] = thing
            for part in self._parts(thing):
                self._visit(part)

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, _INERT):
            return ()
        if isinstance(thing, tuple | frozenset):
            return thing
        if isinstance(thing, types.MethodType):
            return thing.__self__, thing.__func__
        if isinstance(thing, staticmethod | classmethod):
            return (thing.__func__,)
        if isinstance(thing, property):
            return (thing.fget,)
        if isinstance(thing, functools.partial):
            return thing.func, *thing.args, *thing.keywords.values()
        if isinstance(thing, types.FunctionType):
            return self._function_parts(thing)
        if isinstance(thing, types.ModuleType | types.BuiltinFunctionType | type) and _is_trusted(thing):
            return ()
        if isinstance(thing, type) and thing.__module__ != "builtins":
            self.tables.append(vars(thing))
            return *thing.__bases__, *(member for name, member in vars(thing).items() if _is_implicit(name, member))
        return self._object_parts(thing)

    def _function_parts(self, function: types.FunctionType) -> Iterable[Any]:
        if package_of(function.__globals__.get("__name__")) in _TRUSTED_PACKAGES:
            return (vars(function).get("__wrapped__"),)  # One of clorch's decorators may wrap the script's code.
        names, read = _reads(function.__code__)
        self.names |= names
        scope = collections.ChainMap(function.__globals__, vars(builtins))
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        return *(scope[name] for name in read if name in scope), *cells, *defaults

    def _object_parts(self, thing: Any) -> Iterable[Any]:
        is_module = isinstance(thing, Module)
        if not is_module and (_is_trusted(type(thing)) or not hasattr(thing, "__dict__")):
            raise _Mutable
        if isinstance(thing, types.ModuleType | list | dict | set):
            raise _Mutable
        self.tables.append(vars(thing))
        # clorch's own layers call what they were given, such as an activation.
        called = [*thing.children(), *filter(callable, vars(thing).values())] if is_module else []
        return type(thing), *called


def has_none(module: Module, arguments: Iterable[Any]) -> bool:
    try:
        _Search().run([module, *arguments])
    except (_Mutable, ValueError):  # A closure's variable may not have been assigned yet.
        return False
    return True
