"""The suite of ops: records what PyTorch does on the samples in its OpInfo database."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

from conformance import oracle
from conformance.freezing import Freezer
from conformance.gauges import GAUGE_FREE
from conformance.portable import Name, Window, leaves, mapped, resolve, window_of
from conformance.records import BAD_INPUTS, DTYPES, Case, Entry, Recording, Trial
from conformance.snapshots import Raised, Snapshot
from conformance.suites import SUITES
from conformance.trials import SEED

INFOS: dict[str, Any] = {info.full_name: info for info in op_db}
_FORWARD = Trial("forward", "function")
_MOST_DRAWN_ELEMENTS = 1000


def entries() -> list[Entry]:
    return [*map(entry, INFOS.values())]


def entry(info: Any) -> Entry:
    return Entry("op_db", info.full_name, _path(info), _dtypes(info), _checks(info))


def _path(info: Any) -> str:
    name: str = info.name.removeprefix("torch.")
    for path in (name, f"Tensor.{name}", f"Tensor.{name}_", f"ops.aten.{name}"):
        try:
            found = resolve(torch, path)
        except AttributeError:
            continue
        if callable(found) or path.startswith("Tensor."):
            return path
    return "cuda.jiterator" if _compiles_cuda_source(info) else name


def _dtypes(info: Any) -> tuple[str, ...]:
    supported = () if _compiles_cuda_source(info) else info.supported_dtypes("cpu")
    return tuple(name for name in DTYPES if getattr(torch, name) in supported)


def _compiles_cuda_source(info: Any) -> bool:
    return isinstance(info.op, torch.cuda.jiterator._JittedFunction)


def _checks(info: Any) -> tuple[str, ...]:
    conditions = {
        "gradients": info.supports_autograd,
        "second": info.supports_autograd and info.supports_gradgrad,
        "unused": info.supports_autograd and info.supports_gradgrad,
        "tangents": info.supports_autograd and info.supports_forward_ad,
        "method": info.method_variant or info.operator_variant,
        "synonyms": info.aliases,
        "inplace": info.inplace_variant,
        "out": info.supports_out,
        "errors": _dtypes(info) and _has_bad_inputs(info),
    }
    return tuple(check for check in SUITES["op_db"].checks if conditions.get(check, True))


def _has_bad_inputs(info: Any) -> bool:
    return info.error_inputs_func is not None and any(True for _ in info.error_inputs_func(info, "cpu"))


def _forms(info: Any) -> dict[str, Any]:
    forms = {
        "function": info.op,
        "method": info.method_variant,
        "operator": info.operator_variant,
        "in-place function": info.inplace_variant,
        "in-place operator": info.inplace_operator_variant,
    }
    name = info.name.removeprefix("torch.")
    freeze = Freezer((name, f"{name}_", f"Tensor.{name}", f"Tensor.{name}_"))
    frozen = {form: freeze(function) for form, function in forms.items() if function is not None}
    return frozen | {f"torch.{alias.name}": Name(alias.name) for alias in info.aliases or ()}


def _samples(info: Any, dtype: str, seed: int) -> list[Any]:
    oracle.seed_everything(seed)
    if dtype == BAD_INPUTS:
        samples = [bad.sample_input for bad in info.error_inputs_func(info, "cpu")]
    else:
        kind = getattr(torch, dtype)
        grad = info.supports_autograd and kind in info.supported_backward_dtypes("cpu")
        samples = list(info.sample_inputs_func(info, "cpu", kind, grad))
    return oracle.shuffled(samples, info.full_name, dtype, seed)


def record(name: str, dtype: str, seed: int, count: int | None) -> Recording:
    return recorded("op_db", INFOS[name], _samples(INFOS[name], dtype, seed), dtype, count)


def recorded(suite: str, info: Any, samples: list[Any], dtype: str, count: int | None) -> Recording:
    name = info.full_name
    recording = Recording(suite, name, _forms(info), oracle.tolerances(info.decorators), [], len(samples))
    for sample in samples[:count]:
        freeze = Freezer()
        case = Case(freeze((sample.input, *sample.args)), freeze(dict(sample.kwargs)), {})
        recording.cases.append(case)
        if dtype == BAD_INPUTS:
            oracle.expect(recording, case, "bad input")
        else:
            case.differentiated = None if name in GAUGE_FREE else freeze(sample.output_process_fn_grad)
            _record_trials(info, recording, case)
    return recording


def _record_trials(info: Any, recording: Recording, case: Case) -> None:
    before = torch.default_generator.manual_seed(SEED).get_state()
    forward = oracle.outcome(recording, case, _FORWARD)
    if isinstance(forward, Raised):  # Some samples need a GPU, or a library that this build of PyTorch lacks.
        return
    case.random = not torch.equal(before, torch.default_generator.get_state())
    case.expected[_FORWARD] = forward
    results = leaves(forward["result"], Snapshot)
    if info.supports_out and results and all(result.values is not None for result in results):
        case.out = mapped(_stale_out, forward["result"])
    for trial in _trials(info, recording, case, results):
        if trial.probe not in SUITES[recording.suite].probes:
            continue
        outcome = oracle.outcome(recording, case, trial)
        # A refusal to write in place is behaviour to match. Any other error means that the trial does not apply.
        if not isinstance(outcome, Raised) or (trial.probe == "in place" and outcome.types[0] == "RuntimeError"):
            case.expected[trial] = outcome


def _stale_out(result: Snapshot) -> Window:
    return window_of(np.full(result.shape, 7, result.values.dtype), result.dtype)


def _trials(info: Any, recording: Recording, case: Case, results: list[Snapshot]) -> Iterator[Trial]:
    windows = leaves((case.args, case.kwargs), Window)
    if case.random and results and 0 < np.prod(results[0].shape) <= _MOST_DRAWN_ELEMENTS:
        yield Trial("draws", "function")
    if info.supports_autograd and any(window.requires_grad for window in windows):
        yield Trial("gradients", "function")
        if info.supports_gradgrad:
            yield Trial("second derivatives", "function")
        # Forward mode transposes the rules that the other checks have tried in the narrow dtypes.
        if info.supports_forward_ad and any(window.dtype in ("float64", "complex64") for window in windows):
            yield Trial("tangents", "function")
    for form in recording.forms:
        if form.startswith("torch."):
            yield Trial("synonym", form)
        elif form != "function" and isinstance(case.args[0], Window):
            yield Trial("in place" if form.startswith("in-place") else "method", form)
    if case.out is not None:
        yield Trial("out", "function")
        yield Trial("empty out", "function")
    if windows and all(window.layout == "strided" for window in windows):
        yield Trial("inputs with gaps", "function")
        if any(window.dtype == "complex64" for window in windows):
            yield Trial("conjugate views", "function")
        if any(len(window.shape) > 1 for window in windows):
            yield Trial("transposed inputs", "function")
