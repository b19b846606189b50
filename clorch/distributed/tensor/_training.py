"""Rules for the kernels of optimizers, clipping and loss scaling, which each take a list of tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack
from clorch.distributed import _exchanges
from clorch.distributed.tensor._moves import moved
from clorch.distributed.tensor._parts import from_part, from_whole, part_of, redistributed
from clorch.distributed.tensor._placing import SUM, Placing, replicated_on
from clorch.optim._adafactor import _adafactor
from clorch.optim._muon import _muon

Function = Callable[..., Any]

# The update rules that are not elementwise.
_NEED_THE_WHOLE = (_adafactor, _muon)


def _is_between_ranks(tensor: Tensor) -> bool:
    return tensor._placing is not None and not tensor._placing.mesh._is_local


def _parts(tensors: Sequence[Any]) -> list[Any]:
    """With their reductions carried out. The sums over one group travel together."""
    parts, waiting = list(tensors), {}  # type: ignore[var-annotated]
    for index, tensor in enumerate(tensors):
        if (placing := tensor._placing) is None:
            continue
        if [*placing.terms.values()] == [SUM] and _is_between_ranks(tensor) and not tensor._requires_grad:
            waiting.setdefault(placing.mesh.get_group(*placing.terms), []).append(index)
        else:
            placing = placing.completed
        parts[index] = part_of(tensor, placing)
    for group, chosen in waiting.items():
        sums = _exchanges.reduced(group, "the sums of Partial gradients", [parts[index] for index in chosen])
        for index, total in zip(chosen, sums, strict=True):
            parts[index] = total
    return parts


def _whole(tensor: Any) -> Any:
    return tensor.full_tensor() if getattr(tensor, "_placing", None) is not None else tensor


def _from_complete_part(part: Tensor, placing: Placing) -> Any:
    return from_part(moved(part, placing.completed, placing) if placing.terms else part, placing)


def _placed(place: Function, results: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Tensor]:
    pairs = zip(results, targets, strict=True)
    return [result if target._placing is None else place(result, target._placing) for result, target in pairs]


def _aligned(row: Sequence[Any]) -> list[Any]:
    """A parameter, its gradient and its state. A script may have given it a gradient that is divided otherwise."""
    parameter, grad, *state = row
    if None not in (parameter._placing, grad._placing) and grad._placing.completed != parameter._placing:
        grad = redistributed(grad, parameter._placing)
    return [parameter, grad, *state]


def _optimizer_step(
    func: Function, tensors: list[Tensor], numbers: list[Any], allowed: Any, rule: Function, buffers: Any, *rest: Any
) -> list[Tensor]:
    width, settings = 2 + len(buffers), ([*map(_whole, numbers)], _whole(allowed), rule, buffers, *rest)
    rows = [_aligned(tensors[start : start + width]) for start in range(0, len(tensors), width)]
    are_alike = all(len({each._placing and each._placing.completed for each in row}) == 1 for row in rows)
    if rule not in _NEED_THE_WHOLE and are_alike:
        targets = [tensor for row in rows for tensor in (row[0], *row[2:])]
        return _placed(_from_complete_part, func(_parts([each for row in rows for each in row]), *settings), targets)
    results = []
    for row in rows:  # Only one parameter is whole at a time.
        results += _placed(from_whole, func([*map(_whole, row)], *settings), [row[0], *row[2:]])
    return results


def _own_norm(func: Function, parts: Sequence[Tensor], order: float) -> Tensor:
    filled = [part for part in parts if part.numel()]
    norm: Tensor = func(filled, order) if filled else parts[0].abs().new_full((), math.inf if order < 0 else 0)
    return norm


def _total_norm(func: Function, tensors: list[Tensor], order: float) -> Any:
    """The norm of a tensor is that of its parts' norms, so only those travel."""
    by_groups: dict[Any, list[Tensor]] = {}
    for tensor, part in zip(tensors, _parts([each.detach() for each in tensors]), strict=True):
        splits = tensor._placing.splits if _is_between_ranks(tensor) else ()
        by_groups.setdefault(tuple([tensor._placing.mesh.get_group(at) for at, _ in splits]), []).append(part)
    norms: list[Tensor] = []
    for groups, parts in by_groups.items():
        # Order 0 counts the tensors that are not zero, so each needs a norm of its own.
        table = stack([_own_norm(func, some, order) for some in ([parts] if order else [[each] for each in parts])])[
            None
        ]
        for group in groups:
            shape = (len(table) * group.size(), table.size(1))
            (table,) = _exchanges.gathered(group, "the norms of sharded tensors", [table], [shape], [0])
        norms += table.unbind(1)
    mesh = next(tensor._placing.mesh for tensor in tensors if tensor._placing is not None)
    return from_part(func(norms, order), replicated_on(mesh, ()))


def _scaled_to_norm(func: Function, grads: list[Tensor], max_norm: float, total_norm: Tensor) -> list[Tensor]:
    """A term is scaled as the whole is."""
    parts = [grad if grad._placing is None else part_of(grad) for grad in grads]
    return _placed(from_part, func(parts, max_norm, _whole(total_norm)), grads)


def _clamped_to_value(func: Function, grads: list[Tensor], limit: float) -> list[Tensor]:
    return _placed(_from_complete_part, func(_parts(grads), limit), grads)


def _unscaled(func: Function, grads: list[Tensor], scale: Tensor) -> list[Tensor]:
    """An overflow in one rank's part must make all ranks skip the step."""
    *results, finite = func(_parts(grads), _whole(scale))
    for mesh in dict.fromkeys(grad._placing.mesh for grad in grads if _is_between_ranks(grad)):
        for group in mesh.get_all_groups():
            (finite,) = _exchanges.reduced(group, "the check for overflow", [finite.int()], "MIN")
    return [*_placed(_from_complete_part, results, grads), finite.bool()]


RULES: dict[str, Function] = {
    rule.__name__.lstrip("_"): rule
    for rule in (_optimizer_step, _total_norm, _scaled_to_norm, _clamped_to_value, _unscaled)
}
