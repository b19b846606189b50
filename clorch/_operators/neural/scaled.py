"""Products of float8 matrices that carry scales."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from clorch._operators.factories import arange
from clorch._operators.neural.grouped import grouped_mm, require_operands
from clorch._operators.toolkit import OUT, Tensor, composite, dtypes


class ScalingType(enum.Enum):
    """How many elements share a scale."""

    TensorWise = 0
    RowWise = 1
    BlockWise1x16 = 2
    BlockWise1x32 = 3
    BlockWise1x128 = 4
    BlockWise128x128 = 5


class SwizzleType(enum.Enum):
    """The order of block-wise scales in memory."""

    NO_SWIZZLE = 0
    SWIZZLE_32_4_4 = 1


def _single_level(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    if len(given) > 1:
        raise ValueError(f"scaled_mm supports one level of scales, not {len(given)}")
    return given[0] if given else None


def _require_plain_float8(name: str, mat_a: Tensor, mat_b: Tensor, *swizzles: Any) -> None:
    if not all(matrix.is_floating_point() and matrix.itemsize == 1 for matrix in (mat_a, mat_b)):
        raise ValueError(f"{name} needs float8 matrices, not {mat_a.dtype} and {mat_b.dtype}")
    if any(_single_level(swizzle) not in (None, SwizzleType.NO_SWIZZLE) for swizzle in swizzles):
        raise ValueError(f"{name} does not support swizzled scales")


def _checked_scale(scale: Tensor, recipe: ScalingType, row_wise_shape: tuple[int, int]) -> Tensor:
    if recipe not in (ScalingType.TensorWise, ScalingType.RowWise):
        raise ValueError(f"scaled_mm supports TensorWise and RowWise scales, not {recipe}")
    shape = row_wise_shape if recipe is ScalingType.RowWise else (1, 1)
    fits = scale.shape == shape if recipe is ScalingType.RowWise else scale.numel() == 1
    if not fits or scale.dtype is not dtypes.float32:
        raise ValueError(
            f"A {recipe.name} scale must be float32 of shape {list(shape)}, not {scale.dtype} of {list(scale.shape)}"
        )
    return scale.reshape(shape)


@composite()
def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    output_dtype: dtypes.dtype | None = dtypes.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Any:
    """`(mat_a * scale_a) @ (mat_b * scale_b) + bias`, computed in float32."""
    if mat_a.ndim != 2 or mat_b.ndim != 2 or mat_a.size(1) != mat_b.size(0):
        raise ValueError(
            f"The shapes cannot be multiplied ({list(mat_a.shape)} and {list(mat_b.shape)}): "
            "mat_a needs as many columns as mat_b has rows"
        )
    _require_plain_float8("scaled_mm", mat_a, mat_b, swizzle_a, swizzle_b)
    if tuple(contraction_dim) not in ((), (1, 0)):
        raise RuntimeError(f"scaled_mm contracts dimensions (1, 0), not {contraction_dim}")
    recipe, (rows, columns) = _single_level(scale_recipe_a), (mat_a.size(0), mat_b.size(1))
    if recipe is not _single_level(scale_recipe_b):
        raise ValueError(f"scaled_mm needs one recipe for both matrices, not {scale_recipe_a} and {scale_recipe_b}")
    if bias is not None and bias.numel() != columns:
        raise ValueError(f"Bias must be size {columns} but got {bias.numel()}")
    left = mat_a.float() * _checked_scale(_single_level(scale_a), recipe, (rows, 1))
    right = mat_b.float() * _checked_scale(_single_level(scale_b), recipe, (1, columns))
    result = left @ right if bias is None else left @ right + bias.reshape(columns)
    return result.to(output_dtype or mat_a.dtype)


@composite(OUT, name="_scaled_mm_v2")
def _scaled_mm_v2(
    input: Tensor,
    mat2: Tensor,
    scale_a: list[Tensor],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scale_b: list[Tensor],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: dtypes.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Any:
    """`scaled_mm` under its top-level signature, in which the enumerations may be numbers."""
    first, second = ([ScalingType(each) for each in recipe] for recipe in (recipe_a, recipe_b))
    swizzles = ([SwizzleType(each) for each in swizzle] for swizzle in (swizzle_a, swizzle_b))
    return scaled_mm(input, mat2, scale_a, first, scale_b, second, *swizzles, bias, out_dtype, contraction_dim)


def _scales_of_rows(name: str, matrix: Tensor, scale: Tensor, groups: Tensor | None, count: int) -> Any:
    """Factors that broadcast against `matrix`. With `groups`, which says that of each column, they vary by column."""
    shape = matrix.shape[:-1] if groups is None else (count * len(matrix),)
    if scale.shape != shape or scale.dtype is not dtypes.float32:
        raise RuntimeError(f"{name} must be float32 of shape {list(shape)}, not {scale.dtype} of {list(scale.shape)}")
    return scale[..., None] if groups is None else scale.reshape(count, len(matrix))[groups].mT


@composite()
def scaled_grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    offs: Tensor | None = None,
    output_dtype: dtypes.dtype | None = dtypes.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Any:
    """`grouped_mm` in float32, where each group has a scale for each row of `mat_a` and each column of `mat_b`."""
    _require_plain_float8("scaled_grouped_mm", mat_a, mat_b, swizzle_a, swizzle_b)
    if {_single_level(scale_recipe_a), _single_level(scale_recipe_b)} != {ScalingType.RowWise}:
        raise ValueError(f"scaled_grouped_mm supports RowWise scales, not {scale_recipe_a} and {scale_recipe_b}")
    left, right = mat_a.float(), mat_b.float()
    require_operands(left, right, offs)
    if tuple(contraction_dim) not in ((), (-1, -2), (left.ndim - 1, right.ndim - 2)):
        raise RuntimeError(f"scaled_grouped_mm contracts dimensions (-1, -2), not {contraction_dim}")
    groups, count = None, 0
    if offs is not None and left.ndim == right.ndim:
        groups, count = (arange(len(right), device=offs.device)[:, None] >= offs[:-1]).sum(1), len(offs)
    left = left * _scales_of_rows("scale_a", left, _single_level(scale_a), groups, count)
    right = right * _scales_of_rows("scale_b", right.mT, _single_level(scale_b), groups, count).mT
    return grouped_mm(left, right, offs=offs, bias=bias).to(output_dtype or dtypes.bfloat16)
