"""Freeing tensors that something still refers to."""

from __future__ import annotations

import collections
import contextlib
import gc
import threading
import types
import weakref
from collections.abc import Iterable
from typing import Any, Self, TypeVar

from clorch._core.tape.graph import Grads, attach
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._operators.arguments import require_tensors
from clorch._runtime.ir.devices import META
from clorch._runtime.memory.storage import Storage, birth_listeners
from clorch._runtime.memory.value import Absent, Value
from clorch._runtime.observe.callsite import user_line
from clorch._runtime.record import capture
from clorch._runtime.system.naming import package_of
from clorch.memory import _heap
from clorch.nn.parameter import is_lazy

_T = TypeVar("_T")

_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque, types.CellType, types.SimpleNamespace)


class FreedBackward(Node):
    """Takes the place of a freed tensor's graph."""

    def __init__(self, freed: Absent) -> None:
        super().__init__(())
        self.freed = freed

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        raise self.freed.error(self.freed.message)


def _free(storages: Iterable[Storage], tensors: Iterable[Tensor], how: str, remedy: str = "") -> None:
    freed = Absent(RuntimeError, f"This tensor was freed {how}\n{remedy}".rstrip())
    for storage in storages:
        if storage.layout.device is not META:
            storage.value, storage.shared = Value(storage.layout.spec, None, freed), None
    for tensor in tensors:
        if tensor._node is not None:
            attach(tensor, FreedBackward(freed))


def release(tensor: Tensor, /) -> None:
    """Free the memory of `tensor` now, for its views too, and let go of its graph. Using it afterwards raises."""
    require_tensors("release", tensor=tensor)
    if tensor._storage.in_use() is not tensor._storage:
        capture.refuse("releases a tensor that is older than the call")
    owners = [tensor] if tensor._base is None else [tensor, tensor._base]
    _free([tensor._storage], owners, f"by clorch.release, at\n{user_line()}")


class scope:
    """At the end of the block, free the tensors that this thread made in it, except those passed to `keep`.

    What belongs to a model survives too: leaves that require grad, gradients, and whatever a module, an optimizer or
    another of clorch's objects holds.
    """

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._born: weakref.WeakSet[Storage] = weakref.WeakSet()
        self._thread: int | None = None

    def keep(self, tensors: _T, /) -> _T:
        """Let a tensor, or those in a list, tuple, dict or other object, outlive this scope. Returns its argument."""
        if self._thread is None:
            raise RuntimeError("keep() must be called inside the scope's `with` block")
        self._kept += [tensors, getattr(tensors, "__dict__", None)]
        return tensors

    def __enter__(self) -> Self:
        if self._thread is not None:
            raise RuntimeError("This scope is open already. Make a new one with clorch.scope()")
        self._thread, self._line = threading.get_ident(), user_line()
        birth_listeners.append(self._note)
        return self

    def _note(self, storage: Storage) -> None:
        if threading.get_ident() == self._thread:
            self._born.add(storage)

    def __exit__(self, *exception: object) -> None:
        birth_listeners.remove(self._note)
        try:
            if self._born:
                remedy = "Pass it to the scope's keep() to use it afterwards"
                _free(*_unowned(set(self._born)), f"at the end of the clorch.scope at\n{self._line}", remedy)
        finally:
            self._kept, self._born, self._thread = [], weakref.WeakSet(), None


def _unowned(born: set[Storage]) -> tuple[set[Storage], list[Tensor]]:
    """Those of the storages that nothing of ours holds, open scopes included, and the tensors over them."""
    found = _heap.objects_where(lambda kind: issubclass(kind, Tensor) or _is_owner(kind))
    tensors = [each for each in found if isinstance(each, Tensor) and not is_lazy(each) and hasattr(each, "_storage")]
    roots = [capture.current(), *(each for each in found if not isinstance(each, Tensor))]
    for tensor in tensors:
        is_trained = tensor._requires_grad and tensor._node is None and tensor._base is None
        if is_trained or (tensor._grad is not None and tensor._storage not in born):
            roots.append(tensor)
    unowned = born - _storages_held_by(roots)
    return unowned, [tensor for tensor in tensors if tensor._storage in unowned]


def _is_owner(kind: type) -> bool:
    """Whether a class is one of ours or derives from one, and is neither a mere result nor the runtime's."""
    modules = [str(vars(base).get("__module__")) for base in kind.__mro__]
    is_ours = any(package_of(module) == "clorch" for module in modules)
    return is_ours and not issubclass(kind, tuple | type) and not modules[0].startswith("clorch._runtime")


def _storages_held_by(roots: list[Any]) -> set[Storage]:
    held: set[Storage] = set()
    seen = {id(root): root for root in roots}
    stack = list(roots)
    while stack:
        for part in _parts(stack.pop()):
            if type(part) is Storage:
                held.add(part)
            elif id(part) not in seen and issubclass(type(part), (Tensor, types.FunctionType, *_CONTAINERS)):
                seen[id(part)] = part
                stack.append(part)
    return held


def _parts(holder: Any) -> Iterable[Any]:
    if type(holder) is types.FunctionType:  # Not its globals, through which everything could be reached.
        return holder.__closure__ or ()
    parts = gc.get_referents(holder)
    if isinstance(holder, threading.local):
        with contextlib.suppress(AttributeError):
            parts.append(vars(holder))
    return parts
