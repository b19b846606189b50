"""`backward` and `grad`: the two ways into the backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clorch._core.tape import engine
from clorch._core.tape.graph import AccumulateGrad, accumulate, edge_of
from clorch._core.tape.node import Edge
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack

Tensors = Tensor | Sequence[Tensor]
Inputs = Tensor | Iterable[Tensor] | dict[str, Tensor]


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, Tensor) else list(given)


def _chosen(inputs: Inputs) -> list[Any]:
    if not isinstance(inputs, Mapping):
        return _listed(inputs)
    if type(inputs) is not dict:
        raise TypeError(f"`inputs` must be a plain dict, not {type(inputs).__name__}. Pass dict(inputs)")
    return list(inputs.values())


def _roots(outputs: Tensors, given: Any) -> list[tuple[Edge, Tensor]]:
    tensors = _listed(outputs)
    grads = [None] * len(tensors) if given is None else _listed(given)
    if len(grads) != len(tensors):
        raise RuntimeError(f"got {len(tensors)} tensors and {len(grads)} gradients")
    roots = []
    for position, (tensor, grad) in enumerate(zip(tensors, grads, strict=True)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"element {position} of tensors must be Tensor, not {type(tensor).__name__}")
        edge = edge_of(tensor)
        if edge is None:
            raise RuntimeError(
                f"Output {position} does not require grad and does not have a grad_fn, so nothing can be differentiated"
            )
        roots.append((edge, _seed(tensor, grad, position)))
    return roots


def _seed(output: Tensor, grad: Any, position: int) -> Any:
    if grad is None:
        if output.numel() != 1:
            raise RuntimeError(
                "A gradient is implied only for scalar outputs. Reduce the output to one element, or pass its gradient"
            )
        if output.is_complex():
            raise RuntimeError(
                f"A gradient is implied only for real outputs, and this one is {output.dtype}. Pass its gradient"
            )
        return output.new_ones(output._layout.shape)
    if not isinstance(grad, Tensor):
        raise TypeError(f"Each gradient must be a tensor or None, not {type(grad).__name__}")
    if grad.shape != output.shape:
        raise RuntimeError(
            f"Mismatch in shape: grad_output[{position}] has a shape of {grad.shape} and output[{position}] has a "
            f"shape of {output.shape}."
        )
    if grad.is_complex() != output.is_complex() or (grad.device is not output.device and grad.ndim):
        raise RuntimeError(
            f"grad_output[{position}] is {grad.dtype} on {grad.device}, but output[{position}] is {output.dtype} "
            f"on {output.device}."
        )
    return grad.to(output)


def _targets(inputs: Sequence[Tensor]) -> list[Edge]:
    if not inputs:
        raise RuntimeError("`inputs` cannot be empty")
    targets = []
    for tensor in inputs:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"inputs holds a {type(tensor).__name__}, which is not a tensor")
        edge = edge_of(tensor)
        if edge is None:
            raise RuntimeError(
                "A tensor in inputs does not require grad. Call requires_grad_() on it before the forward pass"
            )
        targets.append(edge)
    return targets


def backward(
    tensors: Tensors,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: Any = None,
    inputs: Inputs | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of the leaves, or of `inputs` alone."""
    if grad_tensors is not None and grad_variables is not None:
        raise RuntimeError("`grad_tensors` and `grad_variables` (deprecated) were both passed. Use `grad_tensors`")
    roots = _roots(tensors, grad_variables if grad_tensors is None else grad_tensors)
    retain_graph = create_graph if retain_graph is None else retain_graph
    if inputs is None:
        engine.run(roots, retain_graph=retain_graph, create_graph=create_graph)
        return
    chosen = _chosen(inputs)
    targets = dict(zip(_targets(chosen), chosen, strict=True))

    def deliver(edge: Edge, gradient: Tensor) -> None:
        if isinstance(edge[0], AccumulateGrad):
            engine.visit(edge[0], [gradient], ())
        elif not targets[edge]._retains_grad:
            accumulate(targets[edge], gradient)

    engine.run(roots, retain_graph=retain_graph, create_graph=create_graph, targets=list(targets), deliver=deliver)


def grad(
    outputs: Tensors,
    inputs: Inputs,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`, as a tuple or a dict. No `.grad` changes."""
    if materialize_grads and allow_unused is False:
        raise ValueError("materialize_grads=True contradicts allow_unused=False. Leave allow_unused out.")
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported. Use torch.autograd.backward to fill `.grad`")
    chosen = _chosen(inputs)
    targets = _targets(chosen)
    retain_graph = create_graph if retain_graph is None else retain_graph
    seeds = [grad_outputs]
    if is_grads_batched:
        batches = [None] if grad_outputs is None else _listed(grad_outputs)
        if any(batch is None for batch in batches):
            raise ValueError("is_grads_batched=True needs a batch of gradients in grad_outputs for every output")
        seeds = list(zip(*batches, strict=True))
    passes: list[dict[Edge, Tensor]] = [{} for _ in seeds]
    for found, seed in zip(passes, seeds, strict=True):
        keep, roots = retain_graph or found is not passes[-1], _roots(outputs, seed)
        engine.run(roots, retain_graph=keep, create_graph=create_graph, targets=targets, deliver=found.__setitem__)
    results: list[Any] = []
    for position, (tensor, target) in enumerate(zip(chosen, targets, strict=True)):
        if target in passes[0]:
            results.append(stack([found[target] for found in passes]) if is_grads_batched else passes[0][target])
        elif materialize_grads:
            results.append(tensor.new_zeros(tensor.shape, requires_grad=create_graph))
        elif allow_unused:
            results.append(None)
        else:
            raise RuntimeError(
                f"The outputs do not depend on input {position}. Pass allow_unused=True to get None as its gradient."
            )
    return dict(zip(inputs, results, strict=True)) if isinstance(inputs, dict) else tuple(results)
