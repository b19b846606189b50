"""Runs a module's Python on proxies. Libraries that write their own `trace` take the private names from here."""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType as FunctionType
from types import ModuleType
from typing import Any, Self

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._runtime.system.naming import defining_module, own_name
from clorch.fx._compatibility import compatibility as compatibility
from clorch.fx._patching import _autowrap_check, _patch_wrapped_functions, _Patcher, is_fx_symbolic_tracing, wrap
from clorch.fx._placeholders import PH, PHBase, root_call
from clorch.fx._placeholders import _assert_is_none as _assert_is_none
from clorch.fx.graph import Graph
from clorch.fx.graph_module import GraphModule
from clorch.fx.node import Argument
from clorch.fx.proxy import ParameterProxy, Proxy, Scope, ScopeContextManager, TracerBase
from clorch.nn.modules._calling import Calling
from clorch.nn.modules.container import Sequential
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter

__all__ = ["PH", "PHBase", "Tracer", "is_fx_symbolic_tracing", "is_fx_tracing", "symbolic_trace", "wrap"]

Function = Callable[..., Any]
ConcreteArgs = dict[str, Any] | tuple[Any, ...] | None

_orig_module_call, _orig_module_getattr = Calling.__call__, Calling.__getattr__
is_fx_tracing = is_fx_symbolic_tracing


def _path_among(named: Iterable[tuple[str, Any]], wanted: Any) -> str | None:
    return next((path for path, each in named if each is wanted), None)


class Tracer(TracerBase):
    """Calls of `autowrap_functions`, and of the public functions of `autowrap_modules`, become single nodes."""

    root: Module

    def __init__(
        self,
        autowrap_modules: Sequence[ModuleType] = (math,),
        autowrap_functions: Sequence[Function] = (),
        param_shapes_constant: bool = False,
    ) -> None:
        super().__init__()
        members = [each for module in autowrap_modules for name, each in vars(module).items() if name[0] != "_"]
        functions = [each for each in members if callable(each) and not isinstance(each, type)]
        self._autowrap_function_ids = set(map(id, (*functions, *autowrap_functions)))
        self._autowrap_search, self.param_shapes_constant = list(autowrap_modules), param_shapes_constant
        self.submodule_paths: dict[Module, str] | None = None
        self.tensor_attrs: dict[Tensor, str] = {}
        self.num_calls: dict[str, int] = collections.Counter()

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        memo[id(self._autowrap_search)] = list(self._autowrap_search)  # Python's modules cannot be copied.
        made = memo[id(self)] = copy.copy(self)
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        """Whether a call of the module is one node. Otherwise its `forward` is traced."""
        is_layer = f"{own_name(m.__module__)}.".startswith(("clorch.nn.", "clorch.ao.nn."))
        # What TorchScript's entry points and `torch.compile` return runs layers that have no path.
        is_wrapper = defining_module(type(m)).startswith(("clorch.jit.", "clorch.compiler."))
        return (is_layer or is_wrapper) and not isinstance(m, Sequential)

    def path_of_module(self, mod: Module) -> str:
        paths = self.submodule_paths
        path = paths.get(mod) if paths else _path_among(self.root.named_modules(), mod)
        if path is None:
            raise NameError(f"A {type(mod).__name__} is called, but is not a submodule of the module being traced")
        return path

    def call_module(self, m: Module, forward: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = self.path_of_module(m)
        key = f"{path}@{self.num_calls[path]}" if self.num_calls[path] else path
        self.num_calls[path] += 1
        self.module_stack[key] = path, type(m)
        try:
            with ScopeContextManager(self.scope, Scope(path, type(m))):
                if self.is_leaf_module(m, path):
                    return self.create_proxy("call_module", path, args, kwargs)
                return forward(*args, **kwargs)
        finally:
            del self.module_stack[key]

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Proxy]) -> Any:
        """What the traced code gets when it reads a module's parameter, buffer or child."""
        path, options = None, {}
        if isinstance(attr_val, Parameter):
            path = _path_among(self.root.named_parameters(), attr_val)
        elif self.proxy_buffer_attributes and isinstance(attr_val, Tensor):
            path = _path_among(self.root.named_buffers(), attr_val)
        if path is None:
            return attr_val
        if path not in parameter_proxy_cache:
            if self.param_shapes_constant:
                options["proxy_factory_fn"] = functools.partial(ParameterProxy, self, name=path, param=attr_val)
            parameter_proxy_cache[path] = self.create_proxy("get_attr", path, (), {}, **options)  # type: ignore[arg-type]
        return parameter_proxy_cache[path]

    def get_fresh_qualname(self, prefix: str) -> str:
        return next(name for number in itertools.count() if not hasattr(self.root, name := f"{prefix}{number}"))

    def _path_of_tensor(self, tensor: Tensor) -> str:
        if isinstance(tensor, Parameter):
            if (path := _path_among(self.root.named_parameters(), tensor)) is None:
                raise NameError("A parameter is used that does not belong to the module being traced")
            return path
        path = _path_among(self.root.named_buffers(), tensor) or self.tensor_attrs.get(tensor)
        if path is None:
            path = self.tensor_attrs[tensor] = self.get_fresh_qualname("_tensor_constant")
            setattr(self.root, path, tensor)
        return path

    def create_arg(self, a: Any) -> Argument:
        """Tensors and modules are read from the root. A tensor that it lacks is added to it, as a constant."""
        if isinstance(a, Tensor):
            return self.create_node("get_attr", self._path_of_tensor(a), (), {})
        if isinstance(a, Module) and (path := _path_among(self.root.named_modules(), a)):
            return self.create_node("get_attr", path, (), {})
        if isinstance(a, tuple) and hasattr(a, "_fields"):
            return self.create_node("call_function", type(a), tuple(map(self.create_arg, a)), {})
        return super().create_arg(a)

    def create_args_for_root(
        self, root_fn: Function, is_module: bool, concrete_args: ConcreteArgs = None
    ) -> tuple[Function, list[Any]]:
        """Make the placeholders. Returns the function to call, and its arguments."""
        return root_call(self, root_fn, [self.root] if is_module else [], concrete_args)

    def _start(self, root: Module | Function) -> Function:
        self.root = root if isinstance(root, Module) else Module()
        self.graph = Graph(tracer_cls=type(self))
        modules = list(self.root.named_modules())
        self.submodule_paths = {module: path for path, module in modules}
        self.tensor_attrs = {
            value: f"{path}.{name}" if path else name
            for path, module in modules
            for name, value in vars(module).items()
            if isinstance(value, Tensor)
        }
        function = getattr(type(root), self.traced_func_name, None) if isinstance(root, Module) else root
        if not inspect.isfunction(function):
            raise AssertionError(
                f"{type(root).__name__} is no Python function, nor a module with a {self.traced_func_name}()"
            )
        return function

    def trace(self, root: Module | Function, concrete_args: ConcreteArgs = None) -> Graph:
        written = self._start(root)
        function, args = self.create_args_for_root(written, isinstance(root, Module), concrete_args)
        parameters: dict[str, Proxy] = {}

        def read(module: Module, name: str) -> Any:
            return self.getattr(name, _orig_module_getattr(module, name), parameters)

        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            _autowrap_check(patcher, getattr(module.forward, "__globals__", {}), self._autowrap_function_ids)
            # This passes by what `Module.compile` made, which could not run on proxies.
            return self.call_module(module, module._call_impl, args, kwargs)

        try:
            with _Patcher() as patcher:
                patcher.patch_method(Module, "__getattr__", read, deduplicate=False)
                patcher.patch_method(Module, "__call__", call, deduplicate=False)
                _patch_wrapped_functions(patcher)
                for names in (written.__globals__, *map(vars, self._autowrap_search)):
                    _autowrap_check(patcher, names, self._autowrap_function_ids)
                result = self.create_arg(function(*args))
        finally:
            self.submodule_paths = None
        self.create_node("output", "output", (result,), {}, type_expr=function.__annotations__.get("return"))
        return self.graph


def symbolic_trace(root: Module | Function, concrete_args: ConcreteArgs = None) -> GraphModule:
    """A module that does what `root` does, from a graph. Arguments in `concrete_args` are fixed to the given values."""
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, type(root).__name__ if isinstance(root, Module) else root.__name__)


__getattr__ = missing_names(__name__)
