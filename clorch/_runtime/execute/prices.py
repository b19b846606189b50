"""What a kernel is likely to cost, in microseconds on two cores, from its multiplications and the elements it moves.

The figures are rough and fixed. Measuring them while a program runs would make its results depend on a clock.
"""

from __future__ import annotations

from collections.abc import Sequence

from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step

# For calling a kernel that has a loop, one that is written for NumPy, and one whose jaxpr is interpreted.
_CALL_LOOP, _CALL_NUMPY, _CALL_INTERPRETER = 2, 5, 25
_CALL_FOR_OPERAND = 0.5
LAUNCH, _LAUNCH_FOR_OPERAND = 150, 2
# For each microsecond. NumPy takes several passes over many kernels' arrays, on one thread.
_NUMPY_ELEMENTS, _LOOP_ELEMENTS, _MULTIPLICATIONS = 2000, 6000, 75_000
# What XLA saves of NumPy's time and of a pointwise loop's by fusing, and what it adds to any other loop's.
_NUMPY_SHARE, _FUSED_SHARE, _SLOWER_SHARE = 0.5, 0.5, 0.3
_COMPILE_PROGRAM, _COMPILE_KERNEL, _COMPILE_OPERAND, _COMPILE_INTERPRETED = 100_000, 3_000, 1_500, 15_000


class Estimate:
    """The time that work takes cold, how much of that compiling would save, and what compiling would cost."""

    def __init__(self, time: float, saving: float, price: float) -> None:
        self.time, self.saving, self.price = time, saving, price
        # The saving of only those kernels that have one.
        self.prospect = max(saving, 0)


def of_kernel(kernel: Kernel) -> Estimate:
    if kernel.estimate is None:
        kernel.estimate = _estimated(kernel)
    estimate: Estimate = kernel.estimate
    return estimate


def _estimated(kernel: Kernel) -> Estimate:
    operands, loop = len(kernel.inputs) + len(kernel.outputs), kernel.loop()
    price = _COMPILE_KERNEL + operands * _COMPILE_OPERAND + (0 if kernel.portable else _COMPILE_INTERPRETED)
    products = 0 if kernel.advisor is None else kernel.advisor.multiplications(kernel) / _MULTIPLICATIONS
    call: float = _CALL_LOOP if loop is not None else _CALL_NUMPY if kernel.portable else _CALL_INTERPRETER
    call += operands * _CALL_FOR_OPERAND
    if loop is None:
        saved = _NUMPY_SHARE * kernel.fusible_elements / _NUMPY_ELEMENTS + (0 if kernel.device is CPU else products)
        return Estimate(call + kernel.elements / _NUMPY_ELEMENTS + products, call + saved, price)
    work = kernel.elements / _LOOP_ELEMENTS + products
    share = (
        _FUSED_SHARE if kernel.advisor and kernel.advisor.is_pointwise else 0 if loop.in_programs else -_SLOWER_SHARE
    )
    return Estimate(call + work, call + share * work, price)


def time_of(steps: Sequence[Step]) -> float:
    time = 0.0
    for step in steps:
        time += of_kernel(step[0]).time
    return time


def of_program(program: Program) -> Estimate:
    launch = LAUNCH + (len(program.inputs) + len(program.outputs)) * _LAUNCH_FOR_OPERAND
    total = Estimate(0, -launch, _COMPILE_PROGRAM)
    for step in program.steps:
        own = of_kernel(step[0])
        total.time += own.time
        total.saving += own.saving
        total.price += own.price
        total.prospect += own.prospect
    return total


def saving_of(kernels: list[Kernel]) -> float:
    """That of a program of these, at most."""
    return sum([of_kernel(kernel).saving for kernel in kernels]) - LAUNCH
