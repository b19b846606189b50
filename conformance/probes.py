"""The ways to call a sample. Each runs unchanged on PyTorch and on clorch, and returns what it observed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance import portable
from conformance.gauges import GAUGE_FREE
from conformance.portable import Builder, Window, leaves, mapped
from conformance.records import Case, Recording, Trial
from conformance.snapshots import captured, short_name

SEED = 42
DRAWS = 200

Observation = dict[str, Any]


@dataclass
class Subject:
    """An op and its arguments, built in one library."""

    name: str
    case: Case
    build: Builder
    op: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def call(self, **more: Any) -> Any:
        if self.case.random:
            self.build.lib.manual_seed(SEED)
        return self.op(*self.args, **self.kwargs | more)

    def tensors(self, tree: Any) -> list[Any]:
        return leaves(tree, self.build.lib.Tensor)

    @property
    def inputs(self) -> list[Any]:
        return self.tensors((self.args, self.kwargs))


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


def _like(subject: Subject, tensor: Any, values: Any) -> Any:
    return subject.build.lib.tensor(np.asarray(values), dtype=tensor.dtype, device=tensor.device)


def _weights(subject: Subject, tensors: list[Any], order: int) -> list[Any]:
    weights = []
    for position, tensor in enumerate(tensors):
        real, imaginary = np.random.default_rng([order, position]).uniform(-1, 1, (2, *tensor.shape))
        values = real + 1j * imaginary if tensor.is_complex() else real
        weights.append(_like(subject, tensor, values) if tensor.requires_grad else None)
    return weights


def _pull(subject: Subject, outputs: list[Any], weights: list[Any], inputs: list[Any], **options: Any) -> list[Any]:
    """The gradient of each input, with zeros for one that has none."""
    pairs = [pair for pair in zip(outputs, weights, strict=True) if pair[1] is not None]
    grads = [None] * len(inputs)
    if pairs:
        roots, seeds = zip(*pairs, strict=True)
        grads = subject.build.lib.autograd.grad(roots, inputs, seeds, allow_unused=True, **options)
    return [
        _like(subject, tensor, np.zeros(tensor.shape)) if grad is None else grad
        for tensor, grad in zip(inputs, grads, strict=True)
    ]


def _differentiable(subject: Subject, result: Any) -> tuple[list[Any], list[Any]]:
    if subject.name in GAUGE_FREE:
        result = GAUGE_FREE[subject.name](subject.build.lib, result)
    elif subject.case.differentiated is not None:
        result = subject.build(subject.case.differentiated)(result)
    return subject.tensors(result), [tensor for tensor in subject.inputs if tensor.requires_grad]


def _gradients(subject: Subject) -> Observation:
    result = subject.call()
    outputs, inputs = _differentiable(subject, result)
    return {
        "requires_grad of result": [tensor.requires_grad for tensor in subject.tensors(result)],
        "gradient": _pull(subject, outputs, _weights(subject, outputs, 1), inputs),
    }


def _second_derivatives(subject: Subject) -> Observation:
    outputs, inputs = _differentiable(subject, subject.call())
    weights = _weights(subject, outputs, 1)
    variables = [weight.requires_grad_() for weight in weights if weight is not None]
    first = _pull(subject, outputs, weights, inputs, create_graph=True)
    second = _pull(subject, first, _weights(subject, first, 2), inputs + variables)
    return {"second derivative": second[: len(inputs)], "derivative by grad_output": second[len(inputs) :]}


def _draws(subject: Subject) -> Observation:
    subject.build.lib.manual_seed(SEED)
    draws = [subject.tensors(subject.op(*subject.args, **subject.kwargs))[0].clone() for _ in range(DRAWS)]
    return {"draws": subject.build.lib.stack(draws)}


@dataclass(frozen=True)
class Probe:
    observe: Callable[[Subject], Observation]
    checks: tuple[str, ...]  # The first takes any difference that is not the subject of another.
    grad: bool = False
    relaid: Callable[[Window], Window] | None = None


PROBES = {
    "forward": Probe(_forward, ("values", "shapes", "dtypes", "strides", "aliasing"), grad=True),
    "draws": Probe(_draws, ("values",)),
    "gradients": Probe(_gradients, ("gradients",), grad=True),
    "second derivatives": Probe(_second_derivatives, ("second",), grad=True),
    "method": Probe(_result, ("method",)),
    "synonym": Probe(_result, ("synonyms",)),
    "in place": Probe(_inplace, ("inplace",)),
    "out": Probe(functools.partial(_out, resized=False), ("out",)),
    "empty out": Probe(functools.partial(_out, resized=True), ("out",)),
    "inputs with gaps": Probe(_result, ("noncontiguous", "strides"), relaid=portable.spaced),
    "transposed inputs": Probe(_result, ("noncontiguous", "strides"), relaid=portable.transposed),
    "bad input": Probe(_result, ("errors",), grad=True),
}
CHECKS = tuple(dict.fromkeys(check for probe in PROBES.values() for check in probe.checks))


def arguments(case: Case, trial: Trial) -> Any:
    relaid = PROBES[trial.probe].relaid
    if relaid is None:
        return case.args, case.kwargs
    return mapped(lambda leaf: relaid(leaf) if isinstance(leaf, Window) else leaf, (case.args, case.kwargs))


def prepare(lib: Any, device: str, recording: Recording, case: Case, trial: Trial) -> Callable[[], Any]:
    """Build fresh arguments, and return the trial, which gives an observation that is not settled yet."""
    probe = PROBES[trial.probe]
    build = Builder(lib, device, grad=probe.grad)
    subject = Subject(recording.name, case, build, build(recording.forms[trial.form]), *build(arguments(case, trial)))
    return lambda: captured(lib, device, probe.observe(subject))
