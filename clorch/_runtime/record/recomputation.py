"""Computing a value a second time, later, instead of keeping it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from clorch._runtime.execute import spreading
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import on_numpy, xp
from clorch._runtime.ir.devices import CPU, device
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.ir.outlines import AnySize
from clorch._runtime.memory.value import StandIn, Value, levels_of
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.deferred import jax
from clorch._runtime.system.ownership import reference_counts

_FLAG = spec_of((), dtypes.bool, CPU)


def fenced(values: Sequence[Value]) -> list[Value]:
    """The same values, which XLA takes for new ones that depend on the work recorded so far.

    Otherwise it would merge a recomputation with the original, or schedule it early, and save no memory.
    """
    results = list(values)
    # Under `vmap`, a kernel batches all its results if it has one batched operand.
    kinds = [(value.spec.device, levels_of(value)) for value in values]
    for place, levels in dict.fromkeys(kinds):
        chosen = [index for index, kind in enumerate(kinds) if kind == (place, levels)]
        operands = [values[index] for index in chosen] + _live_since_last_fence(place)
        kernel = _fence(tuple(operand.spec for operand in operands), len(chosen), place)
        for index, result in zip(chosen, segment.record(kernel, [True, *operands]), strict=True):
            results[index] = result
    return results


def _live_since_last_fence(place: device) -> list[Value]:
    pending = this_thread().capture or this_thread().segments.get(id(place))
    if pending is None or pending.sealed:
        return []
    start, pending.fenced_results = pending.fenced_results, len(pending.results)
    counts = reference_counts(pending.results)[start:]
    return [
        value
        for value, count in zip(pending.results[start:], counts, strict=True)
        if count and value.spec.size and value.spec.device is place
    ]


@functools.lru_cache(1024)
def _fence(specs: tuple[Spec, ...], count: int, place: device) -> Kernel:
    def fence(always: Any, *arrays: Any) -> Sequence[Any]:
        if on_numpy():
            return arrays[:count]
        if spreading.is_traced_for_several_accelerators():  # One element of a divided array would take a collective.
            return jax.lax.optimization_barrier(arrays)[:count]
        # `lax.optimization_barrier` would do, but JAX 0.10's CPU backend removes it before it merges equal work.
        for earlier in arrays[count:]:
            always |= earlier[(0,) * earlier.ndim] != 0
        always = jax.lax.optimization_barrier(always)
        kept, zeros = list(arrays[:count]), lambda: [xp.zeros_like(array) for array in arrays[:count]]
        if place is CPU:  # XLA would fuse what makes a value into a selection, and keep all its operands.
            return jax.lax.cond(always, lambda: kept, zeros)
        # On a GPU, a branch waits for the host.
        return [xp.where(always, array, zero) for array, zero in zip(kept, zeros(), strict=True)]

    unchanged = (lambda *bounds: bounds, range(1, count + 1))
    return Kernel(
        "fence", {}, AnySize(fence, count), (_FLAG, *specs), specs[:count], place, portable=True, bounds=unchanged
    )


def drop(value: Value) -> None:
    """Have each later use of a pending value compute it again, from values that are being kept anyway."""
    pending = value.source
    if not isinstance(pending, segment.Segment) or pending.sealed or value.slot is None or value.slot < 0:
        return
    pending.results[value.slot] = Value(value.spec, None, pending, value.slot)
    value.source, value.slot, value.replaces = _Recomputation(value, pending, value.slot), None, None


class _Recomputation(StandIn):
    def __init__(self, value: Value, pending: segment.Segment, slot: int) -> None:
        self.value, self.slot = weakref.ref(value), slot
        # The latest pending copy, which lives only as long as its segment, and the pass that made it.
        self.copy, self.made_in = weakref.ref(pending.results[slot]), this_thread().backward_passes
        # Each kernel, where its operands come from (a slot, or a number in a tuple), and its first result's slot.
        self.steps: list[tuple[Kernel, list[Any], int]] = []
        self.kept: dict[int, Value] = {}
        counts, inputs = reference_counts(pending.results), list(pending.inputs)
        needed, end, scalars = {slot}, len(pending.results), reversed(pending.scalars)
        for kernel, *sources in reversed(pending.steps):
            operands = [(next(scalars),) if source is None else source for source in reversed(sources)][::-1]
            slots = range(end - len(kernel.outputs), end)
            end = slots.start
            if needed.isdisjoint(slots):
                continue
            needed.difference_update(slots)
            self.steps.append((kernel, operands, slots.start))
            for source in sources:
                if source is not None and (source < 0 or counts[source]):
                    self.kept[source] = inputs[~source] if source < 0 else pending.results[source]
                elif source is not None:
                    needed.add(source)
            if not needed:
                break

    def replacement(self) -> Value:
        copy = self.copy()
        if copy is not None and self.made_in == this_thread().backward_passes:
            return copy
        # Fencing the weights too would make XLA several times slower to compile.
        activations = [slot for slot in self.kept if slot >= 0] or list(self.kept)
        found = self.kept | dict(zip(activations, fenced([self.kept[slot] for slot in activations]), strict=True))
        for kernel, operands, first in reversed(self.steps):
            given = [operand[0] if type(operand) is tuple else found[operand] for operand in operands]
            found.update(enumerate(segment.record(kernel, given), first))
        self.copy, self.made_in = weakref.ref(found[self.slot]), this_thread().backward_passes
        return found[self.slot]

    def run(self) -> None:
        value = self.value()
        assert value is not None
        value.hold(self.replacement().array())
        value.source = None
