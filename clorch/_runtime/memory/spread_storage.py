"""Values and storages that are divided over local devices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding

from clorch._runtime.execute import spreading
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import Value
from clorch._runtime.record import segment

_constraint = functools.lru_cache(4096)(spreading.Constraint)


def constrained(value: Value, sharding: NamedSharding) -> Value:
    """The same value, divided as `sharding` says by the program that computes it."""
    return segment.record(_constraint(value.spec, sharding), [value])[0]


def spread(value: Value, sharding: NamedSharding) -> Value:
    """As `constrained`, but data that exists is moved now, so that no device is given the whole of it."""
    if value.data is None:
        return constrained(value, sharding)
    if spreading.sharding_of(value.data) == sharding:
        return value
    with jax.enable_x64(True):
        return Value(value.spec, jax.device_put(value.data, sharding, may_alias=False))


class SpreadStorage(Storage):
    """Whatever is written to it is divided as `sharding` says."""

    __slots__ = ()
    sharding: NamedSharding

    def replace(self, value: Value, layout: Layout) -> None:
        super().replace(spread(value, self.sharding) if layout.shape == self.layout.shape else value, layout)

    def is_on_host(self) -> bool:
        return self.shared is not None

    def prefers_host(self, operands: Sequence[Value]) -> bool:
        return False


@functools.cache
def _storage_class(sharding: NamedSharding) -> Any:
    # A class for each sharding lets a storage become one in place, under all the tensors that share it.
    return type("SpreadStorage", (SpreadStorage,), {"__slots__": (), "sharding": sharding})


def keep_spread(storage: Storage, sharding: NamedSharding) -> None:
    """Divide a storage's value, and all that it holds later. While NumPy shares its memory, it stays on the host."""
    if storage.is_shared():
        return
    kind = _storage_class(sharding)
    if type(storage) is not kind or storage.value.data is not None:
        storage.__class__ = kind
        storage.replace(storage.value, storage.layout)
