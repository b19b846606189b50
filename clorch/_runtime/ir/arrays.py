"""`xp`, the array library that a kernel is running on, and the helpers whose two forms differ."""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clorch._runtime.host import blas
from clorch._runtime.ir import dtypes, half_complex
from clorch._runtime.ir.numerics import Numerics
from clorch._runtime.loops import arrays as looped
from clorch._runtime.loops.library import loops
from clorch._runtime.memory import exhaustion
from clorch._runtime.system.deferred import jax, jnp

_LONGEST_PLAIN_SUM = 64
_LOOPED_CASTS = () if loops is None else {*itertools.permutations((dtypes.float32._numpy, dtypes.bfloat16._numpy))}


_library: contextvars.ContextVar[Any] = contextvars.ContextVar("library", default=jnp)
# Those of the program that is being compiled. None while a kernel is traced for its shapes, or to be interpreted.
_numerics: contextvars.ContextVar[Numerics | None] = contextvars.ContextVar("numerics", default=None)


class _ActiveLibrary:
    def __getattribute__(self, name: str) -> Any:
        return getattr(_library.get(), name)


xp = _ActiveLibrary()

# NumPy keeps its error handling in a context variable too, so one switch of context sets both.
_ON_NUMPY = contextvars.Context()
_ON_NUMPY.run(_library.set, np)
_ON_NUMPY.run(np.seterr, all="ignore")
if loops is not None:
    _ON_NUMPY.run(loops.align_arrays)


def on_numpy() -> bool:
    return _library.get() is np


def with_numpy(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return _ON_NUMPY.copy().run(function, *arguments)
    except MemoryError as error:
        if isinstance(error, exhaustion.OutOfMemoryError):
            raise
        raise exhaustion.translated(error) from error


@contextlib.contextmanager
def tracing(numerics: Numerics | None = None) -> Iterator[None]:
    """JAX as kernels expect it, whatever other code in the process has configured."""
    tokens = _library.set(jnp), _numerics.set(numerics)
    try:
        with (
            jax.enable_x64(True),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.default_matmul_precision(_precision((numerics or Numerics()).tf32_products)),
        ):
            yield
    finally:
        _library.reset(tokens[0])
        _numerics.reset(tokens[1])


def jaxpr_of(function: Callable[..., Any], *types: Any) -> Any:
    """JAX keeps traces by function, and a kernel's depends on the numerics too. So it is shown a new one."""
    return jax.make_jaxpr(lambda *arrays: function(*arrays))(*types)


def _compiled_with() -> Numerics | None:
    return None if on_numpy() else _numerics.get()


def is_for_accelerator() -> bool:
    """Whether the program that is being traced will be compiled for another device than the CPU."""
    return _compiled_with() is not None and not is_for_xla_cpu()


def is_for_xla_cpu() -> bool:
    return (_compiled_with() or Numerics()).on_cpu


def convolution_precision() -> str:
    return _precision((_compiled_with() or Numerics()).tf32_convolutions)


def _precision(allows_tf32: bool) -> str:
    return "high" if allows_tf32 else "highest"


def cast(array: Any, dtype: dtypes.dtype | np.dtype[Any]) -> Any:
    """Convert as PyTorch does: imaginary parts are dropped, and small types are reached through int64 or float32.

    For complex32 the result is complex64, rounded. Bits that are packed already stay so.
    """
    target = dtype._numpy if isinstance(dtype, dtypes.dtype) else dtype
    source = array.dtype
    if source == target:
        return array
    if dtype is dtypes.complex32:
        return half_complex.rounded(array.astype(np.complex64))
    if (
        source.itemsize + target.itemsize == 6
        and type(array) is np.ndarray
        and (source, target) in _LOOPED_CASTS
        and array.ndim <= looped.MOST_AXES
    ):
        return looped.converted(array, target)
    if target.itemsize >= 4 and source.kind != "c":
        return array.astype(target)
    if target.kind == "b":
        return array != 0
    if source.kind == "c" and target.kind != "c":
        array = array.real
    if target.kind in "iu" and target.itemsize < 4 and source.kind not in "iub":
        array = array.astype(np.int64)
    elif target.kind not in "iu" and target.itemsize < 4 and source.itemsize > 4:
        array = array.astype(np.float32)
    if target == dtypes.float8_e4m3fn._numpy:  # It has no infinity, and PyTorch stops at the largest number.
        array = xp.clip(array.astype(np.float32), -448, 448)
    if target == dtypes.float8_e8m0fnu._numpy:  # It has no sign and no zero. PyTorch keeps the exponent alone.
        return xp.where(abs(array) <= 2.0**-127, np.zeros((), np.uint8).view(target), abs(array).astype(target))
    return array.astype(target)


def total(array: Any, axes: tuple[int, ...], keepdims: bool = False) -> Any:
    """A sum. Except along the innermost axis NumPy adds one by one, so there a long one needs a wider accumulator."""
    if on_numpy() and array.dtype == np.float32 and len(axes) < array.ndim:
        if looped.suits(array) and axes == (array.ndim - 1,) and array.size and array.flags.c_contiguous:
            return looped.row_totals(array, keepdims)
        if looped.suits(array) and (totals := looped.leading_totals(array, axes)) is not None:
            return np.expand_dims(totals, axes) if keepdims else totals
        one_by_one = [array.shape[axis] for axis in axes if array.strides[axis] != array.itemsize]
        if math.prod(one_by_one) > _LONGEST_PLAIN_SUM:
            return array.sum(axes, np.float64, keepdims=keepdims).astype(np.float32)
    return array.sum(axes, keepdims=keepdims)


def summed_to(array: Any, shape: tuple[int, ...]) -> Any:
    """Undo the broadcasting of `shape`. The result of a half type is float32."""
    lead = array.ndim - len(shape)
    if lead >= 0 and array.shape[lead:] == shape and looped.suits(array) and math.prod(shape) > 1 and on_numpy():
        return looped.column_totals(array, shape)
    array = xp.broadcast_to(array, xp.broadcast_shapes(array.shape, shape))
    lead = array.ndim - len(shape)
    axes = (*range(lead), *(lead + dim for dim, size in enumerate(shape) if size != array.shape[lead + dim]))
    return total(cast(array, dtypes.widened(dtypes.of(array))), axes).reshape(shape)


def conjugate(array: Any) -> Any:
    return array.conj() if array.dtype.kind == "c" else array


def add_at(array: Any, index: Any, updates: Any) -> Any:
    """A copy of `array` with `updates` added at `index`. Repeated indices accumulate."""
    if not on_numpy():
        return jnp.asarray(array).at[index].add(updates)
    result = np.array(array)
    add_in_place(result, index, updates)
    return result


def add_in_place(array: Any, index: Any, updates: Any) -> None:
    """`np.add.at`, which is slow for whole rows."""
    rows = index[0] if type(index) is tuple and len(index) == 1 else index
    is_of_rows = type(rows) is np.ndarray and rows.dtype == np.int64 and looped.suits(array) and looped.suits(updates)
    if is_of_rows and array.flags.c_contiguous and updates.shape == rows.shape + array.shape[1:]:
        loops.add_rows(array, np.ascontiguousarray(rows), updates)
    else:
        np.add.at(array, index, updates)


def set_at(array: Any, index: Any, updates: Any) -> Any:
    """A copy of `array` with `updates` stored at `index`."""
    if not on_numpy():
        return jnp.asarray(array).at[index].set(updates)
    result = np.array(array)
    result[index] = updates
    return result


def erf(array: Any) -> Any:
    if not on_numpy():
        return jax.lax.erf(array)
    if not array.any():  # As when an op is asked for its dtypes, which is not worth importing SciPy.
        return array
    import scipy.special

    return scipy.special.erf(array)


def tanh(array: Any) -> Any:
    """NumPy's float32 form stays a step below 1 from 9 to 10, where the right value is 1."""
    result = xp.tanh(array)
    if on_numpy() and result.dtype == np.float32 and (is_near_one := abs(result) > 0.9999).any():
        return np.where(is_near_one, np.tanh(array, dtype=np.float64).astype(np.float32), result)
    return result


def rsqrt(array: Any) -> Any:
    return 1 / np.sqrt(array) if on_numpy() else jax.lax.rsqrt(array)


def matmul(left: Any, right: Any) -> Any:
    """`left @ right`, for operands that may be large enough for several threads."""
    return blas.matmul(left, right) if on_numpy() else left @ right


def logistic(array: Any) -> Any:
    return 1 / (1 + np.exp(-array)) if on_numpy() else jax.lax.logistic(array)


def constant(array: Any) -> Any:
    """`array`, hidden from differentiation."""
    return array if on_numpy() else jax.lax.stop_gradient(array)
