"""`torch.onnx.export`: its arguments, and its stages in order."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of
from clorch._exporting.dimensions import positional_names
from clorch._exporting.tracing import Traced, traced
from clorch._runtime.observe.callsite import warn
from clorch.autograd.grad_mode import no_grad
from clorch.nn.modules.module import Module
from clorch.onnx import _naming
from clorch.onnx._modes import OperatorExportTypes, TrainingMode, exporting
from clorch.onnx._program import Destination, ONNXProgram
from clorch.onnx.errors import OnnxExporterError, OnnxExporterWarning
from clorch.utils import _pytree

OPSETS, DEFAULT_OPSET = range(11, 24), 20
# Relative to an output's largest element.
_VERIFIED_WITHIN = {2: 2e-2, 4: 1e-4, 8: 1e-4}


def export(
    model: Module,
    args: Any = (),
    f: Destination | None = None,
    *,
    kwargs: dict[str, Any] | None = None,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamo: bool = True,
    external_data: bool = True,
    dynamic_shapes: dict[str, Any] | tuple[Any, ...] | list[Any] | None = None,
    custom_translation_table: dict[Callable[..., Any], Callable[..., Any]] | None = None,
    report: bool = False,
    optimize: bool = True,
    verify: bool = False,
    profile: bool = False,
    dump_exported_program: bool = False,
    artifacts_dir: str | os.PathLike[str] = ".",
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    dynamic_axes: _naming.DynamicAxes | None = None,
    training: TrainingMode = TrainingMode.EVAL,
    operator_export_type: OperatorExportTypes = OperatorExportTypes.ONNX,
    do_constant_folding: bool = True,
    custom_opsets: Mapping[str, int] | None = None,
    export_modules_as_functions: bool | Collection[type[Module]] = False,
    autograd_inlining: bool = True,
) -> ONNXProgram | None:
    """Export a module as an ONNX model, and save it if `f` is given. With `dynamo=False` it returns None."""
    _refuse(
        custom_translation_table=custom_translation_table,
        report=report,
        profile=profile,
        dump_exported_program=dump_exported_program,
        operator_export_type=OperatorExportTypes(operator_export_type) is not OperatorExportTypes.ONNX,
        custom_opsets=custom_opsets,
        export_modules_as_functions=export_modules_as_functions,
        autograd_inlining=not autograd_inlining,
    )
    opset = DEFAULT_OPSET if opset_version is None else opset_version
    if opset not in OPSETS:
        raise ValueError(f"opset_version must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
    if not isinstance(model, Module):
        raise TypeError(f"torch.onnx.export takes the nn.Module itself, not a {type(model).__name__}")
    if not dynamo and (dynamic_shapes or f is None):
        raise ValueError("With dynamo=False, give f, and give dynamic_axes in place of dynamic_shapes")
    if not (f is None or isinstance(f, str | os.PathLike) or hasattr(f, "write")):
        raise TypeError(f"f must be a path or a binary file, not a {type(f).__name__}")
    _require_onnx()

    args, kwargs = _arguments(args, kwargs or {}, dynamo)
    named = dict(zip(positional_names(model.forward, len(args)), args, strict=True)) | kwargs
    defaults = [each for name, value in named.items() for each in _naming.default_names(name, value)]
    inputs = _naming.chosen_names("input_names", input_names, defaults)
    if dynamic_axes and not dynamic_shapes:
        dynamic_shapes = _naming.as_dynamic_shapes(dynamic_axes, inputs, [*args, *kwargs.values()])
    rearranges_weights = optimize and do_constant_folding and export_params and not keep_initializers_as_inputs
    with exporting(model, TrainingMode(training)):
        found = traced(model, args, kwargs, dynamic_shapes or None)
        program = _program(found, inputs, output_names, dynamic_axes or {}, opset, rearranges_weights)
        if verify:
            _verify(program, model, args, kwargs)
    _warn_of_limits(found)
    if verbose:
        print(program._listing.text())
    if f is not None:
        program.save(
            f,
            include_initializers=export_params,
            keep_initializers_as_inputs=bool(keep_initializers_as_inputs),
            external_data=dynamo and external_data and isinstance(f, str | os.PathLike),
        )
    return program if dynamo else None


def _refuse(**given: Any) -> None:
    for name, is_asked_for in given.items():
        if is_asked_for:
            raise NotImplementedError(f"torch.onnx.export takes only the default {name}. Leave that argument out")


def _require_onnx() -> None:
    try:
        importlib.import_module("onnx")
    except ImportError as error:
        raise ImportError("torch.onnx.export needs the onnx package: pip install 'clorch[onnx]'") from error


def _arguments(args: Any, kwargs: dict[str, Any], dynamo: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """PyTorch's older exporter takes a list as one argument, and a last dict as the keywords."""
    args = tuple(args) if isinstance(args, tuple) or (dynamo and isinstance(args, list)) else (args,)
    if not dynamo and not kwargs and args and isinstance(args[-1], dict):
        return args[:-1], dict(args[-1])
    return args, kwargs


def _program(
    found: Traced,
    inputs: Sequence[str],
    output_names: Sequence[str] | None,
    dynamic_axes: _naming.DynamicAxes,
    opset: int,
    rearranges_weights: bool,
) -> ONNXProgram:
    from clorch.onnx._lowering import lowered  # These two import onnx.
    from clorch.onnx._protos import Listing, Port

    graph = lowered(found, opset)
    if not graph.outputs:
        raise OnnxExporterError("The model returns no tensor, so there is nothing to export")
    outputs = _naming.chosen_names("output_names", output_names, [f"output_{at}" for at in range(len(graph.outputs))])
    _naming.require_distinct(names := [*inputs, *outputs])
    for name in dynamic_axes.keys() - set(names):
        warn(f"dynamic_axes has the key {name!r}, but the inputs and outputs are {names}", OnnxExporterWarning)
    pairs = zip(names, (*graph.inputs, *graph.outputs), strict=True)
    ports = [Port(name, value, _naming.axis_labels(dynamic_axes, name, value.ndim)) for name, value in pairs]
    state = {
        name: (value, functools.partial(_copied, found.model.tensors[name])) for name, value in graph.state.items()
    }
    symbols = {name: symbol.label for name, symbol in found.request.symbols.items()}
    return ONNXProgram(Listing(ports[: len(inputs)], ports[len(inputs) :], state, symbols, opset, rearranges_weights))


def _copied(tensor: Tensor) -> np.ndarray[Any, Any]:
    return np.array(value_of(tensor).numpy())


def _warn_of_limits(found: Traced) -> None:
    for limit in found.limits:
        warn(f"{limit}\nONNX cannot refuse other sizes, and gives wrong results at them", OnnxExporterWarning)
    if changed := [name for name, variable in found.model.state.items() if variable in found.model.updates]:
        warn(f"The module changes {changed[0]}, but an ONNX model starts each run from the same", OnnxExporterWarning)


def _verify(program: ONNXProgram, model: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    results = program(*args, **kwargs)
    with no_grad():
        leaves = [
            leaf for leaf in _pytree.tree_leaves(model(*args, **kwargs)) if isinstance(leaf, Tensor | int | float)
        ]
    for port, result, leaf in zip(program._listing.outputs, results, leaves, strict=True):
        ours, expected = result.numpy(), _copied(leaf) if isinstance(leaf, Tensor) else np.asarray(leaf)
        share = _VERIFIED_WITHIN[ours.itemsize] if ours.dtype.kind == "f" else 0
        allowed = share * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        if ours.shape != expected.shape or not np.allclose(ours, expected, 0, allowed, equal_nan=True):
            warn(f"Under onnxruntime, {port.name} differs from the module's result", OnnxExporterWarning)
