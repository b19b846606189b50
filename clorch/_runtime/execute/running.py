"""Runs a program by the course that the policy has set: whole, or region by region."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from clorch._runtime.execute import cold, fitting, hot, policy
from clorch._runtime.execute.earning import COLD, Choice, Course, Padding
from clorch._runtime.execute.relaying import Launchable
from clorch._runtime.ir.program import Part, Program, result_count
from clorch._runtime.memory.value import Value
from clorch._runtime.system import interrupts


def prepared(program: Program, course: Course) -> dict[Program, Launchable]:
    """The executables that the course needs."""
    return {} if course is COLD else {each: hot.prepare(each) for each in dict.fromkeys(_hot(program, course))}


def _hot(program: Program, course: Course) -> Iterator[Program]:
    for each, choice in zip([part.program for part in course.parts] or [program], course.choices, strict=True):
        if isinstance(choice, Course):
            yield from _hot(each, choice)
        elif choice:
            yield choice.program if isinstance(choice, Padding) else each


def run(
    program: Program,
    choice: Choice,
    executables: dict[Program, Launchable],
    inputs: list[Value],
    scalars: Sequence[Any],
    delivered: list[Any],
    may_donate: bool = True,
) -> None:
    """Append the list of its results to `delivered`, where a Ctrl-C cannot lose them."""
    if isinstance(choice, Course) and choice.parts:
        _Regions(program, choice, executables, inputs, scalars).deliver(delivered, may_donate)
    elif isinstance(choice, Course):
        run(program, choice.choices[0], executables, inputs, scalars, delivered, may_donate)
    elif choice:
        if isinstance(choice, Padding):
            program, scalars = choice.program, [*choice.sizes, *scalars]
        executables[program].launch([*map(fitting.for_launch, inputs, program.inputs)], scalars, delivered, may_donate)
    else:
        cold.run(program, inputs, scalars, delivered, on_host=policy.borrows_the_host(program), may_donate=may_donate)


class _Regions:
    def __init__(
        self,
        program: Program,
        course: Course,
        executables: dict[Program, Launchable],
        inputs: list[Value],
        scalars: Sequence[Any],
    ) -> None:
        self.outputs, self.executables, self.scalars = program.outputs, executables, scalars
        self.waiting = list(zip(course.parts, course.choices, strict=True))[::-1]
        self.values: list[Any] = [None] * result_count(program) + inputs[::-1]

    def deliver(self, delivered: list[Any], may_donate: bool) -> None:
        """Until a region takes one of the program's inputs, an interrupted run can be repeated."""
        while self.waiting:
            if may_donate and _takes_an_input(self.waiting[-1][0]):
                rest = [step for part, _ in self.waiting for step in part.program.steps]
                if policy.may_run_uninterrupted(rest):
                    return interrupts.run_whole(functools.partial(self._finish, delivered))
                may_donate = False
            self._run_next(not _takes_an_input(self.waiting[-1][0]))
        self._finish(delivered)

    def _finish(self, delivered: list[Any]) -> None:
        while self.waiting:
            self._run_next(True)
        delivered.append([self.values[slot].data for slot in self.outputs])

    def _run_next(self, may_donate: bool) -> None:
        (part, choice), values = self.waiting.pop(), self.values
        inputs, scalars = [values[source] for source in part.reads], [self.scalars[place] for place in part.scalars]
        for source in part.last_reads:
            values[source] = None
        delivered: list[list[Any]] = []
        run(part.program, choice, self.executables, inputs, scalars, delivered, may_donate)
        for slot, spec, array in zip(part.writes, part.specs, delivered[0], strict=True):
            values[slot] = Value(spec, array)


def _takes_an_input(part: Part) -> bool:
    return True in [part.reads[place] < 0 for place in part.program.donated]
