"""A schema from a function's annotations."""

from __future__ import annotations

import collections.abc
import inspect
import json
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices, dtypes

_SPELLINGS: dict[Any, str] = {
    Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    dtypes.dtype: "ScalarType",
    devices.device: "Device",
}


def _spelled(annotation: Any) -> str | None:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        present = [part for part in parts if part is not type(None)]
        is_number = len(present) > 1 and {*present} <= {int, float, bool}
        inner = "Scalar" if is_number else _spelled(present[0]) if len(present) == 1 else None
        return inner and inner + "?" * (len(present) < len(parts))
    if origin in (list, collections.abc.Sequence) and parts:
        return (inner := _spelled(parts[0])) and f"{inner}[]"
    return _SPELLINGS.get(annotation)


def _default(value: Any) -> str | None:
    if isinstance(value, dtypes.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, str | devices.device):
        return json.dumps(str(value))
    return repr(value) if value is None or isinstance(value, int | float) else None


def mutated_names(function: Callable[..., Any], mutates_args: str | Iterable[str]) -> set[str]:
    if isinstance(mutates_args, str) and mutates_args != "unknown":
        raise ValueError(f"mutates_args is 'unknown' or a list of names, not {mutates_args!r}")
    names = set(inspect.signature(function).parameters)
    if mutates_args != "unknown" and (strangers := set(mutates_args) - names):
        raise ValueError(f"mutates_args names {sorted(strangers)}, which the function does not take")
    return names if mutates_args == "unknown" else set(mutates_args)


def schema_of(function: Callable[..., Any], mutates_args: str | Iterable[str], is_strict: bool) -> str:
    """Unless `is_strict`, a type that the notation lacks is `Any`."""

    def spelled(annotation: Any, what: str) -> str:
        if (found := _spelled(annotation)) is None and is_strict:
            raise ValueError(f"{what} needs an annotation that a schema can hold, such as Tensor, int or list[Tensor]")
        return found or "Any"

    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        if is_strict:
            raise ValueError(f"An annotation cannot be evaluated: {error}") from None
        signature = inspect.signature(function)
    mutated, parts = mutated_names(function, mutates_args), []
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ValueError(f"An operator has a fixed list of arguments, so it cannot take {parameter}")
        kind, default = spelled(parameter.annotation, f"The parameter {name}"), ""
        base = kind.rstrip("?[]")
        if name in mutated and base in ("Tensor", "Any"):
            kind = kind.replace(base, f"{base}(a{place}!)", 1)
        elif name in mutated and mutates_args != "unknown":
            raise ValueError(f"mutates_args names {name}, which is not a tensor")
        if parameter.default is not parameter.empty and not (default := _default(parameter.default) or ""):
            raise ValueError(f"The default of {name} must be None, a number, a string, a dtype or a device")
        parts += ["*"] * (parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts)
        parts.append(f"{kind} {name}{'=' * bool(default)}{default}")
    result = signature.return_annotation
    if typing.get_origin(result) is tuple or result is None:
        returns = f"({', '.join(spelled(each, 'The result') for each in typing.get_args(result))})"
    else:
        returns = spelled(result, "The result")
    return f"({', '.join(parts)}) -> {returns}"


def infer_schema(
    prototype_function: Callable[..., Any],
    /,
    *,
    mutates_args: str | Iterable[str],
    op_name: str | None = None,
    tags: Any = (),
) -> str:
    if tags:
        raise NotImplementedError("Tags cannot shape an inferred schema. Write the schema out")
    return (op_name or "") + schema_of(prototype_function, mutates_args, is_strict=True)
