"""Looking rows up in a table, and one-hot rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.destinations import Form
from clorch._operators.indexing import index_limit
from clorch._operators.large_tables import on_the_spot
from clorch._operators.toolkit import (
    BOOLEAN,
    INTEGRAL,
    Array,
    Delegation,
    Raw,
    Tensor,
    add_at,
    bounds,
    by_layout,
    cast,
    checks,
    composite,
    dtypes,
    in_place,
    op,
    set_at,
    xp,
)
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.limit import Limit, within

__all__ = ["embedding", "one_hot"]


def _row_limits(weight_spec: Spec) -> dict[str, Limit]:
    return {"input": index_limit(weight_spec.shape[0], 0, lowest=0)}


def table_rows(input: Array, weight: Array | Spec) -> Array:
    if input.dtype not in (np.int64, np.int32):
        raise RuntimeError(
            f"embedding: the indices must be int64 or int32, not {dtypes.of(input)}. Convert them with .long()"
        )
    return xp.clip(input, 0, weight.shape[0] - 1)


def _table_gradient(grad: Array, input: Array, weight_spec: Spec, padding_idx: int | None, by_frequency: bool) -> Array:
    rows = table_rows(input, weight_spec)
    if padding_idx is not None:
        grad = xp.where((rows == padding_idx)[..., None], 0, grad)
    if by_frequency:
        grad = grad / add_at(xp.zeros(weight_spec.shape[0], grad.dtype), rows, 1)[rows][..., None]
    return add_at(xp.zeros(weight_spec.shape, grad.dtype), rows, grad)


@op(
    portable=True,
    gradient={"weight": _table_gradient},
    limits=_row_limits,
    bounds=lambda weight: weight,
    shape=lambda input_spec, weight_spec: input_spec.shape + weight_spec.shape[1:] if weight_spec.size else None,
)
def _embedding(input: Raw, weight: Array, padding_idx: int | None, by_frequency: bool) -> Array:
    return weight[table_rows(input, weight)]


def _renormed_rows(input: Array, weight: Array, max_norm: float, norm_type: float) -> tuple[Array, Array]:
    rows = table_rows(input, weight).reshape(-1)
    members = cast(weight[rows], dtypes.widened(dtypes.of(weight)))
    norms = xp.linalg.norm(members, norm_type, axis=1, keepdims=True)
    return rows, cast(members * xp.where(norms > max_norm, max_norm / (norms + 1e-7), 1), weight.dtype)


def _renorm_in_place(weight: Array, input: Array, max_norm: float, norm_type: float) -> None:
    rows, renormed = _renormed_rows(input, weight, max_norm, norm_type)
    weight[rows] = renormed


@op(portable=True, refuses=(BOOLEAN, INTEGRAL), limits=_row_limits, differentiable=False, overwrite=_renorm_in_place)
def _embedding_renorm(weight: Array, input: Raw, max_norm: float, norm_type: float) -> Array:
    return set_at(weight, *_renormed_rows(input, weight, max_norm, norm_type))


_renorm_ = in_place(_embedding_renorm, Form.ANY_TARGET)


@overridable
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Any:
    return _renorm_(input, indices, max_norm, norm_type)


def renormalize(weight: Tensor, input: Tensor, max_norm: float, norm_type: float) -> None:
    with on_the_spot(weight, input):
        embedding_renorm_(weight.detach(), input, max_norm, norm_type)


@by_layout()
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    if weight.ndim != 2:
        raise RuntimeError(f"'weight' must be 2-D, but its shape is {list(weight.shape)}")
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise AssertionError(f"Padding_idx must be within num_embeddings, but {padding_idx} is not")
        padding_idx %= len(weight)
    if max_norm is None and not sparse:
        return Delegation(_embedding, input, weight, padding_idx, scale_grad_by_freq)
    if max_norm is not None:
        renormalize(weight, input, max_norm, norm_type)
    if not sparse:
        return _embedding(input, weight, padding_idx, scale_grad_by_freq)
    from clorch._operators.sparse.lookups import looked_up

    counted = None if padding_idx is None else input != padding_idx
    return looked_up(lambda *pair: _embedding(*pair, padding_idx, False), input, weight, counted, scale_grad_by_freq)


def _class_limits(num_classes: int) -> dict[str, Limit]:
    message = f"one_hot: the class {{}} is negative or not below num_classes={num_classes}"
    return {"input": within(0, num_classes - 1, RuntimeError, message)}


@op(
    portable=True,
    differentiable=False,
    limits=_class_limits,
    bounds=lambda: bounds.below(2),
    shape=lambda input_spec, num_classes: (*input_spec.shape, num_classes) if num_classes > 0 else None,
)
def _one_hot(input: Raw, num_classes: int) -> Array:
    return (input[..., None] == xp.arange(num_classes)).astype(np.int64)


@composite()
def one_hot(input: Tensor, num_classes: int = -1) -> Any:
    if input.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot takes class values of dtype torch.int64, not {input.dtype}")
    num_classes = checks.integer(num_classes, "num_classes")
    if input.numel() == 0 and num_classes <= 0:
        raise RuntimeError("one_hot cannot infer the number of classes from an empty tensor. Pass num_classes")
    return _one_hot(input, int(input.max()) + 1 if num_classes == -1 else num_classes)
