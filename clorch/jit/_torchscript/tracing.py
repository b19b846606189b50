"""`trace` and `trace_module`, and the check that follows them."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import promote_types
from clorch._operators.mathematics.classification import allclose
from clorch._runtime.ir import dtypes
from clorch.autograd.grad_mode import no_grad
from clorch.jit._torchscript import reads
from clorch.jit._torchscript.functions import ScriptFunction
from clorch.jit._torchscript.modules import ScriptModule, TracedModule, method_of, private_copy
from clorch.jit._torchscript.reads import TracerWarning
from clorch.jit._torchscript.trace import Trace
from clorch.nn import Module

_T = TypeVar("_T")


class TracingCheckError(Exception):
    """A trace does not compute what the Python does."""

    __module__ = "clorch.jit"


def trace(
    func: _T,
    example_inputs: Any = None,
    optimize: Any = None,
    check_trace: bool = True,
    check_inputs: Any = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    example_kwarg_inputs: Any = None,
) -> _T:
    """Run `func` on the example. The result shares its tensors, and keeps everything else as it was in that run."""
    if example_inputs is None and example_kwarg_inputs is None:
        raise RuntimeError("torch.jit.trace needs example_inputs or example_kwarg_inputs")
    if not callable(func):
        raise TypeError(f"torch.jit.trace takes a module or a function, not {type(func).__name__}")
    if isinstance(func, ScriptModule | ScriptFunction):
        warnings.warn("This is scripted or traced already, so torch.jit.trace returns it as it is", stacklevel=2)
        return func
    as_keywords = example_inputs is None
    example = example_kwarg_inputs if as_keywords else example_inputs
    module = getattr(func, "__self__", func)
    if isinstance(module, Module):
        if func is not module and func != module.forward:
            raise AttributeError("torch.jit.trace takes no method but forward. Use trace_module")
        checks = None if check_inputs is None else [{"forward": each} for each in check_inputs]
        options = optimize, check_trace, checks, check_tolerance, strict, as_keywords
        return cast(_T, trace_module(module, {"forward": example}, *options))
    warn_of_optimize(optimize)
    recorded = Trace(None)
    _require_fixed_structure(recorded.record(func, *_arguments(example, as_keywords)), strict)
    traced = ScriptFunction(func, recorded)
    for each in ([example] if check_inputs is None else check_inputs) if check_trace else ():
        _Check(as_keywords, check_tolerance).run(recorded, None, traced, func, each, [(func, each)])
    return cast(_T, traced)


def trace_module(
    mod: _T,
    inputs: dict[str, Any],
    optimize: Any = None,
    check_trace: bool = True,
    check_inputs: Any = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    example_inputs_is_kwarg: bool = False,
) -> _T:
    """`trace` for several methods. `inputs`, and each of `check_inputs`, maps their names to examples."""
    if not isinstance(mod, Module):
        raise AttributeError("The object to trace is not an nn.Module")
    if not isinstance(inputs, dict):
        raise AttributeError(f"trace_module takes a dict from methods' names to examples, not {type(inputs).__name__}")
    warn_of_optimize(optimize)
    traces: dict[str, Trace] = {}
    traced = TracedModule(private_copy(mod, with_settings=False), traces)
    check = _Check(example_inputs_is_kwarg, check_tolerance)
    for name, example in inputs.items():
        recorded = traces[name] = Trace(mod)
        method = method_of(mod, name)
        _require_fixed_structure(recorded.record(method, *_arguments(example, example_inputs_is_kwarg)), strict)
        for each in ([inputs] if check_inputs is None else check_inputs) if check_trace else ():
            retraced = [(method_of(mod, other), given) for other, given in each.items()]
            check.run(recorded, traced, method_of(traced, name), method, each[name], retraced)
    return cast(_T, traced)


def warn_of_optimize(optimize: Any) -> None:
    if optimize is not None:
        warnings.warn("`optimize` is deprecated, and has no effect", FutureWarning, stacklevel=3)


def _arguments(example: Any, as_keywords: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if as_keywords:
        return (), dict(example)
    return tuple(example) if isinstance(example, tuple | list) else (example,), {}


def _require_fixed_structure(returned: Any, strict: bool) -> None:
    advice = "Return a tuple, or pass strict=False if its structure is the same for all inputs"
    if strict and isinstance(returned, dict):
        raise RuntimeError(f"The traced function returns a dict. {advice}")
    if strict and isinstance(returned, list):
        warnings.warn(f"The traced function returns a list. {advice}", TracerWarning, stacklevel=3)
    for part in returned if isinstance(returned, tuple | list) else ():
        _require_fixed_structure(part, strict)


@dataclasses.dataclass
class _Check:
    """Makes the calls that PyTorch's check makes, since each moves running statistics and the random stream."""

    as_keywords: bool
    tolerance: float

    def run(
        self,
        recorded: Trace,
        module: Module | None,
        traced: Callable[..., Any],
        python: Callable[..., Any],
        example: Any,
        retraced: Sequence[tuple[Callable[..., Any], Any]],
    ) -> None:
        for function, given in retraced:
            with reads.kept_in({}, is_recording=False):
                self._results(function, given)
        before = recorded.tensor_state(module)
        found = self._results(traced, example)
        is_repeatable = before == recorded.tensor_state(module)
        expected = self._results(python, example)
        if len(found) == len(expected) and all(map(self._is_close, found, expected)):
            self._results(traced, example)
        elif is_repeatable:
            raise TracingCheckError(
                f"The trace's result differs from the Python's by more than check_tolerance={self.tolerance}. "
                "The Python depends on the values in its inputs, or on state that changes between calls"
            )
        else:
            message = (
                "The trace's result differs from the Python's, and it draws random numbers or writes to tensors. "
                "Call eval() first, or pass check_trace=False"
            )
            warnings.warn(message, TracerWarning, stacklevel=3)

    def _results(self, function: Callable[..., Any], example: Any) -> list[Tensor]:
        copied = trees.mapped_where(Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), example)
        args, kwargs = _arguments(copied, self.as_keywords)
        with no_grad():
            return [leaf for leaf in trees.leaves(function(*args, **kwargs)) if isinstance(leaf, Tensor)]

    def _is_close(self, found: Tensor, expected: Tensor) -> bool:
        if found.shape != expected.shape or found.is_meta:
            return found.shape == expected.shape
        wide = promote_types(found.dtype, dtypes.float64)
        absolute = 1e-7 if found.dtype is wide else 1e-5
        return allclose(found.to(wide), expected.to(wide), self.tolerance, absolute, equal_nan=True)
