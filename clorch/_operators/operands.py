"""How elementwise ops take Python numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from clorch._core.dispatch.promotion import result_type
from clorch._operators.factories import require_representable
from clorch._operators.toolkit import Tensor, dtypes, pointwise
from clorch._runtime.observe import callsite

# No dtype overflows on a number up to this size.
_SMALL = 127


def require_a_tensor(**operands: Any) -> None:
    if not any(isinstance(operand, Tensor) for operand in operands.values()):
        given = ", ".join(f"{name}: {type(operand).__name__}" for name, operand in operands.items())
        raise TypeError(f"invalid combination of arguments: none of ({given}) is a Tensor")


either_number = functools.partial(pointwise, validate=require_a_tensor)
"""An elementwise op of two operands, of which either may be a number but not both."""


def require_no_overflow(number: Any, *operands: Any) -> None:
    """Refuse a number that the dtype which it shares with `operands` cannot hold."""
    if type(number) in (int, float) and not -_SMALL <= number <= _SMALL:
        kinds = [each._layout.spec if isinstance(each, Tensor) else type(each) for each in (number, *operands)]
        require_representable(number, result_type([kind for kind in kinds if _takes_part(kind)]))


def _takes_part(kind: Any) -> bool:
    return not isinstance(kind, type) or kind in (bool, int, float, complex)


def with_factor(keyword: str, arity: int) -> Callable[..., Any]:
    """The `adapt` of an op that scales an operand by `keyword`. Older programs pass that factor second, by position."""

    def adapt(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if len(args) == arity + 1 and keyword not in kwargs:
            callsite.warn(f"This overload is deprecated. Pass the factor last, as {keyword}=")
            args, kwargs = (args[0], *args[2:]), kwargs | {keyword: args[1]}
        _check_factor(keyword, kwargs.get(keyword), args)
        return args, kwargs

    return adapt


def _check_factor(keyword: str, factor: Any, operands: tuple[Any, ...]) -> None:
    if type(factor) is int:
        require_no_overflow(factor, *operands)
    elif type(factor) is bool and keyword == "alpha" and not all(map(is_boolean, operands)):
        raise RuntimeError("alpha can be a bool only where the result is bool.")


def is_boolean(operand: Any) -> bool:
    return operand._layout.dtype is dtypes.bool if isinstance(operand, Tensor) else isinstance(operand, bool)
