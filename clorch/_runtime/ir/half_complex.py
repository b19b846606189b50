"""complex32, which XLA lacks. An element is stored as the bits of its two parts, and computed with as complex64.

An array alone cannot tell those bits from a uint32 tensor's, so only a spec says when to unpack.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.system.deferred import jax

_BITS = dtypes.complex32._numpy


def _is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def packed(array: Any) -> Any:
    """The bits of a complex array's elements, rounded to half precision."""
    if _is_on_host(array):
        return np.stack([array.real, array.imag], -1).astype(np.float16, order="C").view(_BITS)[..., 0]
    return jax.lax.bitcast_convert_type(jax.numpy.stack([array.real, array.imag], -1).astype(np.float16), _BITS)


def unpacked(array: Any) -> Any:
    """The elements of a complex32 tensor as complex64, whether or not they were unpacked before."""
    if array is None or array.dtype != _BITS:
        return array
    if _is_on_host(array):
        return np.array(array, order="C")[..., None].view(np.float16).astype(np.float32).view(np.complex64)[..., 0]
    parts = jax.lax.bitcast_convert_type(array, np.float16).astype(np.float32)
    return jax.lax.complex(parts[..., 0], parts[..., 1])


def rounded(array: Any) -> Any:
    """A complex64 array with the precision of complex32. Unlike packing, JAX can differentiate this."""
    if _is_on_host(array):
        return unpacked(packed(array))
    return jax.lax.complex(*(part.astype(np.float16).astype(np.float32) for part in (array.real, array.imag)))


def conjugated(bits: Any) -> Any:
    return bits ^ np.array([0.0, -0.0], np.float16).view(_BITS)[0]


def unpacked_spec(spec: Spec) -> Spec:
    return spec_of(spec.shape, dtypes.complex64, spec.device) if spec.dtype is dtypes.complex32 else spec


class _Packing:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        self.unpacked, self.inputs, self.outputs = function, inputs, outputs

    def __call__(self, *arrays: Any) -> list[Any]:
        return _changed(packed, self.unpacked(*_changed(unpacked, arrays, self.inputs)), self.outputs)


def _changed(change: Callable[[Any], Any], arrays: Sequence[Any], specs: Sequence[Spec]) -> list[Any]:
    return [change(each) if spec.dtype is dtypes.complex32 else each for each, spec in zip(arrays, specs, strict=True)]


def packing(function: Callable[..., Any], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Callable[..., Any]:
    """A kernel's function, from one that takes and returns complex64 where the specs say complex32."""
    is_needed = any(spec.dtype is dtypes.complex32 for spec in (*inputs, *outputs))
    return _Packing(function, inputs, outputs) if is_needed else function


def without_packing(function: Callable[..., Any]) -> Callable[..., Any]:
    """The reverse."""
    return getattr(function, "unpacked", function)
