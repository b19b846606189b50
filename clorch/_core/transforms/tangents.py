"""Where forward mode keeps tangents.

A base's tangent lies in a storage of its own exactly as the base lies in its storage. A view's tangent is the same
window onto that, so writes through either reach both. Tangents are ordinary tensors: they can be batched, be on the
tape, and have tangents at outer levels.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from clorch._core.tape.graph import Closure, attach, edge_of, is_differentiable
from clorch._core.tape.node import named
from clorch._core.tape.saved import packing
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, is_hollow, value_of, wrap
from clorch._core.tensor.placement import Placement
from clorch._core.tensor.views import make_window, separate
from clorch._runtime.memory.value import without_data
from clorch._runtime.record.threads import FunctionTransform, hiding, this_thread

Linear = Callable[[Tensor], Tensor]


class DualLevel(FunctionTransform):
    """One direction of differentiation. Its tangents go when it does."""

    def __init__(self, is_taped: bool = False) -> None:
        # Whether its tangents go on the tape even where grad mode is off.
        self.is_taped = is_taped


def _duals_among(levels: tuple[Any, ...]) -> list[DualLevel]:
    return [level for level in levels if type(level) is DualLevel]


def hidden() -> Any:
    """A block in which no tensor has a tangent."""
    return hiding(*_duals_among(this_thread().levels))


def _outside(level: DualLevel) -> Any:
    """A block in which `level` and those inside it are hidden."""
    levels = this_thread().levels
    return hiding(*_duals_among(levels[levels.index(level) :]))


def each_level() -> Iterator[DualLevel]:
    """The outermost first. While one is current, it and those inside it are hidden."""
    for level in () if this_thread().inference else this_thread().levels:
        if type(level) is DualLevel:
            # A checkpoint's second run has no tangents, and must save as many values as the first.
            with _outside(level), packing(None):
                was_taping, this_thread().grad = this_thread().grad, this_thread().grad or level.is_taped
                try:
                    yield level
                finally:
                    this_thread().grad = was_taping


def _owner(tensor: Tensor) -> Tensor:
    while tensor._base is not None:
        tensor = tensor._base
    return tensor


def table_of(tensor: Tensor) -> weakref.WeakKeyDictionary[Any, Tensor]:
    owner = _owner(tensor)
    if owner._tangents is None:
        owner._tangents = weakref.WeakKeyDictionary()
    return owner._tangents


def _table(item: Any) -> weakref.WeakKeyDictionary[Any, Tensor] | None:
    return _owner(item)._tangents if isinstance(item, Tensor) and is_differentiable(item.dtype) else None


def is_dual(item: Any) -> bool:
    table, state = _table(item), this_thread()
    return bool(table) and not state.inference and any(level in state.levels for level in table or ())


def tangent_of(item: Any, level: DualLevel) -> Tensor | None:
    table = _table(item)
    whole = table.get(level) if table else None
    if whole is None or (item._base is None and _lie_alike(whole, item)):
        return whole
    return make_window(whole, item._layout, item._offset, "AsStridedBackward0", Placement.of(whole, item).scatter)


def _lie_alike(first: Tensor, second: Tensor) -> bool:
    layout, other = first._layout, second._layout
    if layout.spec is other.spec and not layout.spec.size:
        return True
    return layout is other and first._offset == second._offset


def _room(tensor: Tensor) -> int:
    """How many elements its storage has. `as_strided` can reach them all."""
    return tensor._storage.layout.spec.nbytes // tensor.itemsize if tensor._layout.spec.size else 0


def set_tangent(tensor: Tensor, level: DualLevel, tangent: Tensor) -> None:
    """A tensor that has none, and is no view, shares `tangent` if they lie alike. Otherwise it is copied in."""
    table = table_of(tensor)
    if level not in table:
        is_shared = _lie_alike(tensor, tangent) and _room(tensor) == _room(tangent)
        if tensor._base is None and (is_shared or (tensor._layout.dense and _room(tensor) == tensor.numel())):
            table[level] = tangent if is_shared else _laid_out_like(tensor, tangent)
            return
        owner = _owner(tensor)
        table[level] = detached(Placement.of(owner, owner).buffers(detached(owner), _room(owner))[0])
    window: Any = tangent_of(tensor, level)
    if window._storage is not tangent._storage or not _lie_alike(window, tangent):
        window.copy_(tangent)


def _laid_out_like(tensor: Tensor, tangent: Tensor) -> Tensor:
    tangent = tangent.to(tensor.device, tensor.dtype)
    return linked(wrap(value_of(tangent), tensor._layout), tangent, "CloneBackward0", unchanged, copied)


def unchanged(tensor: Tensor) -> Tensor:
    return tensor


def copied(tensor: Tensor) -> Tensor:
    copy: Tensor = tensor.clone()
    return copy


def linked(result: Tensor, input: Tensor, node: str, backward: Linear, forward: Linear) -> Tensor:
    """`result`, as a linear function of `input`. `backward` maps gradients, and `forward` tangents."""
    if this_thread().grad and (edge := edge_of(input)) is not None:
        attach(result, named(Closure, node)(edge, backward))
    if this_thread().levels:
        carry(result, input, forward)
    return result


def carry(result: Tensor, input: Tensor, forward: Linear = copied) -> None:
    for level in each_level():
        if (tangent := tangent_of(input, level)) is not None:
            set_tangent(result, level, forward(tangent))


def follow_write(target: Tensor, source: Tensor) -> None:
    for level in each_level():
        if (tangent := tangent_of(source, level)) is not None:
            set_tangent(target, level, copied(tangent))
        elif (stale := tangent_of(target, level)) is not None:
            stale.zero_()


def alias(tensor: Tensor) -> Tensor:
    """The same memory, history and tangents, under an identity of its own."""
    if is_hollow(tensor):
        separate(view := tensor[...])
        view._tangents = None
        carry(view, tensor, unchanged)
        return view
    return linked(detached(tensor), tensor, "AliasBackward0", unchanged, unchanged)


def dual(primal: Tensor, level: DualLevel, tangent: Tensor) -> Tensor:
    require_fitting(primal, tangent)
    with _outside(level):
        # Elements that share a place could not have different tangents.
        result = alias(primal.contiguous() if primal._layout.is_expanded else primal)
        set_tangent(result, level, tangent)
    return result


def parted(tensor: Tensor, level: DualLevel) -> tuple[Tensor, Tensor | None]:
    """The primal and the tangent."""
    with _outside(level):
        return alias(tensor), None if this_thread().inference else tangent_of(tensor, level)


def require_fitting(primal: Tensor, tangent: Tensor) -> None:
    if tangent.shape != primal.shape:
        raise RuntimeError(
            f"A forward gradient must have its tensor's size {list(primal.shape)}, but it has {list(tangent.shape)}"
        )


def kept(tensor: Tensor) -> Tensor:
    """A holder of copies of the tangents, which later writes leave alone. It has no data of its own."""
    holder = wrap(without_data(tensor._layout.spec))
    carry(holder, tensor)
    return holder
