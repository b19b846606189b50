"""The edges that join tensors to the tape, and the nodes at its ends."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.node import Edge, Node, named
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import dense_layout, is_hollow, value_of, wrap
from clorch._core.tensor.placement import Placement
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import Spec, layout_of
from clorch._runtime.record.threads import this_thread

Grads = Sequence[Tensor | None]

# The tensors that may have a `grad`, by id, for when running out of memory has lost some gradients.
gradient_holders: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Closure(Node):
    """A node with one input and one output, whose gradient is a function on tensors."""

    def __init__(self, edge: Edge | None, backward: Callable[[Tensor], Tensor]) -> None:
        self._begin((edge,))
        self.backward = backward

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        return (self.backward(grads[0]),)


class AccumulateGrad(Node):
    """Where a leaf's gradient ends. It runs as soon as that is complete, whatever its sequence number."""

    runs_without_gradients = takes_sparse_gradients = True

    def __init__(self, variable: Tensor) -> None:
        self._begin(())
        self.variable, self.sequence_number = variable, -1 - self.sequence_number

    def hooks_of_tensors(self) -> Any:
        hooks = self.variable._backward_hooks
        return {0: hooks} if hooks else None

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        leaf = self.variable
        if leaf._requires_grad:
            is_first = self.post_hooks and leaf._grad is None
            if grads[0] is not None and self.grad_dtype is None:
                accumulate(leaf, grads[0])
            elif grads[0] is not None:
                _add_by_ops(leaf, leaf._grad, grads[0])
            if is_first:  # The gradient that arrived has become `grad`, so hooks that change one change the other.
                grads[0] = leaf._grad
            for hook in list(leaf._post_accumulate_grad_hooks.values()) if leaf._post_accumulate_grad_hooks else ():
                if hook(leaf) is not None:
                    raise RuntimeError(
                        "A post-accumulate-grad hook returned a value. Change the tensor in place and return None."
                    )
        return ()

    def output_spec(self, index: int) -> Spec:
        return self.variable._layout.spec

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad"


def accumulate(tensor: Tensor, grad: Tensor) -> None:
    if tensor._placing is not None:
        tensor._add_to_grad(grad)
        return
    if grad._layout.spec is not tensor._layout.spec:  # The leaf's data was replaced after the forward pass.
        if grad.shape != tensor.shape:
            raise RuntimeError(
                f"A gradient of shape {list(grad.shape)} does not fit a leaf of shape {list(tensor.shape)}"
            )
        grad = grad.to(tensor)
    with tensor._storage.lock():
        _add_to_grad(tensor, grad)


def _add_to_grad(tensor: Tensor, grad: Tensor) -> None:
    earlier = tensor._grad
    if is_hollow(grad) or is_hollow(earlier):
        return _add_by_ops(tensor, earlier, grad)
    if this_thread().grad:
        tensor._grad = _laid_out_like(tensor, grad) if earlier is None else earlier + grad
    elif earlier is None:
        tensor._grad = wrap(value_of(grad), dense_layout(tensor))
    else:
        earlier.add_(grad)


def _laid_out_like(tensor: Tensor, grad: Tensor) -> Any:
    if this_thread().levels:  # A new tensor could not take a batch.
        return grad.clone()
    return grad.new_empty_strided(grad.shape, (dense_layout(tensor) or layout_of(grad._layout.spec)).strides).copy_(
        grad
    )


def _add_by_ops(tensor: Tensor, earlier: Tensor | None, grad: Tensor) -> None:
    if earlier is None:
        tensor._grad = grad.clone()
    elif earlier.layout is not strided and grad.layout is strided:
        tensor._grad = grad + earlier
    elif this_thread().grad or (is_hollow(grad) and grad.layout is strided and not is_hollow(earlier)):
        tensor._grad = earlier + grad
    else:
        earlier.add_(grad)


def is_differentiable(dtype: dtypes.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the gradient of `tensor` goes, if it needs one."""
    if tensor._base is not None:
        refresh_view(tensor)
        if tensor._history_is_lost:
            raise lost_history_error(tensor)
    if tensor._node is not None:
        return tensor._node, tensor._output_index
    if not tensor._requires_grad:
        return None
    node = None if tensor._accumulator is None else tensor._accumulator()
    if node is None:
        if tensor._accumulator is None:
            gradient_holders[id(tensor)] = tensor
        node = AccumulateGrad(tensor)
        tensor._accumulator = weakref.ref(node)
    return node, 0


def lost_history_error(view: Tensor) -> RuntimeError:
    return RuntimeError(f"The base of a view was modified in place, but {view._unwritable_because}")


def attach(tensor: Tensor, node: Node, index: int = 0) -> None:
    """Make `tensor` output `index` of `node`."""
    if tensor._retains_grad and tensor._node is not None and tensor._node.retained:
        tensor._node.retained.pop(tensor._output_index, None)
        node.retained = {**(node.retained or {}), index: weakref.ref(tensor)}
    tensor._node, tensor._output_index, tensor._requires_grad = node, index, True


class _Together(Node):
    """Nodes that have one output each, and the same one input."""

    def __init__(self, parts: Sequence[Node]) -> None:
        super().__init__(parts[0].edges)
        self.parts, self.output_count = parts, len(parts)

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        total: Any = None
        for part, grad in zip(self.parts, grads, strict=True):
            if grad is not None and wanted[0]:
                found = part.pull_back([grad], wanted)[0]
                total = found if total is None else total + found
        return (total,)

    def release(self) -> None:
        for part in self.parts:
            part.release()


def as_one_node(name: str, *results: Tensor) -> tuple[Tensor, ...]:
    """Give the fresh results of several ops on one tensor one `grad_fn`, where PyTorch has one op for them all."""
    parts: list[Any] = [result._node for result in results]
    if None not in parts and all(len(part.edges) == 1 and part.edges == parts[0].edges for part in parts):
        node = named(_Together, name)(parts)
        for index, result in enumerate(results):
            attach(result, node, index)
    return results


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
