"""The shape rules that many ops share. A rule gives None where the body must be asked."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from clorch._core.tensor import checks
from clorch._runtime.ir.layout import Shape, Spec


def checked(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For a rule that shares checks with its body. Where one fails, the body is left to raise."""

    @functools.wraps(rule)
    def attempt(*args: Any, **kwargs: Any) -> Any:
        try:
            return rule(*args, **kwargs)
        except (RuntimeError, IndexError, TypeError, ValueError):
            return None

    return attempt


def same_shape(input_spec: Spec) -> Shape:
    return input_spec.shape


def same_unless_empty(input_spec: Spec) -> Shape | None:
    return input_spec.shape if input_spec.size else None


def given_shape(shape: Shape) -> Shape:
    return shape


def has_dim(spec: Spec, dim: Any) -> bool:
    """Whether `dim` is a plain dimension of a tensor that has elements."""
    return type(dim) is int and -spec.ndim <= dim < spec.ndim and spec.size > 0


def same_along_dim(input_spec: Spec, dim: Any) -> Shape | None:
    return input_spec.shape if has_dim(input_spec, dim) else None


def resized(shape: Shape, dim: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in the place of one dimension."""
    dim %= len(shape)
    return shape[:dim] + sizes + shape[dim + 1 :]


def reduced_shape(input_spec: Spec, dim: Any, keepdim: bool) -> Shape | None:
    """An empty input is left to the body, since some reductions refuse one."""
    shape = input_spec.shape
    if has_dim(input_spec, dim):
        return resized(shape, dim, 1) if keepdim else resized(shape, dim)
    try:
        axes = checks.reduced_axes(dim, input_spec.ndim)
    except (RuntimeError, IndexError, TypeError):
        return None
    kept = [1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes]
    return tuple(kept) if input_spec.size else None


def with_indices(shape: Shape | None) -> list[Shape] | None:
    """For an op that returns values and their indices."""
    return None if shape is None else [shape, shape]


def broadcast_shape(first: Shape, second: Shape) -> Shape | None:
    if first == second or not second:
        return first
    try:
        return checks.broadcast(first, second)
    except RuntimeError:
        return None


def fits(spec: Spec | None, shape: Shape) -> bool:
    """Whether an operand was left out, or broadcasts to `shape`."""
    return spec is None or spec.shape == shape[-spec.ndim :] or broadcast_shape(shape, spec.shape) == shape


def product_shape(left: Shape, right: Shape) -> Shape | None:
    """That of `left @ right`."""
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        return None
    if len(right) <= 2:
        return left[:-1] + right[1:]
    batch = broadcast_shape(left[:-2], right[:-2])
    return None if batch is None else batch + left[-2:-1] + right[-1:]
