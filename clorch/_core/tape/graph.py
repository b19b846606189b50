"""The tape: nodes, and the edges that join tensors to them."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, value_of, wrap
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import Layout
from clorch._runtime.record.threads import this_thread

Edge = tuple["Node", int]
Grads = Sequence[Tensor | None]

_count = itertools.count().__next__
next_sequence_number: Callable[[], int] = _count


def stamp_new_nodes(stamp: Callable[[int], int] | None) -> None:
    """Pass each new node's sequence number through `stamp`. Swapping the counter costs nothing while it is unused."""
    global next_sequence_number
    next_sequence_number = _count if stamp is None else lambda: stamp(_count())


class Node:
    """One step of the tape. It is always newer than the nodes that its edges lead to."""

    output_count = 1
    # Which edges are not None, where that is known in advance.
    needs: tuple[bool, ...] = ()
    # Whether `pull_back` is called even if every gradient that arrives is None.
    runs_without_gradients = False
    # Hooks on the gradient of each output, tensors that retain it, and hooks around the node itself.
    tensor_hooks: dict[int, dict[int, Callable[..., Any]]] | None = None
    retained: dict[int, weakref.ref[Tensor]] | None = None
    pre_hooks: dict[int, Callable[..., Any]] | None = None
    post_hooks: dict[int, Callable[..., Any]] | None = None

    def __init__(self, edges: Sequence[Edge | None]) -> None:
        self.edges = edges
        self.sequence_number = next_sequence_number()

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        """The gradient for each edge, from those of the outputs. At least one of them is not None."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was saved for `pull_back`."""

    def written_to(self, target: Tensor, result: Tensor) -> None:
        """Learn that `result`, which this node produced, was just stored in `target` by an in-place op."""

    def connected(self, grads: Grads, wanted: tuple[bool, ...]) -> tuple[bool, ...]:
        """Which of the wanted edges lead on from the outputs that have gradients. Asked only if there are several."""
        return wanted

    def turn_of(self, index: int) -> int:
        """Leaves that are complete once this node has run get their gradients in this order."""
        return index

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(edge or (None, 0) for edge in self.edges)

    @functools.cached_property
    def metadata(self) -> dict[Any, Any]:
        return {}

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_outputs)` before this node runs. It may return gradients to use in their place."""
        if self.pre_hooks is None:
            self.pre_hooks = OrderedDict()
        return add_hook(self.pre_hooks, fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_inputs, grad_outputs)` after this node has run. It may return new `grad_inputs`."""
        if self.post_hooks is None:
            self.post_hooks = OrderedDict()
        return add_hook(self.post_hooks, fn)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@functools.cache
def named(kind: type[Any], name: str) -> Any:
    """A subclass of a kind of node, since scripts and printing identify a node by the name of its class."""
    return type(name, (kind,), {})


class Closure(Node):
    """A node with one input and one output, whose gradient is a function on tensors."""

    def __init__(self, edge: Edge | None, backward: Callable[[Tensor], Tensor]) -> None:
        self.edges, self.backward = (edge,), backward
        self.sequence_number = next_sequence_number()

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        return (self.backward(grads[0]),)


class AccumulateGrad(Node):
    """Where a leaf's gradient ends. It runs as soon as that is complete, whatever its sequence number."""

    runs_without_gradients = True

    def __init__(self, variable: Tensor) -> None:
        self.edges, self.variable = (), variable
        self.sequence_number = -1 - next_sequence_number()

    @property
    def tensor_hooks(self) -> Any:  # type: ignore[override]
        hooks = self.variable._backward_hooks
        return {0: hooks} if hooks else None

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        leaf = self.variable
        if leaf._requires_grad:
            if grads[0] is not None:
                accumulate(leaf, grads[0])
            for hook in list(leaf._post_accumulate_grad_hooks.values()) if leaf._post_accumulate_grad_hooks else ():
                if hook(leaf) is not None:
                    raise RuntimeError(
                        "A post-accumulate-grad hook returned a value. Change the tensor in place and return None."
                    )
        return ()


def accumulate(tensor: Tensor, grad: Tensor) -> None:
    if grad._layout.spec is not tensor._layout.spec:  # The leaf's data was replaced after the forward pass.
        if grad.shape != tensor.shape:
            raise RuntimeError(
                f"A gradient of shape {list(grad.shape)} does not fit a leaf of shape {list(tensor.shape)}"
            )
        grad = grad.to(tensor)
    with tensor._storage.lock():
        _add_to_grad(tensor, grad)


def _add_to_grad(tensor: Tensor, grad: Tensor) -> None:
    rows = grad._held_rows if tensor._grad is None else rows_of_sum(tensor._grad, grad)
    if this_thread().grad:
        tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad
    elif tensor._grad is None:
        tensor._grad = wrap(value_of(grad), dense_layout(tensor))
    else:
        tensor._grad.add_(grad)
    if rows is not tensor._grad._held_rows:
        tensor._grad._held_rows = rows


def rows_of_sum(first: Tensor, second: Tensor) -> Tensor | None:
    """A sum of gradients is sparse only if both are."""
    return None if first._held_rows is None or second._held_rows is None else first._held_rows | second._held_rows


def is_differentiable(dtype: dtypes.dtype) -> bool:
    return dtype._category >= dtypes.FLOATING


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the gradient of `tensor` goes, if it needs one."""
    if tensor._base is not None:
        refresh_view(tensor)
        if tensor._history_is_lost:
            raise RuntimeError(f"The base of a view was modified in place, but {tensor._unwritable_because}")
    if tensor._node is not None:
        return tensor._node, tensor._output_index
    if not tensor._requires_grad:
        return None
    node = None if tensor._accumulator is None else tensor._accumulator()
    if node is None:
        node = AccumulateGrad(tensor)
        tensor._accumulator = weakref.ref(node)
    return node, 0


def attach(tensor: Tensor, node: Node, index: int = 0) -> None:
    """Make `tensor` output `index` of `node`."""
    if tensor._retains_grad and tensor._node is not None and tensor._node.retained:
        tensor._node.retained.pop(tensor._output_index, None)
        node.retained = {**(node.retained or {}), index: weakref.ref(tensor)}
    tensor._node, tensor._output_index, tensor._requires_grad = node, index, True


def refresh_view(view: Tensor) -> None:
    """After a write to its storage, a view's history runs through its base."""
    base, counter = view._base, view._counter
    if base is None or counter is None or view._node_version == counter[0]:
        return
    view._node_version = counter[0]
    if not base._requires_grad or not is_differentiable(view.dtype):
        return
    if view._unwritable_because is not None:
        view._requires_grad = view._history_is_lost = True
    elif base._node is not None or not view._requires_grad:
        attach(view, named(Closure, "AsStridedBackward0")(edge_of(base), Placement.of(base, view).scatter))


def forget_view_hooks(view: Tensor) -> None:
    """An op that writes to a view reads it through its base, past the hooks of the views in between."""
    node, end = view._node, edge_of(view._base) if view._base is not None else None
    while end is not None and node is not None and node is not end[0] and node.edges and node.edges[0]:
        if node.tensor_hooks or node.retained or node.pre_hooks or node.post_hooks:
            view._node_version = -1
            return refresh_view(view)
        node = node.edges[0][0]


class Placement:
    """Where a view and the tensor that it was taken from lie in their storage."""

    def __init__(self, base: Layout, base_offset: int, view: Layout, view_offset: int) -> None:
        self.base, self.base_offset, self.view, self.view_offset = base, base_offset, view, view_offset

    @classmethod
    def of(cls, base: Tensor, view: Tensor) -> Placement:
        return cls(base._layout, base._offset, view._layout, view._offset)

    def _zeros(self, like: Tensor) -> Tensor:
        """Room for both, in an even number of elements, since the view may pair them into complex numbers."""
        ends = [self.base_offset + self.base.span]
        ends.append(-(-(self.view_offset + self.view.span) * self.view.dtype.itemsize // self.base.dtype.itemsize))
        zeros: Tensor = like.new_zeros(max(ends) + max(ends) % 2, dtype=self.base.dtype)
        return zeros

    def _base_in(self, flat: Tensor) -> Any:
        return flat.as_strided(self.base.shape, self.base.strides, self.base_offset)

    def _view_in(self, flat: Tensor) -> Any:
        return flat.as_strided(self.view.shape, self.view.strides, self.view_offset)

    def buffers(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Zeros laid out as the base is, and the view of them."""
        flat = self._zeros(like)
        view = self._view_in(flat if self.view.dtype is flat.dtype else flat.view(self.view.dtype))
        return _flipped_as(self.base, self._base_in(flat)), _flipped_as(self.view, view)

    def scatter(self, grad: Tensor) -> Tensor:
        """The base's gradient, from the view's."""
        if not _may_overlap(self.view) and not _may_overlap(self.base):
            base, view = self.buffers(grad)
            view.copy_(grad)
            return base
        flat = self._zeros(grad)
        positions = flat.new_ones(flat.shape, dtype=dtypes.int64).cumsum(0) - 1
        totals = flat.index_put((self._view_in(positions),), _flipped_as(self.view, grad), accumulate=True)
        # Elements of the base that share a place share its gradient.
        sharers = flat.index_put((self._base_in(positions),), flat.new_ones(()), accumulate=True)
        return _flipped_as(self.base, self._base_in(totals) / self._base_in(sharers))


def _flipped_as(layout: Layout, tensor: Tensor) -> Tensor:
    return (tensor.conj() if tensor.is_complex() else tensor._neg_view()) if layout.flipped else tensor


def _may_overlap(layout: Layout) -> bool:
    reach = 0
    for dim in reversed(layout.order):
        if layout.shape[dim] > 1:
            if layout.strides[dim] <= reach:
                return True
            reach += (layout.shape[dim] - 1) * layout.strides[dim]
    return False
