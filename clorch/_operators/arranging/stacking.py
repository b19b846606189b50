"""Joining tensors after giving them enough dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._operators.joining import cat
from clorch._operators.toolkit import OUT, Tensor, checks, composite

__all__ = [
    "_chunk_cat",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "column_stack",
    "dstack",
    "hstack",
    "row_stack",
    "vstack",
]


def tensor_list(name: str, tensors: Any) -> Sequence[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"{name}(): pass the tensors in a list or tuple, not a {type(tensors).__name__}")
    for position, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}(): expected Tensor as element {position}, but got {type(tensor).__name__}")
    return tensors


def nonempty_list(name: str, tensors: Any) -> Sequence[Tensor]:
    if not tensor_list(name, tensors):
        raise RuntimeError(f"{name} expects a non-empty TensorList")
    return list(tensors)


def _as_1d(tensor: Tensor) -> Any:
    return tensor if tensor.ndim else tensor.reshape(1)


def _as_2d(tensor: Tensor) -> Any:
    return tensor if tensor.ndim > 1 else _as_1d(tensor).unsqueeze(0)


def _as_3d(tensor: Tensor) -> Any:
    return tensor if tensor.ndim > 2 else _as_2d(tensor).unsqueeze(-1)


def _each(name: str, convert: Callable[[Tensor], Tensor], given: tuple[Any, ...]) -> Any:
    if len(given) == 1 and isinstance(given[0], Tensor):
        return convert(given[0])
    return tuple(map(convert, tensor_list(name, given[0] if len(given) == 1 else given)))


@overridable
def atleast_1d(*tensors: Any) -> Any:
    return _each("atleast_1d", _as_1d, tensors)


@overridable
def atleast_2d(*tensors: Any) -> Any:
    return _each("atleast_2d", _as_2d, tensors)


@overridable
def atleast_3d(*tensors: Any) -> Any:
    return _each("atleast_3d", _as_3d, tensors)


@composite(OUT)
def hstack(tensors: Sequence[Tensor]) -> Any:
    parts = [_as_1d(tensor) for tensor in nonempty_list("hstack", tensors)]
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


@composite(OUT)
def vstack(tensors: Sequence[Tensor]) -> Any:
    return cat([_as_2d(tensor) for tensor in nonempty_list("vstack", tensors)])


row_stack = vstack


@composite(OUT)
def dstack(tensors: Sequence[Tensor]) -> Any:
    return cat([_as_3d(tensor) for tensor in nonempty_list("dstack", tensors)], 2)


@composite(OUT)
def column_stack(tensors: Sequence[Tensor]) -> Any:
    parts = nonempty_list("column_stack", tensors)
    return cat([part if part.ndim > 1 else part.reshape(part.numel(), 1) for part in parts], 1)


@composite(OUT, name="_chunk_cat")
def _chunk_cat(tensors: Sequence[Tensor], dim: int, num_chunks: int) -> Any:
    """Cut each tensor along `dim` into equal chunks, padding with zeros, and join the flattened chunks of each rank."""
    first = nonempty_list("_chunk_cat", tensors)[0]
    if checks.integer(num_chunks, "num_chunks") < 1:
        raise RuntimeError(f"_chunk_cat expects positive num_chunks, but got {num_chunks}")
    if all(tensor.ndim == first.ndim for tensor in tensors):
        dim = checks.wrap_dim(dim, first.ndim)
    chunked = []
    for tensor in tensors:
        if not 0 <= dim < tensor.ndim:
            raise RuntimeError(f"_chunk_cat: dim {dim} must count from the front and exist in every tensor")
        if not tensor.numel() or tensor.dtype is not first.dtype or tensor.shape[:dim] != first.shape[:dim]:
            raise RuntimeError("_chunk_cat expects non-empty tensors of one dtype, with the same sizes before dim")
        padding = tensor.new_zeros(*tensor.shape[:dim], -tensor.size(dim) % num_chunks, *tensor.shape[dim + 1 :])
        chunked.append(cat([tensor, padding], dim).reshape(*tensor.shape[:dim], num_chunks, -1))
    return cat(chunked, dim + 1)
