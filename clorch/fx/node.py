"""One step of a graph, and the walks over its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from clorch.fx._names import is_operator, public_path, qualified_name
from clorch.fx.immutable_collections import immutable_dict, immutable_list

if TYPE_CHECKING:
    from clorch.fx.graph import Graph

__all__ = ["Node", "has_side_effect", "map_aggregate", "map_arg"]

Argument: TypeAlias = Any
Target: TypeAlias = Callable[..., Any] | str
_F = TypeVar("_F", bound=Callable[..., Any])

OPS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
_side_effectful_functions: set[Any] = {operator.setitem}
_CHECKS = ("torch._assert", "torch._assert_async", "torch.ops.aten._assert_async", "torch.ops.aten._assert_scalar")
_DRAWS = "bernoulli multinomial normal poisson rand rand_like randint randint_like randn randn_like randperm"


def has_side_effect(fn: _F) -> _F:
    """Keep the function's calls when dead code is eliminated."""
    _side_effectful_functions.add(fn)
    return fn


def map_aggregate(a: Argument, fn: Callable[[Any], Any]) -> Any:
    """`a` with `fn` applied to whatever lies in its tuples, lists, dicts and slices."""
    if isinstance(a, tuple):
        items = [map_aggregate(item, fn) for item in a]
        return type(a)(*items) if hasattr(a, "_fields") else tuple(items)
    if isinstance(a, list):
        return immutable_list(map_aggregate(item, fn) for item in a)
    if isinstance(a, dict):
        return immutable_dict((key, map_aggregate(value, fn)) for key, value in a.items())
    if isinstance(a, slice):
        return slice(*map_aggregate((a.start, a.stop, a.step), fn))
    return fn(a)


def map_arg(a: Argument, fn: Callable[[Node], Any]) -> Any:
    """`a` with `fn` applied to each node in it."""
    return map_aggregate(a, lambda item: fn(item) if isinstance(item, Node) else item)


def _shown(argument: Any) -> str:
    if isinstance(argument, Node):
        return f"%{argument.name}"
    if isinstance(argument, dict):
        return "{" + ", ".join(f"{key}: {_shown(value)}" for key, value in argument.items()) + "}"
    if not isinstance(argument, tuple | list):
        return str(argument)
    items = ", ".join(map(_shown, argument))
    return f"[{items}]" if isinstance(argument, list) else f"({items}{',' * (len(argument) == 1)})"


def type_text(annotation: Any) -> str:
    if not isinstance(annotation, type):
        return str(annotation)
    return qualified_name(annotation).removeprefix("builtins.")


class Node:
    """`op` says what `target` is: a parameter's name, an attribute's or a module's path, a function or a method's name.

    A graph's nodes form a ring, through one whose `op` is "root".
    """

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        target: Target,
        args: tuple[Argument, ...],
        kwargs: dict[str, Argument],
        return_type: Any = None,
    ) -> None:
        if op not in OPS and op != "root":
            raise AssertionError(f"A node's op must be one of {OPS}, not {op!r}")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            wanted = "a callable" if op == "call_function" else "a string"
            raise ValueError(f"The target of the {op} node '{name}' must be {wanted}, not {type(target).__name__}")
        self.graph, self.name, self.op, self.type = graph, name, op, return_type
        self.target: Any = target
        self.users: dict[Node, None] = {}
        self.meta: dict[str, Any] = {}
        self._input_nodes: dict[Node, None] = {}
        self._prev = self._next = self
        self._erased = False
        self._update_args_kwargs(args, kwargs)

    def _update_args_kwargs(self, args: tuple[Argument, ...], kwargs: dict[str, Argument]) -> None:
        for old in self._input_nodes:
            old.users.pop(self, None)
        self._input_nodes = {}

        def use(node: Node) -> Node:
            self._input_nodes[node] = node.users[self] = None
            return node

        self._args: tuple[Argument, ...] = map_arg(args, use)
        self._kwargs: dict[str, Argument] = map_arg(kwargs, use)

    @property
    def args(self) -> tuple[Argument, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Argument, ...]) -> None:
        self._update_args_kwargs(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Argument]:
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Argument]) -> None:
        self._update_args_kwargs(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        return list(self._input_nodes)

    @property
    def next(self) -> Node:
        return self._next

    @property
    def prev(self) -> Node:
        return self._prev

    @property
    def stack_trace(self) -> str | None:
        """Where it was traced, if the tracer had `record_stack_traces` set."""
        return self.meta.get("stack_trace")

    @stack_trace.setter
    def stack_trace(self, trace: str) -> None:
        self.meta["stack_trace"] = trace

    def prepend(self, x: Node) -> None:
        """Move `x` to just before this node."""
        if x.graph is not self.graph:
            raise AssertionError(f"'{x}' and '{self}' belong to different graphs")
        if x is not self:
            x._remove_from_list()
            x._prev, x._next = self._prev, self
            self._prev._next = x
            self._prev = x

    def append(self, x: Node) -> None:
        """Move `x` to just after this node."""
        self._next.prepend(x)

    def _remove_from_list(self) -> None:
        # Its own links stay, so that a loop that stands on it can go on.
        self._prev._next, self._next._prev = self._next, self._prev

    def _rename(self, candidate: str) -> None:
        self.name = self.graph._graph_namespace.create_name(candidate)

    def update_arg(self, idx: int, arg: Argument) -> None:
        args = list(self.args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Argument) -> None:
        if not 0 <= idx <= len(self.args):
            raise AssertionError(f"insert_arg: the index must be from 0 to {len(self.args)}, but got {idx}")
        self.args = (*self.args[:idx], arg, *self.args[idx:])

    def update_kwarg(self, key: str, arg: Argument) -> None:
        self.kwargs = {**self.kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Node) -> None:
        arguments = map_arg((self.args, self.kwargs), lambda node: new_input if node is old_input else node)
        self._update_args_kwargs(*arguments)

    def replace_all_uses_with(
        self, replace_with: Node, delete_user_cb: Callable[[Node], bool] | None = None, *, propagate_meta: bool = False
    ) -> list[Node]:
        """Returns the users that were changed, which are those that `delete_user_cb` accepts."""
        if propagate_meta:
            if replace_with.meta:
                raise AssertionError(f"propagate_meta would overwrite the meta that '{replace_with}' already has")
            replace_with.meta.update(self.meta)
        changed = [user for user in list(self.users) if delete_user_cb is None or delete_user_cb(user)]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self, impure_random: bool = True) -> bool:
        """Whether it must stay even if nothing uses it. As in PyTorch, a method such as `add_` does not count."""
        if self.op == "call_module":
            if self.graph.owning_module is None:
                raise AssertionError(f"Whether '{self}' is pure is unknown until its graph belongs to a GraphModule")
            return bool(getattr(self.graph.owning_module.get_submodule(self.target), "_is_impure", False))
        if self.op != "call_function":
            return self.op in ("placeholder", "output")
        path = public_path(self.target) or ""
        if self.target in _side_effectful_functions or path.startswith(_CHECKS):
            return True
        if is_operator(self.target) and hasattr(self.target, "_schema"):
            is_random = any(tag.name == "nondeterministic_seeded" for tag in self.target.tags)
            return bool(self.target._schema.is_mutable or (impure_random and is_random))
        return impure_random and path.removeprefix("torch.") in _DRAWS.split()

    def format_node(self) -> str:
        """Its line in the printed graph."""
        if self.op == "output":
            return f"return {self.args[0]}"
        kind = "" if self.type is None else f"{type_text(self.type)} "
        head = f"%{self.name} : {kind}[num_users={len(self.users)}] = {self.op}[target={qualified_name(self.target)}]"
        if self.op in ("placeholder", "get_attr"):
            return f"{head}(default={self.args[0]})" if self.args else head
        return f"{head}(args = {_shown(self.args)}, kwargs = {_shown(self.kwargs)})"

    def __lt__(self, other: Node) -> bool:
        later = self._next
        while later is not other and later.op != "root":
            later = later._next
        return later is other

    def __le__(self, other: Node) -> bool:
        return self is other or self < other

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        # It is copied and pickled as part of its graph. Following the ring would overflow the stack.
        return operator.methodcaller("_node_at", list(self.graph.nodes).index(self)), (self.graph,)
