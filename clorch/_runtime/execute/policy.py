"""Which executor runs a program. The choice depends on the programs seen so far, never on a clock or the disk."""

from __future__ import annotations

import dataclasses
import enum
import os
import threading
from collections import Counter, OrderedDict
from collections.abc import Sequence

from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.system import tuning

EXECUTORS = ("auto", "cold", "hot")

# A rough cost model, in microseconds.
_COLD_STEP = 6
_ELEMENTS_PER_MICROSECOND = 1000
_LAUNCH = 60
_COMPILE_PROGRAM = 50_000
_COMPILE_STEP = 5_000
_SMALL_SHARE_OF_PRICE = 0.1

# From these sizes on, an accelerator takes longer over a kernel than Python does, and over the lot than a launch does.
_HEAVY_KERNEL_ELEMENTS, _HEAVY_PROGRAM_ELEMENTS = 4_000_000, 200_000_000

# A kernel beyond both, such as an optimizer's, is many passes over memory for NumPy and one for XLA.
_FEW_OPERANDS, _FEW_ELEMENTS = 4, 1 << 16

# A program is an unrolled loop if inputs that are each read this often feed this share of its steps.
_UNROLLED_READS, _UNROLLED_SHARE = 32, 1 / 6
# XLA copies a recurrence's elementwise chain into every turn, so its price grows with the turns.
_TURNS_FOR_EACH_PRICE = 4

_LONGEST_PERIOD = 8
_MOST_HISTORIES = 4096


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


@dataclasses.dataclass(slots=True)
class _History:
    saving: float
    price: float
    compiles_when_cold: bool
    is_unrolled: bool
    sightings: int = 0
    last_seen: int = 0
    period: int = 0
    regular_returns: int = 0
    hot: bool = False


def checked_executor(name: str) -> str:
    if name not in EXECUTORS:
        raise ValueError(f"The executor must be one of {', '.join(EXECUTORS)}, not {name!r}")
    return name


executor = checked_executor(os.environ.get("CLORCH_EXECUTOR") or "auto")
deterministic = False
# While this holds anything, replicas in several processes are being updated, and must all round alike.
# Each holder says whether the update is the same as the last one, on which all ranks agree.
lockstep: dict[object, bool] = {}


class _Seen(threading.local):
    """Each thread counts for itself, so that what it compiles does not depend on how threads interleave."""

    def __init__(self) -> None:
        self.histories: OrderedDict[int, _History] = OrderedDict()
        self.clock = 0


_seen = _Seen()


def is_hot(program: Program, cut: Cut, allowance: Allowance | None = None) -> bool:
    """Count one more sighting of `program`, and say whether to run it compiled."""
    if lockstep or not tuning.backend_is_usable():
        return False
    if executor != "auto":
        return executor == "hot"
    if deterministic:  # Kernel by kernel, results do not depend on where segments were cut.
        return False
    if cut is Cut.ORPHANED:  # Which thread runs it is a matter of timing, so it must not enter that one's counts.
        return False
    return cut is Cut.CAPTURED or _has_earned_compilation(program, cut, allowance)


def _has_earned_compilation(program: Program, cut: Cut, allowance: Allowance | None) -> bool:
    history = _history_of(program)
    if allowance is not None and allowance.programs > 0 and not history.hot:
        allowance.programs -= 1
        history.hot = True
    is_training = cut in (Cut.STEP, Cut.OVERLAP)
    if history.saving <= 0 and not is_training and not history.hot:
        return False
    _count(history)
    # A loop shows itself by returning at a fixed period. A bound cuts it unrolled, which is dear to compile.
    steady = cut is not Cut.BOUND and history.regular_returns >= (2 if history.period == 1 else 3)
    paid_for = (history.sightings - 1) * history.saving >= history.price
    # For a large program on an accelerator the cold executor compiles too, once for each kernel.
    is_cheaper = history.compiles_when_cold and (history.sightings > 1 or is_training)
    history.hot = history.hot or paid_for or ((steady or is_cheaper) and not history.is_unrolled)
    return history.hot


def borrows_the_host(program: Program) -> bool:
    """Whether an accelerator's program that is not hot runs on NumPy, so that a new shape costs no compilation."""
    is_free_to_choose = executor == "auto" and not (deterministic or lockstep)
    return _is_on_accelerator(program) and is_free_to_choose and _is_small(program)


def is_compiled_alone(kernel: Kernel) -> bool:
    """Whether a kernel of an update in lockstep is a program of its own. No cut or count of one rank's decides this."""
    if not lockstep or deterministic or not all(lockstep.values()):
        return False
    return len(kernel.inputs) > _FEW_OPERANDS and kernel.elements > _FEW_ELEMENTS and tuning.backend_is_usable()


def is_worth_overlapping(steps: Sequence[Step]) -> bool:
    """Whether to launch a forward pass on its own, so that the accelerator works while Python records."""
    if not steps or steps[0][0].device is CPU:
        return False
    elements: int = sum([step[0].elements for step in steps])
    return elements >= max(_HEAVY_PROGRAM_ELEMENTS, len(steps) * _HEAVY_KERNEL_ELEMENTS)


def _is_on_accelerator(program: Program) -> bool:
    return program.steps[0][0].device is not CPU


def _is_small(program: Program) -> bool:
    work: float = sum(step[0].elements for step in program.steps) / _ELEMENTS_PER_MICROSECOND
    return work < _SMALL_SHARE_OF_PRICE * _price(program)


def _price(program: Program) -> float:
    return _COMPILE_PROGRAM + len(program.steps) * _COMPILE_STEP


def _unrolled_turns(program: Program) -> int:
    """About how many turns of a Python loop over shared weights the program holds, or 0 if it is no long one."""
    if len(program.steps) < _UNROLLED_READS:
        return 0
    reads = Counter(source for step in program.steps for source in step[1:] if source is not None and source < 0)
    shared = {source for source, count in reads.items() if count >= _UNROLLED_READS}
    fed = sum(not shared.isdisjoint(step[1:]) for step in program.steps) if shared else 0
    return max(reads.values()) if fed >= _UNROLLED_SHARE * len(program.steps) else 0


def _estimate(program: Program) -> _History:
    steps, turns = program.steps, _unrolled_turns(program)
    fused = sum(step[0].fusible_elements for step in steps) if len(steps) > 1 else 0
    return _History(
        saving=len(steps) * _COLD_STEP + fused / _ELEMENTS_PER_MICROSECOND - _LAUNCH,
        price=_price(program) * max(1, turns / _TURNS_FOR_EACH_PRICE),
        compiles_when_cold=_is_on_accelerator(program) and not _is_small(program),
        is_unrolled=turns > 0,
    )


def _history_of(program: Program) -> _History:
    key, histories = hash(program), _seen.histories
    history = histories.get(key)
    if history is None:
        history = histories[key] = _estimate(program)
        if len(histories) > _MOST_HISTORIES:
            histories.popitem(last=False)
    histories.move_to_end(key)
    return history


def _count(history: _History) -> None:
    _seen.clock += 1
    period = _seen.clock - history.last_seen
    if history.sightings == 0 or period > _LONGEST_PERIOD:
        history.regular_returns = 0
    else:
        history.regular_returns = history.regular_returns + 1 if period == history.period else 1
    history.sightings += 1
    history.last_seen, history.period = _seen.clock, period


def forget() -> None:
    global _seen
    _seen = _Seen()
