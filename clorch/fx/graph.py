"""A list of nodes in the order in which they run, and the ways to edit it."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from clorch._runtime.observe.callsite import warn
from clorch.fx import _saving
from clorch.fx._codegen import CodeGen, PythonCode, TransformCodeFunc
from clorch.fx._codegen import _PyTreeCodeGen as _PyTreeCodeGen
from clorch.fx._codegen import _PyTreeInfo as _PyTreeInfo
from clorch.fx._names import Namespace, qualified_name, stem_of
from clorch.fx.node import OPS, Argument, Node, Target, map_arg
from clorch.nn.modules.module import Module

__all__ = ["CodeGen", "Graph", "PythonCode"]

Args = tuple[Argument, ...] | None
Kwargs = dict[str, Argument] | None
_NO_DEFAULT: Any = object()


class _Nodes:
    """A view of a graph's nodes. They may be added and erased during a loop over it."""

    def __init__(self, graph: Graph, direction: str = "_next") -> None:
        self._graph, self._direction = graph, direction

    def __len__(self) -> int:
        return self._graph._len

    def __iter__(self) -> Iterator[Node]:
        node = self._graph._root
        while (node := getattr(node, self._direction)) is not self._graph._root:
            if not node._erased:
                yield node

    def __reversed__(self) -> _Nodes:
        return _Nodes(self._graph, "_prev" if self._direction == "_next" else "_next")


def _replaced_at_once(owner: object, name: str, value: Any) -> contextlib.ExitStack:
    """Set an attribute now. If the result is used in `with`, the old value returns at the block's end."""
    restoring = contextlib.ExitStack()
    restoring.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
    return restoring


class Graph:
    def __init__(
        self, owning_module: Module | None = None, tracer_cls: type | None = None, tracer_extras: Any = None
    ) -> None:
        self.owning_module, self._tracer_cls, self._tracer_extras = owning_module, tracer_cls, tracer_extras
        self._root = Node(self, "", "root", "", (), {})
        self._insert: Callable[[Node], None] = self._root.prepend
        self._graph_namespace, self._len, self._codegen = Namespace(), 0, CodeGen()

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def _node_at(self, position: int) -> Node:
        return list(self.nodes)[position]

    def find_nodes(self, *, op: str, target: Target | None = None, sort: bool = True) -> list[Node]:
        """They are in the graph's order, whatever `sort` is."""
        return [node for node in self.nodes if node.op == op and (target is None or node.target == target)]

    def output_node(self) -> Node:
        last = self._root.prev
        if last.op != "output":
            raise AssertionError("The graph does not end in an output node")
        return last

    def _target_to_str(self, target: Target) -> str:
        return stem_of(target)

    def create_node(
        self,
        op: str,
        target: Target,
        args: Args = None,
        kwargs: Kwargs = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """Add a node at the insertion point."""
        if not isinstance(args, tuple | None) or not isinstance(kwargs, dict | None):
            kinds = f"{type(args).__name__} and {type(kwargs).__name__}"
            raise AssertionError(f"A node's args must be a tuple and its kwargs a dict, but got {kinds}")
        name = self._graph_namespace.create_name(stem_of(target) if name is None else name)
        node = Node(self, name, op, target, args or (), kwargs or {}, type_expr)
        self._insert(node)
        self._len += 1
        return node

    def placeholder(self, name: str, type_expr: Any = None, default_value: Any = _NO_DEFAULT) -> Node:
        args = () if default_value is _NO_DEFAULT else (default_value,)
        return self.create_node("placeholder", name, args, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        self._warn_if_absent(qualified_name)
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(self, module_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None) -> Node:
        self._warn_if_absent(module_name)
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def call_method(self, method_name: str, args: Args = None, kwargs: Kwargs = None, type_expr: Any = None) -> Node:
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_function(
        self,
        the_function: Callable[..., Any],
        args: Args = None,
        kwargs: Kwargs = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Argument, type_expr: Any = None) -> Node:
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def _lacks(self, path: str) -> bool:
        try:
            functools.reduce(getattr, path.split("."), self.owning_module)
        except AttributeError:
            return self.owning_module is not None
        return False

    def _warn_if_absent(self, path: str) -> None:
        if self._lacks(path):
            warn(f"The graph's module has no '{path}'. Add it before the module is run")

    def inserting_before(self, n: Node | None = None) -> contextlib.AbstractContextManager[Any]:
        """Put new nodes before `n`, or at the start: for good, or until the end of a `with` block."""
        return _replaced_at_once(self, "_insert", self._root.append if n is None else self._own(n).prepend)

    def inserting_after(self, n: Node | None = None) -> contextlib.AbstractContextManager[Any]:
        """Put each new node just after `n`, or at the end."""
        return _replaced_at_once(self, "_insert", self._root.prepend if n is None else self._own(n).append)

    def _own(self, node: Node) -> Node:
        if node.graph is not self:
            raise AssertionError(f"The node '{node}' belongs to another graph")
        return node

    def erase_node(self, to_erase: Node) -> None:
        if to_erase.users:
            raise RuntimeError(f"The node '{to_erase}' cannot be erased while {list(to_erase.users)} use it")
        if to_erase.graph is not self:
            raise RuntimeError(f"The node '{to_erase}' cannot be erased, since it belongs to another graph")
        if to_erase._erased:
            return warn(f"The node '{to_erase}' was already erased")
        to_erase._remove_from_list()
        to_erase._erased = True
        self._len -= 1
        return to_erase._update_args_kwargs(*map_arg((to_erase.args, to_erase.kwargs), lambda _: None))

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Argument] = lambda x: x) -> Node:
        """Add a copy of another graph's node. `arg_transform` gives the counterpart of each node that it uses."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        made = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        made.meta = copy.copy(node.meta)
        return made

    def graph_copy(self, g: Graph, val_map: dict[Node, Node], return_output_node: bool = False) -> Any:
        """Add those of `g`'s nodes that are not in `val_map`, and enter them there. Returns what `g` would return."""
        for node in g.nodes:
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def lint(self) -> None:
        """Raise if a node is used before it is defined, shares its name, or has a target that does not exist."""
        defined: dict[str, Node] = {}
        for node in self.nodes:
            if node.op not in OPS:
                raise RuntimeError(f"The node '{node}' has the unknown op {node.op!r}")
            for used in node.all_input_nodes:
                if used.graph is not self:
                    raise RuntimeError(f"The node '{node}' uses '{used}', which belongs to another graph")
                if defined.get(used.name) is not used:
                    raise RuntimeError(f"The node '{node}' uses '{used}' before it is defined")
            if defined.setdefault(node.name, node) is not node:
                raise RuntimeError(f"Two nodes are named '{node}'")
            if not (callable(node.target) if node.op == "call_function" else isinstance(node.target, str)):
                raise ValueError(f"The {node.op} node '{node}' cannot have the target {node.target!r}")
            if node.op in ("get_attr", "call_module") and self._lacks(node.target):
                raise RuntimeError(f"The node '{node}' refers to '{node.target}', which the module does not have")

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Erase the pure nodes that nothing uses. Returns whether there were any."""
        self.lint()
        count = self._len
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._len != count

    def set_codegen(self, codegen: CodeGen) -> None:
        self._codegen = codegen

    def on_generate_code(
        self, make_transformer: Callable[[TransformCodeFunc | None], TransformCodeFunc]
    ) -> contextlib.AbstractContextManager[Any]:
        """Pass the body's lines through what `make_transformer` makes of the present transformer."""
        return _replaced_at_once(self._codegen, "_body_transformer", make_transformer(self._codegen._body_transformer))

    def process_inputs(self, *args: Any) -> Any:
        return self._codegen.process_inputs(*args)

    def process_outputs(self, out: Any) -> Any:
        return self._codegen.process_outputs(out)

    def python_code(self, root_module: str, *, verbose: bool = False) -> PythonCode:
        """`verbose` adds the shapes and the source lines that the nodes know."""
        return self._codegen._python_code(list(self.nodes), root_module, verbose)

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])

    def print_tabular(self) -> None:
        rows = [("opcode", "name", "target", "args", "kwargs")]
        rows += [(n.op, n.name, qualified_name(n.target), str(n.args), str(n.kwargs)) for n in self.nodes]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def __deepcopy__(self, memo: dict[Any, Any]) -> Graph:
        made = memo[id(self)] = Graph(tracer_cls=self._tracer_cls, tracer_extras=self._tracer_extras)
        copies: dict[Node, Node] = {}
        for node in self.nodes:
            copies[node] = made.node_copy(node, copies.__getitem__)
        made._codegen = copy.deepcopy(self._codegen, memo)
        return made

    def __getstate__(self) -> dict[str, Any]:
        codegen = None if type(self._codegen) is CodeGen and not vars(self._codegen) else self._codegen
        return {"version": _saving.VERSION, "nodes": list(_saving.records(self.nodes)), "codegen": codegen}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _saving.require_readable(state.get("version"))
        Graph.__init__(self)
        _saving.restore(self, state["nodes"])
        self._codegen = state["codegen"] or self._codegen
