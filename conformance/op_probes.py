"""The ways to call an op's sample."""

from __future__ import annotations

import functools
from typing import Any

from conformance import portable
from conformance.gauges import GAUGE_FREE
from conformance.portable import Window, mapped
from conformance.snapshots import short_name
from conformance.trials import DRAWS, SEED, Observation, Probe, Subject


def _result(subject: Subject) -> Observation:
    return {"result": subject.call()}


def _storage_of(tensor: Any) -> int:
    if short_name(tensor.layout) != "strided":
        return id(tensor)
    return id(tensor._storage) if type(tensor).__module__ == "clorch" else int(tensor.untyped_storage()._cdata)


def _forward(subject: Subject) -> Observation:
    result = subject.call()
    storages = [_storage_of(tensor) for tensor in subject.inputs]
    shared = [_storage_of(tensor) for tensor in subject.tensors(result)]
    container = "list" if isinstance(result, list) else "tuple" if isinstance(result, tuple) else "none"
    return {
        "result": result,
        "container": container + "".join(f" .{field}" for field in getattr(type(result), "__match_args__", ())),
        "shares storage with input": [storages.index(each) if each in storages else None for each in shared],
        "input after the call": subject.inputs,
    }


def _inplace(subject: Subject) -> Observation:
    result = subject.call()
    return {"result": subject.args[0], "returns its input": result is subject.args[0]}


def _out(subject: Subject, *, resized: bool) -> Observation:
    def emptied(window: Window) -> Window:
        return portable.window_of(window.memory.elements[:0], window.dtype)

    out = subject.build(mapped(emptied, subject.case.out) if resized else subject.case.out)
    returned = subject.tensors(subject.call(out=out))
    return {"result": out, "returns out": list(map(id, returned)) == list(map(id, subject.tensors(out)))}


def _differentiable(subject: Subject, result: Any) -> tuple[list[Any], list[Any]]:
    if subject.name in GAUGE_FREE:
        result = GAUGE_FREE[subject.name](subject.lib, result)
    elif subject.case.differentiated is not None:
        result = subject.build(subject.case.differentiated)(result)
    return subject.tensors(result), [tensor for tensor in subject.inputs if tensor.requires_grad]


def _gradients(subject: Subject) -> Observation:
    result = subject.call()
    outputs, inputs = _differentiable(subject, result)
    return {
        "requires_grad of result": [tensor.requires_grad for tensor in subject.tensors(result)],
        "gradient": subject.pull(outputs, subject.weights(outputs), inputs),
    }


def _second_derivatives(subject: Subject) -> Observation:
    outputs, inputs = _differentiable(subject, subject.call())
    weights = subject.weights(outputs)
    variables = [weight.requires_grad_() for weight in weights if weight is not None]
    first = subject.pull(outputs, weights, inputs, create_graph=True)
    found = subject.gradients(first, subject.weights(first, 2), inputs + variables)
    second = subject.or_zeros(found, inputs + variables)
    return {
        "second derivative": second[: len(inputs)],
        "derivative by grad_output": second[len(inputs) :],
        "unused": [grad is None for grad in found[: len(inputs)]],
    }


def _tangents(subject: Subject) -> Observation:
    forward_ad, inputs = subject.lib.autograd.forward_ad, [tensor for tensor in subject.inputs if tensor.requires_grad]
    with subject.lib.no_grad(), forward_ad.dual_level():
        for tensor, tangent in zip(inputs, subject.weights(inputs), strict=True):
            tensor.requires_grad_(False).copy_(forward_ad.make_dual(tensor.clone(), tangent))
        outputs = _differentiable(subject, subject.call())[0]
        pairs = [
            forward_ad.unpack_dual(output) for output in outputs if output.is_floating_point() or output.is_complex()
        ]
        return {"tangent": [primal.new_zeros(primal.shape) if each is None else each.clone() for primal, each in pairs]}


def _on_conjugate_views(subject: Subject) -> Observation:
    for tensor in subject.inputs:
        if tensor.is_complex():
            tensor.data = tensor.conj_physical().conj()
    return _result(subject)


def _draws(subject: Subject) -> Observation:
    subject.lib.manual_seed(SEED)
    draws = [subject.tensors(subject.op(*subject.args, **subject.kwargs))[0].clone() for _ in range(DRAWS)]
    return {"draws": subject.lib.stack(draws)}


PROBES = {
    "forward": Probe(_forward, ("values", "shapes", "dtypes", "strides", "aliasing"), grad=True),
    "draws": Probe(_draws, ("values",)),
    "gradients": Probe(_gradients, ("gradients",), grad=True),
    "second derivatives": Probe(_second_derivatives, ("second", "unused"), grad=True),
    "tangents": Probe(_tangents, ("tangents",), grad=True),
    "method": Probe(_result, ("method",)),
    "synonym": Probe(_result, ("synonyms",)),
    "in place": Probe(_inplace, ("inplace",)),
    "out": Probe(functools.partial(_out, resized=False), ("out",)),
    "empty out": Probe(functools.partial(_out, resized=True), ("out",)),
    "inputs with gaps": Probe(_result, ("noncontiguous", "strides"), relaid=portable.spaced),
    "transposed inputs": Probe(_result, ("noncontiguous", "strides"), relaid=portable.transposed),
    "conjugate views": Probe(_on_conjugate_views, ("noncontiguous",)),
    "bad input": Probe(_result, ("errors",), grad=True),
}
SPARSE_PROBES = {name: PROBES[name] for name in ("forward", "gradients", "method", "synonym", "in place")}
