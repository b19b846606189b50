"""Runs a program on GPUs that compile everything and compute nothing, and keeps account of what they would hold.

Only the two calls that reach a device are replaced: `jax.device_put`, and that of a compiled program.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import time
import types
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np

import clorch
from clorch._runtime.execute import cache, compiler
from clorch._runtime.ir import devices
from clorch._runtime.memory import exhaustion
from conformance.accelerators.collectives import Collective, collectives_in


@dataclasses.dataclass(eq=False)
class Compiled:
    """The bytes are one device's."""

    text: str
    argument_bytes: int
    temporary_bytes: int
    # Those of its results that take no argument's place.
    new_bytes: int
    collectives: list[Collective]
    seconds: float


class Ledger:
    def __init__(self) -> None:
        self.held: collections.Counter[Any] = collections.Counter()
        # A device's bytes of divided work's arrays, by how many devices hold each part.
        self.held_by_copies: collections.Counter[int] = collections.Counter()
        self.begin()

    def begin(self) -> None:
        """Forget the peaks and the traffic so far."""
        self.peaks = self.held.copy()
        # Each with `held_by_copies` at its launch.
        self.launches: list[tuple[Compiled, collections.Counter[int]]] = []
        # What is copied outside of programs.
        self.uploaded_bytes = self.copied_bytes = 0

    def note_peak(self, members: Any, extra_bytes: int = 0) -> None:
        for device in members:
            self.peaks[device] = max(self.peaks[device], self.held[device] + extra_bytes)


class _Array:
    """A device's array with no data. It reads as zeros."""

    def __init__(self, ledger: Ledger, shape: Sequence[int], dtype: Any, sharding: Any) -> None:
        self.ledger, self.shape, self.dtype, self.sharding = ledger, tuple(shape), np.dtype(dtype), sharding
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.part_bytes = math.prod(sharding.shard_shape(self.shape)) * self.dtype.itemsize
        self.is_fully_replicated, self.is_held = sharding.is_fully_replicated, True
        self.members = sharding.device_set
        self._count(self.part_bytes)

    def _count(self, nbytes: int) -> None:
        self.ledger.held.update(dict.fromkeys(self.members, nbytes))
        self.ledger.held_by_copies[len(self.members) * self.part_bytes // max(self.nbytes, 1)] += nbytes

    def delete(self) -> None:
        if self.is_held:
            self.is_held = False
            self._count(-self.part_bytes)

    __del__ = delete

    def is_deleted(self) -> bool:
        return not self.is_held

    def is_ready(self) -> bool:
        return True

    def block_until_ready(self) -> _Array:
        return self

    @property
    def addressable_shards(self) -> list[Any]:
        shape = self.sharding.shard_shape(self.shape)
        return [
            types.SimpleNamespace(device=each, data=_Array(self.ledger, shape, self.dtype, devices.sharding_on(each)))
            for each in self.members
        ]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)


class _Executable:
    def __init__(self, ledger: Ledger, compiled: Any, members: Sequence[Any], seconds: float) -> None:
        self.ledger, self.compiled, self.members = ledger, compiled, members
        text, memory = compiled.as_text(), compiled.memory_analysis()
        new_bytes = memory.output_size_in_bytes - memory.alias_size_in_bytes
        sizes = memory.argument_size_in_bytes, memory.temp_size_in_bytes, new_bytes
        self.facts = Compiled(text, *sizes, collectives_in(text, len(members)), seconds)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.compiled, name)

    def __call__(self, *arguments: Any) -> list[_Array]:
        ledger, compiled = self.ledger, self.compiled
        for argument, sharding in zip(arguments, compiled.input_shardings[0], strict=True):
            if isinstance(argument, _Array):
                assert argument.is_held and argument.sharding.is_equivalent_to(sharding, len(argument.shape))
        ledger.launches.append((self.facts, ledger.held_by_copies.copy()))
        ledger.note_peak(self.members, self.facts.temporary_bytes + self.facts.new_bytes)
        for argument, info in zip(arguments, compiled.args_info[0], strict=True):
            if info.donated and isinstance(argument, _Array):
                argument.delete()
        pairs = zip(compiled.out_info, compiled.output_shardings, strict=True)
        return [_Array(ledger, info.shape, info.dtype, sharding) for info, sharding in pairs]


@contextlib.contextmanager
def dry_run(gpus: Sequence[Any]) -> Iterator[Ledger]:
    """`gpus` are as many JAX devices as `CLORCH_SIMULATED_GPUS` says. They need only be able to compile."""
    ledger, compile, device_put = Ledger(), compiler.compile, jax.device_put

    def compiled(lowered: Any, members: Sequence[Any], *others: Any) -> compiler.Made:
        start = time.perf_counter()
        made = compile(lowered, members, *others)
        if members[0] not in gpus:
            return made
        return _Executable(ledger, made[0], members, time.perf_counter() - start), *made[1:]

    def put(array: Any, place: Any = None, may_alias: bool | None = None) -> Any:
        if isinstance(array, list):
            return [*map(put, array, place)]
        sharding = devices.sharding_on(place) if place in gpus else place
        if not isinstance(sharding, jax.sharding.Sharding) or sharding.device_set.isdisjoint(gpus):
            return device_put(array, place, may_alias=may_alias)
        is_there = isinstance(array, _Array) and array.sharding.is_equivalent_to(sharding, len(array.shape))
        if is_there and may_alias is not False:
            return array
        result = _Array(ledger, array.shape, array.dtype, sharding)
        ledger.note_peak(sharding.device_set)
        if not isinstance(array, _Array):
            ledger.uploaded_bytes += result.part_bytes
        elif not is_there:
            ledger.copied_bytes += result.part_bytes
        return result

    cache.drop_executables()
    with (
        mock.patch.object(devices, "gpus", lambda: list(gpus)),
        mock.patch.multiple(compiler, compile=compiled, load=lambda *stored: None),
        mock.patch.object(exhaustion, "has_room", lambda device, nbytes: True),
        mock.patch.object(jax, "device_put", put),
    ):
        yield ledger
        clorch.synchronize()
    cache.drop_executables()
