"""Works out the bounds of a pending value from the kernels that lead to it. Recording pays nothing for this."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from clorch._runtime.ir import bounds, dtypes
from clorch._runtime.ir.bounds import Bounds
from clorch._runtime.ir.devices import CPU
from clorch._runtime.memory.value import Value
from clorch._runtime.record import batching, capture
from clorch._runtime.record.segment import Segment


def bounds_of(value: Value) -> Bounds:
    if capture.purity() is not None:  # What holds at these sizes may not at the others that its graph serves.
        return bounds.UNKNOWN
    value = batching.whole_of(value)
    pending = value.source
    # Another thread's segment may grow while it is searched.
    if isinstance(pending, Segment) and pending.thread == threading.get_ident():
        with pending.lock:
            if _needs_steps(value, pending):
                _derive(value, pending)
    return _known(value)


def _needs_steps(operand: Any, pending: Segment) -> bool:
    is_result = type(operand) is Value and operand.source is pending and (operand.slot or 0) >= 0
    return is_result and operand.spec.dtype._category <= dtypes.INTEGRAL and operand.bounds is None


def _known(operand: Any) -> Bounds:
    if type(operand) is not Value:
        return bounds.of_number(operand)
    spec, data = operand.spec, operand.data
    # Data comes first: a storage may have changed an array that only it could reach.
    if (
        spec.dtype._category == dtypes.INTEGRAL
        and data is not None
        and (spec.device is CPU or type(data) is np.ndarray)
    ):
        return bounds.of_array(operand.numpy())
    return bounds.of_dtype(spec.dtype) if operand.bounds is None else operand.bounds


def _derive(value: Value, pending: Segment) -> None:
    needed, chain = {value}, []
    for kernel, operands, results in pending.calls_backwards():
        if needed.isdisjoint(results):
            continue
        needed.difference_update(results)
        function, reads = kernel.bounds or (None, ())
        read = [operands[index] for index in reads]
        needed.update(operand for operand in read if _needs_steps(operand, pending))
        chain.append((function, read, results))
        if not needed:
            break
    for function, read, results in reversed(chain):
        found = iter(function(*map(_known, read)) if function else ())
        for result in results:
            result.bounds = next(found, bounds.UNKNOWN).as_dtype(result.spec.dtype)
