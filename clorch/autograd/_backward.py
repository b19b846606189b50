"""`backward` and `grad`: the two ways into the backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from clorch._core.tape import engine
from clorch._core.tape.node import Edge
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import is_hollow
from clorch._operators.factories import ones, ones_like
from clorch._operators.joining import stack
from clorch._operators.warning import warn_once
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread
from clorch.autograd._edges import GradientEdge, located

Tensors = Tensor | GradientEdge | Sequence[Tensor | GradientEdge]
Inputs = Tensor | GradientEdge | Iterable[Tensor | GradientEdge] | dict[str, Tensor]

# Passes that run inside each other move to a new thread this often, to stay within Python's recursion limit.
_PASSES_PER_THREAD = 32


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, Tensor | GradientEdge) else list(given)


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
    for position, (output, grad) in enumerate(zip(tensors, grads, strict=True)):
        edge, spec = located(output, "outputs")
        if edge is None:
            raise RuntimeError(
                f"Output {position} does not require grad and does not have a grad_fn, so nothing can be differentiated"
            )
        if spec is not None and isinstance(output, Tensor) and output._placing:
            spec = spec_of(output._placing.shape, spec.dtype, spec.device)
        roots.append((edge, _implied(output, spec) if grad is None else _fitted(grad, spec, position)))
    return roots


def _implied(output: Any, spec: Spec | None) -> Any:
    if spec is None:
        raise RuntimeError("This GradientEdge does not know its shape. Pass its gradient, or use get_gradient_edge()")
    if spec.size != 1:
        raise RuntimeError(
            "A gradient is implied only for scalar outputs. Reduce the output to one element, or pass its gradient"
        )
    if spec.dtype.is_complex:
        raise RuntimeError(
            f"A gradient is implied only for real outputs, and this one is {spec.dtype}. Pass its gradient"
        )
    if not isinstance(output, Tensor):
        return ones(spec.shape, dtype=spec.dtype, device=spec.device)
    return (
        ones_like(output) if is_hollow(output) or this_thread().dispatcher is not None else output.new_ones(spec.shape)
    )


def _fitted(grad: Any, spec: Spec | None, position: int) -> Any:
    if not isinstance(grad, Tensor):
        raise TypeError(f"Each gradient must be a tensor or None, not {type(grad).__name__}")
    if spec is None or grad._layout.spec is spec:
        return grad
    if grad.shape != spec.shape:
        raise RuntimeError(
            f"Mismatch in shape: grad_output[{position}] has a shape of {grad.shape} and output[{position}] has a "
            f"shape of {type(grad.shape)(spec.shape)}."
        )
    if grad.is_complex() != spec.dtype.is_complex or (grad.device is not spec.device and grad.ndim):
        raise RuntimeError(
            f"grad_output[{position}] is {grad.dtype} on {grad.device}, but output[{position}] is {spec.dtype} "
            f"on {spec.device}."
        )
    return grad.to(spec.device, spec.dtype)


def _targets(inputs: Sequence[Any]) -> list[Edge]:
    if not inputs:
        raise RuntimeError("`inputs` cannot be empty")
    targets = []
    for each in inputs:
        edge, _ = located(each, "inputs")
        if edge is None:
            raise RuntimeError(
                "A tensor in inputs does not require grad. Call requires_grad_() on it before the forward pass"
            )
        targets.append(edge)
    return targets


def _run(roots: engine.Roots, **options: Any) -> None:
    outer = engine.passes.current
    if outer is None or (outer.depth + 1) % _PASSES_PER_THREAD:
        return engine.run(roots, **options)
    from concurrent.futures import ThreadPoolExecutor

    state, afterwards = this_thread(), engine.passes.afterwards

    def continued() -> None:
        engine.passes.current, engine.passes.afterwards = outer, afterwards
        this_thread().set_transforms(state.transforms)
        this_thread().pack = state.pack
        engine.run(roots, **options)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(continued).result()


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
    if grad_variables is not None:
        callsite.warn("`grad_variables` is deprecated. Use `grad_tensors`", FutureWarning)
    roots = _roots(tensors, grad_variables if grad_tensors is None else grad_tensors)
    chosen = None if inputs is None else _chosen(inputs)
    targets = None if chosen is None else _targets(chosen)
    for each in chosen or ():
        if isinstance(each, Tensor):
            each.retain_grad()
    if create_graph:
        warn_once(
            "backward(create_graph=True) makes each leaf and its gradient refer to each other, which delays freeing "
            "both. Set .grad to None after use, or call autograd.grad()"
        )
    _run(
        roots,
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
        targets=targets,
    )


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
        callsite.warn("only_inputs=False has no effect. Use torch.autograd.backward to fill `.grad`", FutureWarning)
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
        _run(roots, retain_graph=keep, create_graph=create_graph, targets=targets, deliver=found.__setitem__)
    results: list[Any] = []
    for position, (tensor, target) in enumerate(zip(chosen, targets, strict=True)):
        if target in passes[0]:
            results.append(stack([found[target] for found in passes]) if is_grads_batched else passes[0][target])
        elif materialize_grads:
            if not isinstance(tensor, Tensor):
                raise RuntimeError(
                    f"Input {position} is an unused GradientEdge, for which materialize_grads makes no zeros"
                )
            results.append(tensor.new_zeros(tensor.shape, requires_grad=create_graph))
        elif allow_unused:
            results.append(None)
        else:
            raise RuntimeError(
                f"The outputs do not depend on input {position}. Pass allow_unused=True to get None as its gradient."
            )
    return dict(zip(inputs, results, strict=True)) if isinstance(inputs, dict) else tuple(results)
