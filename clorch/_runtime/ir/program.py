"""A program: a segment's structure without its data. Equal programs share one executable."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from clorch._runtime.ir import keys
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec

# A kernel, then where each operand comes from: result `n` as n, input `n` as ~n, and the next scalar as None.
Step = tuple[Any, ...]


class Program(NamedTuple):
    steps: tuple[Step, ...]
    inputs: tuple[Spec, ...]
    outputs: tuple[int, ...]
    # The inputs that nothing refers to any more. Output `i` takes the place of input `donated[i]`.
    donated: tuple[int, ...] = ()

    @property
    def key(self) -> str | None:
        """The same in every process for equal programs. None if a kernel has none."""
        return keys.key_of(*self)

    def output_specs(self) -> list[Spec]:
        specs = [spec for step in self.steps for spec in step[0].outputs]
        return [specs[slot] for slot in self.outputs]


def single(kernel: Kernel) -> Program:
    step = (kernel, *(~index for index in range(len(kernel.inputs))))
    return Program((step,), kernel.inputs, tuple(range(len(kernel.outputs))))


def scalar_specs(program: Program) -> list[Spec]:
    return [
        spec
        for kernel, *sources in program.steps
        for spec, source in zip(kernel.inputs, sources, strict=True)
        if source is None
    ]


def evaluate(
    program: Program,
    inputs: Sequence[Any],
    scalars: Iterable[Any],
    apply: Callable[[Kernel, list[Any]], Sequence[Any]],
) -> list[Any]:
    """Apply the steps that the outputs depend on, dropping each result after its last use."""
    count = sum(len(step[0].outputs) for step in program.steps)
    slots = [None] * count + list(reversed(inputs))  # So that ~n indexes input n.
    next_scalar = iter(scalars).__next__
    for (kernel, *sources), first, last_uses in _schedule(program, count):
        operands = [next_scalar() if source is None else slots[source] for source in sources]
        if last_uses is None:
            continue
        for source in last_uses:
            slots[source] = None
        slots[first : first + len(kernel.outputs)] = apply(kernel, operands)
    return [slots[slot] for slot in program.outputs]


def _schedule(program: Program, count: int) -> list[tuple[Step, int, set[int] | None]]:
    """Each step, its first result's slot, and the slots that it is the last to read (None if it is not needed)."""
    needed: set[Any] = {None, *program.outputs}
    schedule: list[tuple[Step, int, set[int] | None]] = []
    for step in reversed(program.steps):
        first = count - len(step[0].outputs)
        if needed.isdisjoint(range(first, count)):
            schedule.append((step, first, None))
        else:
            last_uses = set(step[1:]) - needed
            needed |= last_uses
            schedule.append((step, first, last_uses))
        count = first
    return schedule[::-1]


def pruned(program: Program, scalars: Iterable[Any]) -> tuple[Program, list[int], list[Any]]:
    """The program without what its outputs do not depend on, the places of the inputs that remain, and the scalars."""
    count, remaining = sum(len(step[0].outputs) for step in program.steps), iter(scalars)
    steps, kept_scalars = [], []
    results: dict[int, int] = {}
    inputs: dict[int, int] = {}
    for (kernel, *sources), first, last_uses in _schedule(program, count):
        own_scalars = [next(remaining) for source in sources if source is None]
        if last_uses is not None:
            moved = [s if s is None else results[s] if s >= 0 else ~inputs.setdefault(~s, len(inputs)) for s in sources]
            steps.append((kernel, *moved))
            kept_scalars += own_scalars
            results.update(zip(range(first, first + len(kernel.outputs)), itertools.count(len(results)), strict=False))
    specs, outputs = [program.inputs[place] for place in inputs], [results[slot] for slot in program.outputs]
    return Program(tuple(steps), tuple(specs), tuple(outputs)), list(inputs), kept_scalars
