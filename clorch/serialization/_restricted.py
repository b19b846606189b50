"""The unpickler behind `weights_only=True`. It builds tensors and plain data, and calls nothing else."""

from __future__ import annotations

import _compat_pickle
import collections
import contextlib
import functools
import pickle
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from clorch import _tensor, _utils, storage
from clorch._core.support.renamed import new_home
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.size import Size
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.system.naming import own_name
from clorch.nn.parameter import Parameter
from clorch.serialization import _names
from clorch.serialization._bounded import BoundedUnpickler, Instruction

_CONTAINERS = (collections.OrderedDict, collections.Counter, set, Size)
_REBUILDERS = [function for name, function in vars(_utils).items() if name.startswith("_rebuild_")]
# What these modules offer acts on the system, so not even `add_safe_globals` allows it.
_BARRED_MODULES = ("nt", "os", "posix", "sys")
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter)

# Classes and functions, or pairs of one and the name that files give it.
_added: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `weights_only` files call these functions and build these classes."""
    entries = list(safe_globals)
    for entry in entries:
        _entry(entry)
    _added.extend(entry for entry in entries if entry not in _added)


def get_safe_globals() -> list[Any]:
    return list(_added)


def clear_safe_globals() -> None:
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a block."""
    new = [entry for entry in safe_globals if entry not in _added]
    add_safe_globals(new)
    try:
        yield
    finally:
        _added[:] = [entry for entry in _added if entry not in new]


def _entry(entry: Any) -> tuple[str, Any]:
    if not isinstance(entry, tuple):
        return ".".join(_names.saved_name(entry.__module__, entry.__qualname__)), entry
    if len(entry) != 2 or not isinstance(entry[1], str):
        raise ValueError(f"Expected a pair of a global and its full name as a string, but got {entry!r}")
    return entry[1], entry[0]


def _encode(text: str, encoding: str) -> bytes:
    """Protocol 2 spells bytes this way. Other codecs would import modules."""
    if encoding not in ("latin1", "latin-1"):
        raise pickle.UnpicklingError(f"Weights only load failed: bytes may not be encoded as {encoding!r}")
    return str.encode(text, "latin1")


@functools.cache
def _built_in() -> dict[str, Any]:
    plain = [*_CONTAINERS, bytes, bytearray, complex]
    ours = [*_REBUILDERS, _tensor._rebuild_from_type_v2, _names._get_layout, Tensor, Parameter]
    storages = [storage.TypedStorage, storage.UntypedStorage, *storage.NAMED["cpu"].values()]
    allowed = dict(map(_entry, [*plain, *ours, *storages, devices.device]))
    return allowed | {repr(dtype): dtype for dtype in dtypes.by_name.values()} | {"_codecs.encode": _encode}


def modern_name(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 writes the names that Python 2 had."""
    return _compat_pickle.NAME_MAPPING.get((module, name), (_compat_pickle.IMPORT_MAPPING.get(module, module), name))


def allowed_global(module: str, name: str) -> Any:
    """The object behind a name, or None if it is not allowed. Nothing is imported."""
    full = ".".join(modern_name(module, name))
    added = dict(map(_entry, _added))
    found = added.get(full) or _built_in().get(full)
    if found is None and _names.is_pytorchs(module):  # PyTorch may define it in a file that clorch lacks.
        for known, candidate in added.items():
            package, _, last = known.rpartition(".")
            if last == name and package != "torch" and module.startswith(package + "."):
                return candidate
    # An earlier release's name, which may be private, or have torchvision's modules under `torch.vision`.
    earlier = own_name(module) if module.startswith("torch.vision") else new_home(module)
    if found is None and (home := sys.modules.get(earlier or "")):
        moved = vars(home).get(name)
        return moved if _is_added(moved) else None
    return found


def _refusal(what: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"Weights only load failed: {what}. If you trust the file, pass weights_only=False, which lets it run any code"
    )


def _is_added(candidate: Any) -> bool:
    return any(candidate is (entry[0] if isinstance(entry, tuple) else entry) for entry in _added)


def _require_callable(function: Any, arguments: Any) -> None:
    if type(arguments) is not tuple:
        raise _refusal("the arguments of a call are not a tuple")
    if function is _tensor._rebuild_from_type_v2:
        rebuild, kind, inner, _ = arguments
        if rebuild is function or not isinstance(kind, type) or not issubclass(kind, Tensor):
            raise _refusal("a tensor is given a type that is not a subclass of Tensor")
        _require_callable(rebuild, inner)
    elif any(function is kind for kind in (*_CONTAINERS, bytes, bytearray)):
        # A number or an expanded tensor could stand for any amount of memory.
        if not all(isinstance(argument, list | tuple | dict | bytes | str) for argument in arguments):
            raise _refusal(f"{function.__name__} is called on something other than plain data")
    elif not _is_added(function):
        harmless = (*_REBUILDERS, _names._get_layout, _encode, complex, devices.device, Parameter)
        if not any(function is known for known in harmless):
            raise _refusal(f"it calls {getattr(function, '__name__', type(function).__name__)}")


def _require_kind(target: Any, action: str, *kinds: type) -> None:
    """Subclasses do not count, even if they were added: their methods could do anything with the file's items."""
    if type(target) not in kinds:
        raise _refusal(f"it {action} a {type(target).__name__}")


def _require_buildable(target: Any) -> None:
    if not _is_added(type(target)):
        _require_kind(target, "sets the state of", collections.OrderedDict)


def _require_storage(reference: Any) -> None:
    if type(reference) is tuple and reference[:1] in (("module",), (b"module",)):
        raise _refusal("it holds the source of a module's class, as the format from before PyTorch 1.6 does")


# What must hold before an instruction runs. Below a mark, the stack is `metastack[-1]`.
_PRECONDITIONS: dict[bytes, Instruction] = {
    pickle.REDUCE: lambda self: _require_callable(*self.stack[-2:]),
    pickle.NEWOBJ: lambda self: _require_callable(*self.stack[-2:]),
    pickle.BUILD: lambda self: _require_buildable(self.stack[-2]),
    pickle.BINPERSID: lambda self: _require_storage(self.stack[-1]),
    pickle.APPEND: lambda self: _require_kind(self.stack[-2], "appends to", list),
    pickle.APPENDS: lambda self: _require_kind(self.metastack[-1][-1], "appends to", list),
    pickle.SETITEM: lambda self: _require_kind(self.stack[-3], "sets an item of", *_MAPPINGS),
    pickle.SETITEMS: lambda self: _require_kind(self.metastack[-1][-1], "sets items of", *_MAPPINGS),
    pickle.ADDITEMS: lambda self: _require_kind(self.metastack[-1][-1], "adds to", set),
}
_BARRED = (pickle.INST, pickle.OBJ, pickle.NEWOBJ_EX, pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.PERSID)


def _guarded(opcode: bytes, run: Instruction) -> Instruction:
    precondition = _PRECONDITIONS.get(opcode)

    def checked(self: RestrictedUnpickler) -> None:
        if opcode in _BARRED:
            raise _refusal(f"it uses the pickle instruction {opcode!r}")
        if precondition is not None:
            precondition(self)
        if opcode == pickle.BUILD and type(self.stack[-2]) is collections.OrderedDict:
            state = _plain_attributes(self.stack.pop())
            vars(self.stack[-1]).update(state)
        else:
            run(self)

    return checked if precondition or opcode in _BARRED else run


def _plain_attributes(state: Any) -> dict[str, Any]:
    """An attribute that hid a method would have the unpickler, or the script, call what the file chose."""
    if type(state) is not dict or any(
        name.startswith("__") or hasattr(collections.OrderedDict, name) for name in state
    ):
        raise _refusal("it replaces a method of an OrderedDict")
    return state


class RestrictedUnpickler(BoundedUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = ".".join(modern := modern_name(module, name))
        if modern[0] in _BARRED_MODULES:
            raise _refusal(f"the file refers to {full}, and the module {modern[0]} is blocked, even in safe_globals")
        found = allowed_global(module, name)
        if found is None:
            _names.require_supported(module, name)
            raise _refusal(
                f"Unsupported global: the file refers to {full}, which is not on the allowlist. "
                f"torch.serialization.add_safe_globals([{name}]) allows just that one"
            )
        return found

    dispatch = {code: _guarded(bytes([code]), run) for code, run in BoundedUnpickler.dispatch.items()}  # noqa: RUF012
