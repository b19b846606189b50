"""`conv_general_dilated`, as matrix products over blocks of patches.

Inside this module the operands have one layout, with the groups split out:
images are (batch, *space, group, channel), kernels are (*taps, channel, group, feature),
and results are (batch, *space, group, feature). Until patches are copied, these are only views.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from clorch._runtime.host import blas
from clorch._runtime.host.primitives.products import product_dtype
from clorch._runtime.host.primitives.registry import Equation, Function, rule
from clorch._runtime.host.primitives.shapes import padder

# A block of patches should stay in cache between its copy and its product, yet be tall enough to keep BLAS efficient.
_BLOCK_ELEMENTS = 1 << 18
_FEWEST_BLOCK_ROWS = 512
_MOST_BLOCK_ELEMENTS = 1 << 23


class _Axis(NamedTuple):
    """Output `o` meets tap `t` at the image's index `start + o * stride + t * dilation`."""

    outputs: int
    taps: int
    start: int
    stride: int
    dilation: int

    @property
    def stop(self) -> int:
        return self.start + (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def swapped(self) -> _Axis:
        return _Axis(self.taps, self.outputs, self.start, self.dilation, self.stride)


class _Phase(NamedTuple):
    """Outputs that all meet a dilated image's real elements at the same taps, and so form a plain convolution."""

    outputs: slice
    taps: slice
    axis: _Axis


@rule("conv_general_dilated", widens=False)
def _convolution(equation: Equation) -> Function:
    params, output, dtype = equation.params, equation.outputs[0], product_dtype(equation)
    if any(0 in operand.shape for operand in equation.inputs):
        return lambda *_: np.zeros(output.shape, dtype)
    image_spec, kernel_spec, output_spec = params["dimension_numbers"]
    image_order = (image_spec[0], *image_spec[2:], image_spec[1])
    kernel_order = (*kernel_spec[2:], kernel_spec[1], kernel_spec[0])
    output_order = (output_spec[0], *output_spec[2:], output_spec[1])
    batch, *space, features = (output.shape[axis] for axis in output_order)
    sizes = [equation.inputs[0].shape[axis] for axis in image_spec[2:]]
    *taps, channels, _ = (equation.inputs[1].shape[axis] for axis in kernel_order)
    batch_groups = params["batch_group_count"]
    groups = batch_groups * params["feature_group_count"]
    starts = [-low for low, _ in params["padding"]]
    axes = map(_Axis, space, taps, starts, params["window_strides"], params["rhs_dilation"])
    # A weight gradient has its summed axis outermost in memory and its batch innermost.
    build = _sum_over_positions if image_spec[0] > image_spec[1] else _sum_over_taps
    parts = [
        (
            (slice(None), *(phase.outputs for phase in phases)),
            tuple(phase.taps for phase in phases),
            build(sizes, [phase.axis for phase in phases]),
        )
        for phases in itertools.product(*map(_phases, axes, params["lhs_dilation"]))
    ]
    is_dilated = any(dilation > 1 for dilation in params["lhs_dilation"])
    restore_order = np.argsort(output_order).tolist()

    def convolve(image: Any, kernel: Any) -> Any:
        image = image.astype(dtype, copy=False).transpose(image_order)
        if batch_groups > 1:
            image = np.moveaxis(image.reshape(groups, batch, *sizes, channels), 0, -2)
        else:
            image = image.reshape(batch, *sizes, groups, channels)
        kernel = kernel.astype(dtype, copy=False).transpose(kernel_order).reshape(*taps, channels, groups, -1)
        if is_dilated:
            result = np.zeros((batch, *space, groups, features // groups), dtype)
            for outputs, used_taps, part in parts:
                result[outputs] = part(image, kernel[used_taps])
        else:
            result = parts[0][2](image, kernel)
        return result.reshape(batch, *space, features).transpose(restore_order)

    return convolve


def _phases(axis: _Axis, spacing: int) -> Iterator[_Phase]:
    """Split a convolution over an image dilated by `spacing`, so that no inserted zero is ever multiplied."""
    output_step = spacing // math.gcd(spacing, axis.stride)
    tap_step = spacing // math.gcd(spacing, axis.dilation)
    for output in range(min(output_step, axis.outputs)):
        for tap in range(min(tap_step, axis.taps)):
            start, offset = divmod(axis.start + output * axis.stride + tap * axis.dilation, spacing)
            if offset == 0:
                plain = _Axis(
                    outputs=len(range(output, axis.outputs, output_step)),
                    taps=len(range(tap, axis.taps, tap_step)),
                    start=start,
                    stride=axis.stride * output_step // spacing,
                    dilation=axis.dilation * tap_step // spacing,
                )
                yield _Phase(slice(output, None, output_step), slice(tap, None, tap_step), plain)


def _sum_over_taps(sizes: Sequence[int], axes: Sequence[_Axis]) -> Function:
    """Each block of patches gives a block of results."""
    leading = 1 + len(axes)

    def convolve(image: Any, kernel: Any) -> Any:
        patches = _patches(image, sizes, axes)
        channels, groups, features = kernel.shape[-3:]
        result = np.empty((*patches.shape[:leading], groups, features), image.dtype)
        if groups > 1 and channels == features == 1:
            taps: list[Any] = list(range(len(axes) + 1))
            weights = np.ascontiguousarray(kernel[..., 0, :, 0])
            np.einsum(patches[..., 0], [..., *taps], weights, taps, [..., taps[-1]], out=result[..., 0])
            return result
        weights = blas.readable(np.moveaxis(kernel, -2, 0).reshape(groups, -1, features))
        for block in _blocks(patches.shape, leading):
            target = result[block].reshape(-1, groups, features).swapaxes(0, 1)
            blas.matmul(_as_rows(patches[block], leading), weights, out=target)
        return result

    return convolve


def _sum_over_positions(sizes: Sequence[int], axes: Sequence[_Axis]) -> Function:
    """Batch and channel trade places, as do outputs and taps. Each block of patches then adds to the whole result."""
    leading, swapped = 1 + len(axes), [axis.swapped() for axis in axes]

    def convolve(image: Any, kernel: Any) -> Any:
        patches = _patches(image.swapaxes(0, -1), sizes, swapped)
        kernel = np.moveaxis(kernel, -3, 0)
        *space, groups, batch = patches.shape[leading:]
        features = kernel.shape[-1]
        total = np.zeros((groups, math.prod(space) * batch, features), image.dtype)
        summed, kept = list(range(leading)), list(range(leading, 2 * leading))
        for block in _blocks(patches.shape, leading):
            if groups > 1 and batch == features == 1:
                operands = patches[block][..., 0], summed + kept, kernel[block][..., 0], summed + kept[-1:]
                total += np.einsum(*operands, kept).reshape(-1, groups, 1).swapaxes(0, 1)
            else:
                weights = blas.readable(kernel[block].reshape(-1, groups, features).swapaxes(0, 1))
                total += blas.matmul(_as_rows(patches[block], leading).swapaxes(1, 2), weights)
        return np.moveaxis(total.reshape(groups, *space, batch, features), (-2, 0), (0, -2))

    return convolve


def _patches(image: Any, sizes: Sequence[int], axes: Sequence[_Axis]) -> Any:
    """A view with the axes (batch, *outputs, *taps, group, channel)."""
    margins = [(-axis.start, axis.stop - size, 0) for axis, size in zip(axes, sizes, strict=True)]
    image = np.ascontiguousarray(padder(image.shape, [(0, 0, 0), *margins, (0, 0, 0), (0, 0, 0)])(image, 0))
    steps = image.strides[1:-2]
    shape = (len(image), *(axis.outputs for axis in axes), *(axis.taps for axis in axes), *image.shape[-2:])
    output_steps = [step * axis.stride for step, axis in zip(steps, axes, strict=True)]
    tap_steps = [step * axis.dilation for step, axis in zip(steps, axes, strict=True)]
    return as_strided(image, shape, (image.strides[0], *output_steps, *tap_steps, *image.strides[-2:]), writeable=False)


def _as_rows(patches: Any, leading: int) -> Any:
    """A matrix for each group, with a row for each patch."""
    rows = math.prod(patches.shape[:leading])
    return np.ascontiguousarray(np.moveaxis(patches, -2, 0)).reshape(patches.shape[-2], rows, -1)


def _blocks(shape: Sequence[int], leading: int) -> Iterator[tuple[slice, ...]]:
    """Cut the first `leading` axes into consecutive runs of bounded size."""
    width = math.prod(shape[leading:])
    rows = max(_BLOCK_ELEMENTS // width, min(_FEWEST_BLOCK_ROWS, _MOST_BLOCK_ELEMENTS // width), 1)
    cut = next(axis for axis in range(leading) if math.prod(shape[axis + 1 : leading]) <= rows)
    step = rows // math.prod(shape[cut + 1 : leading])
    for outer in np.ndindex(*shape[:cut]):
        for start in range(0, shape[cut], step):
            yield (*(slice(index, index + 1) for index in outer), slice(start, start + step))
