"""`make_tensor`."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.support.limits import finfo, iinfo
from clorch._core.tensor import checks, formats
from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch._operators.factories import empty, full_like
from clorch._operators.sampling import randint
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike


def make_tensor(
    *shape: Any,
    dtype: dtypes.dtype,
    device: DeviceLike,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: formats.memory_format | None = None,
) -> Tensor:
    """A tensor of uniform random values in `[low, high)`, clipped to what `dtype` can hold.

    The bounds default to -9 and 9, or for integers to -9 and 10. `exclude_zero` replaces zeros with the smallest
    positive normal value, and `noncontiguous` leaves a gap after each element.
    """
    sizes = checks.sizes(shape)
    integral = dtypes.resolve(dtype)._category <= dtypes.INTEGRAL
    if noncontiguous and memory_format is not None:
        raise ValueError("`noncontiguous` and `memory_format` are mutually exclusive")
    if requires_grad and integral:
        raise ValueError(f"`requires_grad=True` is not supported for boolean and integral dtypes, but got {dtype}")
    bounds = _bounds(low, high, dtype)
    spread = noncontiguous and math.prod(sizes) > 1
    if spread:
        sizes = (*sizes[:-1], 2 * sizes[-1])
    if integral:
        result = randint(math.ceil(bounds[0]), math.ceil(bounds[1]), sizes, dtype=dtype, device=device)
    else:
        result = _uniform(sizes, *bounds, dtype, device)
    if exclude_zero:
        result = where(result == 0, full_like(result, 1 if integral else finfo(dtype).tiny), result)
    if spread:
        result = result[..., 1::2].detach()
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    made: Tensor = result.requires_grad_(requires_grad)
    return made


def _bounds(low: float | None, high: float | None, dtype: dtypes.dtype) -> tuple[float, float]:
    least: float
    most: float
    integral = dtype._category <= dtypes.INTEGRAL
    if dtype is dtypes.bool:
        least, most = 0, 2
    elif integral:
        least, most = iinfo(dtype).min, min(iinfo(dtype).max + 1, iinfo(dtypes.int64).max)
    else:
        least, most = finfo(dtype).min, finfo(dtype).max
    low = max(least, -9) if low is None else low
    high = min(most, 10 if integral else 9) if high is None else high
    if not (low < high or (low == high and not integral)):
        raise ValueError(f"`low` must be less than `high`, but got {low} and {high}")
    if high < least or low >= most:
        raise ValueError(f"`low` and `high` ask for [{low}, {high}), but {dtype} only supports [{least}, {most})")
    return max(low, least), min(high, most)


def _uniform(sizes: tuple[int, ...], low: float, high: float, dtype: dtypes.dtype, device: DeviceLike) -> Any:
    drawn = dtypes.float32 if dtype.itemsize == 1 else dtype
    result = empty(sizes, dtype=drawn, device=device)
    if high - low > finfo(drawn).max:  # The width itself would overflow.
        return (result.uniform_(low / 2, high / 2) * 2).to(dtype)
    return result.uniform_(low, high).to(dtype)
