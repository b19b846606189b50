"""The one function that writes to a tensor."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clorch._core.tape.graph import Grads, attach, edge_of, is_differentiable, refresh_view
from clorch._core.tape.node import Edge, Node
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow, value_of
from clorch._core.tensor.placement import Placement
from clorch._core.transforms import batches, tangents
from clorch._runtime.execute import policy
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Spec
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.storage import SMALL_ELEMENTS
from clorch._runtime.memory.value import Value, levels_of
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread


def assign(target: Tensor, source: Tensor, earlier: Tensor | None = None) -> Tensor:
    """Store `source`, a fresh result with the shape, dtype and device of `target`, and give `target` its history.

    `earlier` is the copy of `target` that `source` was made from. Where they agree, the memory is left alone.
    """
    state = this_thread()
    if state.dispatcher is not None or ((is_hollow(target) or is_hollow(source)) and state.subclasses_dispatch):
        return target.copy_(source)
    edge = edge_of(source) if state.grad and source._requires_grad else None
    require_writable(target, edge is not None)
    value = value_of(source)
    with target._storage.lock():
        is_batched = edge is not None and (levels_of(value) or levels_of(target._storage.value))
        mixed = (target._storage.value, value) if is_batched else ()
        if earlier is None or this_thread().capture or levels_of(value):
            target._storage.write(target._layout, target._offset, value)
        else:  # Another process, or a thread with a NumPy view, may have written the other elements meanwhile.
            changed = _bits(value.numpy()) != _bits(value_of(earlier).numpy())
            target._storage.overwrite(target._layout, target._offset, value.numpy()[changed], changed)
        if target._counter is not None:
            target._counter[0] += 1
        if edge is not None and is_differentiable(target.dtype):
            edge[0].written_to(target, source)
            adopt_history(target, edge, mixed)
    if this_thread().levels and is_differentiable(target.dtype):
        tangents.follow_write(target, source)
    return target


def _bits(array: Any) -> Any:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


@contextlib.contextmanager
def updating(targets: Iterable[Tensor]) -> Iterator[None]:
    """Keep other threads' writes out between reading these tensors and assigning to them."""
    held = []
    try:
        for storage in sorted({target._storage for target in targets}, key=id):
            (lock := storage.lock()).acquire()
            held.append(lock)
        yield
    finally:
        for lock in held:
            lock.release()


def forgive_overwriting(target: Tensor, result: Tensor, last: Node, since: int) -> None:
    """An in-place op may be several nodes, and each may have read `target`. `assign` has told the `last`."""
    stack, seen = [edge[0] for edge in last.edges if edge is not None], set()
    while stack:
        node = stack.pop()
        if node.sequence_number > since and node not in seen:
            seen.add(node)
            node.written_to(target, result)
            stack += [edge[0] for edge in node.edges if edge is not None]


def assign_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """`assign` for each pair. An optimizer has hundreds, of which nearly all just swap one whole value for another."""
    is_usual = not (this_thread().grad or this_thread().transforms)
    for target, source in zip(targets, sources, strict=True):
        storage, layout, origin, counter = target._storage, target._layout, source._storage, target._counter
        is_whole = storage.layout is layout and origin.layout is source._layout
        is_whole = is_whole and not is_hollow(target) and not is_hollow(source)
        if is_usual and is_whole and counter and storage.shared is origin.shared is None and layout.spec.size:
            storage.replace(origin.value, layout)
            counter[0] += 1
        else:
            assign(target, source)


def before_shared_update(operands: Iterable[Any]) -> None:
    """What other processes write between our read and our write is lost, so compute the update's operands first."""
    for operand in () if this_thread().capture else operands:
        if isinstance(operand, Tensor) and operand._storage.shared is None:
            value = operand._storage.value
            if value.data is not None or type(value.source) is segment.Segment:
                exhaustion.filled(value.computed())


def is_best_written_on_host(target: Tensor, operands: Sequence[Tensor]) -> bool:
    """Whether to change a few elements of a large tensor where they lie. A kernel would copy all the others."""
    tensors = (target, *operands)
    if target._layout.spec.size <= SMALL_ELEMENTS or this_thread().capture:
        return False
    state = this_thread()
    for each in tensors:
        if type(each) is not Tensor or each.device is not CPU or (state.grad and edge_of(each)):
            return False
        if state.levels and tangents.is_dual(each):
            return False
    return policy.executor != "hot" and target._storage.prefers_host([*map(value_of, operands)])


def overwrite_on_host(target: Tensor, key: Any, update: Any) -> None:
    """`target[key] = update`, in NumPy's terms."""
    require_writable(target, False)
    target._storage.overwrite(target._layout, target._offset, update, key)
    if target._counter is not None:
        target._counter[0] += 1


def adopt_history(target: Tensor, edge: Edge, mixed: Sequence[Value] = ()) -> None:
    """`mixed` are the storage's old value and the written one, where only one of them may be a batch of `vmap`."""
    base = target._base
    if base is None:
        attach(target, *edge)
    else:
        edges = (edge_of(base), edge)
        attach(base, CopySlices(batches.shared_edges(edges, mixed) if mixed else edges, Placement.of(base, target)))
        refresh_view(target)


def require_writable(target: Tensor, tracked: bool) -> None:
    if target._counter is None and not this_thread().inference:
        raise RuntimeError(
            "A tensor made in inference mode can be changed only in that mode. Write to a clone() of it instead"
        )
    if not target._layout.dense and target._layout.is_expanded:
        raise RuntimeError(
            "Cannot write in place: several elements of this tensor share a single memory location, "
            "as after expand(). Write to a clone() of it."
        )
    base = target._base
    # The base may have come to require grad after the view was made.
    tracked = tracked or (base is not None and base._requires_grad and is_differentiable(target._layout.dtype))
    if not this_thread().grad or not (tracked or target._requires_grad):
        return
    if base is not None and target._unwritable_because is not None:
        raise RuntimeError(
            f"A view is being modified in place with grad mode enabled, but {target._unwritable_because}"
        )
    if base is not None and base._requires_grad and base._node is None:
        raise RuntimeError(
            "Cannot write in place to a view: its base is a leaf Variable which requires grad. "
            "Write under torch.no_grad(), or to a clone()."
        )
    if target._requires_grad and target._node is None:
        raise RuntimeError(
            "Cannot write in place to a leaf Variable which requires grad. Write "
            "under torch.no_grad(), or to a clone()."
        )


def resize(target: Tensor, shape: Sequence[int], format: formats.memory_format = formats.contiguous_format) -> None:
    """Give `target` a new shape over the same storage, which grows if it must."""
    layout = formats.in_format(target._layout.restrided(shape, [0] * len(shape)).spec, format)
    if layout.spec.size:
        target._storage.grow((target._offset + layout.spec.size) * layout.dtype.itemsize)
    target._layout = layout


class CopySlices(Node):
    """The history of a base after a write through a view: the window comes from the write, the rest from before."""

    def __init__(self, edges: Sequence[Edge | None], placement: Placement) -> None:
        super().__init__(edges)
        self.placement = placement

    def output_spec(self, index: int) -> Spec:
        return self.placement.base.spec

    def name(self) -> str:
        return "torch::autograd::CopySlices"

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        rest, window = self.placement.buffers(grads[0])
        rest.copy_(grads[0])
        written = window.clone()
        if wanted[0]:
            window.zero_()
        return rest, written
