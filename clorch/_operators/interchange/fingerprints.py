"""Keys that are equal only if two Python functions, or two jaxprs, compute the same thing."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import importlib
import sys
import types
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from clorch._core.tensor.size import Size
from clorch._runtime.system.deferred import jax

# Libraries whose functions depend on their arguments alone, `numpy.random` aside.
_PURE_LIBRARIES = frozenset(
    {"jax", "jaxlib", "numpy", "ml_dtypes", "math", "operator", "_operator", "functools", "itertools", "builtins"}
)
_IMPURE_BUILTINS = frozenset({"__import__", "eval", "exec", "globals", "input", "open"})
# A bare `object()` has no state. JAX's transformations close over such markers.
_PLAIN = (type(None), type(...), object, bool, int, str, bytes, range)
# Beyond these sizes, tracing again is cheaper than comparing.
_LARGEST_ARRAY_BYTES = 1 << 16
_MOST_OBJECTS = 2000

_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")


class Opaque(Exception):
    """Something could change without its key changing."""


class _Same:
    """Equal only for the same living object, which it does not keep alive."""

    def __init__(self, target: Any) -> None:
        self.reference, self.identity = weakref.ref(target), id(target)

    def __hash__(self) -> int:
        return self.identity

    def __eq__(self, other: object) -> bool:
        target = self.reference()
        return isinstance(other, _Same) and target is not None and target is other.reference()


def _contents(array: Any) -> Hashable:
    if jax.dtypes.issubdtype(getattr(array, "dtype", bool), jax.dtypes.prng_key):
        return array.dtype, _contents(jax.random.key_data(array))
    array = np.asarray(array)
    if array.dtype.hasobject:
        raise Opaque
    return array.dtype, array.shape, array.tobytes()


def _is_pure(module: Any) -> bool:
    return isinstance(module, str) and module.split(".")[0] in _PURE_LIBRARIES and not module.startswith("numpy.random")


def _is_library_member(item: Any) -> bool:
    """A wrapper may borrow a library function's name, so the name has to lead back to the object."""
    module, name = getattr(item, "__module__", None), getattr(item, "__name__", None)
    if not isinstance(module, str) or not _is_pure(module) or not isinstance(name, str) or name in _IMPURE_BUILTINS:
        return False
    return getattr(sys.modules.get(module), name, None) is item


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that code and the code nested in it read, and the opcodes and attributes that they use."""
    instructions = list(dis.get_instructions(code))
    read = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = {each.opname for each in instructions} | set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = _names_in(constant)
            read.update(inner[0])
            used.update(inner[1])
    return tuple(sorted(read)), frozenset(used)


class ObjectKey:
    """A key for `root` and all that it can reach: closures, defaults and globals. Raises `Opaque` if there is none."""

    def __init__(self, root: Any) -> None:
        # The JAX arrays that were met, in an order that equal keys share.
        self.arrays: list[jax.Array] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._uses_numpy = self._uses_random = False
        self.key = self._key(root)
        if self._uses_numpy and self._uses_random:
            raise Opaque

    def _key(self, item: Any) -> Any:
        kind = type(item)
        if kind in _PLAIN or isinstance(item, np.dtype):
            return kind, item
        if kind in (float, complex):
            return kind, repr(item)
        if id(item) in self._seen:
            return self._seen[id(item)][0]
        if len(self._seen) > _MOST_OBJECTS:
            raise Opaque
        self._seen[id(item)] = len(self._seen), item
        if kind in (tuple, list, set, frozenset, Size):
            return kind, *map(self._key, item)
        if kind is dict:
            return kind, *map(self._key, item.items())
        if kind is slice:
            return kind, self._key((item.start, item.stop, item.step))
        if isinstance(item, enum.Enum):
            return item, self._key(item.value)
        if (kind is np.ndarray or isinstance(item, np.generic)) and item.nbytes <= _LARGEST_ARRAY_BYTES:
            return kind, _contents(item)
        if isinstance(item, jax.Array):
            self.arrays.append(item)
            return _Same(item)
        return self._code_key(item)

    def _code_key(self, item: Any) -> Any:
        kind = type(item)
        if kind is types.ModuleType and _is_pure(item.__name__):
            self._uses_numpy |= item is np
            return kind, item.__name__
        if _is_library_member(item):
            return item.__module__, item.__name__
        if kind is functools.partial:
            return kind, self._key((item.func, item.args, item.keywords))
        if kind in (jax.custom_jvp, jax.custom_vjp):
            return kind, self._key({name: each for name, each in vars(item).items() if not name.startswith("__")})
        if isinstance(item, jax.stages.Wrapped) and _is_pure(kind.__module__) and hasattr(item, "__wrapped__"):
            return _Same(item), self._key(item.__wrapped__)
        if kind is not types.FunctionType:
            raise Opaque
        try:
            reached = [cell.cell_contents for cell in item.__closure__ or ()]
        except ValueError:  # A variable of the enclosing function has no value yet.
            raise Opaque from None
        if not _is_pure(item.__globals__.get("__name__")):
            names, used = _names_in(item.__code__)
            if "IMPORT_NAME" in used:
                raise Opaque
            self._uses_random |= "random" in used
            reached += [item.__globals__.get(name, getattr(builtins, name, None)) for name in names]
        return item.__code__, self._key((reached, item.__defaults__, item.__kwdefaults__, vars(item)))


def _jax_core() -> Any:
    return importlib.import_module("jax.extend.core")  # It is slow to import.


class JaxprKey:
    """A key for the equations of a jaxpr, without its outermost constants. Raises `Opaque` if there is none."""

    def __init__(self, jaxpr: Any) -> None:
        # A custom derivative rule is Python code that a jaxpr does not show.
        self.has_custom_rules = False
        self.key = self._equations(jaxpr)

    def _equations(self, jaxpr: Any) -> Hashable:
        numbers = {variable: number for number, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def read(atom: Any) -> Hashable:
            return _contents(atom.val) if isinstance(atom, _jax_core().Literal) else numbers[atom]

        parts: list[Hashable] = [tuple([variable.aval for variable in numbers])]
        for equation in jaxpr.eqns:
            params = equation.params
            if equation.primitive.name in _CUSTOM_RULES:
                self.has_custom_rules, params = True, {"call_jaxpr": params["call_jaxpr"]}
            settings = tuple([(name, self.parameter(params[name])) for name in sorted(params)])
            results = tuple([variable.aval for variable in equation.outvars])
            parts.append((equation.primitive, settings, tuple(map(read, equation.invars)), results))
            numbers.update({variable: (len(parts), index) for index, variable in enumerate(equation.outvars)})
        return *parts, tuple(map(read, jaxpr.outvars))

    def parameter(self, item: Any) -> Any:
        if isinstance(item, _jax_core().Jaxpr | _jax_core().ClosedJaxpr):
            return self._equations(getattr(item, "jaxpr", item)), *map(_contents, getattr(item, "consts", ()))
        if isinstance(item, tuple | list):
            return tuple(map(self.parameter, item))
        if isinstance(item, np.ndarray | jax.Array):
            return _contents(item)
        try:
            hash(item)
        except TypeError:
            raise Opaque from None
        return type(item), item
