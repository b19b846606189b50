"""The lines that declare one function or one class in a stub."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Iterable
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any

from clorch._core.dispatch.define import Function
from stubs import declarations
from stubs.origins import origin
from stubs.scope import Scope
from stubs.signatures import function_signatures, home, method_signatures


class _Code(str):
    """Text that a Signature prints as it is."""

    __repr__ = str.__str__


def _default(value: Any) -> Any:
    if value is Parameter.empty:
        return value
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return _Code("...")
    return value


def _indented(lines: Iterable[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]


def _docstring(documented: Any) -> list[str]:
    text = documented.__doc__
    return _indented([f'"""{inspect.cleandoc(text)}"""']) if text else []


def _defined(scope: Scope, name: str, function: Function, signatures: list[Signature], *decorators: str) -> list[str]:
    def typed(annotation: Any) -> Any:
        return annotation if annotation is Parameter.empty else _Code(scope.annotation(annotation, home(function)))

    if len(signatures) > 1:
        decorators = (typed("overload"), *decorators)
    lines = []
    for signature in signatures:
        parameters = [
            each.replace(annotation=typed(each.annotation), default=_default(each.default))
            for each in signature.parameters.values()
        ]
        header = f"def {name}{Signature(parameters, return_annotation=typed(signature.return_annotation))}:"
        lines += [f"@{decorator}" for decorator in decorators]
        lines += [header, *_docstring(function)] if function.__doc__ else [f"{header} ..."]
    return lines


def function_lines(scope: Scope, name: str, function: Function, *decorators: str) -> list[str]:
    return _defined(scope, name, function, function_signatures(function), *decorators)


def variable_line(scope: Scope, name: str, annotation: str) -> str:
    return f"{name}: {scope.annotation(annotation, scope.module)}"


def _member_lines(scope: Scope, name: str, member: Any) -> list[str]:
    if isinstance(member, property) and member.fget is not None:
        lines = _defined(scope, name, member.fget, method_signatures(member.fget), "property")
        if member.fset is not None:
            lines += _defined(scope, name, member.fset, method_signatures(member.fset), f"{name}.setter")
        return lines
    if name == "__new__":
        return _defined(scope, name, member.__func__, method_signatures(member.__func__, "cls"))
    if isinstance(member, classmethod):
        return _defined(scope, name, member.__func__, method_signatures(member.__func__, "cls"), "classmethod")
    if isinstance(member, staticmethod):
        return function_lines(scope, name, member.__func__, "staticmethod")
    if inspect.isfunction(member):
        return _defined(scope, name, member, method_signatures(member))
    return [variable_line(scope, name, type(member).__name__)] if isinstance(member, int) else []


def class_lines(scope: Scope, cls: type) -> list[str]:
    """A class with all the members that it has by now, wherever they were attached."""
    annotations = inspect.get_annotations(cls)
    body = [variable_line(scope, name, annotation) for name, annotation in annotations.items()]
    for name in sorted(vars(cls).keys() - annotations.keys() - {"__firstlineno__"}):
        body += _member_lines(scope, name, vars(cls)[name])
    base = scope.name_for(origin(cls.__mro__[1].__module__, cls.__mro__[1].__name__))
    return [f"class {cls.__name__}({base}):", *_docstring(cls), *_indented(body)]


def callable_module_lines(scope: Scope, name: str, module: ModuleType, members: dict[str, Any]) -> list[str]:
    """Type checkers let no module be called, so this one is declared as an instance of a class."""
    call = vars(type(module))["__call__"]
    body = _defined(scope, "__call__", call, method_signatures(call))
    for member_name, member in members.items():
        if inspect.isfunction(member):
            body += function_lines(scope, member_name, member, "staticmethod")
        else:
            body.append(f"{member_name} = {scope.name_for(origin(module.__name__, member_name))}")
    header = f"class _{name.title()}({scope.annotation('ModuleType', scope.module)}):"
    return [header, *_docstring(module), *_indented(body), f"{name}: _{name.title()}"]


def named_result_lines(scope: Scope, name: str, fields: tuple[str, ...]) -> list[str]:
    types = [scope.annotation(declarations.FIELDS.get((name, field), "Tensor"), scope.module) for field in fields]
    body = [f"@property\ndef {field}(self) -> {type}: ..." for field, type in zip(fields, types, strict=True)]
    return [f"class {name}(tuple[{', '.join(types)}]):", *_indented(body)]
