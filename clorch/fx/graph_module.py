"""A module whose `forward` is generated from a graph."""

from __future__ import annotations

import functools
import hashlib
import linecache
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, Self

from clorch._core.tensor.base import Tensor
from clorch.fx import _saving
from clorch.fx._codegen import PythonCode
from clorch.fx._names import Namespace
from clorch.fx.graph import Graph
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter

__all__ = ["GraphModule"]

_TABLES = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")


def _get_attr(model: Any, attr_name: str) -> Any:
    return functools.reduce(getattr, attr_name.split("."), model)


def _assign_attr(from_obj: Any, to_module: Module, target: str) -> None:
    """Put a value at a path, with empty modules on the way. A plain tensor becomes a buffer."""
    *path, name = target.split(".")
    first = (*path, name)[0]
    if isinstance(to_module, GraphModule) and first in ("graph", "code", "meta", "recompile"):
        raise ValueError(f"A GraphModule has its own '{first}', so the traced module's '{target}' must be renamed")
    for step in path:
        if getattr(to_module, step, None) is None:
            setattr(to_module, step, Module())
        to_module = getattr(to_module, step)
    if getattr(to_module, name, None) is from_obj and from_obj is not None:  # It came with a whole module.
        return
    if isinstance(from_obj, Tensor) and not isinstance(from_obj, Parameter):
        to_module.register_buffer(name, from_obj)
    else:
        setattr(to_module, name, from_obj)


def _copy_attr(from_module: Module, to_module: Module, target: str) -> None:
    _assign_attr(_get_attr(from_module, target), to_module, target)


def _targets(graph: Graph) -> Iterator[str]:
    return (node.target for node in graph.nodes if node.op in ("get_attr", "call_module"))


def _function_of(code: PythonCode) -> Callable[..., Any]:
    # With its lines in the cache, tracebacks, `inspect` and debuggers show it. Equal sources share an entry.
    filename = f"<torch.fx graph {hashlib.sha256(code.src.encode()).hexdigest()[:12]}>"
    linecache.cache[filename] = len(code.src), None, code.src.splitlines(keepends=True), filename
    names = dict(code.globals)
    exec(compile(code.src, filename, "exec", dont_inherit=True), names)
    forward: Callable[..., Any] = names["forward"]
    return forward


def _blank_graph_module(version: int, cls: type[GraphModule], class_name: str) -> GraphModule:
    """Pickles name this function."""
    _saving.require_readable(version)
    module = cls.__new__(cls)
    type(module).__name__ = class_name
    return module


class GraphModule(Module):
    """Takes from `root`, a module or a dict by path, what the graph refers to. Call `recompile` after each edit."""

    _declared_class: type[GraphModule]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # `forward` belongs to a class, so each instance has its own.
        declared = vars(cls).get("_declared_class", cls)
        own: Any = type(
            declared.__name__, (declared,), {"_declared_class": declared, "__module__": declared.__module__}
        )
        return super().__new__(own)

    def __init__(self, root: Module | dict[str, Any], graph: Graph, class_name: str = "GraphModule") -> None:
        super().__init__()
        type(self).__name__ = class_name
        if isinstance(root, Module):
            self.training = root.training
            for target in _targets(graph):
                _copy_attr(root, self, target)
        elif isinstance(root, dict):
            # A module must be in place before what lies in it.
            for target in sorted(_targets(graph), key=lambda target: target.count(".")):
                if target not in root:
                    raise RuntimeError(f"The graph refers to '{target}', which is not in the dict")
                _assign_attr(root[target], self, target)
        else:
            raise RuntimeError(f"root must be a module or a dict, not {type(root).__name__}")
        self.graph = graph
        self.meta: dict[str, Any] = {}

    @property
    def graph(self) -> Graph:
        return self._graph

    @graph.setter
    def graph(self, g: Graph) -> None:
        if not isinstance(g, Graph):
            raise AssertionError(f"graph must be a Graph, not {type(g).__name__}")
        self._graph, g.owning_module = g, self
        self.recompile()

    @property
    def code(self) -> str:
        """The source of `forward`."""
        return self._code

    def recompile(self) -> PythonCode:
        code = self._graph.python_code("self")
        type(self).forward, self._code = _function_of(code), code.src
        return code

    def add_submodule(self, target: str, m: Module) -> bool:
        """Returns False if something on the path is not a module."""
        *path, name = target.split(".")
        owner: Any = self
        for step in path:
            if getattr(owner, step, None) is None:
                setattr(owner, step, Module())
            if not isinstance(owner := getattr(owner, step), Module):
                return False
        owner.add_module(name, m)
        return True

    def delete_submodule(self, target: str) -> bool:
        """Returns False if there is no module at the path."""
        path, _, name = target.rpartition(".")
        try:
            self.get_submodule(target)
        except AttributeError:
            return False
        delattr(self.get_submodule(path), name)
        return True

    def delete_all_unused_submodules(self) -> None:
        """Keep the modules that the graph refers to, those inside them, and those that lead to a target."""
        targets = {f"{target}." for target in _targets(self.graph)}
        for path, _ in list(self.named_modules())[1:]:
            if not any(target.startswith(f"{path}.") or path.startswith(target) for target in targets):
                self.delete_submodule(path)

    def print_readable(self, print_output: bool = True) -> str:
        """The code as a class, with the shapes that the nodes know, and that of the graph modules inside."""
        inner = [each.print_readable(False) for each in self.children() if isinstance(each, GraphModule)]
        body = "\n".join([self.graph.python_code("self", verbose=True).src, *inner])
        text = f"class {Namespace().create_name(self._get_name())}(torch.nn.Module):\n{textwrap.indent(body, '    ')}"
        if print_output:
            print(text)
        return text

    def __str__(self) -> str:
        return f"{self!r}\n\n{self.code}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_code"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.graph = self._graph

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_graph_module, (_saving.VERSION, self._declared_class, type(self).__name__), self.__getstate__()

    def __copy__(self) -> Self:
        make, arguments, state = self.__reduce__()
        module: Self = make(*arguments)
        module.__setstate__(state | {name: state[name].copy() for name in _TABLES})
        self._graph.owning_module = self
        return module
