"""An op's parameters. Their annotations say how each argument reaches the op's body."""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor

Array = Any
"""A tensor. The body gets its elements, promoted."""
Operand = Any
"""A tensor or a number. The body gets an array, promoted."""
Scalar = Any
"""A number or 0-d tensor that may change between calls. The body gets a 0-d array in the dtype that the op computes
in, or the default itself if that was left in place."""
Raw = Any
"""A tensor, such as indices or a mask, or a number, that keeps its own dtype."""
# `Sequence[...]` of these and `... | None` work too. Every other parameter is static: it is part of the kernel.


class Role(enum.Enum):
    ARRAY = "Array"
    OPERAND = "Operand"
    SCALAR = "Scalar"
    RAW = "Raw"
    STATIC = ""


_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
_REQUIRED = inspect.Parameter.empty


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        parameters = list(inspect.signature(function).parameters.values())
        annotations = [str(parameter.annotation) for parameter in parameters]
        self.name = name
        self.names = [parameter.name for parameter in parameters]
        self.defaults = tuple(parameter.default for parameter in parameters)
        self.roles = [_role(annotation) for annotation in annotations]
        self.are_static = [role is Role.STATIC for role in self.roles]
        self.takes_sequence = ["Sequence[" in annotation for annotation in annotations]
        self.takes_none = ["None" in annotation for annotation in annotations]
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.most_positional = sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in parameters)
        self.fewest_positional = max((i + 1 for i, found in enumerate(self.defaults) if found is _REQUIRED), default=0)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """One argument for each parameter, in order."""
        given = len(args)
        if given > self.most_positional:
            raise TypeError(f"{self.name}() takes {self.most_positional} positional arguments but {given} were given")
        if not kwargs and given >= self.fewest_positional:
            return args + self.defaults[given:]
        bound = [*args, *self.defaults[given:]]
        for keyword, argument in kwargs.items():
            position = self.positions.get(keyword, self.positions.get(_NUMPY_KEYWORDS.get(keyword, "")))
            if position is None:
                raise TypeError(f"{self.name}() got an unexpected keyword argument '{keyword}'")
            if position < given:
                raise TypeError(f"{self.name}() got multiple values for argument '{keyword}'")
            bound[position] = argument
        for position in range(given, self.fewest_positional):
            if bound[position] is _REQUIRED:
                raise TypeError(f"{self.name}() missing required argument '{self.names[position]}'")
        return tuple(bound)


def _role(annotation: str) -> Role:
    found = re.search(r"\b(Array|Operand|Scalar|Raw)\b", annotation)
    return Role(found[1] if found else "")


def with_pytorch_keywords(kwargs: dict[str, Any], accepted: frozenset[str]) -> dict[str, Any]:
    """`kwargs` with NumPy's names, such as `axis`, replaced by PyTorch's."""
    renamed = {key if key in accepted else _NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items()}
    if len(renamed) != len(kwargs):
        raise TypeError(f"got multiple values for one argument among {', '.join(kwargs)}")
    return renamed


def frozen(argument: Any) -> Any:
    """A static argument as plain, hashable Python."""
    if argument is None or type(argument) is int or type(argument) is bool:
        return argument
    if isinstance(argument, (tuple, list)):
        return tuple([item if type(item) is int else frozen(item) for item in argument])
    if isinstance(argument, Tensor) and argument._requires_grad:
        raise TypeError("A tensor that requires grad stands where a number is needed. Pass its detach()")
    if isinstance(argument, (Tensor, np.generic, np.ndarray)):
        return frozen(argument.tolist())
    return argument


def as_number(argument: Any) -> Any:
    """A NumPy scalar, or an instance of a subclass of a number type, as a plain number. Anything else is unchanged."""
    if isinstance(argument, np.generic):
        return argument.item()
    number_type: Any
    for number_type in (bool, int, float, complex):
        if isinstance(argument, number_type):
            return number_type(argument)
    return argument


def needs_uint64(argument: Any) -> bool:
    """Whether it is an integer past the end of int64. It promotes as any other, and wraps where it must."""
    number = as_number(argument)
    return type(number) is int and number >= 1 << 63
