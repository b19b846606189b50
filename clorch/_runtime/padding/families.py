"""A family: the programs that differ only in their sizes. It learns which of those vary, and which vary together."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.outlines import outline
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.ir.sizes import SMALLEST

_MOST_PROGRAMS = 64


class Member(NamedTuple):
    """`key` is its family's. The rest are those of its kernels' outlines, end to end."""

    key: Hashable
    sizes: list[int]
    constants: list[tuple[int, ...]]


def member(program: Program) -> Member:
    sizes: list[int] = []
    parts, constants = [], []
    for step in program.steps:
        own = outline(step[0])
        parts.append((own.form, step[1:]))
        sizes += own.sizes
        constants.append(own.constants)
    return Member((tuple(parts), program.outputs, program.donated), sizes, constants)


class Family:
    def __init__(self, first: Member) -> None:
        self.latest = first
        # How many times it has come, and how often with other sizes than the time before.
        self.sightings = self.changes = 0
        # What its runs on the host are thought to have taken.
        self.borrowed = 0.0
        # The symbol of each size that has varied, which it shares with those that have always been equal to it.
        self.symbols: list[int | None] = [None] * len(first.sizes)
        # For each symbol, one of its places.
        self.places: list[int] = []
        # The steps that cannot be padded.
        self.exact_steps: set[int] = set()
        # For products of symbols, how many elements the steps move for each unit.
        self._terms: collections.Counter[tuple[int, ...]] | None = None
        self._programs: dict[tuple[int, ...], Program] = {}

    def note(self, present: Member) -> None:
        earlier, self.latest = self.latest, present
        self.sightings += 1
        if present.sizes == earlier.sizes and present.constants == earlier.constants:
            return
        self.changes += 1
        if present.constants != earlier.constants:
            pairs = zip(present.constants, earlier.constants, strict=True)
            self.exact_steps.update(index for index, (now, before) in enumerate(pairs) if now != before)
        true = self.true_sizes(present)
        expected = [
            size if symbol is None else true[symbol] for symbol, size in zip(self.symbols, earlier.sizes, strict=True)
        ]
        if present.sizes != expected:
            self._tell_apart(present.sizes, earlier.sizes)

    def _tell_apart(self, sizes: list[int], earlier: list[int]) -> None:
        pasts = zip(self.symbols, earlier, sizes, strict=True)
        numbers: dict[Any, int] = {}
        self.symbols = [
            None if past[0] is None and past[1] == past[2] else numbers.setdefault(past, len(numbers)) for past in pasts
        ]
        self.places = [self.symbols.index(symbol) for symbol in range(len(numbers))]
        self._programs.clear()
        self._terms = None

    def presume(self, varying: Collection[int]) -> None:
        """For a new family: these sizes vary in its neighbours, and are likely to here."""
        if not self.changes and any(size in varying for size in self.latest.sizes):
            self.changes = 1
            self._tell_apart(self.latest.sizes, [size + (size in varying) for size in self.latest.sizes])

    def fixed_sizes(self) -> set[int]:
        return {size for size, symbol in zip(self.latest.sizes, self.symbols, strict=True) if symbol is None}

    def true_sizes(self, present: Member) -> list[int]:
        """One for each symbol."""
        return [present.sizes[place] for place in self.places]

    def elements(self, program: Program, sizes: Sequence[int]) -> int:
        """How many a member's steps would read and write with these sizes for the symbols."""
        if self._terms is None:
            self._terms = collections.Counter()
            for kernel, symbols in self._steps(program):
                remaining = iter(symbols)
                for spec in (*kernel.inputs, *kernel.outputs):
                    axes = [(size, None if size < SMALLEST else next(remaining)) for size in spec.shape]
                    varying = tuple(sorted(symbol for _, symbol in axes if symbol is not None))
                    self._terms[varying] += math.prod(size for size, symbol in axes if symbol is None)
        return sum([count * math.prod([sizes[each] for each in term]) for term, count in self._terms.items()])

    def _steps(self, program: Program) -> Iterator[tuple[Kernel, list[int | None]]]:
        symbols = iter(self.symbols)
        for step in program.steps:
            yield step[0], list(itertools.islice(symbols, len(outline(step[0]).sizes)))

    def padded(self, program: Program, capacities: tuple[int, ...]) -> Program | None:
        """A member's padded form, whose first scalars are the true sizes. None if it has `exact_steps`."""
        if capacities not in self._programs and not self.exact_steps:
            if len(self._programs) >= _MOST_PROGRAMS:
                self._programs.clear()
            if (made := self._made(program, dict(enumerate(capacities)))) is not None:
                self._programs[capacities] = made
        return None if self.exact_steps else self._programs[capacities]

    def _made(self, program: Program, capacities: Mapping[int, int]) -> Program | None:
        from clorch._runtime.padding import kernels  # Most programs never need its rules.

        count, inputs = len(capacities), list(program.inputs)
        steps: list[Step] = [(kernels.sizes_kernel(count, program.steps[0][0].device), *[None] * count)]
        for index, (sample, symbols) in enumerate(self._steps(program)):
            used, sources = kernels.used(symbols), program.steps[index][1:]
            if (kernel := kernels.padded(sample, symbols, capacities) if used else sample) is None:
                self.exact_steps.add(index)
                continue
            _note_inputs(inputs, sources, kernel.inputs)
            moved = [source if source is None or source < 0 else source + count for source in sources]
            steps.append((kernel, *moved, *used))
        outputs = tuple([slot + count for slot in program.outputs])
        return None if self.exact_steps else Program(tuple(steps), tuple(inputs), outputs, program.donated)


def _note_inputs(inputs: list[Spec], sources: Sequence[int | None], specs: Sequence[Spec]) -> None:
    for source, spec in zip(sources, specs, strict=False):
        if source is not None and source < 0:
            inputs[~source] = spec
