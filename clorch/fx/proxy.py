"""Values that stand for nodes, and record what is done to them."""

from __future__ import annotations

import collections
import copy
import dataclasses
import enum
import operator
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.observe.callsite import is_ours, user_frame, user_line
from clorch.compiler._symbolic import _assert
from clorch.fx import _bytecode, _calls
from clorch.fx._names import is_operator, public_path, qualified_name
from clorch.fx._source import BINARY, COMPARISONS, UNARY
from clorch.fx.graph import Graph
from clorch.fx.node import Argument, Node, Target, map_aggregate

__all__ = [
    "Attribute",
    "GraphAppendingTracer",
    "ParameterProxy",
    "Proxy",
    "Scope",
    "ScopeContextManager",
    "TraceError",
    "TracerBase",
]

CONSTANTS = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, enum.Enum),
    *(dtypes.dtype, devices.device, formats.layout, formats.memory_format),
)
_REMEDY = "Fix the value with concrete_args, or move the code to a function marked with torch.fx.wrap"


class TraceError(ValueError):
    """The traced code needs a value that is known only when it runs."""


@dataclasses.dataclass
class Scope:
    """The module whose `forward` is being traced."""

    module_path: str
    module_type: Any


class ScopeContextManager:
    def __init__(self, scope: Scope, current_scope: Scope) -> None:
        self._scope, self._before = scope, copy.copy(scope)
        vars(scope).update(vars(current_scope))

    def __enter__(self) -> Scope:
        return self._scope

    def __exit__(self, *exception: object) -> None:
        vars(self._scope).update(vars(self._before))


def _writes(function: Any, kwargs: dict[str, Any]) -> bool:
    if is_operator(function) and hasattr(function, "_schema"):
        return bool(function._schema.is_mutable)
    path = public_path(function)
    return path is not None and (path.endswith("_") or kwargs.get("out") is not None)


class TracerBase:
    """Makes nodes and proxies. Each method is a point for subclasses to override."""

    graph: Graph
    record_stack_traces = False
    # Whether a function that writes to an argument is refused.
    check_mutable_operations = False
    # Whether `assert` on a proxy becomes a node, and whether reading a buffer gives a proxy.
    trace_asserts = False
    proxy_buffer_attributes = False
    traced_func_name = "forward"

    def __init__(self) -> None:
        self.scope = Scope("", None)
        self.module_stack: collections.OrderedDict[str, tuple[str, Any]] = collections.OrderedDict()
        self.node_name_to_scope: dict[str, tuple[str, Any]] = {}

    def create_node(
        self,
        kind: str,
        target: Target,
        args: tuple[Argument, ...],
        kwargs: dict[str, Argument],
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        if self.check_mutable_operations and kind == "call_function" and _writes(target, kwargs):
            raise RuntimeError(f"{qualified_name(target)} is a mutable operation, which this tracer refuses")
        node = self.graph.create_node(kind, target, args, kwargs, name, type_expr)
        self.node_name_to_scope[node.name] = self.scope.module_path, self.scope.module_type
        if self.module_stack:
            node.meta["nn_module_stack"] = self.module_stack.copy()
        if self.record_stack_traces:
            frames = [each for each in traceback.walk_stack(user_frame()) if not is_ours(each[0])]
            node.stack_trace = "".join(traceback.StackSummary.extract(reversed(frames)).format())
        return node

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self)

    def create_proxy(
        self,
        kind: str,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None = None,
        type_expr: Any = None,
        proxy_factory_fn: Callable[[Node], Proxy] | None = None,
    ) -> Proxy:
        node = self.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs), name, type_expr)
        return (proxy_factory_fn or self.proxy)(node)

    def create_arg(self, a: Any) -> Argument:
        """What a node holds for a value that the traced code passed."""
        if isinstance(a, Proxy):
            return a.node
        if hasattr(a, "__fx_create_arg__"):
            return a.__fx_create_arg__(self)
        if isinstance(a, tuple):
            items = [self.create_arg(item) for item in a]
            return type(a)(*items) if hasattr(a, "_fields") else tuple(items)
        if isinstance(a, list):
            return [self.create_arg(item) for item in a]
        if isinstance(a, dict):
            if proxy_in(list(a)) is not None:
                raise RuntimeError(f"A dict's keys cannot be traced values, but these are: {list(a)}")
            return {key: self.create_arg(value) for key, value in a.items()}
        if isinstance(a, slice):
            return slice(*map(self.create_arg, (a.start, a.stop, a.step)))
        if dataclasses.is_dataclass(a) and not isinstance(a, (type, *CONSTANTS)):
            fields = {each.name: self.create_arg(getattr(a, each.name)) for each in dataclasses.fields(a) if each.init}
            return self.create_node("call_function", type(a), (), fields)
        if isinstance(a, (*CONSTANTS, Tensor, Node)) or is_operator(a):
            return a
        raise NotImplementedError(f"A graph cannot hold an argument of type {type(a).__name__}\n{user_line()}")

    def to_bool(self, obj: Proxy) -> bool:
        raise TraceError(f"Control flow cannot depend on the traced value {obj}. {_REMEDY}\n{user_line()}")

    def iter(self, obj: Proxy) -> Iterator[Any]:
        raise TraceError(
            f"The traced value {obj} has no known length, so it cannot be looped over or passed with * or **. "
            f"{_REMEDY}\n{user_line()}"
        )

    def keys(self, obj: Proxy) -> Any:
        return Attribute(obj, "keys")()


class GraphAppendingTracer(TracerBase):
    """Adds to a graph that is being built by hand."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph


class Proxy:
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    def __init__(self, node: Node, tracer: TracerBase | None = None) -> None:
        self.node, self.tracer = node, tracer or GraphAppendingTracer(node.graph)

    def __repr__(self) -> str:
        return f"Proxy({self.node.name})"

    def __getattr__(self, k: str) -> Any:
        # Protocols such as NumPy's and pickle's probe for their hooks.
        if k[:2] == k[-2:] == "__" and (k.startswith(("__array", "__deepcopy", "__setstate")) or k not in dir(Tensor)):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{k}'")
        return Attribute(self, k)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.create_proxy("call_method", "__call__", (self, *args), kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.tracer.create_proxy("call_function", operator.getitem, (self, key), {})

    def __iter__(self) -> Iterator[Any]:
        count = _bytecode.unpacked_count(sys._getframe(1))
        return self.tracer.iter(self) if count is None else (self[position] for position in range(count))

    def __bool__(self) -> bool:
        if self.tracer.trace_asserts and _bytecode.is_asserting(sys._getframe(1)):
            self.tracer.create_proxy("call_function", _assert, (self, f"Failed:\n{user_line()}"), {})
            return True
        return self.tracer.to_bool(self)

    def __len__(self) -> NoReturn:
        raise RuntimeError(f"len() of {self} is not known. To record it, call torch.fx.wrap('len') at the top level")

    def keys(self) -> Any:
        return self.tracer.keys(self)

    @classmethod
    def __torch_function__(
        cls, orig_method: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Proxy:
        tracers = {id(each.tracer): each.tracer for each in _proxies_in((tuple(args), kwargs))}
        if len({id(each.graph) for each in tracers.values()}) != 1:
            raise RuntimeError(f"The arguments of {orig_method.__name__} are proxies of different graphs")
        return next(iter(tracers.values())).create_proxy(*_calls.recorded(orig_method, tuple(args), kwargs or {}))


def _proxies_in(arguments: Any) -> list[Proxy]:
    leaves: list[Any] = []
    map_aggregate(arguments, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Proxy)]


def proxy_in(arguments: Any) -> Proxy | None:
    return next(iter(_proxies_in(arguments)), None)


class Attribute(Proxy):
    """`root.attr`. It gets a node only if it is used as a value, since most are methods about to be called."""

    def __init__(self, root: Proxy, attr: str) -> None:
        self.root, self.attr, self.tracer = root, attr, root.tracer
        self._node: Node | None = None

    @property
    def node(self) -> Node:  # type: ignore[override]
        if self._node is None:
            self._node = self.tracer.create_proxy("call_function", getattr, (self.root, self.attr), {}).node
        return self._node

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.tracer.create_proxy("call_method", self.attr, (self.root, *args), kwargs)


class ParameterProxy(Proxy):
    """A parameter whose sizes are plain numbers, so that control flow can depend on them."""

    def __init__(self, tracer: TracerBase, node: Node, name: str, param: Tensor) -> None:
        super().__init__(node, tracer)
        self.name, self.param = name, param

    def __repr__(self) -> str:
        return f"ParameterProxy({self.name})"

    def __getattr__(self, k: str) -> Any:
        is_size = k in ("shape", "size", "dim", "ndim", "numel", "nelement")
        return getattr(self.param, k) if is_size else super().__getattr__(k)


def _recording(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Proxy]:
    def record(self: Proxy, *others: Any) -> Proxy:
        return self.tracer.create_proxy(
            "call_function", function, (*others, self) if is_reflected else (self, *others), {}
        )

    return record


for _name in (*BINARY, *COMPARISONS, *UNARY, "abs"):
    setattr(Proxy, f"__{_name.rstrip('_')}__", _recording(getattr(operator, _name)))
for _name in BINARY:
    setattr(Proxy, f"__r{_name.rstrip('_')}__", _recording(getattr(operator, _name), is_reflected=True))
