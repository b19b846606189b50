"""Follows imports, assignments, scopes and guards through a program's statements."""

from __future__ import annotations

import ast
import builtins
import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clorch._tools.check import catalog, verdicts
from clorch._tools.check.expressions import Expressions, Guards, Use
from clorch._tools.check.sources import Code
from clorch._tools.check.values import (
    TENSOR,
    Answer,
    Bindings,
    Constant,
    Function,
    Instance,
    Named,
    Scope,
    Value,
    local_names,
)

# Enough for the deepest tree that Python's parser makes, which has about 3,000 levels.
_RECURSION_LIMIT = 20_000
_LEAVING = (ast.Return, ast.Continue, ast.Break)


class Import(NamedTuple):
    """Of anything but PyTorch."""

    code: Code
    node: ast.alias
    module: str
    name: str | None
    level: int
    guards: Guards

    @property
    def variable(self) -> str:
        return self.node.asname or self.node.name.partition(".")[0]

    @property
    def bound_module(self) -> str:
        """`import a.b` binds `a`."""
        return self.module if self.name or self.node.asname else self.variable


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def read_program(parts: Sequence[Code]) -> tuple[list[Use], list[Import]]:
    """The uses and the imports in a file, or in a notebook's cells, which share their variables."""
    reader = Reader(parts[0])
    for node in (node for part in parts for node in ast.walk(part.tree)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            reader.defined.add(node.attr)
    with deep_recursion():
        for reader.code in parts:
            reader.block(reader.code.tree.body)
        while reader.postponed:
            function, reader.code, reader.scope, reader.guards = reader.postponed.popleft()
            reader.function_body(function)
    return [use for use in reader.uses if use.verdict.is_sure or reader.imports_pytorch], reader.imports


class Reader(Expressions):
    imports_pytorch = False
    evaluates_annotations = True

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self.imports: list[Import] = []

    def block(self, statements: Sequence[ast.stmt]) -> None:
        with self.guarded():  # An early return guards the rest of its block.
            for statement in statements:
                self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Import():
                self._import(node)
            case ast.ImportFrom():
                self._import_from(node)
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=parts)) if len(targets) == len(
                parts
            ):
                for target, value in zip(targets, [self.value_of(part) for part in parts], strict=True):
                    self.assign(target, value)
            case ast.Assign(targets=targets, value=assigned):
                value = self.value_of(assigned)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target=target, annotation=annotation, value=optional):
                if self.scope.parent is None or self.scope.is_class:
                    self._annotation(annotation)
                if optional is not None:
                    self.assign(target, self.value_of(optional))
            case ast.AugAssign(target=target, value=operand):
                before, _ = self.value_of(target), self.value_of(operand)
                if isinstance(target, ast.Name) and not isinstance(before, Instance):
                    self.assign(target, None)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._function(node)
            case ast.ClassDef():
                self._class(node)
            case ast.If():
                self._if(node)
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.Match():
                self._match(node)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                outer = list(self.scope.outwards())[1:]
                for name in names if outer else ():
                    holders = [scope for scope in outer if isinstance(node, ast.Nonlocal) and scope.held(name)]
                    self.scope.declared_outside[name] = holders[0] if holders else outer[-1]
            case _:
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.expr):
                        self.value_of(part)

    def _module(self, node: ast.alias | ast.stmt, name: str) -> str | None:
        """The path of an imported module, if it is PyTorch's and exists."""
        package, dot, rest = name.partition(".")
        path = f"torch{dot}{rest}" if package == "clorch" else name
        if not catalog.is_pytorchs(path):
            self.note(node, verdicts.on_foreign_import(path))
            return None
        self.imports_pytorch = True
        if absent := catalog.look_up_module(path).absent:
            self.note(node, [verdicts.on_absence(path, absent, ModuleNotFoundError)])
            return None
        return path

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            path, package = self._module(alias, alias.name), alias.name.partition(".")[0]
            if not catalog.is_pytorchs(package):
                self.imports.append(Import(self.code, alias, alias.name, None, 0, self.guards))
            if path is not None and alias.asname:
                self.scope.bind(alias.asname, Named(path))
            elif not alias.asname and (package == "clorch" or catalog.is_pytorchs(package)):
                self.scope.bind(package, Named(package.replace("clorch", "torch")))
            else:
                self.scope.bind(alias.asname or package, None)

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = None if node.level else self._module(node, str(node.module))
        for alias in node.names:
            if (node.module, alias.name) == ("__future__", "annotations"):
                self.evaluates_annotations = False
            if node.level or not catalog.is_pytorchs(str(node.module)):
                self.imports.append(Import(self.code, alias, node.module or "", alias.name, node.level, self.guards))
            value: Value = Answer(False) if alias.name == "TYPE_CHECKING" else None
            if module is not None and alias.name == "*":
                self.scope.starred.append(module)
            elif module is not None:
                path = f"{module}.{alias.name}"
                if absent := catalog.look_up(path).absent:
                    self.note(alias, [verdicts.on_absence(path, absent, ModuleNotFoundError)])
                else:
                    value = catalog.value_at(path)
            self.scope.bind(alias.asname or alias.name, value)

    def _annotation(self, annotation: ast.expr | None) -> None:
        if annotation is not None and self.evaluates_annotations:
            self.value_of(annotation)

    def _decorators(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        for decorator in node.decorator_list:
            if isinstance(value := self.value_of(decorator), Named):
                self.note(decorator, verdicts.on_call(value.path, [None], {}))

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._decorators(node)
        for annotation in (*(parameter.annotation for parameter in _parameters(node)), node.returns):
            self._annotation(annotation)
        if self.scope.is_class:
            self.defined.add(node.name)
        self.scope.bind(node.name, None)
        self.postpone(node)

    def function_body(self, node: Function) -> None:
        variables: Bindings = dict.fromkeys(local_names(node))
        for parameter in _parameters(node):
            is_tensor = parameter.annotation is not None and self._peek(parameter.annotation) == Named(TENSOR)
            is_single = parameter not in (node.args.vararg, node.args.kwarg)
            variables[parameter.arg] = Instance(TENSOR, is_sure=False) if is_tensor and is_single else None
        self.scope = Scope(self.scope)
        self.scope.layers[0].update(variables)
        if isinstance(node, ast.Lambda):
            self.value_of(node.body)
        else:
            self.block(node.body)

    def _peek(self, node: ast.expr) -> Value:
        """A value, with nothing noted about it."""
        count, value = len(self.uses), self.value_of(node)
        del self.uses[count:]
        return value

    def _class(self, node: ast.ClassDef) -> None:
        self._decorators(node)
        for part in (*node.bases, *(keyword.value for keyword in node.keywords)):
            self.value_of(part)
        outer, self.scope = self.scope, Scope(self.scope, is_class=True)
        self.block(node.body)
        self.scope = outer
        outer.bind(node.name, None)

    def _if(self, node: ast.If) -> None:
        test = self.value_of(node.test)
        outcomes: list[Bindings] = []
        for outcome, statements in ((True, node.body), (False, node.orelse)):
            goes_on = test != Answer(not outcome) and not _ends_with(statements, (*_LEAVING, ast.Raise))
            # What is imported for a type checker still tells which parameters are tensors.
            is_for_types = outcome and "TYPE_CHECKING" in (getattr(node.test, key, "") for key in ("id", "attr"))
            with (
                self.assuming(node.test, test, outcome),
                self.scope.branch(outcomes if goes_on or is_for_types else []),
            ):
                self.block(statements)
        self.scope.merge(outcomes)
        for outcome, statements in ((True, node.body), (False, node.orelse)):
            if _ends_with(statements, _LEAVING):
                self.guards = self.guards_if(node.test, test, not outcome)

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        survived = [handler.type for handler in node.handlers if not _ends_with(handler.body, (ast.Raise,))]
        normal: list[Bindings] = []
        handled: list[Bindings] = []
        start, caught = len(self.uses), _exceptions(survived)
        with self.scope.branch(normal):
            with self.guarded(caught=self.guards.caught + caught):
                self.block(node.body)
            raised = [use.verdict.raises for use in self.uses[start:] if use.verdict.raises and use.verdict.is_sure]
            fails = any(map(Guards(caught=caught).catches, raised))
            with self.guarded(is_avoided=self.guards.is_avoided or fails):
                self.block(node.orelse)
        # The fallback for an import that works is never reached.
        succeeds = not raised and all(map(_imports_pytorch_or_sets_flag, node.body))
        is_conditional = self.guards.is_conditional or not fails
        for handler in node.handlers:
            reach = {"is_avoided": self.guards.is_avoided or succeeds, "is_conditional": is_conditional}
            with self.guarded(**reach), self.scope.branch(handled):
                if handler.type is not None:
                    self.value_of(handler.type)
                if handler.name:
                    self.scope.bind(handler.name, None)
                self.block(handler.body)
        certain = handled if fails else normal if succeeds else []
        self.scope.merge([_flags_as_answers(outcome) for outcome in certain] or normal + handled)
        self.block(node.finalbody)

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        caught = self.guards.caught
        for item in node.items:
            self.value_of(item.context_expr)
            match item.context_expr:
                case ast.Call(func=ast.Name(id="suppress") | ast.Attribute(attr="suppress"), args=kinds):
                    caught += _exceptions(kinds)
            if item.optional_vars is not None:
                self.assign(item.optional_vars, None)
        with self.guarded(caught=caught):
            self.block(node.body)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        outcomes: list[Bindings] = [{}]
        self.value_of(node.test if isinstance(node, ast.While) else node.iter)
        with self.scope.branch(outcomes):
            if not isinstance(node, ast.While):
                self.assign(node.target, None)
            self.block(node.body)
        self.scope.merge(outcomes)
        self.block(node.orelse)

    def _match(self, node: ast.Match) -> None:
        self.value_of(node.subject)
        outcomes: list[Bindings] = [{}]
        for case in node.cases:
            with self.scope.branch(outcomes), self.guarded(is_conditional=True):
                for part in ast.walk(case.pattern):
                    if isinstance(part, ast.MatchValue | ast.MatchClass):
                        self.value_of(part.value if isinstance(part, ast.MatchValue) else part.cls)
                    elif captured := getattr(part, "name", None) or getattr(part, "rest", None):
                        self.scope.bind(captured, None)
                if case.guard is not None:
                    self.value_of(case.guard)
                self.block(case.body)
        self.scope.merge(outcomes)


def _ends_with(statements: Sequence[ast.stmt], kinds: tuple[type[ast.stmt], ...]) -> bool:
    return bool(statements) and isinstance(statements[-1], kinds)


def _parameters(function: Function) -> list[ast.arg]:
    return [node for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def _exceptions(nodes: Sequence[ast.expr | None]) -> tuple[type[BaseException], ...]:
    """The built-in exceptions that these `except` clauses name."""
    parts = [part for node in nodes for part in (node.elts if isinstance(node, ast.Tuple) else [node])]
    found = [Exception if part is None else getattr(builtins, getattr(part, "id", ""), None) for part in parts]
    return tuple(kind for kind in found if isinstance(kind, type) and issubclass(kind, BaseException))


def _imports_pytorch_or_sets_flag(node: ast.stmt) -> bool:
    match node:
        case ast.Import(names=aliases):
            return all(catalog.is_pytorchs(alias.name) for alias in aliases)
        case ast.ImportFrom(module=str(module), level=0):
            return catalog.is_pytorchs(module)
    return isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)


def _flags_as_answers(bindings: Bindings) -> Bindings:
    """`HAS_FX = False`, in the one branch that clorch takes, is as good as asking clorch."""
    flags = {name: value.value for name, value in bindings.items() if isinstance(value, Constant)}
    return bindings | {name: Answer(bool(flag)) for name, flag in flags.items() if flag in (True, False, None)}
