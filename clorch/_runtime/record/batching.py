"""Values under `vmap`. Each looks like one example, and stands for an array with leading batch dimensions."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import strict
from clorch._runtime.ir.arrays import xp
from clorch._runtime.ir.bounds import OF_FIRST
from clorch._runtime.ir.kernel import Function, Kernel
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.memory.value import Batch, Value, levels_of
from clorch._runtime.record.threads import FunctionTransform
from clorch._runtime.system.deferred import jax

Record = Callable[[Kernel, Sequence[Any]], list[Value]]

_next_age = itertools.count().__next__


class Level(FunctionTransform):
    """One call of a vmapped function. Its values outlive it, for the backward pass."""

    def __init__(self, size: int, randomness: str, transform: Any = None) -> None:
        self.transform = transform or jax.vmap
        self.size, self.randomness, self.age = size, randomness, _next_age()
        self.running = True
        # What storages held before a batch was written to them.
        self.overwritten: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def whole_of(operand: Any) -> Any:
    return operand.source.whole if levels_of(operand) else operand


def _batched(whole: Value, levels: tuple[Level, ...]) -> Value:
    if not levels:
        return whole
    spec = whole.spec
    return Value(spec_of(spec.shape[len(levels) :], spec.dtype, spec.device), None, Batch(levels, whole))


def under(levels: tuple[Level, ...], value: Value) -> Value:
    """A value from a second call of vmapped functions, as if it came from the call that had `levels`."""
    return _batched(whole_of(value), levels)


def _by_age(levels: Any) -> tuple[Level, ...]:
    return tuple(sorted(set(levels), key=lambda level: level.age))


def _with_leading(spec: Spec, sizes: Sequence[int]) -> Spec:
    return spec_of((*sizes, *spec.shape), spec.dtype, spec.device)


def _memberships(operands: Sequence[Any]) -> tuple[tuple[Level, ...], tuple[tuple[bool, ...], ...]]:
    """Every level among the operands, and for each level which operands it batches."""
    own = [levels_of(operand) for operand in operands]
    levels = _by_age(itertools.chain(*own))
    return levels, tuple(tuple(level in each for each in own) for level in levels)


def record(plain_record: Record, kernel: Kernel, operands: Sequence[Any]) -> list[Value]:
    levels, memberships = _memberships(operands)
    for level, members in zip(reversed(levels), reversed(memberships), strict=True):
        kernel = _vmapped(kernel, level.size, members, level.transform)
    return [_batched(result, levels) for result in plain_record(kernel, [whole_of(operand) for operand in operands])]


@functools.lru_cache(4096)
def _vmapped(kernel: Kernel, size: int, members: tuple[bool, ...], transform: Any) -> Kernel:
    def one_example(*arrays: Any) -> list[Any]:
        return strict.apply(kernel, arrays)

    function = transform(one_example, tuple(0 if member else None for member in members))
    inputs = [_with_leading(spec, [size] * member) for spec, member in zip(kernel.inputs, members, strict=True)]
    outputs = [_with_leading(spec, [size]) for spec in kernel.outputs]
    statics = {"of": kernel, "batched": members, "transform": None if transform is jax.vmap else transform}
    return Kernel(
        "vmap", statics, function, inputs, outputs, kernel.device, portable=False, bounds=kernel.bounds, composite=True
    )


def whole_check(check: Callable[..., None], operands: Sequence[Any]) -> tuple[Callable[..., None], list[Any]]:
    """A check of one example as a check of all, and its operands."""
    levels, memberships = _memberships(operands)

    def check_each(*arrays: Any) -> None:
        for example in np.ndindex(*(level.size for level in levels)):
            keys = [tuple(itertools.compress(example, members)) for members in zip(*memberships, strict=True)]
            check(*(array[(*key, ...)] for array, key in zip(arrays, keys, strict=True)))

    return check_each if levels else check, [whole_of(operand) for operand in operands]


def enter(plain_record: Record, value: Value, level: Level) -> Value:
    """Turn the first dimension of `value` into `level`."""
    outer = levels_of(value)
    levels = _by_age((*outer, level))
    return _batched(_moved(plain_record, whole_of(value), len(outer), levels.index(level)), levels)


def leave(plain_record: Record, value: Value, level: Level) -> Value:
    """Turn `level` into a first dimension. A value that is the same for every example is repeated."""
    levels = levels_of(value)
    if level not in levels:
        return plain_record(_repeater(value.spec, level.size), [value])[0]
    others = tuple(other for other in levels if other is not level)
    return _batched(_moved(plain_record, whole_of(value), levels.index(level), len(others)), others)


def _moved(plain_record: Record, value: Value, source: int, destination: int) -> Value:
    return value if source == destination else plain_record(_mover(value.spec, source, destination), [value])[0]


@functools.lru_cache(1024)
def _mover(spec: Spec, source: int, destination: int) -> Kernel:
    shape = list(spec.shape)
    shape.insert(destination, shape.pop(source))
    statics = {"source": source, "destination": destination}
    return _rearranger("moveaxis", statics, spec, shape, lambda array: [xp.moveaxis(array, source, destination)])


@functools.lru_cache(1024)
def _repeater(spec: Spec, size: int) -> Kernel:
    shape = (size, *spec.shape)
    return _rearranger("repeat_for_batch", {}, spec, shape, lambda array: [xp.broadcast_to(array, shape)])


def _rearranger(op: str, statics: dict[str, int], spec: Spec, shape: Sequence[int], function: Function) -> Kernel:
    output = spec_of(tuple(shape), spec.dtype, spec.device)
    return Kernel(op, statics, function, [spec], [output], spec.device, portable=True, bounds=OF_FIRST)
