"""A function's signatures as its callers see them."""

from __future__ import annotations

import fnmatch
import functools
import inspect
import operator
import re
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any, TypeVar

import clorch
from clorch import return_types
from clorch._core.dispatch.define import Function, entry_of
from clorch._core.dispatch.destinations import Form
from stubs import declarations

_T = TypeVar("_T")
_ROLE = re.compile(rf"(?<!\.)\b({'|'.join(declarations.ROLES)})\b")


def _by_function(table: Mapping[str, _T]) -> dict[Function, _T]:
    """An op's method and its aliases are the same object, so one entry serves them all."""
    return {operator.attrgetter(path)(clorch): value for path, value in table.items()}


_NAMED_RESULTS = {
    name.replace("linalg_", "linalg."): f"return_types.{name}" for name in dir(return_types) if name[0] != "_"
}
_RESULTS = _by_function(_NAMED_RESULTS | declarations.RESULTS)
_OVERLOADS = _by_function(declarations.OVERLOADS)


def home(function: Function) -> str:
    """The module in which a function's annotations were written."""
    return inspect.unwrap(function).__globals__["__name__"]


def is_op(function: Function) -> bool:
    return any(fnmatch.fnmatchcase(home(function), pattern) for pattern in declarations.OP_MODULES)


def function_signatures(function: Function) -> list[Signature]:
    signatures = _signatures(function)
    return [_with_out(each) for each in signatures] if _takes_out(function) else signatures


def method_signatures(function: Function, first: str = "self") -> list[Signature]:
    def bound(signature: Signature) -> Signature:
        head, *rest = signature.parameters.values()
        if head.kind is head.VAR_POSITIONAL:
            return signature.replace(parameters=[Parameter(first, Parameter.POSITIONAL_OR_KEYWORD), head, *rest])
        return signature.replace(parameters=[Parameter(first, head.kind), *rest])

    return [bound(signature) for signature in _signatures(function)]


def _signatures(function: Function) -> list[Signature]:
    if function in _OVERLOADS:
        return [_parsed(text) for text in _OVERLOADS[function]]
    own = inspect.signature(function)
    if function.__name__.endswith("_") and list(own.parameters)[1:] == ["args", "kwargs"]:
        # An in-place view passes its arguments on to the plain form.
        own = inspect.signature(vars(clorch.Tensor).get(function.__name__[:-1], function))
    parameters = [each.replace(annotation=_parameter_type(function, each)) for each in own.parameters.values()]
    signature = own.replace(parameters=parameters, return_annotation=_result_type(function, own))
    return _switched(signature) if signature.return_annotation == "Tensor" else [signature]


def _parsed(text: str) -> Signature:
    names: dict[str, Any] = {}
    exec(f"from __future__ import annotations\ndef function{text}: ...", names)
    return inspect.signature(names["function"])


def _for_callers(annotation: Any) -> str:
    if annotation is Parameter.empty:
        return "Any"
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return _ROLE.sub(lambda found: declarations.ROLES[found[1]], text)


def _parameter_type(function: Function, parameter: Parameter) -> str:
    if parameter.annotation != "Any" or parameter.name not in declarations.PARAMETERS or not is_op(function):
        return _for_callers(parameter.annotation)
    if function.__name__.startswith("__"):
        return declarations.OPERATOR_OPERAND
    return declarations.PARAMETERS[parameter.name] + (" | None" if parameter.default is None else "")


def _result_type(function: Function, signature: Signature) -> str:
    if function in _RESULTS:
        return _RESULTS[function]
    if signature.return_annotation != "Any" or not is_op(function):
        return _for_callers(signature.return_annotation)
    if function.__name__.startswith("_foreach_"):
        return "tuple[Tensor, ...]"
    return declarations.SWITCHES["return_indices"] if function.__name__.endswith("_with_indices") else "Tensor"


def _switched(signature: Signature) -> list[Signature]:
    """Overloads for every flag left false, for each given as true, and for flags that are known only at run time."""
    flags = [name for name in signature.parameters if name in declarations.SWITCHES]
    if not flags:
        return [signature]
    parameters = list(signature.parameters.values())
    all_false = [each.replace(annotation="Literal[False]") if each.name in flags else each for each in parameters]
    overloads = [signature.replace(parameters=all_false)]
    for flag in flags:
        position = list(signature.parameters).index(flag)
        named = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters[position:]]
        named[0] = named[0].replace(annotation="Literal[True]", default=Parameter.empty)
        overloads.append(Signature([*parameters[:position], *named], return_annotation=declarations.SWITCHES[flag]))
    return [*overloads, signature.replace(return_annotation="Any")]


@functools.cache
def _takes_out(function: Function) -> bool:
    """Whether the op was defined with `Form.OUT`, or hands its arguments to a twin with the same body that was."""
    entry = entry_of(function)
    if entry is None:
        return False
    body = inspect.unwrap(function)
    held = [cell.cell_contents for cell in entry.body.__closure__ or ()]
    twins = [each for each in held if inspect.isfunction(each) and inspect.unwrap(each) is body]
    return Form.OUT in entry.forms or any(_takes_out(twin) for twin in twins if twin is not function)


def _with_out(signature: Signature) -> Signature:
    if "out" in signature.parameters:
        return signature
    holder = "Tensor" if signature.return_annotation == "Tensor" else "Sequence[Tensor]"
    out = Parameter("out", Parameter.KEYWORD_ONLY, default=None, annotation=f"{holder} | None")
    return signature.replace(parameters=sorted([*signature.parameters.values(), out], key=operator.attrgetter("kind")))
