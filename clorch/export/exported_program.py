"""An exported program, and the module that runs one."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import NotProvidedError
from clorch._core.tape.graph import Grads, attach
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._operators.interchange.calling import call_jax
from clorch._runtime.ir import dtypes
from clorch._runtime.system.deferred import jax
from clorch.autograd.grad_mode import is_grad_enabled, no_grad
from clorch.export._trees import built, tensors_in
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter

__all__ = ["ExportedProgram"]


class ExportedProgram:
    """`exported` is a `jax.export.Exported`. It takes the state, the call's tensors, and a seed if it draws."""

    def __init__(self, exported: Any, manifest: dict[str, Any], tensors: Sequence[Tensor]) -> None:
        self.exported, self._manifest, self._tensors = exported, manifest, tensors

    def _named(self, *kinds: str) -> Iterator[tuple[str, Any]]:
        for entry, tensor in zip(self._manifest["state"], self._tensors, strict=True):
            yield from ((name, tensor) for name in entry["names"] if entry["kind"] in kinds)

    @property
    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._named("parameter", "buffer"))

    @property
    def constants(self) -> dict[str, Tensor]:
        """The buffers that are not persistent."""
        return dict(self._named("constant"))

    @property
    def range_constraints(self) -> dict[str, tuple[int, int | None]]:
        """The least and the most that each dynamic size may be, by its name."""
        return {each["label"]: (each["min"], each["max"]) for each in self._manifest["symbols"].values()}

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return self._named("parameter")

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        return self._named("buffer", "constant")

    def parameters(self) -> Iterator[Parameter]:
        return (tensor for _, tensor in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers())

    def module(self, check_guards: bool = True) -> Module:
        """It shares the program's tensors. The arguments are always checked, since that costs next to nothing."""
        return _Runner(self)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("An ExportedProgram is not callable. Call what its module() returns")

    def _refuse_graph(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotProvidedError(
            "An exported program holds StableHLO, which print() shows, and no graph of aten ops. "
            "Use torch.fx.symbolic_trace for a graph that can be changed"
        )

    graph = graph_module = graph_signature = property(_refuse_graph)
    run_decompositions = _refuse_graph

    def __reduce__(self) -> tuple[Any, ...]:
        from clorch.export import _files

        return _files.from_bytes, (_files.as_bytes(self),)

    def __str__(self) -> str:
        return f"ExportedProgram:\n{self.exported.mlir_module()}\nRange constraints: {self.range_constraints}"


class ExportedBackward(Node):
    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        raise NotImplementedError("An exported program has no backward pass. Train the model that it was made from")


class _Runner(Module):
    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self._program = program
        for entry, tensor in zip(program._manifest["state"], program._tensors, strict=True):
            for name in entry["names"]:
                owner, last = self._owner(name)
                table = owner._parameters if entry["kind"] == "parameter" else owner._buffers
                table[last] = tensor
                if entry["kind"] == "constant":
                    owner._non_persistent_buffers_set.add(last)

    def _owner(self, name: str) -> tuple[Any, str]:
        *path, last = name.split(".")
        owner: Any = self
        for part in path:
            owner = owner._modules.get(part) or owner._modules.setdefault(part, Module())
        return owner, last

    def train(self, mode: bool = True) -> NoReturn:
        raise NotImplementedError("An exported program keeps its mode. Call train() or eval() before exporting")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        manifest, exported = self._program._manifest, self._program.exported
        positional, keywords = manifest["call"]["items"]
        arguments = tensors_in(positional, args, "args") + tensors_in(keywords, kwargs, "kwargs")
        state = [(entry["names"][0], self._held(entry["names"][0])) for entry in manifest["state"]]
        for (path, tensor), kind in zip(state + arguments, exported.in_avals, strict=False):
            if tensor.dtype is not dtypes.of(kind):
                raise RuntimeError(f"{path} is {tensor.dtype}, but the model was exported for {dtypes.of(kind)}")
        _require_shapes(arguments, manifest["shapes"], manifest["symbols"])
        inputs = [tensor for _, tensor in state + arguments]
        with no_grad():
            seed = [empty((), dtype=dtypes.int64, device="cpu").random_()] if manifest["is_random"] else []
            with jax.enable_x64(True):
                outputs = call_jax(_compiled(exported), *inputs, *seed)
            for error, message in reversed(manifest["checks"]):
                if not outputs.pop():
                    raise _error_class(error)(message)
            for index in reversed(manifest["updates"]):
                inputs[index].copy_(outputs.pop())
        if is_grad_enabled() and any(each.requires_grad for each in inputs):
            for output in filter(Tensor.is_floating_point, outputs):
                attach(output, ExportedBackward(()))
        return built(manifest["result"], iter(outputs))

    def _held(self, name: str) -> Any:
        owner, last = self._owner(name)
        return (owner._parameters | owner._buffers)[last]


@functools.lru_cache(64)
def _compiled(exported: Any) -> Any:
    return jax.jit(exported.call)


def _error_class(name: str) -> type[Exception]:
    return getattr(builtins, name) if name in ("IndexError", "ValueError", "ZeroDivisionError") else RuntimeError


def _require_shapes(arguments: Sequence[tuple[str, Tensor]], shapes: Sequence[Any], symbols: Mapping[str, Any]) -> None:
    found: dict[str, int] = {}
    for (path, tensor), shape in zip(arguments, shapes, strict=True):
        if tensor.ndim != len(shape):
            raise AssertionError(f"{path} has {tensor.ndim} dimensions, but the model was exported for {len(shape)}")
        for axis, (size, wanted) in enumerate(zip(tensor.shape, shape, strict=True)):
            if type(wanted) is int:
                problem = None if size == wanted else f"it was exported as {wanted}. Name it in dynamic_shapes"
            else:
                problem = _misfit(size, wanted, symbols[wanted[0]], found)
            if problem:
                raise AssertionError(f"{path}.shape[{axis}] is {size}, but {problem}")


def _misfit(size: int, wanted: Sequence[Any], symbol: Mapping[str, Any], found: dict[str, int]) -> str | None:
    (name, factor, offset), label = wanted, symbol["label"]
    value, rest = divmod(size - offset, factor)
    if rest:
        return f"it must be {factor} * {label} + {offset}"
    if found.setdefault(name, value) != value:
        return f"another size makes {label} {found[name]}"
    if value < symbol["min"]:
        return f"{label} must be at least {symbol['min']}"
    return f"{label} must be at most {symbol['max']}" if value > (symbol["max"] or value) else None


__getattr__ = missing_names(__name__)
