"""Checks on the arguments of ops that are written as functions of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor


def require_tensors(name: str, **arguments: Any) -> None:
    for parameter, argument in arguments.items():
        if not isinstance(argument, Tensor):
            raise TypeError(f"{name}(): argument '{parameter}' must be Tensor, not {type(argument).__name__}")


def require_same_dtype(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype:
        raise RuntimeError(f"{name}: Expected both tensors to have one dtype, but got {first.dtype} and {second.dtype}")


def require_matrices(name: str, input: Tensor, *, square: bool = False) -> None:
    require_tensors(name, input=input)
    if input.ndim < 2:
        raise RuntimeError(f"{name}: a {input.ndim}D tensor is neither a matrix nor a batch of them")
    rows, columns = input.shape[-2:]
    if square and rows != columns:
        raise RuntimeError(f"{name}: needs square matrices, but these are {rows} by {columns}")


def given_once(spread: Sequence[Any], named: Any, name: str) -> Sequence[Any]:
    """For `checks.sizes`: the integers that came either as `*spread` or under the keyword `name`."""
    if bool(spread) == (named is not None):
        raise TypeError(f"'{name}' must be given once: as integers, as one sequence, or as {name}=")
    return spread or (named,)
