"""Keys that are stable between processes: digests of a spelling in which no address or hash appears."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from clorch._runtime.ir.devices import device
from clorch._runtime.ir.dtypes import dtype
from clorch._runtime.ir.layout import Layout, Spec
from clorch._runtime.system.deferred import jax
from clorch._runtime.system.naming import defining_module

_SPELLED_BY_REPR = (types.NoneType, types.EllipsisType, bool, int, float, complex, str, bytes, range, dtype)
# Their code changes only with their version, which whoever stores a key must keep beside it.
_VERSIONED_PACKAGES = ("builtins", "clorch", "jax", "math", "ml_dtypes", "numpy", "operator", "_operator")


class _Nameless(Exception):
    pass


def key_of(*parts: Any) -> str | None:
    """None if a part has no lasting name, as a user's function has not."""
    try:
        return hashlib.sha256(_spelled(parts, ()).encode()).hexdigest()[:32]
    except _Nameless:
        return None


def _spelled(item: Any, within: tuple[int, ...]) -> str:
    if type(item) in _SPELLED_BY_REPR:
        return repr(item)
    if id(item) in within:  # A function that calls itself.
        return f"^{within.index(id(item))}"
    kind, parts = _parts(item)
    return f"{kind}({','.join(_spelled(part, (*within, id(item))) for part in parts)})"


def _parts(item: Any) -> tuple[str, Iterable[Any]]:
    if isinstance(item, device):  # So that ranks, each on its own GPU, share programs.
        return "device", [item.type]
    if isinstance(item, Spec):
        return "Spec", (item.shape, item.dtype, item.device)
    if isinstance(item, Layout):
        return "Layout", (item.spec, item.strides, item.flipped)
    if isinstance(item, tuple | list):
        return _qualified(type(item)), item
    if isinstance(item, Mapping):
        return "Mapping", item.items()
    if isinstance(item, frozenset):
        return "Set", sorted(_spelled(member, ()) for member in item)
    if isinstance(item, slice):
        return "slice", (item.start, item.stop, item.step)
    if isinstance(item, np.ndarray | np.generic):
        return "Array", (str(item.dtype), item.shape, item.tobytes())
    if isinstance(item, np.dtype):
        return "NumPy", [str(item)]
    if isinstance(item, enum.Enum):
        return _qualified(type(item)), [item.name]
    if isinstance(item, jax.sharding.NamedSharding):
        return "Sharding", (item.mesh.device_ids, item.mesh.axis_names, str(item.spec))
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return _qualified(type(item)), [getattr(item, field.name) for field in dataclasses.fields(item)]
    return _code_parts(item)


def _code_parts(item: Any) -> tuple[str, Iterable[Any]]:
    if isinstance(item, functools.partial):
        return "partial", (item.func, item.args, item.keywords)
    if isinstance(item, types.MethodType):
        return "method", (item.__func__, item.__self__)
    if isinstance(item, types.FunctionType):
        name = _qualified(item)
        held = [cell.cell_contents for cell in item.__closure__ or ()]
        return name, (item.__code__.co_firstlineno, item.__defaults__, held)
    if isinstance(item, type | np.ufunc):
        return _qualified(item), ()
    # A kernel knows its own.
    if (key := getattr(item, "key", None)) is not None and type(key) is str:
        return _qualified(type(item)), [key]
    raise _Nameless


def _qualified(item: Any) -> str:
    module = defining_module(item, "numpy")
    if module.partition(".")[0] not in _VERSIONED_PACKAGES:
        raise _Nameless
    return f"{module}.{getattr(item, '__qualname__', item.__name__)}"
