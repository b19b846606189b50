"""Asks an op's body for the types of its results, where no shape rule gives them or their dtypes are not yet known."""

from __future__ import annotations

import dis
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.binding import Call, parameter_names
from clorch._core.tensor import checks
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import traced
from clorch._runtime.ir.layout import Shape, Spec, spec_of
from clorch._runtime.observe.callsite import is_ours

# Up to these sizes a portable body runs on zeros faster than it is traced.
_MOST_INPUT_ELEMENTS, _MOST_RESULT_ELEMENTS = 1 << 19, 1 << 21
_MOST_BEFORE_IMPORT = 1 << 26
_SUSPECTS = (TypeError, ValueError, IndexError, ZeroDivisionError)


def result_specs(call: Call, shapes: Sequence[Shape] | None) -> list[Spec]:
    """`shapes` are those of a shape rule. Nothing large is allocated."""
    binding = call.binding
    if shapes is not None and binding.traits.gives_dtype:
        return [spec_of(shapes[0], call.statics["dtype"], binding.device)]
    if shapes is not None and not binding.traits.pointwise and binding.advisor.serves(call):
        return _results_of_loop(call, shapes)
    given = [spec.shape for spec in call.specs]
    is_shrunk = shapes is not None and binding.traits.pointwise and binding.traits.portable and binding.device is CPU
    try:
        if is_shrunk:
            results = _on_zeros(call, [tuple(min(size, 1) for size in shape) for shape in given])
        else:
            results = _on_zeros(call, given) if _is_small(call, shapes) else None
        if results is None:
            results, is_shrunk = traced(call, call.specs).out_avals, False
    except _SUSPECTS as error:
        if _raised_by_us(error):
            raise
        raise RuntimeError(f"{binding.signature.name}: {error}") from None
    found = [shapes[0] if shapes and is_shrunk else result.shape for result in results]
    types = [dtypes.of(result) for result in results]
    if binding.packs_results:
        types = [dtypes.complex32 if each is dtypes.uint32 else each for each in types]
    return [spec_of(shape, dtype, binding.device) for shape, dtype in zip(found, types, strict=True)]


def _results_of_loop(call: Call, shapes: Sequence[Shape]) -> list[Spec]:
    binding = call.binding
    traits: Any = binding.traits
    rule, last = traits.shape, traits.loops.last_dtypes
    binding.returns_several = type(rule(**call.named(parameter_names(rule), ()))) is list
    types = [binding.result or call.specs[0].dtype] * (len(shapes) - len(last)) + list(last)
    return [spec_of(shape, dtype, CPU) for shape, dtype in zip(shapes, types, strict=True)]


def _is_small(call: Call, shapes: Sequence[Shape] | None) -> bool:
    traits, sizes = call.binding.traits, sorted(spec.size for spec in call.specs)
    # An op with a rule comes here once, whatever its sizes, and so is worth more if that saves importing JAX.
    most = _MOST_INPUT_ELEMENTS if shapes is None or traits.depth or "jax" in sys.modules else _MOST_BEFORE_IMPORT
    if not traits.portable or call.binding.device is not CPU or sum(sizes) > most:
        return False
    # With no rule, the op might be an outer product, and any int a number of repeats.
    factors = [*sizes[-2:], *_ints(tuple(call.statics.values()))]
    largest = math.prod(max(factor, 1) for factor in factors) if shapes is None else sum(map(math.prod, shapes))
    return largest <= _MOST_RESULT_ELEMENTS


def _ints(static: Any) -> list[int]:
    if isinstance(static, tuple):
        return [number for item in static for number in _ints(item)]
    return [static] if type(static) is int else []


def _on_zeros(call: Call, shapes: Sequence[Shape]) -> Sequence[Any] | None:
    try:
        zeros = [np.zeros(shape, spec.dtype._numpy) for shape, spec in zip(shapes, call.specs, strict=True)]
        results: Sequence[Any] = with_numpy(call, *zeros)
    except (ValueError, TypeError, IndexError, MemoryError):
        return None  # Tracing raises again, and shows whether the op or the array library objected.
    return results


def _raised_by_us(error: Exception) -> bool:
    """Whether the op's own `raise` made the error. If the array library did, PyTorch's would be a RuntimeError."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    if traceback is None or not is_ours(traceback.tb_frame):
        return False
    if traceback.tb_frame.f_globals is vars(checks):  # Compiled, it has no bytecode to ask.
        return True
    # JAX hides its frames and NumPy's C code has none, so the last frame may be ours though it only made a call.
    return dis.opname[traceback.tb_frame.f_code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"
