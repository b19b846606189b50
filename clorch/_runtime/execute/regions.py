"""Where a program is cut into regions, each of which is compiled once and launched as often as it occurs.

XLA inlines every call, so only separate programs keep its time from growing with a model's depth or a loop's turns.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from clorch._runtime.ir import outlines
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step

# A shorter stretch of repeats stays in its program, where it fuses and costs no launch.
_SHORTEST_STRETCH, _FEWEST_REPEATS = 160, 3
# A region takes enough repeats to reach the first length. In a long stretch it doubles up to the second, which saves
# launches. None is longer than the third.
_SHORTEST_REGION, _AMPLE_REGION, _LONGEST_REGION = 32, 256, 512
_FEWEST_LAUNCHES, _PARTS = 6, 4
# How many of a kernel's next returns are tried as the period.
_TRIED_RETURNS = 8
# A kernel with this many operands, such as an optimizer's, is as dear to compile as a region.
_MANY_OPERANDS = 16
_LONGEST_WHOLE = 320


def repeating_cuts(program: Program) -> list[int]:
    """The indices of the steps that start regions, and the number of steps."""
    kernels = [step[0] for step in program.steps]
    cuts = {0, len(kernels)}
    if len(kernels) >= _SHORTEST_STRETCH:
        _cut_repeats(kernels if kernels[0].device is CPU else _without_sizes(kernels), cuts)
    if len(cuts) > 2 or len(kernels) > _LONGEST_WHOLE or len(program.inputs) > _LONGEST_WHOLE:
        for index in range(len(kernels)):
            kernel = kernels[index]
            if len(kernel.inputs) >= _MANY_OPERANDS:
                cuts.update((index, index + 1))
    ordered = sorted(cuts)
    for number in range(1, len(ordered)):
        cuts.update(range(ordered[number - 1], ordered[number], _LONGEST_REGION))
    return sorted(cuts)


def _without_sizes(kernels: list[Kernel]) -> list[Kernel]:
    """One kernel stands for all of its form, since an accelerator's turns may be padded to be alike."""
    firsts: dict[Any, Kernel] = {}
    return [firsts.setdefault(outlines.outline(kernel).form, kernel) for kernel in kernels]


def next_turn(steps: Sequence[Step]) -> int:
    """Where the next turn of a loop should begin. If its segments all end there, no new piece is left over."""
    places: dict[Kernel, list[int]] = {}
    for index, kernel in enumerate(_without_sizes([step[0] for step in steps[len(steps) // 2 :]]), len(steps) // 2):
        places.setdefault(kernel, []).append(index)
    regular = [
        (own[-2] - own[-1], kernel.op, 2 * own[-1] - own[-2])
        for kernel, own in places.items()
        if len(own) > 1
        and len({after - before for before, after in itertools.pairwise(own)}) == 1
        and 2 * own[-1] - own[-2] >= len(steps)
    ]
    return min(regular)[2] if regular else len(steps)


def _cut_repeats(kernels: list[Kernel], cuts: set[int]) -> None:
    returns = _returns(kernels)
    start = 0
    while start + _SHORTEST_STRETCH <= len(kernels):
        period, stop = _stretch_from(kernels, returns, start)
        if not period:
            start += 1
            continue
        is_on_cpu = kernels[start].device is CPU
        size, growth = (-(-_SHORTEST_REGION // period) * period, 2) if is_on_cpu else (period, _PARTS)
        while growth * size <= min(_AMPLE_REGION, (stop - start) // _FEWEST_LAUNCHES):
            size *= growth
        for first in range(start + _landmark(kernels[start : start + period]), stop + 1, size):
            cuts.add(first)
            if first + size <= stop:
                cuts.update(range(first, first + size, _LONGEST_REGION))
        # An accelerator compiles what is left too. In quarters, any number of turns takes the same few programs.
        while not is_on_cpu and size > period:
            size //= _PARTS
            cuts.update(range(first, stop + 1, size))
            first += (stop - first) // size * size
        start = stop


def _returns(kernels: list[Kernel]) -> list[int]:
    """For each step, the next one with the same kernel, or the number of steps."""
    returns, following = [0] * len(kernels), {}  # type: ignore[var-annotated]
    for index in range(len(kernels) - 1, -1, -1):
        returns[index] = following.get(kernels[index], len(kernels))
        following[kernels[index]] = index
    return returns


def _stretch_from(kernels: list[Kernel], returns: list[int], start: int) -> tuple[int, int]:
    """The period of a long stretch of repeats that begins here, or 0, and where it ends."""
    again = start
    for _ in range(_TRIED_RETURNS):
        again = returns[again]
        period, stop = again - start, again
        if start + _FEWEST_REPEATS * period > len(kernels):
            break
        while stop < len(kernels) and kernels[stop] is kernels[stop - period]:
            stop += 1
        if stop - start >= max(_SHORTEST_STRETCH, _FEWEST_REPEATS * period):
            return period, stop
    return 0, start


def _landmark(turn: list[Kernel]) -> int:
    """A place in a turn that does not depend on where the turn is taken to begin, as a bound may cut it anywhere.

    On an accelerator it does not depend on sizes either.
    """
    marks = [(kernel.op, kernel.elements if kernel.device is CPU else 0) for kernel in turn]
    least = min(marks)
    return min([(marks[place:] + marks[:place], place) for place in range(len(marks)) if marks[place] == least])[1]


def outline(program: Program) -> int:
    """Equal for programs that apply the same ops, whatever their sizes."""
    return hash(tuple([step[0].op for step in program.steps]))


def note_changes(steady: list[Any], program: Program) -> None:
    """`steady` has the kernels of earlier programs of the same outline, and None where those differed."""
    for index in range(len(steady)):
        if steady[index] is not program.steps[index][0]:
            steady[index] = None


def steady_cuts(steady: Sequence[Any]) -> list[int]:
    """The cuts between the kernels that keep their shapes and those that do not."""
    inner = [index for index in range(1, len(steady)) if (steady[index] is None) != (steady[index - 1] is None)]
    return [0, *inner, len(steady)]
