"""`torch.export`: a model as StableHLO and weights, which run with no Python of the model's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._exporting.dimensions import UserError
from clorch._exporting.tracing import traced
from clorch.export._files import load, save
from clorch.export._lowering import program_of
from clorch.export.dynamic_shapes import Dim, dims
from clorch.export.exported_program import ExportedProgram
from clorch.nn.modules.module import Module

__all__ = ["Dim", "ExportedProgram", "dims", "export", "load", "save"]


def export(
    mod: Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
    preserve_module_call_signature: tuple[str, ...] = (),
    prefer_deferred_runtime_asserts_over_guards: bool = False,
) -> ExportedProgram:
    """Record `mod` on an example of its arguments, in its present mode. `strict` picks among PyTorch's tracers only.

    A `Dim` over whose whole range the model does not hold raises, unless such checks are to be deferred to the call.
    """
    if not isinstance(mod, Module):
        raise ValueError(f"Expected `mod` to be a Module, but it is a {type(mod).__name__}")
    if not isinstance(args, tuple):
        raise UserError(f"`args` must be a tuple of the positional arguments, not a {type(args).__name__}")
    if preserve_module_call_signature:
        raise NotImplementedError("An exported program is flat, so preserve_module_call_signature is not supported")
    found = traced(mod, args, kwargs or {}, dynamic_shapes)
    for limit in () if prefer_deferred_runtime_asserts_over_guards else found.limits:
        if limit.symbol.is_strict:
            raise UserError(f"{limit}\nGive the Dim that range, or use Dim.AUTO")
    return program_of(found)


__getattr__ = missing_names(__name__)
