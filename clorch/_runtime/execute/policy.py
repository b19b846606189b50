"""Which executor runs a program. The choice depends on the programs seen so far, never on a clock or the disk."""

from __future__ import annotations

import dataclasses
import enum
import os
from collections.abc import Sequence

from clorch._runtime.execute import prices
from clorch._runtime.execute.earning import COLD, HOT, Course, History, all_hot, count_return, earned_course, history_of
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.memory import exhaustion
from clorch._runtime.system import tuning

EXECUTORS = ("auto", "cold", "hot", "repeats")

# An accelerator's program is small if NumPy runs it in this share of the time that compiling it would take.
_SMALL_SHARE_OF_PRICE = 0.025
# From these sizes on, an accelerator takes longer over a kernel than Python does, and over the lot than a launch does.
_HEAVY_KERNEL_ELEMENTS, _HEAVY_PROGRAM_ELEMENTS = 4_000_000, 200_000_000

# A kernel beyond both, such as an optimizer's, is many passes over memory for NumPy and one for XLA.
_FEW_OPERANDS, _FEW_ELEMENTS = 4, 1 << 16

# The microseconds that a replay takes to record a step, and the share of a captured function's time that is worth its compilation.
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
    if executor == "hot":
        return all_hot(program)
    # Kernel by kernel, results do not depend on where segments were cut. Which thread runs an orphan is a matter of
    # timing, so it must not enter that one's counts.
    if deterministic or cut is Cut.ORPHANED:
        return COLD
    if cut is Cut.CAPTURED:
        return HOT
    if (allowance is not None or _compiles_what_repeats(program)) and _is_hot_at_once(program, cut, allowance):
        return all_hot(program)
    return earned_course(program)


def is_compiled_when_captured(program: Program) -> bool:
    """Otherwise a replay records its kernels one by one, and they take their chances as any others do."""
    if executor == "cold" or (deterministic and chooses()) or not tuning.backend_is_usable():
        return False
    if executor != "auto" or devices.is_accelerator_in_use():
        return True
    estimate = prices.of_program(program)
    return estimate.saving + len(program.steps) * _REPLAYING > _WORTHWHILE_SHARE * estimate.time


def _is_hot_at_once(program: Program, cut: Cut, allowance: Allowance | None) -> bool:
    history = history_of(program)
    if history.hot_from is not None:
        return history.is_hot()
    is_faster = history.estimate.saving > 0 or _compiles_what_repeats(program)
    if allowance is not None and allowance.programs > 0 and is_faster:
        allowance.programs -= 1
    elif not (_compiles_what_repeats(program) and _has_repeated(program, history, cut)):
        return False
    history.hot_from = 0
    return True


def _compiles_what_repeats(program: Program) -> bool:
    """Cold, an accelerator's work is on the host or is compiled kernel by kernel, so there is little to wait for."""
    return executor == "repeats" or _is_on_accelerator(program)


def _has_repeated(program: Program, history: History, cut: Cut) -> bool:
    is_training = cut in (Cut.STEP, Cut.OVERLAP)
    if history.estimate.prospect < _LEAST_REPEATED_PROSPECT and not is_training:
        return False
    count_return(history)
    is_steady = cut is not Cut.BOUND and history.regular_returns >= (2 if history.period == 1 else 3)
    compiles_when_cold = _is_on_accelerator(program) and not _is_small(program)
    return is_steady or (compiles_when_cold and (history.sightings > 1 or is_training))


def borrows_the_host(program: Program) -> bool:
    """Whether an accelerator's program that is not hot runs on NumPy, so that a new shape costs no compilation."""
    is_free_to_choose = chooses() and not (deterministic or lockstep)
    return _is_on_accelerator(program) and is_free_to_choose and _is_small(program)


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


def _is_small(program: Program) -> bool:
    estimate = prices.of_program(program)
    return estimate.time < _SMALL_SHARE_OF_PRICE * estimate.price
