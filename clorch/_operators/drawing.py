"""Turns a distribution into a tensor: on the host at the call for the CPU, and as a recorded kernel for a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.signature import as_number
from clorch._core.settings.generator import Generator, stream_for
from clorch._core.tensor.making import value_of, wrap
from clorch._core.tensor.mutation import require_writable
from clorch._core.transforms import batches
from clorch._core.transforms.batches import running_levels
from clorch._operators.factories import Options, Request
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    FLOATING,
    INTEGRAL,
    OUT,
    Raw,
    Tensor,
    bounds,
    cast,
    composite,
    dtypes,
    formats,
    op,
)
from clorch._runtime.ir import devices
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.layout import Layout, layout_of, spec_of
from clorch._runtime.memory.value import Value, without_data
from clorch._runtime.random import distributions
from clorch._runtime.random.streams import Counter, KeyedStream, Stream, Twister
from clorch._runtime.record import capture

Distribution = Callable[..., Any]
# A distribution and its parameters.
Choice = tuple[Distribution, *tuple[float, ...]]

INEXACT, REAL = (FLOATING, COMPLEX), (BOOLEAN, INTEGRAL, FLOATING)

# A long host draw goes in pieces, so that its temporaries stay in the cache. Normal samples need a multiple of 16.
_PIECE = 2**15


def draw(distribution: Distribution, layout: Layout, generator: Generator | None, *parameters: float) -> Tensor:
    """A new tensor of samples, which follow each other as the elements of `layout` do in memory."""
    if running_levels():
        return batches.drawn(lambda whole: _draw(distribution, whole, generator, parameters), layout)
    return _draw(distribution, layout, generator, parameters)


def _draw(distribution: Distribution, layout: Layout, generator: Generator | None, parameters: Any) -> Tensor:
    stream, spec = stream_for(generator, layout.device), layout.spec
    if spec.device is devices.META:
        value = without_data(spec)
    elif isinstance(stream, Twister):

        def sample() -> list[Any]:
            samples = with_numpy(_samples, distribution, stream, spec.size, spec.dtype, parameters)
            return [_in_memory_order(samples, layout)]

        value = Value(spec, *sample()) if capture.current() is None else capture.at_each_run(sample, [spec])[0]
    else:
        value = value_of(_keyed(*next_key(stream), parameters, distribution, spec.shape, spec.dtype, spec.device))
    return wrap(value, layout if layout.dense else layout_of(spec))


def next_key(stream: Counter) -> Sequence[Any]:
    """The seed and the offset for one draw on a GPU."""
    if capture.current() is None:
        return stream.advance()
    if (purity := capture.purity()) is not None:
        stream.offset += stream.STEP
        return wrap(purity.seed), stream.offset
    return [wrap(value) for value in capture.at_each_run(stream.advance, [spec_of((), dtypes.int64, devices.CPU)] * 2)]


def _samples(distribution: Distribution, stream: Stream, count: int, dtype: dtypes.dtype, parameters: Any) -> Any:
    if dtype.is_complex:
        return _samples(distribution, stream, 2 * count, dtype.to_real(), parameters).view(dtype._numpy)
    if not isinstance(stream, Twister) or count < 2 * _PIECE or distribution is distributions.permutation:
        return cast(distribution(stream, count, dtype, *parameters), dtype)
    samples = np.empty(count, dtype._numpy)
    for piece in np.split(samples, range(_PIECE, count - _PIECE + 1, _PIECE)):
        piece[...] = cast(distribution(stream, len(piece), dtype, *parameters), dtype)
    return samples


def _in_memory_order(samples: Any, layout: Layout) -> Any:
    if layout.contiguous:
        return samples.reshape(layout.shape)
    return samples.reshape([layout.shape[dim] for dim in layout.order]).transpose(np.argsort(layout.order)).copy()


def _sample_bounds(parameters: Sequence[bounds.Bounds], distribution: Distribution, shape: Sequence[int]) -> Any:
    if distribution is distributions.integers:
        low, span = parameters
        return low + bounds.remainder(span)
    return bounds.below(math.prod(shape)) if distribution is distributions.permutation else bounds.UNKNOWN


@op(differentiable=False, bounds=_sample_bounds, shape=lambda shape: None if 0 in shape else shape, sizes=("shape",))
def _keyed(
    seed: Raw,
    offset: Raw,
    parameters: Sequence[Raw],
    distribution: Distribution,
    shape: Sequence[int],
    dtype: dtypes.dtype,
    device: devices.device,
) -> Any:
    stream = KeyedStream(seed, offset)
    precision = stream.precision(dtype.to_real() if dtype.is_complex else dtype)
    parameters = [cast(each, precision) if each.dtype.kind == "f" else each for each in parameters]
    return _samples(distribution, stream, math.prod(shape), dtype, parameters).reshape(shape)


def normal_choice(layout: Layout, mean: float = 0.0, std: float = 1.0) -> Choice:
    require_kind("normal_", layout.dtype, INEXACT)
    if not std >= 0:
        raise RuntimeError(f"normal: std={std} is not zero or more")
    if layout.dtype.is_complex:
        std /= math.sqrt(2)  # The two parts share the variance.
    if not layout.contiguous:
        return distributions.strided_normal, mean, std
    return (distributions.standard_normal,) if mean == 0 and std == 1 else (distributions.normal, mean, std)


def made(choice: Choice, layout: Layout, generator: Generator | None) -> Tensor:
    return draw(choice[0], layout, generator, *choice[1:])


def fill(target: Tensor, choice: Choice, generator: Generator | None) -> Any:
    require_writable(target, False)  # A refused call must not move the stream on.
    return target.copy_(made(choice, target._layout, generator))


def new(shape: tuple[int, ...], out: Tensor | None, options: Options, dtype: dtypes.dtype | None = None) -> Layout:
    """The layout of a factory's result. If there is an `out`, that tensor decides the defaults."""
    if out is None and not options:
        return layout_of(spec_of(shape, dtype or dtypes.default, devices.resolve(None)))
    request = Request(options, dtype) if out is None else Request(options, like=out)
    spec = spec_of(shape, request.dtype, request.device)
    if out is not None and spec.dtype is not out.dtype:
        raise RuntimeError(f"dtype={spec.dtype} was asked for, but out= is {out.dtype}")
    if out is not None and spec is out._layout.spec:
        return out._layout
    return formats.in_format(spec, options.get("memory_format"))


def like(input: Tensor, options: Options) -> Layout:
    """The layout of the result of a factory such as `rand_like`."""
    request = Request(options, like=input)
    spec = spec_of(input._layout.shape, request.dtype, request.device)
    return formats.in_format(spec, options.get("memory_format"), input._layout)


@composite(OUT, name="random")
def _stored(samples: Tensor) -> Tensor:
    return samples


def delivered(samples: Tensor, options: Options, out: Tensor | None = None) -> Any:
    if options.get("pin_memory"):
        samples = samples.pin_memory()
    result = samples if out is None else _stored(samples, out=out)
    return result.requires_grad_() if options.get("requires_grad") else result


def require_kind(name: str, dtype: dtypes.dtype, categories: Sequence[int]) -> None:
    if dtype._category not in categories or (dtype.is_floating_point and dtype.itemsize == 1):
        raise NotImplementedError(f'"{name}" not implemented for {dtype}')


def real(given: Any, name: str) -> float:
    """A distribution's parameter, as a Python float."""
    if type(given) is float:
        return given
    is_constant = isinstance(given, Tensor) and given.ndim == 0 and not given.requires_grad
    number = given.item() if is_constant else as_number(given)
    if not isinstance(number, int | float):
        raise TypeError(f"argument '{name}' must be float, not {type(given).__name__}")
    return float(number)
