"""Where a program for several devices is cut into regions, so that a deep model's layers share their executables.

XLA divides each region by itself, and a partial sum cannot leave one. So no cut comes before a constraint. A sharded
module's region ends with the gathering of the next module's parameters, which XLA can then overlap with its work.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

from clorch._runtime.execute import regions
from clorch._runtime.execute.spreading import Constraint
from clorch._runtime.ir.program import Part, Program, Step, parts

# In steps.
_SHORTEST_REGION, _LONGEST_UNCUT = 32, 512
# Gathering this much takes longer than a launch does.
_HEAVY_GATHER_BYTES = 32 << 20


@functools.lru_cache(32)
def divided(program: Program) -> tuple[Program, list[Part]]:
    """The program as it was rearranged for cutting, and its parts, of which there are none if it stays whole."""
    fences = _cut_fences(program)
    if not fences and len(program.steps) <= _LONGEST_UNCUT:
        return program, []
    order = [*_with_constraints_early(program)]
    rearranged, scalars = _rearranged(program, order, fences)
    kept = itertools.accumulate(int(index not in fences) for index in order)
    starts = [place for index, place in zip(order, kept, strict=True) if index in fences]
    cuts = _past_constraints(rearranged.steps, starts)
    for start, stop in itertools.pairwise(cuts):
        if stop - start > _LONGEST_UNCUT:
            starts += [start + cut for cut in _repeating_cuts(rearranged.steps[start:stop])]
    found = parts(rearranged, _past_constraints(rearranged.steps, starts))
    for part in found:
        part.scalars = [scalars[place] for place in part.scalars]
    return rearranged, found


def _is_constraint(step: Step) -> bool:
    return type(step[0]) is Constraint


def _first_slots(program: Program) -> list[int]:
    return [0, *itertools.accumulate(len(step[0].outputs) for step in program.steps)]


def _cut_fences(program: Program) -> set[int]:
    """The fences before gathers whose work a cut will do."""
    found, latest, is_long = set(), 0, len(program.steps) > _LONGEST_UNCUT
    slots, outputs = _first_slots(program), set(program.outputs)
    for index, (step, following) in enumerate(itertools.pairwise(program.steps)):
        if step[0].op == "fence" and _is_constraint(following) and outputs.isdisjoint(range(*slots[index : index + 2])):
            is_heavy = sum(spec.nbytes for spec in step[0].outputs) >= _HEAVY_GATHER_BYTES
            if is_heavy or (is_long and index - latest >= _SHORTEST_REGION):
                found.add(latest := index)
    return found


def _repeating_cuts(steps: tuple[Step, ...]) -> Iterator[int]:
    """Each is moved on to a constraint of its region, if there is one, so that a layer's gradients are summed there."""
    for start, stop in itertools.pairwise(regions.repeating_cuts(Program(steps, (), ()))):
        yield next((at + 1 for at in range(max(start - 1, 0), stop) if _is_constraint(steps[at])), start)


def _past_constraints(steps: Sequence[Step], starts: Collection[int]) -> list[int]:
    cuts = {0, len(steps)}
    for cut in starts:
        while cut < len(steps) and _is_constraint(steps[cut]):
            cut += 1
        cuts.add(cut)
    return sorted(cuts)


def _with_constraints_early(program: Program) -> Iterator[int]:
    """The steps' indices. A constraint that alone reads a result follows its maker, as an optimizer's would not."""
    makers = [index for index, step in enumerate(program.steps) for _ in step[0].outputs]
    readers: dict[int, list[int]] = {slot: [-1] for slot in program.outputs}
    for index, (_, *sources) in enumerate(program.steps):
        for source in sources:
            if source is not None and source >= 0:
                readers.setdefault(source, []).append(index)
    followers: dict[int, list[int]] = {}
    for slot, (reader, *others) in sorted(readers.items()):
        is_early = reader >= 0 and not others and _is_constraint(program.steps[reader])
        if is_early and not _is_constraint(program.steps[makers[slot]]):
            followers.setdefault(makers[slot], []).append(reader)
    moved = {*itertools.chain(*followers.values())}
    for index in range(len(program.steps)):
        if index not in moved:
            yield from (index, *followers.get(index, ()))


def _rearranged(program: Program, order: Sequence[int], fences: Collection[int]) -> tuple[Program, list[int]]:
    """The steps in this order without those fences, and the former place of each scalar."""
    slots = _first_slots(program)
    first_scalars = [0, *itertools.accumulate(step.count(None) for step in program.steps)]
    renamed: dict[int | None, int | None] = {}
    scalars: list[int] = []
    steps, unused_slots = [], itertools.count()
    for index in order:
        kernel, *sources = program.steps[index]
        sources, own = [renamed.get(source, source) for source in sources], range(slots[index], slots[index + 1])
        if index in fences:  # Its first operand is a flag, and those that it returns come next.
            renamed.update(zip(own, sources[1:], strict=False))
        else:
            renamed.update(zip(own, unused_slots, strict=False))
            steps.append((kernel, *sources))
            scalars += range(first_scalars[index], first_scalars[index + 1])
    outputs = tuple(renamed[slot] for slot in program.outputs)
    return program._replace(steps=tuple(steps), outputs=outputs), scalars  # type: ignore[arg-type]
