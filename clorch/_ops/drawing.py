"""Turns a distribution into a tensor: on the host at the call for the CPU, and as a recorded kernel for a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.generator import Generator, stream_for
from clorch._core.tensor import value_of, wrap
from clorch._ops.toolkit import Raw, Tensor, cast, dtypes, op
from clorch._runtime import devices
from clorch._runtime.arrays import with_numpy
from clorch._runtime.generator import KeyedStream, Stream, Twister
from clorch._runtime.layout import Layout, layout_of
from clorch._runtime.value import Value, without_data

Distribution = Callable[..., Any]


def draw(distribution: Distribution, layout: Layout, generator: Generator | None, *parameters: float) -> Tensor:
    """A new tensor of samples, which follow each other as the elements of `layout` do in memory."""
    stream, spec = stream_for(generator, layout.device), layout.spec
    order = None if layout.contiguous else layout.order
    if spec.device is devices.META:
        value = without_data(spec)
    elif isinstance(stream, Twister):
        value = Value(spec, with_numpy(_samples, distribution, stream, parameters, spec.shape, order, spec.dtype))
    else:
        value = value_of(_keyed(*stream.advance(), parameters, distribution, spec.shape, spec.dtype, spec.device))
    return wrap(value, layout if layout.dense else layout_of(spec))


def _samples(
    distribution: Distribution,
    stream: Stream,
    parameters: Sequence[Any],
    shape: Sequence[int],
    order: Sequence[int] | None,
    dtype: dtypes.dtype,
) -> Any:
    if dtype.is_complex:
        part = dtype.to_real()
        samples = cast(distribution(stream, 2 * math.prod(shape), part, *parameters), part).view(dtype._numpy)
    else:
        samples = cast(distribution(stream, math.prod(shape), dtype, *parameters), dtype)
    if order is None:
        return samples.reshape(shape)
    return samples.reshape([shape[dim] for dim in order]).transpose(np.argsort(order)).copy()


@op(differentiable=False)
def _keyed(
    seed: Raw,
    offset: Raw,
    parameters: Sequence[Raw],
    distribution: Distribution,
    shape: Sequence[int],
    dtype: dtypes.dtype,
    device: devices.device,
) -> Any:
    return _samples(distribution, KeyedStream(seed, offset), parameters, shape, None, dtype)
