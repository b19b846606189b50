"""`Library`: definitions and kernels in one namespace, which last as long as it does."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._dispatching import namespaces
from clorch._dispatching.operators import IMPLICIT, Kernel, OpOverload, OpOverloadPacket
from clorch._dispatching.schemas import FunctionSchema
from clorch._dispatching.tags import DispatchKey

_RESERVED = ("aten", "clorch", "prim")
# Kernels may come before the definition. These are the tables of the overloads that are still to be defined.
_waiting: dict[str, dict[str, Kernel]] = {}
_defining: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()


def overload_named(op: Any) -> OpOverload:
    """An overload, from itself, its name, its only packet or its `CustomOpDef`."""
    if isinstance(op, str):
        try:
            op = namespaces.find(op)
        except AttributeError:
            raise RuntimeError(f"The operator {op} has not been defined") from None
    op = op.default if isinstance(op, OpOverloadPacket) else getattr(op, "_opoverload", op)
    if not isinstance(op, OpOverload):
        raise ValueError(f"Expected an operator or its name, but got {type(op).__name__}")
    _require_own(op.namespace)
    return op


def _require_own(namespace: str) -> None:
    if namespace in _RESERVED:
        raise NotImplementedError(
            f"The operators of {namespace} cannot be added to or given other kernels. Use a TorchDispatchMode, or a "
            "namespace of your own"
        )


def _undo_all(steps: list[Callable[[], Any]]) -> None:
    while steps:
        steps.pop()()


def _undefine(op: OpOverload) -> None:
    del op.overloadpacket._overloads[op._overloadname]
    _waiting[op.name()] = op._kernels
    if not op.overloadpacket._overloads:
        delattr(namespaces.namespace(op.namespace), op._opname)


def _take_back(table: dict[Any, Kernel], key: Any, kernel: Kernel, previous: Kernel | None) -> None:
    if table.get(key) is kernel:
        del table[key]
        table.update({} if previous is None else {key: previous})


class Library:
    """`kind` is "DEF" for a new namespace, "FRAGMENT" to add operators to one, or "IMPL" to add only kernels."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"kind is 'DEF', 'FRAGMENT' or 'IMPL', not {kind!r}")
        if ns == "prim" and kind != "IMPL":
            raise ValueError("The namespace prim is reserved. Choose one of your own")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], Any]] = []
        weakref.finalize(self, _undo_all, self._undo).atexit = False
        if kind == "DEF":
            if ns in _RESERVED or _defining.setdefault(ns, self) is not self:
                raise RuntimeError(f"The namespace {ns} has its 'DEF' library already. Add to it with a 'FRAGMENT'")
            self._undo.append(functools.partial(_defining.pop, ns, None))

    def __repr__(self) -> str:
        return f"Library(kind={self.kind}, ns={self.ns}, dispatch_key={self.dispatch_key})>"

    def _qualified(self, name: str) -> str:
        namespace, _, bare = name.rpartition("::")
        if namespace not in ("", self.ns):
            raise RuntimeError(f"{name} is outside this library's namespace, {self.ns}")
        _require_own(self.ns)
        return f"{self.ns}::{bare}"

    def define(self, schema: str, alias_analysis: str = "", *, tags: Any = ()) -> str:
        """Define an operator by its schema, and return its name."""
        if alias_analysis not in ("", "FROM_SCHEMA", "CONSERVATIVE"):
            raise RuntimeError(f"alias_analysis is '', 'FROM_SCHEMA' or 'CONSERVATIVE', not {alias_analysis!r}")
        if self.kind == "IMPL":
            raise RuntimeError("An 'IMPL' library cannot define operators. Use a 'DEF' or a 'FRAGMENT'")
        parsed = FunctionSchema(schema, self.ns)
        name, namespace = self._qualified(parsed.name).partition("::")[2], namespaces.namespace(self.ns)
        packet = vars(namespace).setdefault(name, OpOverloadPacket(self.ns, name))
        if (parsed.overload_name or "default") in packet.overloads():
            raise RuntimeError(f"An operator with the name and the overload of {parsed} is defined already")
        op = packet.add(parsed, tags if isinstance(tags, Sequence) else [tags])
        op._kernels = _waiting.pop(op.name(), {})
        self._undo.append(functools.partial(_undefine, op))
        return str(op.name().partition("::")[2])

    def impl(
        self,
        op_name: Any,
        fn: Kernel,
        dispatch_key: Any = "",
        *,
        with_keyset: bool = False,
        allow_override: bool = True,
    ) -> None:
        """Make `fn` the operator's kernel for a key such as "CPU" or "Autograd"."""
        if not callable(fn):
            raise TypeError(f"A kernel must be callable, unlike {type(fn).__name__}")
        if not isinstance(op_name, str | OpOverload):
            raise RuntimeError(f"Expected an overload or its name, but got {type(op_name).__name__}")
        if with_keyset:
            raise NotImplementedError("clorch has no sets of dispatch keys, so a kernel cannot take one")
        key = getattr(dispatch_key, "name", dispatch_key) or self.dispatch_key or IMPLICIT
        if key not in DispatchKey.__members__:  # type: ignore[attr-defined]
            raise RuntimeError(f"{key!r} is not a dispatch key")
        name = self._qualified(op_name if isinstance(op_name, str) else op_name.name()).removesuffix(".default")
        try:
            kernels = overload_named(name)._kernels
        except (RuntimeError, AttributeError):
            kernels = _waiting.setdefault(name, {})
        if key in kernels and not allow_override:
            raise RuntimeError(f"{name} has a kernel for {key} already, and allow_override is False")
        self._set(kernels, key, fn)

    def _set(self, table: dict[Any, Kernel], key: Any, kernel: Kernel) -> None:
        self._undo.append(functools.partial(_take_back, table, key, kernel, table.get(key)))
        table[key] = kernel

    def fallback(self, fn: Kernel, dispatch_key: str = "", *, with_keyset: bool = False) -> None:
        raise NotImplementedError("A kernel for every operator cannot be registered. Use a TorchDispatchMode")

    def _destroy(self) -> None:
        _undo_all(self._undo)


@contextlib.contextmanager
def _scoped_library(*args: Any, **kwargs: Any) -> Iterator[Library]:
    library = Library(*args, **kwargs)
    try:
        yield library
    finally:
        library._destroy()
