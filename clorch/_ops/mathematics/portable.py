"""Array functions that `xp` lacks, each in its NumPy form and its JAX form."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from clorch._ops.toolkit import Array, on_numpy


def from_parts(real: Array, imaginary: Array) -> Array:
    """A complex array. Unlike `real + 1j * imaginary`, it keeps infinities and the signs of zeros."""
    if not on_numpy():
        return jax.lax.complex(*jax.numpy.broadcast_arrays(real, imaginary))
    result: Any = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result
