"""Reads the parts of a library's module that run when it is imported, and on request one function or class."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from clorch._tools.check.expressions import Use
from clorch._tools.check.sources import Code
from clorch._tools.check.statements import Import, Reader, deep_recursion
from clorch._tools.check.values import Answer, Value

# What making an object and calling it will run.
_ENTRIES = ("__init__", "__call__", "forward")


class Effects(NamedTuple):
    uses: Sequence[Use]
    imports: Sequence[Import]


class _LibraryReader(Reader):
    def value_of(self, node: ast.expr) -> Value:
        match node:
            case ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()], comparators=[ast.Constant("__main__")]):
                return Answer(False)
            case ast.BoolOp(op=ast.Or(), values=[ast.Name(id="TYPE_CHECKING"), _]):  # Or a switch for debugging.
                return Answer(False)
        return super().value_of(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Attribute):
            self.defined.add(target.attr)
        super().assign(target, value)


class LibraryModule:
    def __init__(self, code: Code) -> None:
        self._reader = reader = _LibraryReader(code)
        with deep_recursion(), contextlib.suppress(RecursionError):
            reader.block(code.tree.body)
        self.when_imported = Effects(reader.uses, reader.imports)
        self.origins = {each.variable: each for each in reader.imports}
        kinds = ast.FunctionDef | ast.ClassDef
        self.definitions = {node.name: node for node in code.tree.body if isinstance(node, kinds)}
        self._postponed = {function: rest for function, *rest in reader.postponed}

    def when_called(self, name: str) -> Effects:
        node, reader = self.definitions[name], self._reader
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef) and each.name in _ENTRIES]
        reader.uses, reader.imports = [], []
        for function in methods if isinstance(node, ast.ClassDef) else [node]:
            if function in self._postponed:
                _, reader.scope, reader.guards = self._postponed[function]  # type: ignore[assignment]
                with deep_recursion(), contextlib.suppress(RecursionError):
                    reader.function_body(function)
        # A function's own conditions usually choose among features, and the program may not use this one.
        return Effects(
            [use for use in reader.uses if not use.is_conditional],
            [each for each in reader.imports if not each.guards.is_conditional],
        )
