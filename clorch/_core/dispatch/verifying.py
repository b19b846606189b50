"""When an op's data is checked: at the call, later, or never because it is known to be good."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.plan import Plan
from clorch._core.tensor.making import if_tensor, on_host
from clorch._runtime.execute.cold import run_check
from clorch._runtime.ir.devices import CPU, META
from clorch._runtime.ir.limit import Limit
from clorch._runtime.memory.value import Value
from clorch._runtime.observe.callsite import user_line
from clorch._runtime.record import batching, capture, proving
from clorch._runtime.record.late_checks import LateCheck


def verify(plan: Plan, operands: Sequence[Any], values: Sequence[Any]) -> list[LateCheck]:
    """Raise on bad data, computing it if need be. Returns the checks that are to follow the kernel instead."""
    late = []
    for check, reads in () if plan.kernel.device is META else plan.checks:
        if (arrays := _on_host(operands, reads)) is not None:
            run_check(check, arrays)
            continue
        read = [values[index] for index in reads]
        is_limit = type(check) is Limit
        if type(check) is Limit and (not read[0].spec.size or check.is_met_by(proving.bounds_of(read[0]))):
            continue
        whole_check, read = batching.whole_check(check, read)
        check = check if is_limit else whole_check
        if capture.current() is not None or (is_limit and read[0].spec.device is not CPU):
            late.append(LateCheck(check, read, user_line()))
        else:
            run_check(check, [each.numpy() if type(each) is Value else each for each in read])
    return late


def _on_host(operands: Sequence[Any], reads: Sequence[int]) -> list[Any] | None:
    for index in reads:
        tensor = if_tensor(operands[index])
        if tensor is not None and not tensor._storage.is_on_host():
            return None
    return [operands[index] if if_tensor(operands[index]) is None else on_host(operands[index]) for index in reads]
