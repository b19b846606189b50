"""How elementwise ops take Python numbers."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from clorch._core.define import Form, Function
from clorch._core.promotion import result_type
from clorch._ops.factories import require_representable
from clorch._ops.toolkit import ALL, FUNCTION, Tensor, composite, dtypes, in_place, method, pointwise

# No dtype overflows on a number up to this size.
_SMALL = 127


def require_a_tensor(name: str, *operands: Any) -> None:
    for operand in operands:
        if isinstance(operand, Tensor):
            return
    given = ", ".join(type(operand).__name__ for operand in operands)
    raise TypeError(f"{name}() received an invalid combination of arguments - got ({given}), but one must be a Tensor")


def either_number(forms: Form = ALL, **declared: Any) -> Callable[[Function], Function]:
    """Define an elementwise op of two operands, of which either may be a number but not both."""

    def define(body: Function) -> Function:
        unchecked = pointwise(forms=FUNCTION, **declared)(body)

        @functools.wraps(body)
        def checked(*args: Any, **kwargs: Any) -> Any:
            require_a_tensor(unchecked.__name__, *args, *kwargs.values())
            return unchecked(*args, **kwargs)

        return composite(forms, name=unchecked.__name__)(checked)

    return define


def require_no_overflow(number: Any, *operands: Any) -> None:
    """Refuse a number that the dtype which it shares with `operands` cannot hold."""
    if type(number) in (int, float) and not -_SMALL <= number <= _SMALL:
        kinds = [each._layout.spec if isinstance(each, Tensor) else type(each) for each in (number, *operands)]
        require_representable(number, result_type([kind for kind in kinds if _takes_part(kind)]))


def _takes_part(kind: Any) -> bool:
    return not isinstance(kind, type) or kind in (bool, int, float, complex)


def with_factor(function: Function, keyword: str, arity: int) -> Function:
    """Publish an op that scales an operand by `keyword`. Older programs pass that factor second, by position."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == arity + 1 and keyword not in kwargs:
            message = f"This overload of {function.__name__} is deprecated. Pass the factor last, as {keyword}="
            warnings.warn(message, UserWarning, stacklevel=2)
            kwargs[keyword], args = args[1], (args[0], *args[2:])
        if kwargs:
            _check_factor(keyword, kwargs.get(keyword), args)
        return function(*args, **kwargs)

    method(in_place(call))
    return method(call)


def _check_factor(keyword: str, factor: Any, operands: tuple[Any, ...]) -> None:
    if type(factor) is int:
        require_no_overflow(factor, *operands)
    elif type(factor) is bool and keyword == "alpha" and not all(map(is_boolean, operands)):
        raise RuntimeError("Boolean alpha only supported for Boolean results.")


def is_boolean(operand: Any) -> bool:
    return operand._layout.dtype is dtypes.bool if isinstance(operand, Tensor) else isinstance(operand, bool)
