"""Checks that do not hold up the program: those of an accelerator, and those inside `clorch.jit`.

Like a CUDA assertion, a failure raises at the next read and undoes nothing. Whatever the program wrote is lost, and so
is what was computed from that.
"""

from __future__ import annotations

import collections
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._runtime.execute import cold
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.value import Absent, Value, before_reading


class LateCheck(NamedTuple):
    check: Callable[..., None]
    operands: Sequence[Any]
    line: str


class _Run(NamedTuple):
    checks: Sequence[LateCheck]
    suspects: weakref.WeakSet[Value]


unsettled: collections.deque[_Run] = collections.deque()
# Called with the values that a failure has just made unusable, and their source.
after_failure: list[Callable[[set[Value], Absent], None]] = []
_lock = threading.RLock()


def follow(checks: Sequence[LateCheck], inputs: Iterable[Value], results: Sequence[Value]) -> None:
    """Note a launch that has checks of its own, or that may have read the results of one that has."""
    with _lock:
        for run in unsettled:
            if not run.suspects.isdisjoint(inputs):
                run.suspects.update(results)
        if checks:
            unsettled.append(_Run(checks, weakref.WeakSet(results)))
            before_reading[:] = [settle]


def settle(leaving: int = 0) -> None:
    """Wait for the checks of all but the latest `leaving` launches, and raise the first failure."""
    with _lock:
        while len(unsettled) > leaving:
            run = unsettled[0]
            failure = next(filter(None, map(_failure, run.checks)), None)
            unsettled.popleft()
            if not unsettled:
                before_reading.clear()
            if failure is not None:
                _lose(set(run.suspects), failure)
                raise failure


def _failure(late: LateCheck) -> Exception | None:
    arrays = [each.data if type(each) is Value else each for each in late.operands]
    if any(array is None or exhaustion.is_unusable(array) for array in arrays):  # An earlier error has said so.
        return None
    try:
        cold.run_check(late.check, [*map(np.asarray, arrays)])
    except Exception as error:
        return type(error)(f"{error}\nThe call that caused this error was made earlier, at\n{late.line}")
    return None


def _lose(values: set[Value], failure: Exception) -> None:
    lost = Absent(RuntimeError, f"This tensor has no value, because the program that wrote it failed: {failure}")
    for value in values:
        value.source, value.data = lost, None
    for listener in after_failure:
        listener(values, lost)


def _leave_to_parent() -> None:
    global _lock
    _lock = threading.RLock()
    unsettled.clear()
    before_reading.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
