"""Runs every kernel of an accelerator padded, as if its sizes had changed. The padding is NaN, so a leak shows."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import clorch
from clorch._runtime.execute import policy
from clorch._runtime.execute.earning import Choice, Course, Padding
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.outlines import outline
from clorch._runtime.ir.program import Program, parts
from clorch._runtime.padding.families import Family, member

# How many kernels were padded, and how many needed fixed sizes, by op.
padded: collections.Counter[str] = collections.Counter()
exact: collections.Counter[str] = collections.Counter()


def _choice(program: Program) -> Choice:
    """All its sizes vary if the kernel allows that, and otherwise the first one that may."""
    kernel, present = program.steps[0][0], member(program)
    sizes = list(dict.fromkeys(outline(kernel).sizes))
    for varying in [sizes, *([size] for size in sizes)] if sizes else ():
        family = Family(present._replace(sizes=[size + (size in varying) for size in present.sizes]))
        family.note(present)
        true = family.true_sizes(present)
        if (made := family.padded(program, tuple(size + 3 for size in true))) is not None:
            padded[kernel.op] += 1
            return Padding(made, true)
    exact[kernel.op] += bool(sizes)
    return True


@contextlib.contextmanager
def everywhere() -> Iterator[None]:
    usual = policy.course_of

    def course_of(program: Program, *others: Any) -> Course:
        if program.steps[0][0].device is CPU:
            return usual(program, *others)
        steps = parts(program, range(len(program.steps) + 1))
        return Course([_choice(step.program) for step in steps], steps)

    with mock.patch.object(policy, "course_of", course_of), clorch.executor("hot"):
        yield
