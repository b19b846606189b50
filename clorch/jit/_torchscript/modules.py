"""The modules that scripting and tracing return. Each shows the tensors of a private copy, which does the work."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NoReturn, Self

from clorch._core.tensor.base import Tensor
from clorch.jit._torchscript.copying import copy_of
from clorch.jit._torchscript.functions import call_scripted
from clorch.jit._torchscript.trace import Trace
from clorch.nn import Module
from clorch.nn.parameter import is_lazy


class ScriptModule(Module):
    """The class of scripted and traced modules, and a base class for modules written for TorchScript."""

    __module__ = "clorch.jit"


def private_copy(module: Module, with_settings: bool) -> Module:
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if is_lazy(tensor):
            raise RuntimeError(f"{type(module).__name__} has not initialized '{name}' yet. Run it on an example first")
    return copy_of(module, lambda layer: isinstance(layer, Facade), with_settings)


class Facade(ScriptModule):
    _runner: Module
    # For a traced module, the trace of each method.
    _traces: dict[str, Trace] | None

    def __init__(self, runner: Module, traces: dict[str, Trace] | None = None) -> None:
        super().__init__()
        own = self.__dict__
        own.update(_runner=runner, _traces=traces, training=runner.training, original_name=type(runner).__name__)
        self._show_members()

    def _show_members(self) -> None:
        self.__dict__.update(
            {name: vars(self._runner)[name] for name in ("_parameters", "_buffers", "_non_persistent_buffers_set")}
        )
        for name, layer in self._runner._modules.items():
            is_shown = layer is None or isinstance(layer, Facade)
            self._modules[name] = layer if is_shown else self._facade_of(name)

    def _facade_of(self, name: str) -> Facade:
        return type(self)(self._runner._modules[name], self._traces)

    def _takes_effect(self, name: str) -> bool:
        """Whether setting this attribute reaches the copy."""
        raise NotImplementedError

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        runner = self._runner
        if self._traces is None:
            return call_scripted(method_of(runner, name), args, kwargs)
        trace = self._traces.get(name) or next(iter(self._traces.values()))
        if trace.changes_its_module:
            runner = private_copy(runner, with_settings=False)
        return trace.call(method_of(runner, name), args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_method("forward", *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_runner" not in vars(self) or name.startswith("__") or name in self._modules:
            return super().__getattr__(name)
        found = getattr(self._runner, name)
        if type(found) is MethodType and found.__self__ is self._runner:
            return functools.partial(self._call_method, name)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        is_member = name in self._parameters or name in self._buffers or name in self._modules
        if is_member or self._takes_effect(name):
            setattr(self._runner, name, value)
        if is_member or name == "training" or not self._takes_effect(name):
            super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        # `weight_norm` leaves a computed tensor in an attribute, which `deepcopy` would refuse.
        for module in (*vars(self).get("_original", self._runner).modules(), *self._runner.modules()):
            computed = [x for x in vars(module).values() if isinstance(x, Tensor) and not x.is_leaf]
            memo.update({id(tensor): tensor.detach().clone() for tensor in computed})
        with contextlib.ExitStack() as stack:
            for trace in (self._traces or {}).values():
                stack.enter_context(trace.as_traced())
            twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        twin.__dict__.pop("_compiled_call_impl", None)
        return twin

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"


class RecursiveScriptModule(Facade):
    """Its mode and attributes can be changed. As in PyTorch, indexing it gives the original's layers."""

    _original: Any

    def __init__(self, runner: Module, original: Module) -> None:
        self.__dict__["_original"] = original
        super().__init__(runner)

    def _facade_of(self, name: str) -> Facade:
        return RecursiveScriptModule(self._runner._modules[name], self._original._modules[name])

    def __getitem__(self, key: Any) -> Any:
        return self._original[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._original)

    def __len__(self) -> int:
        return len(self._original)

    def __bool__(self) -> bool:
        return True

    def _takes_effect(self, name: str) -> bool:
        return True

    def _refuse_hook(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("A scripted module takes no hooks. Register them on the original, before scripting it")

    register_forward_hook = register_forward_pre_hook = register_backward_hook = _refuse_hook
    register_full_backward_hook = register_full_backward_pre_hook = _refuse_hook


class TracedModule(Facade):
    """Only its parameters and buffers can change what it computes."""

    def _takes_effect(self, name: str) -> bool:
        return False

    def _get_name(self) -> str:
        return self.original_name


def method_of(module: Module, name: str) -> Callable[..., Any]:
    return module if name == "forward" else getattr(module, name)
