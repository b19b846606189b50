"""The cold executor: one kernel at a time, in a compiled loop or on NumPy where it can be."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import hot, policy
from clorch._runtime.host import blas
from clorch._runtime.host.forms import numpy_form
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.bounds import Span
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.limit import Limit
from clorch._runtime.ir.program import Evaluation, Program, single
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.padded import Padded
from clorch._runtime.memory.value import Absent, Value
from clorch._runtime.observe import timeline
from clorch._runtime.system import interrupts, malloc
from clorch._runtime.system.ownership import may_be_overwritten, reference_counts

# Below this, BLAS starts no threads, glibc maps no block, and a copy costs less than finding that it is not needed.
_LARGE_ELEMENTS = 1 << 13
_FEW_INDICES = 128

_asarray, _ndarray = np.asarray, np.ndarray
_AS_IT_IS = contextlib.nullcontext()
_NO_IDS: frozenset[int] = frozenset()
_OVERWRITTEN = Absent(RuntimeError, "This tensor has no value, because updating it in place failed")


class _Run:
    """With `on_host`, an accelerator's kernels run on NumPy too."""

    def __init__(self, program: Program, inputs: list[Value], scalars: Sequence[Any], on_host: bool) -> None:
        self.evaluation = Evaluation(program, [_array_of(value) for value in inputs], scalars)
        self.inputs, self.on_host, self.donated = inputs, on_host, set(program.donated)

    def first_overwrite(self) -> int:
        """The first step that could write over a donated input, or the number of steps."""
        steps = self.evaluation.steps
        first = len(steps)
        for place in self.donated:
            index = self.evaluation.readers[~place]
            if 0 <= index < first and _may_overwrite(steps[index][0]):
                first = index
        return first

    def advance_to(self, stop: int, takes_inputs: bool) -> None:
        evaluation = self.evaluation
        while evaluation.index < stop:
            step, operands = evaluation.steps[evaluation.index], evaluation.operands()
            if operands is None:
                evaluation.advance(None)
                continue
            spare = self._spare(step, operands, takes_inputs) if _may_overwrite(step[0]) else _NO_IDS
            evaluation.advance(_apply(step[0], operands, self.on_host, spare))

    def _spare(self, step: tuple[Any, ...], operands: list[Any], takes_inputs: bool) -> set[int]:
        """The ids of the operands that nothing else can reach. A donated input's value gives up its array."""
        kernel, counts, spare = step[0], reference_counts(operands), set()
        for place in range(len(operands) if kernel.in_place_form is None else 1):
            source = step[place + 1]
            is_donated = takes_inputs and source is not None and ~source in self.donated
            if counts[place] == is_donated and may_be_overwritten(operands[place]):
                spare.add(id(operands[place]))
                if is_donated:
                    self.inputs[~source].source, self.inputs[~source].data = _OVERWRITTEN, None
        return spare

    def finish(self, delivered: list[Any], takes_inputs: bool) -> None:
        self.advance_to(len(self.evaluation.steps), takes_inputs)
        delivered.append(self.evaluation.results())

    def deliver(self, delivered: list[Any], may_donate: bool) -> None:
        """Once an input is overwritten the run cannot be repeated, so the rest must be short, and must fit."""
        steps = self.evaluation.steps
        first = self.first_overwrite() if may_donate else len(steps)
        self.advance_to(first, False)
        if first < len(steps) and policy.may_run_uninterrupted(steps[first:]):
            interrupts.run_whole(functools.partial(self.finish, delivered, True))
        else:
            self.finish(delivered, False)


def _may_overwrite(kernel: Kernel) -> bool:
    if kernel.elements <= _LARGE_ELEMENTS:
        return False
    loop = kernel.loop()
    return kernel.in_place_form is not None if loop is None else loop.overwrites


def _array_of(value: Value) -> Any:
    return (
        value.data
        if type(value.data) is _ndarray
        else _once_filled(value.data if value.source is None else value.array())
    )


def run(
    program: Program,
    inputs: list[Value],
    scalars: Sequence[Any],
    delivered: list[Any],
    *,
    on_host: bool = False,
    may_donate: bool = True,
) -> None:
    """Append the list of its results to `delivered`, where a Ctrl-C cannot lose them."""
    start = time.perf_counter()
    _run(_large_kernels(program.steps), _Run(program, inputs, scalars, on_host).deliver, delivered, may_donate)
    timeline.report("run op by op", program, start)


def _large_kernels(steps: tuple[Any, ...]) -> list[Kernel]:
    large = []
    for step in steps:
        kernel = step[0]
        if kernel.elements > _LARGE_ELEMENTS:
            large.append(kernel)
    return large


def _once_filled(array: Any) -> Any:
    try:
        return exhaustion.filled(array)
    except exhaustion.SUSPECTS as error:
        raise exhaustion.arrived_late(error) from None


def run_kernel(kernel: Kernel, operands: list[Any]) -> Sequence[Any]:
    results: Sequence[Any]
    if kernel.elements > _LARGE_ELEMENTS:
        results = _run([kernel], _apply, kernel, operands[:])
    else:
        results = with_numpy(_apply, kernel, operands[:])
    return results


def _run(large: list[Kernel], function: Callable[..., Any], *arguments: Any) -> Any:
    if not large:
        return with_numpy(function, *arguments)
    nbytes, may_use_blas = 0, False
    for kernel in large:
        for spec in kernel.outputs:
            nbytes += spec.nbytes
        may_use_blas = may_use_blas or (kernel.loop() is None and _may_use_blas(kernel))
    with malloc.reusing(nbytes), blas.limited_to(1) if may_use_blas else _AS_IT_IS:
        return with_numpy(function, *arguments)


def _may_use_blas(kernel: Kernel) -> bool:
    return not kernel.portable or (kernel.advisor is not None and not kernel.advisor.is_pointwise)


def run_check(check: Callable[..., None], operands: list[Any]) -> None:
    if not (type(check) is Limit and check.dtype is None and _are_few_within(operands[0], check.spans[0])):
        with_numpy(check, *map(np.asarray, operands))


def _are_few_within(indices: Any, span: Span) -> bool:
    """For a few indices, a loop has the answer before NumPy has begun."""
    if type(indices) is not _ndarray or indices.size > _FEW_INDICES or indices.dtype.kind not in "ib":
        return False
    low, high = span
    for index in indices.ravel().tolist():  # noqa: SIM110 - a generator would cost more than the loop
        if not low <= index <= high:
            return False
    return True


def _apply(kernel: Kernel, operands: list[Any], on_host: bool = False, spare: Any = _NO_IDS) -> Sequence[Any]:
    loop = kernel.loop()
    if loop is not None:
        for place in range(len(operands)):
            if type(operands[place]) is not _ndarray and not isinstance(operands[place], (float, int)):
                operands[place] = _asarray(operands[place])
        if loop.overwrites:
            operands.append(spare)
        return _as_arrays(loop.run(operands), kernel.output_dtypes)
    is_for_numpy = (kernel.device is CPU or on_host) and not (policy.lockstep and policy.is_compiled_alone(kernel))
    function = numpy_form(kernel) if is_for_numpy else None
    if function is None:
        return hot.run(single(kernel), [_for_xla(*pair) for pair in zip(operands, kernel.inputs, strict=True)], ())
    if spare and kernel.in_place_form is not None:
        function = kernel.in_place_form
    return _as_arrays(function(*_as_arrays(operands, kernel.input_dtypes)), kernel.output_dtypes)


def _as_arrays(items: Sequence[Any], dtypes: list[Any]) -> list[Any]:
    arrays: list[Any] = []
    for item in items:
        dtype = dtypes[len(arrays)]
        arrays.append(item if type(item) is _ndarray and item.dtype is dtype else _asarray(item, dtype))
    return arrays


def _for_xla(operand: Any, spec: Any) -> Any:
    if type(operand) is Padded:
        return operand.exact()
    return operand if hasattr(operand, "shape") else np.asarray(operand, spec.dtype._numpy)
