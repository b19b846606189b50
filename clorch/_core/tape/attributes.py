"""What a kernel's node shows of its op's arguments: `_saved_self`, `_raw_saved_result`, `_saved_dim` and so on."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from typing import Any

from clorch._core.tape.graph import attach
from clorch._core.tape.packing import PackedByHook, SavedTensor
from clorch._core.tape.saved import overwritten_error, released_error, unpacked
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import bare, wrap
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import Value


class _Held(SavedTensor):
    """`place` is among the node's values. It is None for an argument that this call did not need."""

    def __init__(self, node: Any, place: int | None) -> None:
        self.node, self.place = node, place

    def _stored(self) -> Any:
        if self.node.held is None:
            raise released_error()
        return None if self.place is None else self.node.held[self.place]

    def _store(self, packed: PackedByHook) -> None:
        self.node.held[self.place] = packed
        self.node.saved[:] = [each for each in self.node.saved if each[4] != self.place]

    def unpack(self) -> Tensor | None:
        item, tensor = unpacked(self._stored()), None
        if item is None:
            return None
        for counter, version, layout, offset, place, _, kept in self.node.saved:
            if place == self.place and counter[0] != version:
                raise overwritten_error(layout.spec, counter[0], version, self.node)
            if place == self.place and kept is not None:
                if not isinstance(kept, Storage):
                    return kept
                tensor = bare(kept, layout, offset, counter)
        if type(item) is not Value:
            return item
        tensor = wrap(item) if tensor is None else tensor
        if (edge := self.node.edge_of_held(self.place)) is not None:
            attach(tensor, *edge)
        return tensor


def _operand(name: str, node: Any) -> Any:
    slots, held = node.recipe.kernel.function.binding.places.get(name), node.recipe.held_operands
    if isinstance(slots, list):
        return tuple(_Held(node, held.index(slot) if slot in held else None) for slot in slots)
    return _Held(node, held.index(slots) if slots in held else None)


def _result(index: int, node: Any) -> _Held:
    return _Held(node, node.recipe.place_of_result(index))


def _unpacked(find: Any, node: Any) -> Any:
    found = find(node)
    return tuple(each.unpack() for each in found) if isinstance(found, tuple) else found.unpack()


def _static(name: str, node: Any) -> Any:
    return node.recipe.kernel.function.statics.get(name)


def _first_shape(node: Any) -> tuple[int, ...]:
    return tuple(node.recipe.kernel.inputs[0].shape)


def declare(node_class: type, operands: Iterable[str], statics: Collection[str], holds_results: bool) -> None:
    """They are properties of the class, since a `__getattr__` would slow every node down."""
    finders = {name: functools.partial(_operand, name) for name in operands}
    if "input" in finders:
        finders["self"] = finders["input"]
    if holds_results:
        finders["result"] = functools.partial(_result, 0)
    getters: dict[str, Any] = {f"_saved_{name}": functools.partial(_static, name) for name in statics}
    for name, find in finders.items():
        getters |= {f"_raw_saved_{name}": find, f"_saved_{name}": functools.partial(_unpacked, find)}
    for name, getter in (getters | {"_saved_self_sym_sizes": _first_shape}).items():
        if not hasattr(node_class, name) or name.removeprefix("_saved_") in finders:
            setattr(node_class, name, property(getter))
