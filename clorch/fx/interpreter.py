"""Runs a graph node by node, with a method to override for each kind."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from clorch.fx._saving import code_meta
from clorch.fx._symbolic_trace import Tracer
from clorch.fx.graph import Graph
from clorch.fx.graph_module import GraphModule
from clorch.fx.node import Argument, Node, map_arg
from clorch.fx.proxy import Proxy
from clorch.nn.modules.module import Module

__all__ = ["Interpreter", "Transformer"]

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_ABSENT = object()
# What says where a node came from, and so holds for those that replace it.
_ORIGINS = ("stack_trace", "nn_module_stack", "source_fn_stack", "custom")


class Interpreter:
    """`env` holds each node's value: until its last use, or for good without `garbage_collect_values`."""

    def __init__(self, module: Module, garbage_collect_values: bool = True, graph: Graph | None = None) -> None:
        self.module, self.garbage_collect_values = module, garbage_collect_values
        self.graph: Graph = module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.env: dict[Node, Any] = {}
        self.args_iter: Iterator[Any] = iter(())
        self.name, self.extra_traceback = "Interpreter", True

    def run(self, *args: Any, initial_env: dict[Node, Any] | None = None, enable_io_processing: bool = True) -> Any:
        """The nodes in `initial_env` are not run."""
        self.env = {} if initial_env is None else initial_env
        self.args_iter = iter(self.graph.process_inputs(*args) if enable_io_processing else args)
        last_users = {used: node for node in self.graph.nodes for used in node.all_input_nodes}
        for node in self.graph.nodes:
            if node in self.env:
                continue
            try:
                self.env[node] = self.run_node(node)
            except Exception as error:
                if self.extra_traceback:
                    error.add_note(f"While executing {node.format_node()}\n{node.stack_trace or ''}".strip())
                raise
            for used in node.all_input_nodes if self.garbage_collect_values else ():
                if last_users.get(used) is node:
                    del self.env[used]
            if node.op == "output":
                return self.graph.process_outputs(self.env[node]) if enable_io_processing else self.env[node]
        return None

    def boxed_run(self, args_list: list[Any]) -> Any:
        """Empties the list, so that each input is freed after its last use."""
        placeholders = self.graph.find_nodes(op="placeholder")
        if len(args_list) != len(placeholders):
            raise RuntimeError(f"The graph has {len(placeholders)} inputs, but got {len(args_list)}")
        inputs = dict(zip(placeholders, args_list, strict=True))
        args_list.clear()
        return self.run(initial_env=inputs)

    def run_node(self, n: Node) -> Any:
        if n.meta.get("is_keyword_only") and n.args and not isinstance(self, Transformer):
            return n.args[0]  # `run` takes no keywords.
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        if target.startswith("*"):
            return {} if target.startswith("**") else list(self.args_iter)
        value = next(self.args_iter, args[0] if args else _ABSENT)
        if value is _ABSENT:
            raise RuntimeError(f"No argument was given for the parameter '{target}'")
        return value

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        try:
            return functools.reduce(getattr, target.split("."), self.module)
        except AttributeError:
            raise RuntimeError(f"The graph refers to '{target}', which the module does not have") from None

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Argument, n: Node) -> Any:
        def value_of(node: Node) -> Any:
            if node not in self.env:
                raise RuntimeError(f"The node '{n}' uses '{node}', which has no value. Graph.lint() may say why")
            return self.env[node]

        return map_arg(args, value_of)


class _LeafTracer(Tracer):
    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        return True


class Transformer(Interpreter):
    """An interpreter on proxies. What its methods do becomes the graph of a new module."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.new_graph = Graph()
        self.new_graph.set_codegen(module.graph._codegen)
        self.tracer = _LeafTracer()
        self.tracer.graph, self.tracer.root = self.new_graph, module

    def run_node(self, n: Node) -> Any:
        last = self.new_graph._root.prev
        result = super().run_node(n)
        while (last := last.next).op != "root":
            last.meta.update({key: n.meta[key] for key in _ORIGINS if key in n.meta})
        if isinstance(result, Proxy) and (result.node.op, result.node.target) == (n.op, n.target):
            result.node.meta.update(code_meta(n))
        return result

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Proxy:
        return Proxy(self.new_graph.create_node("placeholder", target, args), self.tracer)

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        module = self.fetch_attr(target)
        return self.tracer.call_module(module, module.forward, args, kwargs)

    def transform(self) -> GraphModule:
        result = self.run(enable_io_processing=False)
        self.new_graph.output(self.tracer.create_arg(result))
        return GraphModule(self.module, self.new_graph)
