"""A kernel: one pure array function, fixed to the types of its inputs and outputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from clorch._runtime.ir import bounds, dtypes
from clorch._runtime.ir.arrays import tracing, with_numpy
from clorch._runtime.ir.devices import CPU, device
from clorch._runtime.ir.layout import Spec, spec_of

Function = Callable[..., Sequence[Any]]

# Up to this size a run on zeros finds a portable function's result types faster than tracing does.
_LARGEST_TRIAL_ELEMENTS = 1 << 19


class Kernel:
    """`function` maps arrays to a sequence of arrays. A portable one is written on `xp`, and runs on NumPy as it is."""

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Spec],
        device: device,
        *,
        portable: bool,
        outputs: Sequence[Spec] | None = None,
        bounds: bounds.Rule | None = None,
        composite: bool = False,
    ) -> None:
        self.bounds = bounds
        self.function, self.inputs, self.device, self.portable = function, tuple(inputs), device, portable
        # Whether the function only applies other kernels, through `strict.apply`.
        self.is_composite = composite
        # A NumPy form that may overwrite its first operand, for when nothing else needs that.
        self.in_place_form: Function | None = None
        self.outputs = self._infer_outputs() if outputs is None else tuple(outputs)
        self.input_dtypes = [spec.dtype._numpy for spec in self.inputs]
        self.output_dtypes = [spec.dtype._numpy for spec in self.outputs]
        self.elements = sum(spec.size for spec in (*self.inputs, *self.outputs))
        # What fusing it might keep out of memory. A large operand, such as a weight, must be read either way.
        written = sum(spec.size for spec in self.outputs)
        self.fusible_elements = written + sum(min(spec.size, written) for spec in self.inputs)

    def _infer_outputs(self) -> tuple[Spec, ...]:
        results = self._run_on_zeros()
        if results is None:
            results = self.jaxpr.out_avals
        return tuple(spec_of(result.shape, dtypes.of(result), self.device) for result in results)

    def _run_on_zeros(self) -> Sequence[Any] | None:
        elements = sum(spec.size for spec in self.inputs)
        if not self.portable or self.device is not CPU or elements > _LARGEST_TRIAL_ELEMENTS:
            return None
        try:
            return with_numpy(self.function, *(np.zeros(spec.shape, spec.dtype._numpy) for spec in self.inputs))
        except (ValueError, TypeError, IndexError, MemoryError):
            return None  # Tracing raises again, and shows whether the op or the array library objected.

    @functools.cached_property
    def jaxpr(self) -> Any:
        with tracing():
            return jax.make_jaxpr(self.function)(*map(abstract, self.inputs))

    @functools.cached_property
    def numpy_form(self) -> Function | None:
        """The kernel as a function of NumPy arrays, or None if only XLA can run it."""
        if self.portable:
            return self.function
        from clorch._runtime.host import interpreter

        return interpreter.translate(self.jaxpr)


def abstract(spec: Spec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype._numpy)
