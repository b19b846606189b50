"""How a kernel runs on NumPy."""

from __future__ import annotations

from clorch._runtime.ir.kernel import Function, Kernel


def numpy_form(kernel: Kernel) -> Function | None:
    """The kernel as a function of NumPy arrays, or None if only XLA can run it."""
    if kernel.portable:
        return kernel.function
    if "numpy" not in kernel.derived:
        from clorch._runtime.host import interpreter  # Many programs never need its rules.

        kernel.derived["numpy"] = interpreter.translate(kernel.jaxpr)
    form: Function | None = kernel.derived["numpy"]
    return form
