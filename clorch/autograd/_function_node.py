"""A custom Function's place on the tape: how its outputs join it, and what its backward may return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Grads, attach, edge_of, is_differentiable
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import is_hollow, value_of
from clorch._core.tensor.mutation import adopt_history, require_writable
from clorch._core.transforms import batches
from clorch._operators.factories import zeros
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread
from clorch.autograd._context import FunctionCtx, without_history
from clorch.autograd.graph import increment_version

_MADE_IN_FUNCTION = (
    "the view is an output of a custom Function, whose backward the write would bypass. Clone that output first"
)


def _spec_of(item: Any) -> Spec | None:
    return item._layout.spec if isinstance(item, Tensor) else None


def _zeros(spec: Spec, placing: Any) -> Any:
    part = zeros(spec.shape, dtype=spec.dtype, device=spec.device)
    return placing.completed.holding(part) if placing else part


def _is_among(tensor: Tensor, items: Sequence[Any]) -> bool:
    return any(tensor is item for item in items)


class BackwardCFunction(Node):
    """It has one edge for each tensor argument, and shows the attributes of `ctx` as its own."""

    runs_without_gradients = takes_sparse_gradients = True
    output_specs: Sequence[Spec | None]
    output_placings: Sequence[Any]

    def __init__(self, backward: Callable[..., Any], ctx: FunctionCtx, args: Sequence[Any]) -> None:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        edges = [edge_of(tensor) for tensor in tensors]
        super().__init__(batches.shared_edges(edges, [*map(value_of, tensors)]) if this_thread().levels else edges)
        self._backward, self._ctx = backward, ctx
        self.input_specs = [_spec_of(arg) for arg in args]
        self.input_placings = [tensor._placing for tensor in tensors]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_ctx"), name)

    def output_spec(self, index: int) -> Spec | None:
        return self.output_specs[index]

    def apply(self, *grads: Tensor | None) -> Any:
        return self._backward(self._ctx, *grads)

    def release(self) -> None:
        self._ctx._release_saved()

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        if self._ctx.materialize_grads:
            grads = [
                _zeros(spec, placing) if grad is None and spec else grad
                for grad, spec, placing in zip(grads, self.output_specs, self.output_placings, strict=True)
            ]
        recording = this_thread().grad
        try:
            returned = self.apply(*grads)
        finally:
            this_thread().grad = recording
        returned = returned if isinstance(returned, tuple) else (returned,)
        count = len(self.input_specs)
        if len(returned) < count or any(extra is not None for extra in returned[count:]):
            raise RuntimeError(
                f"{self.name()} returned the wrong number of gradients: {len(returned)} for {count} inputs"
            )
        results: list[Tensor | None] = []
        for position, (grad, spec) in enumerate(zip(returned, self.input_specs, strict=False)):
            if spec is None and grad is not None:
                raise RuntimeError(
                    f"{self.name()} returned a gradient at position {position + 1}, where forward's "
                    "argument is not a tensor. Return None there"
                )
            if grad is not None and not isinstance(grad, Tensor):
                raise RuntimeError(f"{self.name()}: expected Variable or None (got {type(grad).__name__})")
            if spec is not None:
                index = len(results)
                results.append(None if grad is None or self.edges[index] is None else self._fit(grad, spec, index))
        return results

    def _fit(self, grad: Tensor, spec: Spec, index: int) -> Tensor:
        """Undo the broadcasting and the promotion of an input."""
        if grad._layout.spec is spec:
            return grad
        if placing := self.input_placings[index]:
            spec = spec_of(placing.shape, spec.dtype, spec.device)
        invalid = f"{self.name()} gave input {index} an invalid gradient"
        lead = grad.ndim - spec.ndim
        if lead < 0 or any(size not in (1, got) for size, got in zip(spec.shape, grad.shape[lead:], strict=True)):
            raise RuntimeError(
                f"{invalid} - got {list(grad.shape)} but expected shape compatible with {list(spec.shape)}"
            )
        if not grad.is_floating_point() and grad.is_complex() != spec.dtype.is_complex:
            raise RuntimeError(f"{invalid} - got {grad.dtype} for an input of {spec.dtype}")
        if grad.shape != spec.shape:
            grad = grad.sum_to_size(spec.shape)
        if grad.device is not spec.device and grad.ndim:
            raise RuntimeError(f"{invalid} - expected device {spec.device} but got {grad.device}")
        keeps_dtype = self.edges[index][0].grad_dtype is not None  # type: ignore[index]
        fitted: Tensor = grad.to(spec.device, grad.dtype if keeps_dtype else spec.dtype)
        return fitted


def connect(
    node: BackwardCFunction | None, ctx: FunctionCtx, args: Sequence[Any], returned: Sequence[Any]
) -> list[Any]:
    """What the call returns, given what `forward` did. Without a node, no gradient is being recorded."""
    for tensor in ctx.dirty_tensors:
        if not _is_among(tensor, returned):
            raise RuntimeError("A tensor was passed to mark_dirty() but not returned by forward. Return it too.")
        if not _is_among(tensor, args):
            callsite.warn("mark_dirty() is only for inputs of forward, and this tensor is not one")
        increment_version(tensor)
    outputs = list(returned)
    for index, output in enumerate(returned):
        if not isinstance(output, Tensor):
            continue
        is_dirty = _is_among(output, ctx.dirty_tensors)
        if node is None or not is_differentiable(output.dtype) or _is_among(output, ctx.non_differentiable):
            outputs[index] = _outside_graph(output, is_dirty, _is_among(output, args), node is not None)
        elif is_dirty:
            if output._base is not None and sum(isinstance(each, Tensor) for each in returned) > 1:
                raise RuntimeError("A Function that writes to a view in place can return only that one Tensor")
            require_writable(output, tracked=True)
            adopt_history(output, (node, index))
        else:
            outputs[index] = _attached(_alias(output) if _is_among(output, args) else output, node, index)
    if node is not None:
        node.output_count, node.output_specs = len(outputs), [_spec_of(output) for output in outputs]
        node.output_placings = [output._placing if isinstance(output, Tensor) else None for output in outputs]
        if not ctx._materialize_non_diff_grads:
            node.output_specs = [_spec_of(each) if getattr(each, "requires_grad", False) else None for each in outputs]
    return outputs


def _alias(input: Tensor) -> Any:
    return input.detach() if is_hollow(input) and input.layout is not strided else input.view_as(input)


def _attached(output: Tensor, node: Node, index: int) -> Tensor:
    if output._base is not None:
        output._unwritable_because, output._history_is_lost = _MADE_IN_FUNCTION, False
        output._node_version = output._version
    attach(output, node, index)
    return output


def _outside_graph(output: Tensor, is_dirty: bool, is_input: bool, recording: bool) -> Any:
    if not output.requires_grad:
        return _alias(output) if is_input and not is_dirty else output
    if not recording and (is_dirty or (output._base is not None and not is_input)):
        return output
    return output.detach_() if is_dirty and output._base is None else without_history(output)
