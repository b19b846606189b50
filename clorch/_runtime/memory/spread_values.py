"""Values that are divided over local devices."""

from __future__ import annotations

import functools

from clorch._runtime.execute import spreading
from clorch._runtime.memory.value import Value
from clorch._runtime.record import segment
from clorch._runtime.system.deferred import jax

_constraint = functools.lru_cache(4096)(spreading.Constraint)


def constrained(value: Value, sharding: jax.sharding.NamedSharding) -> Value:
    """The same value, divided as `sharding` says by the program that computes it."""
    if isinstance(pending := value.source, segment.Segment):
        # A segment that ended here would divide the value as XLA chose, and could not write it over an older one.
        pending.most_steps = max(pending.most_steps, len(pending.steps) + 1)
    return segment.record(_constraint(value.spec, sharding), [value])[0]


def spread(value: Value, sharding: jax.sharding.NamedSharding) -> Value:
    """As `constrained`, but data that exists is moved now, so that no device is given the whole of it."""
    if value.data is None:
        return constrained(value, sharding)
    if spreading.sharding_of(value.data) == sharding:
        return value
    with jax.enable_x64(True):
        return Value(value.spec, jax.device_put(value.array(), sharding, may_alias=False))
