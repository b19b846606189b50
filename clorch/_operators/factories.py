"""Tensors made from a shape."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import ml_dtypes
import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.signature import as_number
from clorch._core.tensor.making import over, value_of, wrap
from clorch._operators.arguments import given_once
from clorch._operators.shapes import given_shape
from clorch._operators.toolkit import (
    OUT,
    Raw,
    Tensor,
    bounds,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    method,
    op,
    xp,
)
from clorch._operators.uninitialized import unset_value
from clorch._runtime.ir import devices
from clorch._runtime.ir.layout import Layout, layout_of, packed_strides, spec_of
from clorch._runtime.memory.value import MOST_KEPT_ON_HOST
from clorch._runtime.observe import callsite

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "eye",
    "full",
    "full_like",
    "linspace",
    "logspace",
    "ones",
    "ones_like",
    "range",
    "scalar_tensor",
    "zeros",
    "zeros_like",
]


class Options(TypedDict, total=False):
    """The keyword arguments that every factory takes."""

    dtype: dtypes.dtype | None
    layout: formats.layout | None
    device: devices.DeviceLike | None
    requires_grad: bool
    pin_memory: bool
    memory_format: formats.memory_format | None


class Request:
    """A factory's options, checked, with defaults from the tensor `like` if there is one."""

    def __init__(self, options: Options, dtype: dtypes.dtype | None = None, like: Tensor | None = None) -> None:
        for unknown in options.keys() - Options.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument '{unknown}'")
        if options.get("layout") not in (None, formats.strided):
            raise NotImplementedError(f"This factory makes only strided tensors, not {options['layout']}")
        if like is not None and not isinstance(like, Tensor):
            raise TypeError(f"argument 'input' must be Tensor, not {type(like).__name__}")
        given_dtype, given_device = options.get("dtype"), options.get("device")
        default_dtype = dtype or (dtypes.default if like is None else like.dtype)
        self.dtype = default_dtype if given_dtype is None else dtypes.resolve(given_dtype)
        self.device = like.device if given_device is None and like is not None else devices.resolve(given_device)
        self.options = options

    def finish(self, made: Tensor, like: Layout | None = None) -> Tensor:
        format = self.options.get("memory_format")
        if format is not None or like is not None:
            made = wrap(value_of(made), formats.in_format(made._layout.spec, format, like))
        if self.options.get("pin_memory"):
            made = made.pin_memory()
        if self.options.get("requires_grad"):
            made.requires_grad_()
        return made


def factory(body: Callable[..., Tensor], forms: Form = OUT) -> Callable[..., Any]:
    """Give a factory `out=`, which also decides the dtype and the device."""
    into = composite(forms)(body)

    def make(*args: Any, **options: Any) -> Any:
        out = options.pop("out", None)
        if out is None:
            return body(*args, **options)
        if isinstance(out, Tensor):
            if options.get("dtype") is not None and dtypes.resolve(options["dtype"]) is not out.dtype:
                raise RuntimeError(f"dtype={options['dtype']} was asked for, but out= is {out.dtype}")
            if options.get("layout") not in (None, out.layout):
                raise RuntimeError(f"layout={options['layout']} was asked for, but out= is {out.layout}")
            options["dtype"] = out.dtype
            if options.get("device") is None:
                options["device"] = out.device
        requires_grad = options.pop("requires_grad", False)
        return into(*args, out=out, **options).requires_grad_(requires_grad)

    return overridable(functools.wraps(body)(make))


def _range_factory(body: Callable[..., Tensor]) -> Callable[..., Any]:
    return factory(body, OUT | Form.OUT_KEEPS_SHAPE)


@op(
    portable=True,
    differentiable=False,
    validate=lambda value, shape, dtype, device: checks.require_addressable(shape, dtype.itemsize),
    bounds=lambda value: value,
    shape=given_shape,
    gives_dtype=True,
    sizes=("shape",),
)
def _filled(value: Raw, shape: Sequence[int], dtype: dtypes.dtype, device: devices.device) -> Any:
    return xp.broadcast_to(cast(value, dtype), shape)


def require_representable(number: Any, dtype: dtypes.dtype) -> Any:
    """`number`, which is about to be stored as `dtype`. PyTorch refuses one that would overflow."""
    number = as_number(number)
    if not isinstance(number, int | float | complex):
        raise TypeError(f"argument 'value' must be Number, not {type(number).__name__}")
    if number == 0 or number == 1 or dtype is dtypes.bool:
        return number
    if dtype._category == dtypes.INTEGRAL:
        limits = np.iinfo(dtype._numpy)
        lowest = -limits.max if limits.min == 0 and isinstance(number, int) else limits.min
        fits = lowest <= number.real <= limits.max
    else:
        fits = not float(ml_dtypes.finfo(dtype.to_real()._numpy).max) < abs(number.real) < math.inf
    if not fits or (number.imag and not dtype.is_complex):
        raise RuntimeError(f"value {number} cannot be converted to type {dtype} without overflow")
    return number


def _full(shape: Sequence[int], value: Any, request: Request, like: Layout | None = None) -> Tensor:
    number = require_representable(value.item() if isinstance(value, Tensor) else value, request.dtype)
    return request.finish(_filled(number, shape, request.dtype, request.device), like)


def _blank(
    shape: Sequence[int], options: Options, like: Tensor | None = None, strides: Layout | None = None, *, is_set: bool
) -> Tensor:
    """Zeros if it `is_set`, and otherwise what `empty` gives. It may be sparse."""
    layout = options.get("layout")
    if layout is None or layout is formats.strided:
        request = Request(options, like=like)
        return _full(shape, 0 if is_set else unset_value(request.dtype), request, strides)
    from clorch._operators.sparse.empty import sparse_zeros

    request = Request(options | {"layout": None, "memory_format": None}, like=like)
    return request.finish(sparse_zeros(shape, layout, request.dtype, request.device))


def shape_argument(sizes: Sequence[Any], size: Sequence[int] | None) -> tuple[int, ...]:
    """A shape given as separate integers, as one sequence, or as `size=`."""
    return checks.new_shape(given_once(sizes, size, "size"))


def dtype_of_fill(value: Any) -> dtypes.dtype:
    if isinstance(value, Tensor):
        value = value.item()
    number_type = type(as_number(value))
    if number_type not in (bool, int, float, complex):
        raise TypeError(f"argument 'fill_value' must be Number, not {number_type.__name__}")
    return dtypes.widened(dtypes.of_number(complex)) if number_type is complex else dtypes.of_number(number_type)


@factory
def zeros(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _blank(shape_argument(sizes, size), options, is_set=True)


@factory
def empty(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _blank(shape_argument(sizes, size), options, is_set=False)


@factory
def ones(*sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _full(shape_argument(sizes, size), 1, Request(options))


@factory
def full(size: Sequence[int], fill_value: Any, **options: Unpack[Options]) -> Tensor:
    return _full(checks.new_shape((size,)), fill_value, Request(options, dtype_of_fill(fill_value)))


@composite()
def scalar_tensor(s: Any, **options: Unpack[Options]) -> Tensor:
    return _full((), s, Request(options))


@composite()
def full_like(input: Tensor, fill_value: Any, **options: Unpack[Options]) -> Tensor:
    return _full(input._layout.shape, fill_value, Request(options, like=input), input._layout)


@composite()
def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return _blank(input._layout.shape, options, input, input._layout, is_set=True)


@composite()
def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return _blank(input._layout.shape, options, input, input._layout, is_set=False)


@composite()
def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    return _full(input._layout.shape, 1, Request(options, like=input), input._layout)


@method
def new_zeros(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _blank(shape_argument(sizes, size), options, self, is_set=True)


@method
def new_empty(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _blank(shape_argument(sizes, size), options, self, is_set=False)


@method
def new_ones(self: Tensor, *sizes: Any, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    return _full(shape_argument(sizes, size), 1, Request(options, like=self))


@method
def new_full(self: Tensor, size: Sequence[int], fill_value: Any, **options: Unpack[Options]) -> Tensor:
    return _full(checks.new_shape((size,)), fill_value, Request(options, like=self))


def _strided(size: Sequence[int], stride: Sequence[int], request: Request) -> Tensor:
    shape, strides = checks.new_shape((size,)), checks.sizes((stride,), "stride")
    if len(shape) != len(strides):
        raise RuntimeError(f"Give one stride for each size, not {len(strides)} strides for {len(shape)} sizes")
    if any(step < 0 for step in strides):
        raise RuntimeError(f"Negative strides are not supported, but got strides {list(strides)}")
    layout = layout_of(spec_of(shape, request.dtype, request.device), strides)
    memory = _filled(unset_value(request.dtype), (layout.span,), request.dtype, request.device)
    return request.finish(over(memory._storage, layout))


@composite()
def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    return _strided(size, stride, Request(options))


@composite()
def empty_permuted(size: Sequence[int], physical_layout: Sequence[int], **options: Unpack[Options]) -> Tensor:
    shape, order = checks.new_shape((size,)), checks.sizes((physical_layout,), "physical_layout")
    if sorted(order) != list(builtins.range(len(shape))):
        raise RuntimeError(f"physical_layout must name each of {len(shape)} dimensions once, but it is {list(order)}")
    return _strided(shape, packed_strides(shape, order), Request(options))


@method
def new_empty_strided(self: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    return _strided(size, stride, Request(options, like=self))


def _numbers(*given: Any) -> list[Any]:
    numbers = [each.item() if isinstance(each, Tensor) else as_number(each) for each in given]
    for number in numbers:
        if not isinstance(number, int | float | complex):
            raise TypeError(f"expected a number, not {type(number).__name__}")
    return numbers


@op(
    portable=True,
    differentiable=False,
    bounds=lambda start, step, count: start + step * bounds.below(count),
    shape=lambda count: (count,) if count >= 0 else None,
    gives_dtype=True,
    sizes=("count",),
)
def _progression(start: Raw, step: Raw, count: int, dtype: dtypes.dtype, device: devices.device) -> Any:
    return cast(start + step * xp.arange(count, dtype=np.int64), dtype)


def _require_progression(name: str, start: float, end: float, step: float, dtype: dtypes.dtype) -> None:
    if dtype._category in (dtypes.BOOLEAN, dtypes.COMPLEX):
        raise NotImplementedError(f'"{name}" not implemented for {dtype}')
    if step == 0 or math.isnan(step):
        raise RuntimeError("step must be nonzero")
    if not (math.isfinite(start) and math.isfinite(end)):
        raise RuntimeError(f"unsupported range: {start} -> {end}")
    if (end - start) * step < 0:
        raise RuntimeError("The step leads away from the end of the range. Change its sign, or swap the bounds")


@_range_factory
def range(start: Any, end: Any, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    callsite.warn("torch.range is deprecated, because it includes its end. Use torch.arange")
    request, numbers = Request(options), _numbers(start, end, step)
    start, end, step = map(float if request.dtype.is_floating_point else int, numbers)
    _require_progression("range", start, end, step, request.dtype)
    return request.finish(_progression(start, step, int((end - start) / step) + 1, request.dtype, request.device))


@_range_factory
def arange(start: Any = None, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    if end is None:
        start, end = 0, start
    start, end, step = numbers = _numbers(0 if start is None else start, end, step)
    integral = all(isinstance(number, int) for number in numbers)
    request = Request(options, dtypes.int64 if integral else None)
    _require_progression("arange", start, end, step, request.dtype)
    if request.dtype is dtypes.int64 and not integral:  # Only for this dtype does PyTorch truncate before it counts.
        start, end, step, integral = int(start), int(end), int(step), True
        if step == 0:
            raise ValueError("step must be nonzero once it is truncated to an integer")
    count = -((start - end) // step) if integral else math.ceil((end - start) / step)
    if not request.dtype.is_floating_point:
        start, step = int(start), int(step)
        if request.device.index is not None and count <= MOST_KEPT_ON_HOST:  # Positions are used as indices.
            return request.finish(_progression(start, step, count, request.dtype, devices.CPU).to(request.device))
    return request.finish(_progression(start, step, count, request.dtype, request.device))


@op(portable=True, differentiable=False, shape=lambda steps: (steps,) if type(steps) is int else None, sizes=("steps",))
def _spaced(start: Raw, end: Raw, steps: int, base: Any, dtype: dtypes.dtype, device: devices.device) -> Any:
    # PyTorch rounds the bounds to the result's dtype first. Then only a linear floating range stays in that dtype.
    if steps > 1 or base is None:
        start, end = cast(start, dtype), cast(end, dtype)
    is_integral = dtype._category == dtypes.INTEGRAL
    double = dtypes.complex128 if dtype.is_complex else dtypes.float64
    compute = double if is_integral or base is not None else dtype
    distance = cast(end, compute) - cast(start, compute) if is_integral else cast(end - start, compute)
    start, end, position = cast(start, compute), cast(end, compute), xp.arange(steps)
    step = distance / cast(xp.asarray(max(steps - 1, 1)), compute)
    # Counting from the nearer end makes both ends exact.
    from_start, from_end = start + step * cast(position, compute), end - step * cast(steps - 1 - position, compute)
    points = xp.where(position < xp.maximum(steps // 2, 1), from_start, from_end)
    return cast(points if base is None else base**points, dtype)


def _points(start: Any, end: Any, steps: int, base: Any, options: Options) -> Tensor:
    for bound in (start, end):
        if isinstance(bound, Tensor) and bound.ndim:
            raise RuntimeError(f"start and end must be 0-dimensional tensors, but one has {bound.ndim} dimension(s)")
    start, end = _numbers(start, end)
    if checks.integer(steps, "steps") < 0:
        raise RuntimeError("steps cannot be negative")
    is_complex = isinstance(start, complex) or isinstance(end, complex)
    request = Request(options, dtypes.default.to_complex() if is_complex else None)
    if (is_complex and not request.dtype.is_complex) or request.dtype is dtypes.bool:
        raise RuntimeError(f"points from {start} to {end} cannot have dtype {request.dtype}")
    return request.finish(_spaced(start, end, steps, base, request.dtype, request.device))


@_range_factory
def linspace(start: Any, end: Any, steps: int, **options: Unpack[Options]) -> Tensor:
    return _points(start, end, steps, None, options)


@_range_factory
def logspace(start: Any, end: Any, steps: int, base: float = 10.0, **options: Unpack[Options]) -> Tensor:
    return _points(start, end, steps, float(base), options)


@op(portable=True, differentiable=False, shape=lambda n, m: (n, m), sizes=("n", "m"))
def _identity(n: int, m: int, dtype: dtypes.dtype, device: devices.device) -> Any:
    return cast(xp.arange(n)[:, None] == xp.arange(m), dtype)


@factory
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    rows, columns = checks.new_shape((n, n if m is None else m))
    request = Request(options)
    return request.finish(_identity(rows, columns, request.dtype, request.device))
