"""Which executor runs a program. The choice depends on the programs seen so far, never on a clock or the disk."""

from __future__ import annotations

import dataclasses
import enum
import os
from collections.abc import Sequence

from clorch._runtime.execute import accelerating, prices
from clorch._runtime.execute.earning import COLD, HOT, Course, History, all_hot, count_return, earned_course, history_of
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.memory import exhaustion
from clorch._runtime.system import backends, tuning

EXECUTORS = ("auto", "cold", "hot", "repeats")

# From these sizes on, an accelerator takes longer over a kernel than Python does, and over the lot than a launch does.
_HEAVY_KERNEL_ELEMENTS, _HEAVY_PROGRAM_ELEMENTS = 4_000_000, 200_000_000

# A kernel beyond both, such as an optimizer's, is many passes over memory for NumPy and one for XLA.
_FEW_OPERANDS, _FEW_ELEMENTS = 4, 1 << 16

# The microseconds that a replay takes to record a step, and the share of its time that is worth a compilation.
_REPLAYING, _WORTHWHILE_SHARE = 2, 0.25
# With less, a program is not worth a launch however often it repeats.
_LEAST_REPEATED_PROSPECT = 60
# In microseconds.
_LONGEST_UNINTERRUPTED = 3_000_000


class Cut(enum.Enum):
    """Why a segment ends."""

    READ = enum.auto()
    STEP = enum.auto()
    BOUND = enum.auto()
    CAPTURED = enum.auto()
    OVERLAP = enum.auto()
    ORPHANED = enum.auto()


@dataclasses.dataclass
class Allowance:
    """How many more programs may be compiled at first sight. The limit protects code whose shapes never repeat."""

    programs: int


def checked_executor(name: str) -> str:
    if name not in EXECUTORS:
        raise ValueError(f"The executor must be one of {', '.join(EXECUTORS)}, not {name!r}")
    return name


executor = checked_executor(os.environ.get("CLORCH_EXECUTOR") or "auto")
deterministic = False
# While this holds anything, replicas in several processes are being updated, and must all round alike.
# Each holder says whether the update is the same as the last one, on which all ranks agree.
lockstep: dict[object, bool] = {}


def chooses() -> bool:
    return executor in ("auto", "repeats")


def course_of(program: Program, cut: Cut, allowance: Allowance | None = None) -> Course:
    """Count one more sighting of `program`, and say how to run it."""
    if lockstep or executor == "cold" or not tuning.backend_is_usable():
        return COLD
    course = _wanted_course(program, cut, allowance)
    return course if course is COLD or _is_on_accelerator(program) or backends.has_host() else COLD


def _wanted_course(program: Program, cut: Cut, allowance: Allowance | None) -> Course:
    if executor == "hot":
        return all_hot(program)
    # Kernel by kernel, results do not depend on where segments were cut. Which thread runs an orphan is a matter of
    # timing, so it must not enter that one's counts.
    if deterministic or cut is Cut.ORPHANED:
        return COLD
    if cut is Cut.CAPTURED:
        return HOT
    is_hot = (allowance is not None or executor == "repeats") and _is_hot_at_once(program, cut, allowance)
    if _is_on_accelerator(program):
        return accelerating.course_of(program, is_training=cut in (Cut.STEP, Cut.OVERLAP))
    if is_hot:
        return all_hot(program)
    return earned_course(program)


def is_compiled_when_captured(program: Program) -> bool:
    """Otherwise a replay records its kernels one by one, and they take their chances as any others do."""
    if executor == "cold" or (deterministic and chooses()) or not tuning.backend_is_usable():
        return False
    if executor != "auto" or any(step[0].device is not CPU for step in program.steps):
        return True
    estimate = prices.of_program(program)
    return estimate.saving + len(program.steps) * _REPLAYING > _WORTHWHILE_SHARE * estimate.time


def _is_hot_at_once(program: Program, cut: Cut, allowance: Allowance | None) -> bool:
    history = history_of(program)
    if history.hot_from is not None:
        return history.is_hot()
    is_faster = history.estimate.saving > 0 or executor == "repeats" or _is_on_accelerator(program)
    if allowance is not None and allowance.programs > 0 and is_faster:
        allowance.programs -= 1
    elif not (executor == "repeats" and _has_repeated(history, cut)):
        return False
    history.hot_from = 0
    return True


def _has_repeated(history: History, cut: Cut) -> bool:
    if history.estimate.prospect < _LEAST_REPEATED_PROSPECT and cut is not Cut.STEP:
        return False
    count_return(history)
    return cut is not Cut.BOUND and history.regular_returns >= (2 if history.period == 1 else 3)


def borrows_the_host(program: Program) -> bool:
    """Whether an accelerator's program that is not hot runs on NumPy, so that a new shape costs no compilation."""
    is_free_to_choose = chooses() and not (deterministic or lockstep)
    return _is_on_accelerator(program) and is_free_to_choose and accelerating.is_small(program)


def is_compiled_alone(kernel: Kernel) -> bool:
    """Whether a kernel of an update in lockstep is a program of its own. No cut or count of one rank's decides this."""
    if not lockstep or deterministic or not all(lockstep.values()):
        return False
    is_wide = len(kernel.inputs) > _FEW_OPERANDS and kernel.elements > _FEW_ELEMENTS
    return is_wide and kernel.loop() is None and tuning.backend_is_usable()


def may_run_uninterrupted(steps: Sequence[Step]) -> bool:
    """Whether Ctrl-C can wait for these, and they are sure to fit in memory. An accelerator's are only launched."""
    if steps[0][0].device is not CPU:
        return True
    nbytes = sum([spec.nbytes for step in steps for spec in step[0].outputs])
    return prices.time_of(steps) <= _LONGEST_UNINTERRUPTED and exhaustion.host_has_room(nbytes)


def is_worth_overlapping(steps: Sequence[Step]) -> bool:
    """Whether to launch a forward pass on its own, so that the accelerator works while Python records."""
    if not steps or steps[0][0].device is CPU:
        return False
    elements: int = sum([step[0].elements for step in steps])
    return elements >= max(_HEAVY_PROGRAM_ELEMENTS, len(steps) * _HEAVY_KERNEL_ELEMENTS)


def _is_on_accelerator(program: Program) -> bool:
    return program.steps[0][0].device is not CPU
