"""Forms of kernels for a program on several devices, where their usual ones would make XLA send more than it must."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import strict
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.memory.window_axes import WindowFunction
from clorch._runtime.system.deferred import jax, jnp

_WIDENED_SUM = ["convert_element_type", "convert_element_type", "add", "convert_element_type"]


def apply(kernel: Kernel, operands: Sequence[Any]) -> list[Any]:
    """As `strict.apply`."""
    function: Any = kernel.function
    is_slice = isinstance(function, WindowFunction) and kernel.statics.get("is_slice")
    if is_slice and (kernel.op == "read_window" or 0 not in function.window.strides):
        return [_through_window(function, *operands)]
    if _is_widened_sum(kernel):  # XLA then adds two partial sums first, and reduces them once, in their own dtype.
        return [jax.lax.add(*operands)]
    return strict.apply(kernel, operands)


def _is_widened_sum(kernel: Kernel) -> bool:
    """Two half floats give the same sum whether or not it passes through float32."""
    if len(kernel.inputs) != 2 or len({*kernel.inputs, *kernel.outputs}) > 1 or not kernel.portable:
        return False
    dtype = kernel.inputs[0].dtype
    if not (dtype.is_floating_point and dtype.itemsize == 2):
        return False
    return [equation.primitive.name for equation in kernel.jaxpr.eqns] == _WIDENED_SUM


def _through_window(function: WindowFunction, *operands: Any) -> Any:
    """It keeps the storage's axes apart, since XLA cannot keep an inner one divided once they are joined."""
    home, window, offset = function.home, function.window, operands[-1]
    moving = [axis for run in function.runs for axis in run.window]
    packed = {window.strides[axis] * window.shape[axis] for axis in moving}
    steps = {1, *[home.strides[run.home[-1]] for run in function.runs if run.home]}
    steps |= {window.strides[axis] for axis in moving} - packed
    bounds = [*itertools.pairwise(sorted({home.spec.size, *steps}))][::-1]
    if any(outer % step for step, outer in bounds):
        return function(*operands)[0]
    grid = [outer // step for step, outer in bounds]
    sizes = [
        math.prod(window.shape[axis] for axis in moving if step <= window.strides[axis] < outer)
        for step, outer in bounds
    ]
    starts = [
        np.int64(0) if size == extent else offset // step % extent
        for (step, _), extent, size in zip(bounds, grid, sizes, strict=True)
    ]
    order = moving + [axis for axis in range(window.spec.ndim) if axis not in moving]
    is_placing = function.op == "place_window"
    whole = jnp.zeros(grid, home.dtype._numpy) if is_placing else operands[0].transpose(home.order).reshape(grid)
    if function.op == "read_window":
        block = jax.lax.dynamic_slice(whole, starts, sizes)
        distinct = block.reshape([window.shape[axis] if axis in moving else 1 for axis in order])
        return jnp.broadcast_to(distinct.transpose(np.argsort(order)), window.shape)
    whole = jax.lax.dynamic_update_slice(whole, operands[-2].transpose(order).reshape(sizes), starts)
    return whole.reshape([home.shape[axis] for axis in home.order]).transpose(np.argsort(home.order))
