"""Convolutions on channels-last data and (..., in, out) filters, in the forms that XLA runs fastest.

Its CPU backend is quick only for plain convolutions in one or two dimensions. Depthwise and 3-D ones, those on
images smaller than the filter, and the filters' gradients of grouped and transposed ones, take many times as long as
the forms here.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clorch._operators.reductions import as_double
from clorch._operators.toolkit import Array, cast, dtypes, xp
from clorch._runtime.ir.arrays import convolution_precision, is_for_accelerator, is_for_xla_cpu
from clorch._runtime.ir.sizes import at_capacity, cut, is_padded, is_symbolic
from clorch._runtime.system.deferred import jax, with_vjp

# More taps than this take too long to compile one by one.
_MOST_UNROLLED_TAPS = 81
_MERGED_CHANNELS = 32
# The CPU sums in double precision up to this many multiplications, where the call takes most of the time anyway.
# A transposed convolution is rarer, and its data is smaller than its result, so it can afford more.
TINY, TINY_TRANSPOSED = 1 << 14, 1 << 17
_MOST_TINY_WINDOWS = 256


class Geometry(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[tuple[int, int]]
    dilation: Sequence[int]
    groups: int


def is_tiny(windows: int, weights: int, limit: int) -> bool:
    """`windows` are those of the whole batch."""
    return not is_symbolic(windows) and windows <= _MOST_TINY_WINDOWS and windows * weights <= limit


def in_working_precision(windows: int, limit: int, weight: Array, *others: Array | None) -> list[Any]:
    is_single = dtypes.of(weight) in (dtypes.float32, dtypes.complex64)
    if not is_single or is_for_accelerator() or not is_tiny(windows, weight.size, limit):
        return [weight, *others]
    return [None if each is None else as_double(each) for each in (weight, *others)]


def convolve(data: Array, filters: Array, geometry: Geometry) -> Array:
    if not _is_worth_rewriting(data, filters):
        return native(data, filters, geometry)
    return (_rewritten if geometry.groups == 1 else _grouped)(data, filters, geometry)


def convolve_transposed(data: Array, filters: Array, geometry: Geometry, sizes: Sequence[int]) -> Array:
    """The transpose of `convolve` by its data, whose spatial `sizes` are those of this result."""
    if _is_worth_rewriting(data, filters) and all(sizes):
        return _transposed(data, filters, geometry, tuple(sizes))
    *taps, features, channels = filters.shape
    grouped = xp.flip(filters, range(len(taps))).reshape(*taps, features, geometry.groups, channels // geometry.groups)
    mirrored = grouped.swapaxes(-3, -1).reshape(*taps, channels // geometry.groups, geometry.groups * features)
    reaches = [spacing * (size - 1) for size, spacing in zip(taps, geometry.dilation, strict=True)]
    padding = [(reach - low, reach - high) for reach, (low, high) in zip(reaches, geometry.padding, strict=True)]
    return native(data, mirrored, geometry._replace(stride=(1,) * len(taps), padding=padding), geometry.stride)


def native(data: Array, filters: Array, geometry: Geometry, spread: Sequence[int] | None = None) -> Array:
    if not is_padded(data):
        return _native(data, filters, geometry, spread)
    # JAX cannot transpose a strided convolution whose sizes are symbols. More zeros behind the data change nothing.
    shape = jax.eval_shape(lambda data, filters: _native(data, filters, geometry, spread), data, filters).shape
    return cut(_native(at_capacity(data), filters, geometry, spread), shape)


def _native(data: Array, filters: Array, geometry: Geometry, spread: Sequence[int] | None) -> Array:
    spatial = len(geometry.stride)
    layout = (0, spatial + 1, *range(1, spatial + 1))
    return jax.lax.conv_general_dilated(
        data,
        filters,
        geometry.stride,
        geometry.padding,
        lhs_dilation=spread,
        rhs_dilation=geometry.dilation,
        dimension_numbers=jax.lax.ConvDimensionNumbers(layout, (spatial + 1, spatial, *range(spatial)), layout),
        feature_group_count=geometry.groups,
        precision=convolution_precision(),
    )


def _is_worth_rewriting(data: Array, filters: Array) -> bool:
    return is_for_xla_cpu() and dtypes.of(data).is_floating_point and bool(data.size and filters.size)


def _is_depthwise(shape: Sequence[int], geometry: Geometry) -> bool:
    return geometry.groups > 1 and shape[-2] == 1 and math.prod(shape[:-2]) <= _MOST_UNROLLED_TAPS


def _has_tiny_images(shape: Sequence[int], taps: Sequence[int], geometry: Geometry) -> bool:
    """Whether the data or the result, which the data's gradient convolves, has fewer pixels than there are taps."""
    sizes = shape[1:-1]
    dimensions = zip(sizes, taps, geometry.stride, geometry.padding, geometry.dilation, strict=True)
    results = [(size + sum(sides) - gap * (count - 1) - 1) // step + 1 for size, count, step, sides, gap in dimensions]
    return 0 < min(math.prod(sizes), math.prod(results)) < math.prod(taps) <= _MOST_UNROLLED_TAPS


def _rewritten(data: Array, filters: Array, geometry: Geometry) -> Array:
    if _is_depthwise(filters.shape, geometry):
        return _sum_of_shifts(data, filters, geometry)
    if _has_tiny_images(data.shape, filters.shape[:-2], geometry):
        return _product_of_patches(data, filters, geometry)
    return _depth_as_channels(data, filters, geometry) if data.ndim == 5 else native(data, filters, geometry)


def _shifts(data: Array, taps: Sequence[int], geometry: Geometry) -> list[Array]:
    """What each tap sees along the first `len(taps)` spatial dimensions."""
    untouched = data.ndim - 1 - len(taps)
    sides = [(0, 0, 0), *((*pair, 0) for pair in geometry.padding[: len(taps)]), *[(0, 0, 0)] * untouched]
    padded = jax.lax.pad(data, xp.zeros((), data.dtype), sides)
    choices = [
        [(tap * spacing, size - (count - 1 - tap) * spacing, step) for tap in range(count)]
        for count, size, step, spacing in zip(taps, padded.shape[1:], geometry.stride, geometry.dilation, strict=False)
    ]
    whole = [(0, size, 1) for size in padded.shape]
    windows = ((whole[0], *chosen, *whole[1 + len(taps) :]) for chosen in itertools.product(*choices))
    return [jax.lax.slice(padded, *zip(*window, strict=True)) for window in windows]


def _product_of_patches(data: Array, filters: Array, geometry: Geometry) -> Array:
    """A matrix product. XLA would swap the operands of this convolution, and then have only a naive loop for it."""
    *taps, channels, total = filters.shape
    patches = xp.stack(_shifts(data, taps, geometry), -2)
    rows = patches.reshape(-1, math.prod(taps), geometry.groups, channels)
    columns = filters.reshape(-1, channels, geometry.groups, total // geometry.groups)
    wide = dtypes.widened(dtypes.of(data))
    product = xp.einsum("rtgc,tcgf->rgf", cast(rows, wide), cast(columns, wide))
    return cast(product, data.dtype).reshape(*patches.shape[:-2], total)


def _sum_of_shifts(data: Array, filters: Array, geometry: Geometry) -> Array:
    wide = dtypes.widened(dtypes.of(data))
    weights = cast(filters, wide).reshape(-1, filters.shape[-1])

    def one_sample(sample: Array) -> Array:
        repeated = xp.repeat(cast(sample[None], wide), filters.shape[-1] // geometry.groups, -1)
        terms = (seen * weights[tap] for tap, seen in enumerate(_shifts(repeated, filters.shape[:-2], geometry)))
        return cast(functools.reduce(xp.add, terms)[0], data.dtype)

    # Outside a loop, XLA takes the sum for cheap, and computes it again for each op that reads it.
    return jax.lax.map(one_sample, data)


def _products_of_shifts(data: Array, grad: Array, geometry: Geometry, taps: Sequence[int]) -> Array:
    """Depthwise filters' gradient. XLA adds arrays far faster than it reduces them, so it loops over samples."""
    wide = dtypes.widened(dtypes.of(data))

    def add_sample(totals: list[Array], pair: tuple[Array, Array]) -> tuple[list[Array], None]:
        repeated = xp.repeat(cast(pair[0][None], wide), grad.shape[-1] // geometry.groups, -1)
        products = [seen[0] * cast(pair[1], wide) for seen in _shifts(repeated, taps, geometry)]
        return [total + product for total, product in zip(totals, products, strict=True)], None

    start = [xp.zeros(grad.shape[1:], wide._numpy)] * math.prod(taps)
    totals = xp.stack(jax.lax.scan(add_sample, start, (data, grad))[0])
    return cast(totals.sum(tuple(range(1, totals.ndim - 1))), data.dtype)


def _depth_as_channels(data: Array, filters: Array, geometry: Geometry) -> Array:
    """A 3-D convolution as a 2-D one, with depth in the batch and the taps along it among each group's channels."""
    seen = [each.reshape(*each.shape[:-1], geometry.groups, -1) for each in _shifts(data, filters.shape[:1], geometry)]
    batch, depth, height, width = seen[0].shape[:4]
    images = xp.concatenate(seen, -1).reshape(batch * depth, height, width, -1)
    flat = Geometry(geometry.stride[1:], geometry.padding[1:], geometry.dilation[1:], geometry.groups)
    result = native(images, xp.moveaxis(filters, 0, 2).reshape(*filters.shape[1:3], -1, filters.shape[-1]), flat)
    return result.reshape(batch, depth, *result.shape[1:])


def _data_gradient(grad: Array, filters: Array, geometry: Geometry, shape: Sequence[int]) -> Array:
    return _transpose_of(lambda varied: _rewritten(varied, filters, geometry), shape, grad)


def _transpose_of(linear: Callable[[Array], Array], shape: Sequence[int], grad: Array) -> Array:
    return jax.vjp(linear, xp.zeros(shape, grad.dtype))[1](grad)[0]


def _filters_gradient(data: Array, grad: Array, geometry: Geometry, shape: Sequence[int]) -> Array:
    *taps, channels, total = shape
    features = total // geometry.groups
    if geometry.groups == 1:
        return _transpose_of(lambda varied: _rewritten(data, varied, geometry), shape, grad)
    if _is_depthwise(shape, geometry):
        return _products_of_shifts(data, grad, geometry, taps).reshape(shape)
    # Take a few groups at a time for one plain convolution, and keep the blocks on its diagonal.
    merged = max(n for n in range(1, max(_MERGED_CHANNELS // channels, 1) + 1) if geometry.groups % n == 0)
    plain, blocks = geometry._replace(groups=1), []
    for parts in zip(*(xp.split(each, geometry.groups // merged, -1) for each in (data, grad)), strict=True):
        dense = _filters_gradient(parts[0], parts[1], plain, (*taps, merged * channels, merged * features))
        diagonal = xp.diagonal(dense.reshape(*taps, merged, channels, merged, features), 0, -4, -2)
        blocks.append(diagonal.swapaxes(-1, -2).reshape(*taps, channels, -1))
    return xp.concatenate(blocks, -1)


def _grouped_backward(geometry: Geometry, saved: Any, grad: Array) -> tuple[Array, Array]:
    data, filters = saved
    return _data_gradient(grad, filters, geometry, data.shape), _filters_gradient(data, grad, geometry, filters.shape)


def _spread(data: Array, filters: Array, geometry: Geometry, sizes: tuple[int, ...]) -> Array:
    return _data_gradient(data, filters, geometry, (len(data), *sizes, filters.shape[-2] * geometry.groups))


def _transposed_backward(geometry: Geometry, sizes: tuple[int, ...], saved: Any, grad: Array) -> tuple[Array, Array]:
    data, filters = saved
    return _rewritten(grad, filters, geometry), _filters_gradient(grad, data, geometry, filters.shape)


_grouped: Any = with_vjp(_rewritten, lambda *given: (_grouped(*given), given[:2]), _grouped_backward, (2,))
_transposed: Any = with_vjp(_spread, lambda *given: (_transposed(*given), given[:2]), _transposed_backward, (2, 3))
