"""Draws a model as the ops that one call runs, grouped by the modules that ran them."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from clorch._core.tensor.base import Tensor
from clorch.autograd.grad_mode import no_grad
from clorch.nn import Module
from clorch.overrides import TorchFunctionMode


def graph_of(model: Module, inputs: Any, is_strict: bool) -> GraphDef:
    """The model runs in evaluation mode, so that it keeps its statistics and draws no dropout."""
    arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    recorder = _Recorder(model)
    for tensor in _tensors(arguments):
        recorder.add("input/input", "IO Node", [], [tensor])
    with contextlib.ExitStack() as restore, no_grad():
        for name, module in model.named_modules():
            restore.callback(setattr, module, "training", module.training)
            restore.enter_context(recorder.following(module, name.rpartition(".")[2]))
        model.eval()
        with recorder:
            result = model(*arguments)
    if is_strict and _holds_a_dict(result):
        raise RuntimeError("The model returns a dict, whose keys may depend on the input. Pass use_strict_trace=False")
    for tensor in _tensors(result):
        recorder.add("output/output", "IO Node", [tensor], [tensor])
    return recorder.graph


def _holds_a_dict(nest: Any) -> bool:
    return isinstance(nest, Mapping) or (isinstance(nest, tuple | list) and any(map(_holds_a_dict, nest)))


def _tensors(nest: Any) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, tuple | list | Mapping):
        for part in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _tensors(part)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: Module) -> None:
        self.graph = GraphDef(versions={"producer": 22})
        self._scopes: list[str] = []
        self._uses = collections.Counter[str]()
        self._sources: dict[Tensor, str] = {}
        self._state_names = {tensor: name for name, tensor in (*model.named_parameters(), *model.named_buffers())}

    @contextlib.contextmanager
    def following(self, module: Module, name: str) -> Iterator[None]:
        def leave(*call: Any) -> None:
            self._scopes.pop()

        scope = type(module).__name__ + (f"[{name}]" if name else "")
        entering = module.register_forward_pre_hook(lambda *call: self._scopes.append(scope), prepend=True)
        with entering, module.register_forward_hook(leave):
            yield

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        name = func.__name__.removeprefix("__").removesuffix("__")
        if outputs := list(_tensors(args[0] if name == "setitem" else result)):
            self.add("/".join([*self._scopes, name]), name, list(_tensors((args, kwargs))), outputs)
        return result

    def add(self, name: str, op: str, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        for tensor in inputs:
            if tensor not in self._sources:
                label = self._state_names.get(tensor, "constant").rpartition(".")[2]
                kind = "Variable" if tensor in self._state_names else "Const"
                self.add("/".join([*self._scopes, label]), kind, [], [tensor])
        self._uses[name] += 1
        name += f".{self._uses[name]}" if self._uses[name] > 1 else ""
        node = self.graph.node.add(name=name, op=op, input=[self._sources[tensor] for tensor in inputs])
        for place, tensor in enumerate(outputs):
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in tensor.shape])
            self._sources[tensor] = f"{name}:{place}" if place else name
