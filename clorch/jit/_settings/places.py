"""Places that hold Python state. Reading one takes a bounded time, and runs none of the program's code."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import pickle
import random
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType
from typing import Any

import numpy as np

ABSENT: Any = object()
SCALARS = frozenset({bool, bytes, complex, float, int, str, type(None)})
CONTAINERS = (OrderedDict, dict, list, deque, set, tuple, frozenset)


@dataclasses.dataclass(eq=False)
class Place:
    """`seen` is what `read` gave before the call. `write` puts such a state back, where that is possible."""

    subject: str
    read: Callable[[], Any]
    write: Callable[[Any], Any] | None
    seen: Any
    # Whether the call may depend on it, and does not only write there.
    is_read: bool = False
    # Whether `write` can only take back what was added.
    is_length: bool = False

    def has_changed(self) -> bool:
        return not is_same(self.read(), self.seen)


def is_same(first: Any, second: Any) -> bool:
    """Identity, or equality for what cannot change. 1 is not 1.0, and 0.0 is not -0.0."""
    kind = type(first)
    if first is second or kind is not type(second):
        return first is second
    if kind is tuple:
        return len(first) == len(second) and (all(map(operator.is_, first, second)) or all(map(is_same, first, second)))
    if kind in (float, complex) or issubclass(kind, np.number):
        return repr(first) == repr(second)
    return kind in SCALARS and bool(first == second)


def builtin_base(container: Any) -> Any:
    """The built-in class whose methods reach the items, whatever a subclass overrides. None for other objects."""
    return next((base for base in CONTAINERS if issubclass(type(container), base)), None)


def entry(subject: str, table: Any, key: Any, seen: Any) -> Place:
    """One entry of a dict or a namespace."""
    base = builtin_base(table)

    def write(value: Any) -> None:
        if value is ABSENT:
            base.pop(table, key, None)
        else:
            base.__setitem__(table, key, value)

    return Place(subject, partial(dict.get, table, key, ABSENT), write, seen)


def item_of(sequence: Any, index: int) -> Any:
    try:
        return builtin_base(sequence).__getitem__(sequence, index)
    except IndexError:
        return ABSENT


def item(subject: str, sequence: Any, index: int) -> Place:
    def write(value: Any) -> None:
        if value is not ABSENT and item_of(sequence, index) is not ABSENT:
            builtin_base(sequence).__setitem__(sequence, index, value)

    return Place(subject, partial(item_of, sequence, index), write, item_of(sequence, index))


def class_attribute(subject: str, kind: type, name: str, seen: Any) -> Place:
    def write(value: Any) -> None:
        if value is ABSENT:
            type.__delattr__(kind, name)
        else:
            type.__setattr__(kind, name, value)

    return Place(subject, partial(vars(kind).get, name, ABSENT), write, seen)


def held_in(descriptor: Any, holder: Any) -> Any:
    try:
        return descriptor.__get__(holder)
    except (AttributeError, ValueError):
        return ABSENT


CELL_CONTENTS = vars(CellType)["cell_contents"]


def slot(subject: str, descriptor: Any, holder: Any, seen: Any) -> Place:
    """One of an object's `__slots__`, or a closure's cell."""

    def write(value: Any) -> None:
        if value is ABSENT:
            descriptor.__delete__(holder)
        else:
            descriptor.__set__(holder, value)

    return Place(subject, partial(held_in, descriptor, holder), write, seen)


def contents(subject: str, container: Any) -> Place:
    """All items. Those of a dict are its keys, and then its values."""
    base = builtin_base(container)

    def read() -> tuple[Any, ...]:
        if issubclass(base, dict):
            return *base.keys(container), *base.values(container)
        return (*base.__iter__(container),)

    def write(items: Sequence[Any]) -> None:
        if not issubclass(base, dict):
            base.clear(container)
            (base.update if base is set else base.extend)(container, items)
            return
        # The dict may be a module's attributes, which another thread must never find empty.
        wanted = dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
        for key in dict.keys(container) - wanted.keys():
            base.pop(container, key, None)
        for key, value in wanted.items():
            base.__setitem__(container, key, value)

    return Place(subject, read, write, read())


def length(subject: str, container: Any) -> Place:
    base = builtin_base(container)

    def shorten(size: int) -> None:
        with contextlib.suppress(LookupError):
            for _ in range(base.__len__(container) - size):
                (base.popitem if issubclass(base, dict) else base.pop)(container)

    read = partial(base.__len__, container)
    return Place(subject, read, None if base is set else shorten, read(), is_length=True)


def elements(subject: str, array: np.ndarray[Any, Any], positions: Sequence[int] | None) -> Place:
    """An array's elements, or those at some flat positions."""
    chosen, size = None if positions is None else np.array(positions, np.intp), array.size

    def read() -> tuple[Any, ...]:
        plain = np.asarray(array)
        if plain.size != size:
            return plain.shape
        return plain.shape, (plain if chosen is None else plain.flat[chosen]).tobytes()

    return Place(subject, read, None, read())


def stream(subject: str, generator: Any) -> Place:
    """The position of one of Python's or NumPy's random generators."""
    get: Callable[[], Any]
    put: Callable[[Any], Any]
    if isinstance(generator, random.Random):
        get, put = partial(random.Random.getstate, generator), partial(random.Random.setstate, generator)
    elif isinstance(generator, np.random.RandomState):
        get, put = partial(generator.get_state, legacy=False), generator.set_state
    else:
        get, put = lambda: generator.bit_generator.state, partial(setattr, generator.bit_generator, "state")
    return Place(subject, lambda: pickle.dumps(get()), lambda state: put(pickle.loads(state)), pickle.dumps(get()))
