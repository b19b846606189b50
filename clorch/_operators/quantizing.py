"""Arithmetic that imitates narrower types: rounding to a grid of integers, and scaled float8 products."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._operators.arguments import require_tensors
from clorch._operators.mathematics.portable import unfused_product
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    OUT,
    Array,
    Promote,
    Raw,
    Tensor,
    cast,
    checks,
    composite,
    dtypes,
    op,
    xp,
)


def _levels(input: Array, scale: Array, zero_point: Array, shifts_first: bool) -> Array:
    scaled = unfused_product(input, 1 / cast(scale, dtypes.float32))
    shift = cast(zero_point, input.dtype)
    return xp.rint(scaled + shift) if shifts_first else xp.rint(scaled) + shift


def _straight_through(
    grad: Array, input: Array, scale: Array, zero_point: Array, lowest: int, highest: int, shifts_first: bool
) -> Array:
    levels = _levels(input, scale, zero_point, shifts_first)
    return grad * ((levels >= lowest) & (levels <= highest))


def _check_zero_point(zero_point: Array, lowest: int, highest: int, shifts_first: bool) -> None:
    if not shifts_first and np.any((zero_point < lowest) | (zero_point > highest)):
        raise RuntimeError(f"zero_point lies outside the quantized range, {lowest} to {highest}")


@op(
    promote=Promote.COMMON,
    portable=True,
    pointwise=True,
    refuses=(BOOLEAN, INTEGRAL, COMPLEX),
    gradient={"input": _straight_through, ("scale", "zero_point"): None},
    saves=(),
    check=_check_zero_point,
    node="FakeQuantizePerTensorAffineCachemaskBackward0",
)
def _fake_quantize(input: Array, scale: Raw, zero_point: Raw, lowest: int, highest: int, shifts_first: bool) -> Array:
    if lowest > highest:
        raise RuntimeError(f"`quant_min` should be at most `quant_max`, but got {lowest} and {highest}")
    levels = _levels(input, scale, zero_point, shifts_first)
    clipped = xp.where(levels > lowest, xp.minimum(levels, highest), lowest)
    return (clipped - cast(zero_point, input.dtype)) * cast(scale, dtypes.float32)


@composite()
def fake_quantize_per_tensor_affine(input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Any:
    """The nearest of the values that the integers in range stand for. The gradient passes where nothing is clipped."""
    scale, zero_point = (each.reshape(()) if isinstance(each, Tensor) else each for each in (scale, zero_point))
    return _fake_quantize(input, scale, zero_point, quant_min, quant_max, False)


@composite()
def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Any:
    """As `fake_quantize_per_tensor_affine`, with a scale and a zero point for each position along `axis`."""
    require_tensors("fake_quantize_per_channel_affine", scale=scale, zero_point=zero_point)
    if scale.dtype not in (dtypes.float32, dtypes.bfloat16):
        raise RuntimeError(f"scale must be torch.float32 or torch.bfloat16, not {scale.dtype}")
    if zero_point.dtype not in (dtypes.int32, dtypes.float32, dtypes.float16):
        raise RuntimeError(f"zero_point must be torch.int32, torch.float32 or torch.float16, not {zero_point.dtype}")
    axis = checks.wrap_dim(axis, input.ndim)
    if not scale.shape == zero_point.shape == (input.size(axis),):
        raise RuntimeError(
            f"scale and zero_point must be vectors of the {input.size(axis)} channels, "
            f"but their shapes are {list(scale.shape)} and {list(zero_point.shape)}"
        )
    shape = (-1, *[1] * (input.ndim - axis - 1))
    scales, zero_points = scale.reshape(shape), zero_point.reshape(shape)
    return _fake_quantize(input, scales, zero_points, quant_min, quant_max, zero_point.is_floating_point())


@composite(OUT, name="_scaled_mm")
def _scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: dtypes.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    """The product of two float8 matrices, with one scale for each or one for each row and column.

    It is computed in float32. `scale_result` has no effect, as in PyTorch's CPU kernel.
    """
    require_tensors("_scaled_mm", mat2=mat2, scale_a=scale_a, scale_b=scale_b)
    if input.ndim != 2 or mat2.ndim != 2:
        raise RuntimeError(f"_scaled_mm: expected two matrices, but got {input.ndim}D and {mat2.ndim}D tensors")
    is_float8 = all(each.is_floating_point() and each.itemsize == 1 for each in (input, mat2))
    by_tensor = scale_a.numel() == scale_b.numel() == 1
    by_row = (scale_a.shape, scale_b.shape) == ((len(input), 1), (1, mat2.size(1)))
    if not (is_float8 and (by_tensor or by_row) and scale_a.dtype is scale_b.dtype is dtypes.float32):
        raise ValueError(
            "_scaled_mm: expected float8 matrices, and float32 scales with one element each or of shapes "
            f"({len(input)}, 1) and (1, {mat2.size(1)})"
        )
    if bias is not None and bias.numel() != mat2.size(1):
        raise RuntimeError(f"_scaled_mm: Bias must be size {mat2.size(1)} but got {bias.numel()}")
    if scale_result is not None and (scale_result.numel() != 1 or scale_result.dtype is not dtypes.float32):
        raise RuntimeError("_scaled_mm: scale_result must be one float32 number")
    product = (input.float() * scale_a.reshape(-1, 1)) @ (mat2.float() * scale_b.reshape(1, -1))
    return (product if bias is None else product + bias.float().flatten()).to(out_dtype or input.dtype)
