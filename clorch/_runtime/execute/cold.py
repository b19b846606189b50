"""The cold executor: one kernel at a time, on NumPy where it can be."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import hot, policy
from clorch._runtime.host import blas
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.bounds import Span
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Function, Kernel
from clorch._runtime.ir.limit import Limit
from clorch._runtime.ir.program import Program, evaluate, single
from clorch._runtime.memory import exhaustion
from clorch._runtime.observe import timeline
from clorch._runtime.system import malloc
from clorch._runtime.system.ownership import may_be_overwritten, reference_counts

# Below this, BLAS starts no threads and glibc maps no block.
_LARGE_ELEMENTS = 1 << 13
_FEW_INDICES = 128

_asarray, _ndarray, _INT64 = np.asarray, np.ndarray, np.dtype(np.int64)


def run(program: Program, inputs: Sequence[Any], scalars: Sequence[Any], on_host: bool = False) -> list[Any]:
    """With `on_host`, an accelerator's kernels run on NumPy too."""
    inputs = [each if type(each) is np.ndarray else _once_filled(each) for each in inputs]
    start = time.perf_counter()
    large = [step[0] for step in program.steps if step[0].elements > _LARGE_ELEMENTS]
    results: list[Any] = _run(large, evaluate, program, inputs, scalars, functools.partial(_apply, on_host=on_host))
    timeline.report("run op by op", program, start)
    return results


def _once_filled(array: Any) -> Any:
    try:
        return exhaustion.filled(array)
    except exhaustion.SUSPECTS as error:
        raise exhaustion.arrived_late(error) from None


def run_kernel(kernel: Kernel, operands: list[Any]) -> Sequence[Any]:
    results: Sequence[Any]
    if kernel.elements > _LARGE_ELEMENTS:
        results = _run([kernel], _apply, kernel, operands)
    else:
        results = with_numpy(_apply, kernel, operands)
    return results


def _run(large: Sequence[Kernel], function: Callable[..., Any], *arguments: Any) -> Any:
    if not large:
        return with_numpy(function, *arguments)
    with malloc.reusing(sum(spec.nbytes for kernel in large for spec in kernel.outputs)), blas.limited_to(1):
        return with_numpy(function, *arguments)


def run_check(check: Callable[..., None], operands: list[Any]) -> None:
    if not (type(check) is Limit and check.dtype is None and _are_few_within(operands[0], check.spans[0])):
        with_numpy(check, *map(np.asarray, operands))


def _are_few_within(indices: Any, span: Span) -> bool:
    """For a few indices, a loop has the answer before NumPy has begun."""
    if type(indices) is not _ndarray or indices.size > _FEW_INDICES or indices.dtype is not _INT64:
        return False
    low, high = span
    for index in indices.ravel().tolist():  # noqa: SIM110 - a generator would cost more than the loop
        if not low <= index <= high:
            return False
    return True


def _apply(kernel: Kernel, operands: list[Any], on_host: bool = False) -> Sequence[Any]:
    is_for_numpy = (kernel.device is CPU or on_host) and not (policy.lockstep and policy.is_compiled_alone(kernel))
    function = numpy_form(kernel) if is_for_numpy else None
    if function and kernel.in_place_form and not reference_counts(operands)[0] and may_be_overwritten(operands[0]):
        function = kernel.in_place_form
    if function is None:
        return hot.run(single(kernel), [_for_xla(*pair) for pair in zip(operands, kernel.inputs, strict=True)], ())
    return _as_arrays(function(*_as_arrays(operands, kernel.input_dtypes)), kernel.output_dtypes)


def _as_arrays(items: Sequence[Any], dtypes: list[Any]) -> list[Any]:
    arrays: list[Any] = []
    for item in items:
        arrays.append(_asarray(item, dtypes[len(arrays)]))
    return arrays


def numpy_form(kernel: Kernel) -> Function | None:
    """The kernel as a function of NumPy arrays, or None if only XLA can run it."""
    if kernel.portable:
        return kernel.function
    if "numpy" not in kernel.derived:
        from clorch._runtime.host import interpreter  # Many programs never need its rules.

        kernel.derived["numpy"] = interpreter.translate(kernel.jaxpr)
    form: Function | None = kernel.derived["numpy"]
    return form


def _for_xla(operand: Any, spec: Any) -> Any:
    return operand if hasattr(operand, "shape") else np.asarray(operand, spec.dtype._numpy)
