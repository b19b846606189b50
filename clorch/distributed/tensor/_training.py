"""Rules for the kernels of optimizers, clipping and loss scaling, which each take a list of tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._operators.joining import stack
from clorch.distributed.tensor import _exchanges
from clorch.distributed.tensor._dtensor import DTensor, from_part, from_whole
from clorch.distributed.tensor._placing import Placing
from clorch.optim._adafactor import _adafactor
from clorch.optim._muon import _muon

Function = Callable[..., Any]

# The update rules that are not elementwise.
_NEED_THE_WHOLE = (_adafactor, _muon)


def _placing_of(tensor: Tensor) -> Placing | None:
    return tensor._placing if isinstance(tensor, DTensor) else None


def _part(tensor: Any) -> Any:
    return tensor._held() if isinstance(tensor, DTensor) else tensor


def _whole(tensor: Any) -> Any:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _placed(place: Function, results: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(results, map(_placing_of, targets), strict=True)
    return [result if placing is None else place(result, placing) for result, placing in pairs]


def _optimizer_step(
    func: Function, tensors: list[Tensor], numbers: list[Any], allowed: Any, rule: Function, buffers: Any, *rest: Any
) -> list[Tensor]:
    width, settings = 2 + len(buffers), ([*map(_whole, numbers)], _whole(allowed), rule, buffers, *rest)
    rows = [tensors[start : start + width] for start in range(0, len(tensors), width)]
    if rule not in _NEED_THE_WHOLE and all(len(set(map(_placing_of, row))) == 1 for row in rows):
        targets = [tensor for row in rows for tensor in (row[0], *row[2:])]
        return _placed(from_part, func([*map(_part, tensors)], *settings), targets)
    results = []
    for row in rows:  # Only one parameter is whole at a time.
        results += _placed(from_whole, func([*map(_whole, row)], *settings), [row[0], *row[2:]])
    return results


def _own_norm(func: Function, tensor: Tensor, order: float) -> Tensor:
    part = detached(tensor)
    norm: Tensor = func([part], order) if part.numel() else part.abs().new_full((), math.inf if order < 0 else 0)
    return norm


def _total_norm(func: Function, tensors: list[Tensor], order: float) -> DTensor:
    """The norm of a tensor is that of its parts' norms, so only those travel."""
    by_layout: dict[Any, list[Tensor]] = {}
    for tensor in tensors:
        placing = _placing_of(tensor)
        split_by = None if placing is None else (placing.mesh, tuple(dict(placing.splits)))
        by_layout.setdefault(split_by, []).append(_own_norm(func, tensor, order))
    norms: list[Tensor] = []
    for split_by, own in by_layout.items():
        table = stack(own)[None]
        for mesh_dim in split_by[1] if split_by else ():
            group = split_by[0].get_group(mesh_dim)
            shape = (len(table) * group.size(), len(own))
            (table,) = _exchanges.gathered(group, "the norms of sharded tensors", [table], [shape], [0])
        norms += table.unbind(1)
    mesh = next(split_by[0] for split_by in by_layout if split_by)
    return from_part(func(norms, order), Placing.replicated(mesh, ()))


def _scaled_to_norm(func: Function, grads: list[Tensor], max_norm: float, total_norm: Tensor) -> list[Tensor]:
    return _placed(from_part, func([*map(_part, grads)], max_norm, _whole(total_norm)), grads)


def _clamped_to_value(func: Function, grads: list[Tensor], limit: float) -> list[Tensor]:
    return _placed(from_part, func([*map(_part, grads)], limit), grads)


def _unscaled(func: Function, grads: list[Tensor], scale: Tensor) -> list[Tensor]:
    """An overflow in one rank's part must make all ranks skip the step."""
    *results, finite = func([*map(_part, grads)], scale)
    for mesh in dict.fromkeys(grad.device_mesh for grad in grads if isinstance(grad, DTensor)):
        for group in mesh.get_all_groups():
            (finite,) = _exchanges.reduced(group, "the check for overflow", [finite.int()], "MIN")
    return [*_placed(from_part, results, grads), finite.bool()]


RULES: dict[str, Function] = {
    rule.__name__.lstrip("_"): rule
    for rule in (_optimizer_step, _total_norm, _scaled_to_norm, _clamped_to_value, _unscaled)
}
