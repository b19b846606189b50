"""Convolutions as products in compiled loops. Images have their channels last, and patches are only views of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._operators.neural.convolution_forms import TINY, TINY_TRANSPOSED, is_tiny
from clorch._operators.toolkit import Array, Loops, loops
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops.arrays import channels_first, channels_last, column_totals, contiguous, empty

# A group with fewer features would leave most of a vector's lanes idle.
_FEWEST_FEATURES = 4
# Pixels this many channels apart would all fall into a few of the cache's sets.
_AWKWARD_CHANNELS, _GAP = 128, 16

_Multiply = Callable[[Array, Array, Array, Array | None, int, int], None]


class _Axis(NamedTuple):
    """Window `w` meets tap `t` at the image's index `start + w * stride + t * dilation`."""

    windows: int
    taps: int
    start: int
    stride: int
    dilation: int

    @property
    def margins(self) -> tuple[int, int]:
        """The first index that it reads, and the one after the last."""
        reach = (self.taps - 1) * self.dilation
        return self.start + min(reach, 0), self.start + (self.windows - 1) * self.stride + max(reach, 0) + 1


def _padded(image: Array, all_axes: Sequence[Sequence[_Axis]]) -> tuple[Array, list[int]]:
    """A (batch, channel, *space) image with its channels last and all the zeros that are read, and those before it."""
    (batch, channels, *sizes), inner = image.shape, image.transpose(0, *range(2, image.ndim), 1)
    before = [max([0, *[-axis.margins[0] for axis in axes]]) for axes in all_axes]
    ends = [max([size, *[axis.margins[1] for axis in axes]]) for size, axes in zip(sizes, all_axes, strict=True)]
    if not any(before) and ends == sizes:
        return contiguous(inner), before
    width = channels + _GAP * (channels % _AWKWARD_CHANNELS == 0)
    padded = empty((batch, *map(sum, zip(before, ends, strict=True)), width))
    for dim, (low, size) in enumerate(zip(before, sizes, strict=True), 1):
        padded[(slice(None),) * dim + (slice(low),)] = padded[(slice(None),) * dim + (slice(low + size, None),)] = 0
    interior = [slice(low, low + size) for low, size in zip(before, sizes, strict=True)]
    loops.copy(padded[(slice(None), *interior, slice(channels))], inner)
    return padded, before


def _patches(padded: Array, before: Sequence[int], axes: Sequence[_Axis], groups: int, channels: int) -> Array:
    """A view with the axes (group, batch, *windows, channel, *taps)."""
    across, *steps, size = padded.strides
    pairs = list(zip(axes, steps, strict=True))
    shape = (groups, len(padded), *[axis.windows for axis in axes], channels, *[axis.taps for axis in axes])
    window_steps, tap_steps = (
        [axis.stride * step for axis, step in pairs],
        [axis.dilation * step for axis, step in pairs],
    )
    offset = sum([(axis.start + low) * step for (axis, step), low in zip(pairs, before, strict=True)])
    return np.ndarray(shape, padded.dtype, padded, offset, (channels * size, across, *window_steps, size, *tap_steps))


def _image_patches(image: Array, axes: Sequence[_Axis], groups: int) -> Array:
    return _patches(*_padded(image, [[axis] for axis in axes]), axes, groups, image.shape[1] // groups)


def _multiply_in_double(
    result: Array, left: Array, right: Array, bias: Array | None, batched: int, summed: int
) -> None:
    """As `loops.multiply`, where the last axis of `right` is all that it keeps."""
    batch, depth = right.shape[:batched], math.prod(left.shape[-summed:])
    rows, columns = left.astype(np.float64, order="C"), right.astype(np.float64, order="C")
    product = rows.reshape(*batch, -1, depth) @ columns.reshape(*batch, depth, -1)
    result[...] = (product if bias is None else product + bias).reshape(result.shape)


def _multiplier(batch: int, axes: Sequence[_Axis], weights: int, tiny: int) -> _Multiply:
    windows = batch * math.prod([axis.windows for axis in axes])
    return _multiply_in_double if is_tiny(windows, weights, tiny) else loops.multiply


def _weighed(patches: Array, filters: Array, bias: Array | None, multiply: _Multiply) -> Array:
    """(batch, *windows, feature), from filters with the axes (group, channel, *taps, feature)."""
    groups, summed = len(filters), filters.ndim - 2
    result = empty((*patches.shape[:-summed], filters.shape[-1]))
    multiply(result, patches, filters, bias if groups == 1 else None, 1, summed)
    if groups == 1:
        return result[0]
    merged = contiguous(np.moveaxis(result, 0, -2)).reshape(*result.shape[1:-1], -1)
    return merged if bias is None else loops.added(merged, bias)


def _by_group(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, -1, *weight.shape[1:])


def _convolved(
    image: Array, weight: Array, bias: Array | None, axes: Sequence[_Axis], groups: int, tiny: int = TINY
) -> Array:
    filters = _by_group(weight, groups).transpose(0, *range(2, weight.ndim + 1), 1)
    multiply = _multiplier(len(image), axes, weight.size, tiny)
    return channels_first(_weighed(_image_patches(image, axes, groups), filters, bias, multiply))


def _for_weight(image: Array, grad: Array, axes: Sequence[_Axis], groups: int, tiny: int = TINY) -> Array:
    patches, summed = _image_patches(image, axes, groups), image.ndim - 1
    patches = patches.transpose(0, *range(summed + 1, patches.ndim), *range(1, summed + 1))
    grad = channels_last(grad)
    grad = grad.reshape(*grad.shape[:-1], groups, -1).transpose(summed, *range(summed), summed + 1)
    result = empty((groups, math.prod(patches.shape[1:-summed]), grad.shape[-1]))
    _multiplier(len(image), axes, result.size, tiny)(result, patches, grad, None, 1, summed)
    return contiguous(result.mT).reshape(-1, *patches.shape[1:-summed])


def _phases(axis: _Axis, size: int) -> Iterator[tuple[slice, slice, _Axis]]:
    """The image's elements that the same taps meet, those taps, and how the windows that meet them move."""
    common = math.gcd(axis.stride, axis.dilation)
    for place in range(min(axis.stride, size)):
        for tap in range(min(axis.stride // common, axis.taps)):
            window, rest = divmod(place - axis.start - tap * axis.dilation, axis.stride)
            if not rest:
                places, taps = range(place, size, axis.stride), range(tap, axis.taps, axis.stride // common)
                moving = _Axis(len(places), len(taps), window, 1, -axis.dilation // common)
                yield slice(place, None, axis.stride), slice(tap, None, taps.step), moving


def _for_image(
    grad: Array, weight: Array, axes: Sequence[_Axis], groups: int, sizes: Sequence[int], tiny: int = TINY
) -> Array:
    """The transpose of `_convolved`. Each phase is a convolution with a stride of 1, so no zero is inserted."""
    all_phases = [list(_phases(axis, size)) for axis, size in zip(axes, sizes, strict=True)]
    padded, before = _padded(grad, [[phase[2] for phase in phases] for phases in all_phases])
    filters = contiguous(_by_group(weight, groups).transpose(0, 1, *range(3, weight.ndim + 1), 2))
    is_strided = max([axis.stride for axis in axes]) > 1
    result = np.zeros((len(grad), *sizes, weight.shape[1] * groups), grad.dtype) if is_strided else None
    multiply = _multiplier(len(grad), axes, weight.size, tiny)
    for phases in itertools.product(*all_phases):
        places, taps, moving = zip(*phases, strict=True)
        patches = _patches(padded, before, moving, groups, filters.shape[1])
        part = _weighed(patches, filters[(slice(None), slice(None), *taps)], None, multiply)
        if result is None:
            return channels_first(part)
        loops.copy(result[(slice(None), *places)], part)
    return channels_first(result)


def _for_bias(grad: Array) -> Array:
    return column_totals(channels_last(grad), grad.shape[1:2])


def _axes(windows: Shape, kernel: Shape, padding: Sequence[int], stride: Sequence[int], dilation: Any) -> list[_Axis]:
    return list(map(_Axis, windows, kernel[2:], [-low for low in padding], stride, dilation))


def _forward(
    input: Array, weight: Array, bias: Any, stride: Shape, before: Shape, after: Shape, dilation: Shape, groups: int
) -> Array:
    dims = zip(input.shape[2:], weight.shape[2:], before, after, stride, dilation, strict=True)
    windows = tuple(
        [(size + low + high - gap * (taps - 1) - 1) // step + 1 for size, taps, low, high, step, gap in dims]
    )
    return _convolved(input, weight, bias, _axes(windows, weight.shape, before, stride, dilation), groups)


def _transposed(
    input: Array, weight: Array, bias: Any, stride: Any, padding: Any, output_padding: Any, groups: int, dilation: Any
) -> Array:
    axes = _axes(input.shape[2:], weight.shape, padding, stride, dilation)
    sizes = [axis.margins[1] + axis.start + extra for axis, extra in zip(axes, output_padding, strict=True)]
    result = _for_image(input, weight, axes, groups, sizes, TINY_TRANSPOSED)
    return result if bias is None else loops.added(result, bias.reshape(-1, *[1] * len(axes)))


def _suits(input_spec: Spec, weight_spec: Spec, groups: int) -> bool:
    has_room = groups == 1 or weight_spec.shape[0] >= _FEWEST_FEATURES * groups
    return has_room and input_spec.size > 0 and weight_spec.size > 0


def _suits_transposed(input_spec: Spec, weight_spec: Spec, groups: int, padding: Sequence[int]) -> bool:
    """Padding that reaches past the filter may leave no result."""
    is_within = all(
        2 * low < taps + size - 1
        for low, taps, size in zip(padding, weight_spec.shape[2:], input_spec.shape[2:], strict=True)
    )
    return is_within and _suits(input_spec, weight_spec, groups)


CONVOLUTION = Loops(
    _forward,
    {
        "input": lambda grad, weight, input_spec, stride, before, dilation, groups: _for_image(
            grad, weight, _axes(grad.shape[2:], weight.shape, before, stride, dilation), groups, input_spec.shape[2:]
        ),
        "weight": lambda grad, input, weight_spec, stride, before, dilation, groups: _for_weight(
            input, grad, _axes(grad.shape[2:], weight_spec.shape, before, stride, dilation), groups
        ),
        "bias": _for_bias,
    },
    _suits,
)
TRANSPOSED_CONVOLUTION = Loops(
    _transposed,
    {
        "input": lambda grad, weight, input_spec, stride, padding, dilation, groups: _convolved(
            grad,
            weight,
            None,
            _axes(input_spec.shape[2:], weight.shape, padding, stride, dilation),
            groups,
            TINY_TRANSPOSED,
        ),
        "weight": lambda grad, input, weight_spec, stride, padding, dilation, groups: _for_weight(
            grad, input, _axes(input.shape[2:], weight_spec.shape, padding, stride, dilation), groups, TINY_TRANSPOSED
        ),
        "bias": _for_bias,
    },
    _suits_transposed,
)
