"""What the tape keeps of a saved tensor: its version, a way to see later writes, or what a hook puts in its place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import bare, value_of
from clorch._runtime.ir.layout import Layout, Spec
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import Absent, Value, levels_of
from clorch._runtime.record.threads import this_thread

# The version counter and what it showed, the layout and the offset, the place among a node's values, the storage's
# witness, and the tensor if its `data` is followed too, or else its storage. A class would take three times as long.
Saved = tuple[list[int], int, Layout, int, int | None, Sequence[Storage], Tensor | Storage | None]


def save(tensor: Tensor, place: int | None = None, follows_data: bool = False) -> Saved:
    """`place` is where the node holds the tensor's value, if it does."""
    counter, storage, layout = tensor._counter, tensor._storage, tensor._layout
    if counter is None:
        raise RuntimeError(
            "The backward pass needs a tensor that was made in inference mode. Use a "
            "clone() of it, made outside that mode"
        )
    if place is None or levels_of(storage.value):
        return counter, counter[0], layout, 0, None, (), None
    # A view would keep its base's value, which the node may not need.
    kept = None if storage.layout is not layout else tensor if follows_data else storage
    return counter, counter[0], layout, tensor._offset, place, storage.watch(), kept


def as_they_are(held: list[Any], saved: Sequence[Saved], node: Any) -> list[Any]:
    """A node's values, with what was written through `data` or NumPy since. Any other write is an error."""
    for counter, version, layout, offset, place, written, tensor in saved:
        if counter[0] != version:
            raise overwritten_error(layout.spec, counter[0], version, node)
        if written and place is not None:
            if not isinstance(tensor, Tensor) or tensor._layout.spec is not layout.spec:
                tensor = bare(written[0], layout, offset, None)
            elif tensor._node is None and node.holds_computed_tensor(place):
                raise detached_error(node)
            if type(tensor._storage.value.source) is not Absent or tensor._storage.shared is not None:
                held = [*held[:place], value_of(tensor), *held[place + 1 :]]
    for item in held:
        if isinstance(item, Packed):
            return [*map(unpacked, held)]
    return held


def overwritten_error(spec: Spec, found: int, expected: int, node: Any) -> RuntimeError:
    return RuntimeError(
        f"A tensor that the backward pass needs was modified by an inplace operation: {node.name()} saved "
        f"[{spec.dtype} {list(spec.shape)}] at version {expected}, and it is now at version {found}. Write "
        "to a clone(), or use the out-of-place op."
    )


def detached_error(node: Any) -> RuntimeError:
    return RuntimeError(f"{node.name()} saved a tensor whose history detach_() has cut since. Use detach() instead")


def released_error() -> RuntimeError:
    return RuntimeError(
        "Cannot go backward through the graph a second time: the first pass freed its saved tensors. "
        "Give that pass retain_graph=True to keep them."
    )


class Packed:
    """What the tape keeps in place of a value."""

    def unpack(self) -> Value:
        raise NotImplementedError

    def unpack_tensor(self) -> Tensor | None:
        """For a custom Function: the tensor itself, where there is more to it than its value."""
        return None


# It gets a value, and the tensor that holds it if there is one. `checks_versions = False` allows writes to that tensor.
Packer = Callable[[Value, Tensor | None], Packed | Value]


def packed(item: Any, tensor: Tensor | None = None) -> Any:
    pack = this_thread().pack
    return item if pack is None or type(item) is not Value else pack(item, tensor)


def checks_versions() -> bool:
    return getattr(this_thread().pack, "checks_versions", True)


def unpacked(item: Any) -> Any:
    return item.unpack() if isinstance(item, Packed) else item


@contextlib.contextmanager
def packing(pack: Packer | None) -> Iterator[None]:
    previous, this_thread().pack = this_thread().pack, pack
    try:
        yield
    finally:
        this_thread().pack = previous
