"""Ops that pick, join, repeat or order elements along some dimensions, and treat the others alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch.distributed.tensor._choosing import Choice, Dims
from clorch.distributed.tensor._placing import SUM, Placing
from clorch.distributed.tensor._rules.registry import Call, Function, labels_without, listed_dims, rule


def along(call: Call, dims: Sequence[int], **options: Any) -> Dims:
    """For an op whose tensors all have one number of dimensions, and which needs the whole of `dims`."""
    labels = labels_without(call.results[0].ndim, dims)
    return Dims([(each, labels) for each in call.operands if each.ndim == len(labels)], tuple(labels), **options)


def _moving(call: Call, dims: Sequence[int]) -> Dims:
    has_one_dtype = len({each.dtype for each in call.operands}) == 1
    return along(call, dims, linear=[call.operands] if has_one_dtype else (), only_moves=True)


@rule("argsort cummax cummin cumprod cumsum glu logcumsumexp sort")
def _scanned(call: Call, input: Any, dim: int = -1, *args: Any, **kwargs: Any) -> Dims:
    return along(call, [dim])


@rule("topk")
def _topk(call: Call, input: Any, k: int, dim: int = -1, *args: Any, **kwargs: Any) -> Dims:
    return along(call, [dim])


@rule("tril triu")
def _triangle(call: Call, *args: Any, **kwargs: Any) -> Dims:
    return along(call, [-2, -1])


@rule("flip")
def _flip(call: Call, input: Any, *axes: Any, dims: Any = None) -> Dims:
    return _moving(call, listed_dims(axes[0] if len(axes) == 1 else axes or dims, input.ndim))


@rule("roll")
def _roll(call: Call, input: Any, shifts: Any, dims: Any = None) -> Dims:
    return _moving(call, listed_dims(dims, input.ndim))


@rule("constant_pad_nd pad")
def _pad(call: Call, input: Any, pad: Sequence[int], *args: Any, **kwargs: Any) -> Dims:
    return along(call, [-1 - at // 2 for at, width in enumerate(pad) if width])


@rule("cat")
def _cat(call: Call, tensors: Any, dim: int = 0) -> Dims:
    return _moving(call, [dim])


@rule("stack")
def _stack(call: Call, tensors: Any, dim: int = 0) -> Dims:
    labels: list[Hashable] = [*range(tensors[0].ndim)]
    at, linear = dim % (len(labels) + 1), [tensors] if len({each.dtype for each in tensors}) == 1 else []
    return Dims(
        [(each, labels) for each in tensors], (*labels[:at], None, *labels[at:]), linear=linear, only_moves=True
    )


@rule("repeat tile")
def _repeat(call: Call, input: Any, *args: Any, **kwargs: Any) -> Dims:
    shape = call.results[0].shape
    labels = [dim if size == shape[dim] else None for dim, size in enumerate(input.shape, len(shape) - input.ndim)]
    return Dims([(input, labels)], range(len(shape)), linear=[[input]], only_moves=True)


@rule("repeat_interleave")
def _repeat_each(call: Call, input: Any, repeats: Any, dim: int) -> Dims | None:
    return _moving(call, []) if isinstance(repeats, int) else None


@rule("one_hot")
def _one_hot(call: Call, input: Any, num_classes: int) -> Dims | None:
    return Dims([(input, range(input.ndim))], (*range(input.ndim), None)) if num_classes >= 0 else None


def _looked_up(call: Call, table: Any, dim: int, indices: Any) -> Dims:
    labels: list[Hashable] = [("table", each) for each in range(table.ndim)]
    result = (*labels[:dim], *range(indices.ndim), *labels[dim + 1 :])
    return Dims([(table, labels), (indices, range(indices.ndim))], result, linear=[[table]], only_moves=True)


@rule("index_select")
def _index_select(call: Call, input: Any, dim: int, index: Any) -> Dims | None:
    return _looked_up(call, input, dim % input.ndim, index) if index.ndim and input.ndim else None


def picked(call: Call, input: Any, key: Any) -> Dims | None:
    """A subscript that has one tensor of indices, and takes all of every other dimension."""
    items = key if isinstance(key, tuple) else (key,)
    places = [at for at, each in enumerate(items) if isinstance(each, Tensor)]
    others = [each for each in items if not isinstance(each, Tensor)]
    if len(places) != 1 or not all(each is ... or (type(each) is slice and each == slice(None)) for each in others):
        return None
    at, has_ellipsis = places[0], any(each is ... for each in items[: places[0]])
    return _looked_up(call, input, at + input.ndim - len(items) if has_ellipsis else at, items[at])


def _own_indices(indices: Tensor, table: Placing, dim: int, look_up: Function) -> tuple[Tensor, Tensor]:
    """Indices into this rank's part of `table`, and which of them belong to another's. `look_up` checks them."""
    own = look_up(arange(table.shape[dim], device=indices.device)).view(indices.shape) - table.offset[dim]
    return own.clamp(0, table.own_shape[dim] - 1), (own < 0) | (own >= table.own_shape[dim])


@rule("gather")
def _gather(call: Call, input: Any, dim: int, index: Any) -> Dims | None:
    if not input.ndim or input.ndim != index.ndim:
        return None
    axis, place = dim % input.ndim, [each is input for each in call.operands].index(True)
    shared = [at if at != axis and input.size(at) == index.size(at) else None for at in range(input.ndim)]
    of_input, of_index = ([*shared[:axis], label, *shared[axis + 1 :]] for label in ("picked", "picks"))

    def local(choice: Choice, input: Tensor, dim: int, index: Tensor) -> Any:
        table = choice.operands[place]
        if not table.divides(axis):
            return input.gather(axis, index)
        own, is_foreign = _own_indices(index, table, axis, lambda rows: rows.gather(0, index.flatten()))
        return input.gather(axis, own).masked_fill(is_foreign, 0)

    term = SUM if index.size(axis) == 1 else None  # As in PyTorch.
    return Dims([(input, of_input), (index, of_index)], tuple(of_index), term, needs_every_part=True, local=local)


@rule("scatter scatter_add")
def _scatter(call: Call, input: Any, dim: int, *args: Any, **kwargs: Any) -> Dims:
    tensors = [each for each in call.operands if each.ndim == input.ndim]
    return along(call, [dim, *[at for at in range(input.ndim) if len({each.size(at) for each in tensors}) > 1]])


@rule("embedding")
def _embedding(
    call: Call,
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Dims | None:
    if max_norm is not None or scale_grad_by_freq or input.is_floating_point():
        return None
    func, place = call.func, [each is weight for each in call.operands].index(True)

    def local(choice: Choice, input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Any:
        table = choice.operands[place]
        if not table.divides(0):
            return func(input, weight, padding_idx)
        own, is_foreign = _own_indices(input, table, 0, lambda rows: func(input, rows[:, None]))
        padding = -1 if padding_idx is None else padding_idx % table.shape[0] - table.offset[0]
        return func(own, weight, padding if 0 <= padding < len(weight) else None).masked_fill(is_foreign[..., None], 0)

    operands = [(input, range(input.ndim)), (weight, ["rows", "columns"])]
    return Dims(operands, (*range(input.ndim), "columns"), SUM, needs_every_part=True, local=local)
