"""Spells a graph's nodes as Python. No text from a model reaches the source unless it is an identifier or is quoted."""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices
from clorch.fx._names import Namespace, is_identifier, public_path, qualified_name
from clorch.fx.node import Node, type_text

# Under this name a generated function's globals list those that a later trace must not look inside.
WRAPPED = "__fx_wrapped__"

BINARY = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@"}
BINARY |= {"lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNARY = {"pos": "+", "neg": "-", "invert": "~"}
_INFIX = {getattr(operator, name): sign for name, sign in (BINARY | COMPARISONS).items()}
_PREFIX = {getattr(operator, name): sign for name, sign in UNARY.items()}
_NAMED_CONSTANTS = ("dtype", "layout", "memory_format")


class Source:
    """The variables of one function, and the globals that it turns out to need."""

    def __init__(self, nodes: Sequence[Node], root: str, taken: Iterable[str]) -> None:
        self.nodes, self.root = nodes, root
        self.globals: dict[str, Any] = {WRAPPED: []}
        self._global_names: dict[int, str] = {}
        self._namespace = Namespace()
        self._namespace.used.update((root, "forward", *taken))
        self.variables: dict[Node, str] = {}
        # Callers pass arguments by these names, so they are given out first.
        for node in nodes:
            if node.op == "placeholder":
                self.variables[node] = self.exactly(node.target.lstrip("*"))
        for node in nodes:
            if node.op not in ("placeholder", "output"):
                self.variables[node] = self._namespace.create_name(node.name)

    def exactly(self, name: str) -> str:
        if not is_identifier(name) or name in self._namespace.used:
            return self._namespace.create_name(name)
        self._namespace.used.add(name)
        return name

    def named(self, value: Any, hint: str) -> str:
        """The global that holds `value`."""
        if id(value) not in self._global_names:
            is_its_own = hint == "torch" or vars(builtins).get(hint) is value
            name = self.exactly(hint) if is_its_own else self._namespace.create_name(hint)
            self._global_names[id(value)], self.globals[name] = name, value
        return self._global_names[id(value)]

    def _under_torch(self, path: str) -> str:
        return self._attribute_path(self.named(sys.modules["clorch"], "torch"), path.partition(".")[2])

    def _attribute(self, owner: str, name: str) -> str:
        if is_identifier(name):
            return f"{owner}.{name}"
        return f"{self.named(getattr, 'getattr')}({owner}, {str.__repr__(name)})"

    def _attribute_path(self, owner: str, path: str) -> str:
        for name in path.split("."):
            owner = self._attribute(owner, name)
        return owner

    def _function(self, function: Any, is_wrapped: bool = False) -> str:
        if not is_wrapped and (path := public_path(function)) is not None:
            return self._under_torch(path)
        name = self.named(function, qualified_name(function).removeprefix("builtins.").removeprefix("__main__."))
        if is_wrapped:
            self.globals[WRAPPED].append(name)
        return name

    def value(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, Node):
            if value not in self.variables:
                raise RuntimeError(f"The node '{value}' is used, but is not in this graph")
            return self.variables[value]
        if value is None or kind in (bool, int, str, bytes) or (kind is float and math.isfinite(value)):
            return repr(value)
        if kind is float:
            return f"{self.named(float, 'float')}('{value}')"
        if value is ...:
            return "..."
        if kind is complex:
            return f"{self.named(complex, 'complex')}({self._items((value.real, value.imag))})"
        if kind in (slice, range):
            return f"{self.named(kind, kind.__name__)}({self._items((value.start, value.stop, value.step))})"
        if isinstance(value, tuple):
            maker = self._function(kind) if hasattr(value, "_fields") else ""
            return f"{maker}({self._items(value)}{',' * (len(value) == 1)})"
        if isinstance(value, list):
            return f"[{self._items(value)}]"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.value(key)}: {self.value(item)}" for key, item in value.items()) + "}"
        if kind is devices.device:
            return f"{self._under_torch('torch.device')}({str(value)!r})"
        if kind.__name__ in _NAMED_CONSTANTS and vars(sys.modules["clorch"]).get(str(value)[len("torch.") :]) is value:
            return self._under_torch(str(value))
        return self._function(value) if callable(value) else self.named(value, f"{kind.__name__}_constant")

    def _items(self, items: Sequence[Any]) -> str:
        return ", ".join(map(self.value, items))

    def _operand(self, value: Any) -> str:
        text = self.value(value)
        return f"({text})" if text.startswith("-") else text

    def _receiver(self, value: Any) -> str:
        return self.value(value) if isinstance(value, Node) else f"({self.value(value)})"

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        keywords = (
            f"{name} = {self.value(value)}" if is_identifier(name) else f"**{self.value({name: value})}"
            for name, value in kwargs.items()
        )
        return ", ".join([*map(self.value, args), *keywords])

    def annotation(self, annotation: Any) -> str:
        if annotation is Tensor:
            return self._under_torch("torch.Tensor")
        return self._function(annotation) if annotation in (bool, int, float, str) else repr(type_text(annotation))

    def _parameter(self, node: Node) -> str:
        stars = node.target[: len(node.target) - len(node.target.lstrip("*"))]
        annotation = "" if node.type is None else f" : {self.annotation(node.type)}"
        return stars + self.variables[node] + annotation + (f" = {self.value(node.args[0])}" if node.args else "")

    def parameters(self) -> list[str]:
        placeholders = [node for node in self.nodes if node.op == "placeholder"]
        named = [self._parameter(node) for node in placeholders if node.meta.get("is_keyword_only")]
        others = [self._parameter(node) for node in placeholders if not node.meta.get("is_keyword_only")]
        rest = [others.pop()] if others and others[-1].startswith("**") else []
        star = ["*"] if named and not (others and others[-1].startswith("*")) else []
        return [*others, *star, *named, *rest]

    def _expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        match node.op:
            case "get_attr":
                return self._attribute_path(self.root, target)
            case "call_module":
                return f"{self._attribute_path(self.root, target)}({self._arguments(args, kwargs)})"
            case "call_method":
                return f"{self._attribute(self._receiver(args[0]), target)}({self._arguments(args[1:], kwargs)})"
            case "call_function" if len(args) == 1 and target in _PREFIX:
                return _PREFIX[target] + self._operand(args[0])
            case "call_function" if len(args) == 2 and target in _INFIX:
                return f"{self._operand(args[0])} {_INFIX[target]} {self.value(args[1])}"
            case "call_function" if len(args) == 2 and target is operator.getitem:
                return f"{self._receiver(args[0])}[{self.value(args[1])}]"
            case "call_function" if len(args) == 2 and target is getattr and isinstance(args[1], str):
                return self._attribute(self._receiver(args[0]), args[1])
            case "call_function":
                return f"{self._function(target, node.meta.get('is_wrapped', False))}({self._arguments(args, kwargs)})"
        raise NotImplementedError(f"The node '{node}' has the unknown op {node.op!r}")

    def statements(self, verbose: bool) -> Iterator[str]:
        """All but the `return`. A value is let go after its last use, so that its memory is freed."""
        last_users = {used: node for node in self.nodes for used in node._input_nodes}
        for node in self.nodes:
            if node.op in ("placeholder", "output"):
                continue
            spent = [used for used in node._input_nodes if last_users[used] is node] + [node] * (not node.users)
            freeing = f";  {' = '.join(map(self.value, spent))} = None" if spent else ""
            if verbose and node.stack_trace:
                yield from (f"# {line.strip()}" for line in node.stack_trace.strip().splitlines()[-2:])
            facts = node.meta.get("tensor_meta", node.meta.get("val")) if verbose else None
            shape = (
                f": {f'{facts.dtype}{list(facts.shape)}'!r}" if facts is not None and hasattr(facts, "dtype") else ""
            )
            yield f"{self.variables[node]}{shape} = {self._expression(node)}{freeing}"
