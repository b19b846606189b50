"""Follows the names that running code uses, from a function and its arguments to the places that they lead to."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import random
import threading
import types
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from clorch._core.settings.generator import Generator
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes
from clorch.jit._settings import places
from clorch.jit._settings.calls import is_machinery, is_the_programs, noticing_calls
from clorch.jit._settings.places import ABSENT, SCALARS, Place
from clorch.jit._settings.uses import FILLING_METHODS, Path, Scope, Step, uses_of
from clorch.nn.modules.module import Module
from clorch.optim.lr_scheduler import LRScheduler
from clorch.optim.optimizer import Optimizer

# Comparing takes about 30 ns an item. These bound what a replay pays, however much data the function can reach.
_MOST_ITEMS_OF_ONE, _MOST_ITEMS, _MOST_PLACES, _MOST_VISITS = 4096, 16384, 16384, 65536
_MOST_ARRAY_BYTES = 1 << 18
# How many items are picked from a larger container, and how many of any container are searched in turn.
_SAMPLES, _MOST_SEARCHED = 64, 256

_UNCHANGING = (devices.device, dtypes.dtype, np.generic, random.SystemRandom)
_STREAMS = (random.Random, np.random.RandomState, np.random.Generator)
# clorch's code keeps state in these that changes at each step, and has its own ways to tell a capture of it.
_SELF_WATCHING = (Module, Tensor, Optimizer, LRScheduler)
_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# The attributes through which a callable reaches the function that it wraps.
_WRAPPED: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class _Namespace(NamedTuple):
    """Names, with what each held when the search first came by. Without `place` they are followed, but not kept."""

    identity: int
    values: Mapping[str, Any]
    subject: Callable[[str], str]
    place: Callable[[str, str, Any], Place] | None


class Search:
    """Each function is examined as it starts to run, so every place is seen before the call can change it.

    An attribute counts on every object that has been reached, since bytecode does not say which one it is read from.
    """

    def __init__(self, on_module: Callable[[Module], None]) -> None:
        """`on_module` is told of each module that is reached. A module's own attributes become no places."""
        self.places: dict[tuple[Any, ...], Place] = {}
        self.streams: list[Place] = []
        self.tensors: list[Tensor] = []
        self.generators: list[Generator] = []
        self._on_module = on_module
        self._codes: set[tuple[int, int]] = set()
        self._paths: dict[Scope, dict[str, set[Path]]] = {scope: defaultdict(set) for scope in Scope}
        self._namespaces: dict[Scope, list[_Namespace]] = {scope: [] for scope in Scope}
        self._attributes: dict[int, list[_Namespace]] = {}
        self._globals: dict[int, _Namespace] = {}
        # Holding each object keeps its id from being reused.
        self._visited: dict[tuple[int, Path], Any] = {}
        self._waiting: deque[tuple[Any, Path, str]] = deque()
        # Numbers and strings that may be keys of the containers that are too large to compare in full.
        self._likely_keys: dict[int | str, None] = {}
        self._large: list[tuple[Any, Path, str]] = []
        self._items_left = _MOST_ITEMS
        self._parameter_groups: set[int] = set()

    @contextlib.contextmanager
    def following_calls(self) -> Iterator[None]:
        with noticing_calls(self._notice):
            yield
        while self._large:
            self._pick_likely_items(*self._large.pop())
            self._finish_waiting()

    def start_from(self, roots: Iterable[Any]) -> None:
        self._waiting += [(root, (), "an argument") for root in roots]
        self._finish_waiting()

    def start_within(self, module: Module) -> None:
        """Search a module's tree, and do not report it to `on_module` unless something else leads there."""
        for each in module.modules():
            self._enter_instance(each)
        self._finish_waiting()

    def _notice(self, frame: types.FrameType) -> None:
        uses = uses_of(frame.f_code)
        if uses.is_reflective:
            known = [value for value in frame.f_locals.values() if id(value) in self._attributes]
            for value in known:
                self._follow_every_attribute(value)
        if (key := (id(uses), id(frame.f_globals))) not in self._codes:
            self._codes.add(key)
            self._visited[id(uses), ()] = uses
            self._likely_keys.update(dict.fromkeys(uses.constants))
            self._follow(self._globals_namespace(frame.f_globals), uses.paths[Scope.GLOBAL])
            for scope in (Scope.CLOSURE, Scope.ATTRIBUTE):
                self._learn(scope, uses.paths[scope])
        self._finish_waiting()

    def _learn(self, scope: Scope, paths: dict[str, set[Path]]) -> None:
        known = self._paths[scope]
        new = {name: unknown for name, found in paths.items() if (unknown := found - known[name])}
        for name, found in new.items():
            known[name] |= found
        for namespace in self._namespaces[scope] if new else ():
            self._follow(namespace, new)

    def _add_namespace(self, scope: Scope, namespace: _Namespace) -> None:
        self._namespaces[scope].append(namespace)
        self._follow(namespace, self._paths[scope])

    def _follow(self, namespace: _Namespace, paths: Mapping[str, Iterable[Path]]) -> None:
        for name in sorted(paths.keys() & namespace.values.keys()):
            value, subject = namespace.values[name], namespace.subject(name)
            for path in sorted(paths[name], key=repr):
                if path == (Step.CALLED,) and not callable(value):
                    continue
                is_read = path != (Step.ASSIGNED,)
                if namespace.place is not None:
                    make = functools.partial(namespace.place, subject, name, value)
                    self._place((namespace.identity, name), make, is_read)
                if is_read:
                    self._waiting.append((value, path, subject))

    def _follow_every_attribute(self, instance: Any) -> None:
        if not issubclass(type(instance), (*_SELF_WATCHING, type, types.ModuleType)):
            for namespace in self._attributes[id(instance)]:
                self._follow(namespace, dict.fromkeys(namespace.values, ((),)))

    def _place(self, key: tuple[Any, ...], make: Callable[[], Place], is_read: bool = True) -> Place:
        place = self.places.get(key) or self.places.setdefault(key, make())
        place.is_read |= is_read
        return place

    def _finish_waiting(self) -> None:
        while self._waiting:
            value, path, subject = self._waiting.popleft()
            kind = type(value)
            if kind in (int, str):
                self._likely_keys[value] = None
            if kind in SCALARS or value is ABSENT or issubclass(kind, _UNCHANGING):
                continue
            has_room = len(self.places) < _MOST_PLACES and len(self._visited) < _MOST_VISITS
            if has_room and (id(value), path) not in self._visited:
                self._visited[id(value), path] = value
                self._visit(value, path, subject)

    def _visit(self, value: Any, path: Path, subject: str) -> None:
        kind = type(value)
        if kind is types.MappingProxyType:
            self._waiting += [(mapping, path, subject) for mapping in gc.get_referents(value)]
        elif kind is types.BuiltinFunctionType:
            self._waiting.append((value.__self__, (Step.FILLED,) if value.__name__ in FILLING_METHODS else (), subject))
        elif kind in _WRAPPED:
            self._waiting += [(getattr(value, name), (), subject) for name in _WRAPPED[kind]]
        elif issubclass(kind, np.ndarray):
            self._visit_array(value, path, subject)
        elif issubclass(kind, _STREAMS):
            self.streams.append(places.stream(subject, value))
        else:
            if issubclass(kind, Module):
                self._on_module(value)
                self.start_within(value)
            if places.builtin_base(value) is not None:
                self._visit_container(value, path, subject)
            if kind not in places.CONTAINERS:
                self._enter_instance(value)
                if path == (Step.REFLECTED,):
                    self._follow_every_attribute(value)

    def _globals_namespace(self, table: dict[str, Any]) -> _Namespace:
        if id(table) not in self._globals:
            is_settable = is_the_programs(table.get("__name__"))
            self._globals[id(table)] = _table_namespace(table, "the variable '{}'".format, is_settable)
            self._visited[id(table), (Scope.GLOBAL,)] = table
        return self._globals[id(table)]

    def _enter_instance(self, instance: Any) -> None:
        if id(instance) in self._attributes:
            return
        self._visited[id(instance), (Scope.ATTRIBUTE,)] = instance
        self._attributes[id(instance)] = namespaces = list(self._namespaces_of(instance))
        for namespace in namespaces:
            self._add_namespace(Scope.ATTRIBUTE, namespace)

    def _namespaces_of(self, instance: Any) -> Iterator[_Namespace]:
        kind = type(instance)
        if issubclass(kind, types.ModuleType):
            table = _attribute_table(instance)
            if not is_machinery(table.get("__name__")):
                yield self._globals_namespace(table)
        elif issubclass(kind, type):
            yield from self._class_namespaces(instance)
        else:
            if kind is types.FunctionType:
                self._enter_function(instance)
            elif issubclass(kind, Tensor):
                self.tensors.append(instance)
            elif issubclass(kind, Generator):
                self.generators.append(instance)
            elif issubclass(kind, Optimizer):
                self._parameter_groups.update(map(id, _attribute_table(instance).get("param_groups", ())))
            self._waiting.append((kind, (), kind.__name__))
            yield from self._object_namespaces(instance)

    def _class_namespaces(self, kind: type) -> Iterator[_Namespace]:
        self._waiting += [(base, (), base.__name__) for base in kind.__bases__]
        if is_the_programs(kind.__module__):
            members = dict(vars(kind))
            # Python calls `forward`, `__getitem__` and the like, though no code names them.
            self._waiting += [(x, (), name) for name, x in members.items() if _is_method(x)]
            yield _Namespace(
                id(kind),
                members,
                _attribute_of(kind),
                lambda subject, name, seen: places.class_attribute(subject, kind, name, seen),
            )

    def _object_namespaces(self, instance: Any) -> Iterator[_Namespace]:
        kind, table = type(instance), _attribute_table(instance)
        subject, own = _attribute_of(kind), [base for base in kind.__mro__ if is_the_programs(base.__module__)]
        if issubclass(kind, Module):
            members = {**table, **table.get("_parameters", {}), **table.get("_buffers", {})}
            members.pop("_modules", None)
            # A scripted module does its work through `_runner`.
            called = [table.get("forward"), table.get("_runner")]
            called += [hook for name in _HOOK_TABLES for hook in table.get(name, {}).values()]
            self._waiting += [(each, (), subject("forward")) for each in called]
            yield _Namespace(id(table), members, subject, None)
            return
        members = {name: member for base in reversed(own) for name, member in vars(base).items()}
        slots = {name: member for name, member in members.items() if type(member) is types.MemberDescriptorType}
        if slots:
            yield _Namespace(
                id(instance),
                {name: places.held_in(descriptor, instance) for name, descriptor in slots.items()},
                subject,
                lambda subject, name, seen: places.slot(subject, slots[name], instance, seen),
            )
        if issubclass(kind, Tensor):
            yield _tensor_namespace(instance, subject)
            return
        self._visited[id(table), (Scope.ATTRIBUTE,)] = table
        namespace = _table_namespace(table, subject, is_settable=True)
        # An attribute that is set later hides the class's default, or answers a `getattr` that had none.
        hiding = {name: ABSENT for name, member in members.items() if not _is_method(member)}
        yield namespace._replace(values={**hiding, **namespace.values})
        if (own or kind.__name__.endswith("Namespace")) and not issubclass(kind, _SELF_WATCHING):
            label = f"which attributes {kind.__name__} has"
            self._place((id(table), len), functools.partial(places.length, label, table))
        self._follow(namespace, dict.fromkeys(_read_unseen(kind, namespace.values), ((),)))

    def _enter_function(self, function: types.FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        values = {name: places.held_in(places.CELL_CONTENTS, cell) for name, cell in cells.items()}
        if not is_the_programs(function.__globals__.get("__name__")):
            self._waiting += [(value, (), name) for name, value in values.items() if callable(value)]
            return
        self._waiting += [(x, (), "a default argument") for x in (function.__defaults__, function.__kwdefaults__)]
        namespace = _Namespace(
            id(function),
            values,
            "the variable '{}'".format,
            lambda subject, name, seen: places.slot(subject, places.CELL_CONTENTS, cells[name], seen),
        )
        self._add_namespace(Scope.CLOSURE, namespace)

    def _visit_container(self, container: Any, path: Path, subject: str) -> None:
        base = places.builtin_base(container)
        subject = subject if subject.startswith("an item") else f"an item of {subject}"
        step = path[0] if path and not hasattr(type(container), "__getattr__") else None
        if getattr(type(container), "__getitem__", None) is not getattr(base, "__getitem__", None):
            step = step if step is Step.FILLED else None
        if type(step) is int or (type(step) is str and issubclass(base, dict)):
            self._pick(container, step, path[1:], subject)
            return
        if id(container) in self._parameter_groups:  # Its rate may change freely, unless some code spells that key.
            self._large.append((container, (), subject))
            return
        rest = path[1:] if step is Step.ANY_ITEM else path[-1:] if Step.REFLECTED in path else ()
        is_read = step is not Step.FILLED and rest != (Step.FILLED,)
        size, is_mutable = base.__len__(container), base not in (tuple, frozenset)
        if (id(container), all) in self.places or size <= min(_MOST_ITEMS_OF_ONE, self._items_left):
            self._items_left -= size
            make = functools.partial(places.contents, subject, container)
            items = (self._place((id(container), all), make, is_read) if is_mutable else make()).seen
            others = (item for item in items if size <= _SAMPLES or type(item) not in SCALARS)
            if step is not Step.FILLED:
                self._waiting += [(item, rest, subject) for item in itertools.islice(others, _MOST_SEARCHED)]
            if size <= _MOST_SEARCHED:
                return
        elif is_mutable:
            self._place((id(container), len), functools.partial(places.length, subject, container), is_read)
        if is_read and base not in (set, frozenset):
            self._large.append((container, rest, subject))
            keys = itertools.islice(dict.keys(container), _SAMPLES) if issubclass(base, dict) else _spaced(size)
            for key in list(keys):
                self._pick(container, key, rest, subject)

    def _pick(self, container: Any, key: Any, rest: Path, subject: str) -> None:
        base = places.builtin_base(container)
        if issubclass(base, dict):
            make = functools.partial(places.entry, subject, container, key, dict.get(container, key, ABSENT))
        elif base in (set, frozenset):
            return
        else:
            make = functools.partial(places.item, subject, container, key)
        place, whole = make(), self.places.get((id(container), all))
        if whole is not None and (id(container), key) not in self.places and _was_put_since(whole, base, key, place):
            # The call did that, so it is no state that the call found, unless an older item has only moved.
            whole.is_read |= any(item is place.seen for item in whole.seen)
        elif base is not tuple:
            place = self._place((id(container), key), make)
        self._waiting.append((place.seen, rest, subject))

    def _visit_array(self, array: np.ndarray[Any, Any], path: Path, subject: str) -> None:
        subject = f"an element of {subject}"
        if path == (Step.FILLED,):
            return
        if array.nbytes <= _MOST_ARRAY_BYTES and array.nbytes // 256 <= self._items_left:
            self._items_left -= array.nbytes // 256
            self._place((id(array), all), functools.partial(places.elements, subject, array, None))
        else:
            self._place((id(array), len), functools.partial(places.elements, subject, array, _spaced(array.size)))
            self._large.append((array, (), subject))

    def _pick_likely_items(self, container: Any, rest: Path, subject: str) -> None:
        base = places.builtin_base(container)
        if base is not None and issubclass(base, dict):
            keys: list[Any] = [key for key in self._likely_keys if dict.__contains__(container, key)]
        else:
            size = base.__len__(container) if base else (*container.shape, 0)[0]
            keys = [key % size for key in self._likely_keys if isinstance(key, int) and -size <= key < size]
        if base is not None:
            for key in keys[:_SAMPLES]:
                self._pick(container, key, rest, subject)
        elif keys:
            width = container.size // len(container)
            positions = [key * width + offset for key in keys[:_SAMPLES] for offset in _spaced(width)]
            self._place((id(container), any), functools.partial(places.elements, subject, container, positions))


def _was_put_since(whole: Place, base: type, key: Any, part: Place) -> bool:
    """Whether a sequence had something else at this position when all its items were seen."""
    return not issubclass(base, dict) and not places.is_same(places.item_of(whole.seen, key), part.seen)


def _spaced(size: int) -> list[int]:
    return [*range(0, size, -(-size // _SAMPLES)), size - 1] if size else []


def _is_method(member: Any) -> bool:
    return type(member) is types.FunctionType or type(member) in _WRAPPED


def _attribute_of(kind: type) -> Callable[[str], str]:
    return lambda name: f"the attribute '{name}' of {kind.__name__}"


def _attribute_table(instance: Any) -> dict[str, Any]:
    try:
        base = threading.local if issubclass(type(instance), threading.local) else object
        table = base.__getattribute__(instance, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return table if isinstance(table, dict) else {}


def _table_namespace(table: dict[str, Any], subject: Callable[[str], str], is_settable: bool) -> _Namespace:
    def place(subject: str, name: str, seen: Any) -> Place:
        return places.entry(subject, table, name, seen)

    return _Namespace(id(table), dict.copy(table), subject, place if is_settable else None)


def _tensor_namespace(tensor: Tensor, subject: Callable[[str], str]) -> _Namespace:
    """What the program has attached to a tensor."""

    def place(subject: str, name: str, seen: Any) -> Place:
        return Place(subject, functools.partial(getattr, tensor, name, ABSENT), None, seen)

    attached = {name: value for name, value in getattr(tensor, "__dict__", {}).items() if not name.startswith("_")}
    return _Namespace(id(tensor), attached, subject, place)


def _read_unseen(kind: type, attributes: Iterable[str]) -> list[str]:
    """The attributes that code which is not examined reads: that of clorch's objects, and of Python's collections."""
    if issubclass(kind, _SELF_WATCHING):
        return []
    if issubclass(kind, UserDict | UserList | ChainMap):
        return ["data", "maps"]
    if issubclass(kind, Mapping) and not is_the_programs(kind.__module__):
        return list(attributes)
    if any(is_machinery(base.__module__) for base in kind.__mro__):
        return ["__wrapped__", *(name for name in attributes if not name.startswith("_"))]
    return ["__wrapped__"]
