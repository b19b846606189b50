"""What can be known about a variable without running the program, and the scopes that hold variables."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclasses.dataclass(frozen=True)
class Named:
    """What a dotted path such as `torch.nn.Linear` names."""

    path: str


@dataclasses.dataclass(frozen=True)
class Instance:
    """An object of the class at `path`. One that is not sure may be something else, such as a tuple of tensors."""

    path: str
    is_sure: bool = True


@dataclasses.dataclass(frozen=True)
class Constant:
    value: Any


@dataclasses.dataclass(frozen=True)
class Answer:
    """What clorch replies when the program asks about it. None is a reply that could not be worked out."""

    truth: bool | None


@dataclasses.dataclass(frozen=True)
class Version:
    """Something made from a package's `__version__`."""

    release: tuple[int, ...]


Value = Named | Instance | Constant | Answer | Version | None
Bindings = dict[str, Value]

TENSOR = "torch.Tensor"


def either(values: Sequence[Value]) -> Value:
    """What is known of something that has one of these values. None is only a placeholder for the others."""
    given = [value for value in values if value != Constant(None)] or values
    return given[0] if given and all(value == given[0] for value in given) else None


def release_of(version: str) -> tuple[int, ...]:
    """The leading numbers of a version, or none if it is not one."""
    import packaging.version

    try:
        return packaging.version.Version(version).release[:3]
    except ValueError:
        return ()


def release_in(expression: ast.expr) -> tuple[int, ...]:
    """The numbers in a version, however it is written: `"2.1.0"`, `(2, 1)` or `parse("2.1")`."""
    for node in ast.walk(expression):
        match node:
            case ast.Constant(value=str() | float() as version):
                return release_of(str(version))
            case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Call(args=parts) if len(parts) > 1:
                return release_of(".".join(map(ast.unparse, parts[:3])))
    return ()


class Scope:
    def __init__(self, parent: Scope | None = None, *, is_class: bool = False) -> None:
        self.parent, self.is_class = parent, is_class
        # The variables, then the changes made by each branch that is being read.
        self.layers: list[Bindings] = [{}]
        self.declared_outside: dict[str, Scope] = {}
        self.starred: list[str] = []

    def outwards(self) -> Iterator[Scope]:
        """The scopes in which a name is looked for. A function does not see its class's variables."""
        scope: Scope | None = self
        while scope is not None:
            if scope is self or not scope.is_class:
                yield scope
            scope = scope.parent

    def held(self, name: str) -> list[Value]:
        """The value that this scope has for `name`, if it has one."""
        return next(([layer[name]] for layer in reversed(self.layers) if name in layer), [])

    def bind(self, name: str, value: Value) -> None:
        self.declared_outside.get(name, self).layers[-1][name] = value

    @contextlib.contextmanager
    def branch(self, outcomes: list[Bindings]) -> Iterator[None]:
        """Sets aside what the block binds, as one more of `outcomes`."""
        self.layers.append({})
        yield
        outcomes.append(self.layers.pop())

    def merge(self, outcomes: Sequence[Bindings]) -> None:
        for name in {name for outcome in outcomes for name in outcome}:
            values = [value for each in outcomes for value in ([each[name]] if name in each else self.held(name))]
            self.layers[-1][name] = either(values)


def local_names(function: Function) -> set[str]:
    """The variables that a function assigns, which hide outer ones from its first line."""
    names, declared = set(), set()
    waiting: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else [*function.body]
    while waiting:
        match node := waiting.pop():
            case ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.Global(names=listed) | ast.Nonlocal(names=listed):
                declared.update(listed)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Lambda() | ast.comprehension():
                pass
            case _:
                waiting += ast.iter_child_nodes(node)
    return names - declared
