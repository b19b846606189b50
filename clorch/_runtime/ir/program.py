"""A program: a segment's structure without its data. Equal programs share one executable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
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


def result_count(program: Program) -> int:
    count = 0
    for step in program.steps:
        kernel = step[0]
        count += len(kernel.outputs)
    return count


def last_readers(program: Program) -> tuple[list[int], list[bool]]:
    """For each source, the last step that reads it, and for each step, whether the outputs depend on it.

    The first list is indexed as sources are. An output counts as read after the last step, and -1 means never.
    """
    end = result_count(program)
    readers, needed = [-1] * (end + len(program.inputs)), [False] * len(program.steps)
    for slot in program.outputs:
        readers[slot] = len(needed)
    for index in range(len(needed) - 1, -1, -1):
        step = program.steps[index]
        kernel = step[0]
        for slot in range(end - len(kernel.outputs), end):
            if readers[slot] >= 0:
                needed[index] = True
        end -= len(kernel.outputs)
        if needed[index]:
            for place in range(1, len(step)):
                if step[place] is not None and readers[step[place]] < 0:
                    readers[step[place]] = index
    return readers, needed


class Evaluation:
    """Takes the steps that the outputs depend on in turn, and drops each value after its last use."""

    def __init__(self, program: Program, inputs: list[Any], scalars: Sequence[Any]) -> None:
        self.steps, self.outputs, self.scalars = program.steps, program.outputs, scalars
        self.readers, self.needed = last_readers(program)
        self.slots = [None] * (len(self.readers) - len(inputs)) + inputs[::-1]  # So that ~n indexes input n.
        self.index = self.next_slot = self.next_scalar = 0

    def operands(self) -> list[Any] | None:
        """Those of the present step, or None if it is not needed."""
        step = self.steps[self.index]
        operands: list[Any] = [None] * (len(step) - 1)
        for place in range(len(operands)):
            if step[place + 1] is None:
                operands[place] = self.scalars[self.next_scalar]
                self.next_scalar += 1
            else:
                operands[place] = self.slots[step[place + 1]]
        if not self.needed[self.index]:
            return None
        for place in range(1, len(step)):
            if step[place] is not None and self.readers[step[place]] == self.index:
                self.slots[step[place]] = None
        return operands

    def advance(self, results: Sequence[Any] | None) -> None:
        kernel = self.steps[self.index][0]
        for place in range(0 if results is None else len(kernel.outputs)):
            if self.readers[self.next_slot + place] >= 0:
                self.slots[self.next_slot + place] = results[place]  # type: ignore[index]
        self.index, self.next_slot = self.index + 1, self.next_slot + len(kernel.outputs)

    def results(self) -> list[Any]:
        return [self.slots[slot] for slot in self.outputs]


def evaluate(
    program: Program, inputs: Sequence[Any], scalars: Sequence[Any], apply: Callable[[Kernel, list[Any]], Sequence[Any]]
) -> list[Any]:
    evaluation = Evaluation(program, list(inputs), scalars)
    for step in program.steps:
        operands = evaluation.operands()
        evaluation.advance(None if operands is None else apply(step[0], operands))
    return evaluation.results()


class Part:
    """Consecutive steps of a program, less those that its outputs do not depend on, as a program of their own.

    `reads` are the sources of its inputs in the whole, `writes` and `specs` the slots and types of its outputs,
    `scalars` the places of its scalars, and `last_reads` the sources that no later step needs.
    """

    program: Program
    reads: list[int]
    writes: list[int]
    specs: list[Spec]
    scalars: list[int]
    last_reads: list[int]


def parts(program: Program, cuts: Sequence[int]) -> list[Part]:
    """The parts between rising indices of steps, from 0 to their number. One with no steps is left out."""
    readers, needed = last_readers(program)
    specs: list[Any] = [spec for step in program.steps for spec in step[0].outputs] + list(program.inputs[::-1])
    renamed: list[Any] = [None] * len(specs)
    found, slot, scalar = [], 0, 0
    # For a result that may be written over an earlier value, that one's source.
    replaced = {heir: ~place for heir, place in zip(program.outputs, program.donated, strict=False)}
    donated = set(replaced.values())
    for number in range(1, len(cuts)):
        part, steps, count, stop = Part(), [], 0, cuts[number]
        part.reads, part.writes, part.scalars = [], [], []
        for index in range(cuts[number - 1], stop):
            entry = list(program.steps[index])
            kernel, is_needed = entry[0], needed[index]
            for place in range(1, len(entry)):
                source = entry[place]
                if source is None:
                    if is_needed:
                        part.scalars.append(scalar)
                    scalar += 1
                elif is_needed:
                    if renamed[source] is None:
                        renamed[source] = ~len(part.reads)
                        part.reads.append(source)
                    entry[place] = renamed[source]
            for place in range(len(kernel.outputs) if is_needed else 0):
                renamed[slot + place], count = count, count + 1
                if readers[slot + place] >= stop:
                    part.writes.append(slot + place)
            if is_needed:
                steps.append(tuple(entry))
                if kernel.in_place_form is not None:
                    source = program.steps[index][1]
                    replaced[slot] = replaced.get(source, source) if renamed[source] >= 0 else source
            slot += len(kernel.outputs)
        part.last_reads = [source for source in part.reads if readers[source] < stop]
        spare = {source for source in part.last_reads if source >= 0 or source in donated}
        heirs = _heirs(part.writes, replaced, spare, specs)
        part.writes = [*heirs, *[written for written in part.writes if written not in heirs]]
        inputs, outputs = [specs[source] for source in part.reads], [renamed[written] for written in part.writes]
        part.specs = [specs[written] for written in part.writes]
        given = [~renamed[source] for source in heirs.values()]
        part.program = Program(tuple(steps), tuple(inputs), tuple(outputs), tuple(given))
        for source in part.reads + part.writes:
            renamed[source] = None
        if steps:
            found.append(part)
    return found


def _heirs(writes: list[int], replaced: dict[int, int], spare: set[int], specs: list[Spec]) -> dict[int, int]:
    heirs = {}
    for slot in writes:
        if slot in replaced and replaced[slot] in spare and specs[replaced[slot]] is specs[slot]:
            heirs[slot] = replaced[slot]
            spare.remove(replaced[slot])
    return heirs


def pruned(program: Program, scalars: Sequence[Any]) -> tuple[Program, list[int], list[Any]]:
    """The program without what its outputs do not depend on, the places of the inputs that remain, and the scalars."""
    if not program.outputs:
        return Program((), (), ()), [], []
    (part,) = parts(program._replace(donated=()), (0, len(program.steps)))
    renamed = dict(zip(part.writes, part.program.outputs, strict=True))
    kept = part.program._replace(outputs=tuple([renamed[slot] for slot in program.outputs]))
    return kept, [~source for source in part.reads], [scalars[place] for place in part.scalars]
