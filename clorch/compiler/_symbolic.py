"""What code written for `torch.compile` and `torch.export` calls. Here every size is a plain number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from clorch._core.dispatch import overriding
from clorch._core.support.refusals import Refused
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes

Message = Callable[[], str] | None
_F = TypeVar("_F", bound=Callable[..., Any])


def _traceable(function: _F) -> _F:
    """A function of numbers, which a `torch.fx` proxy may stand for. Modes and tensor subclasses do not see it."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(not isinstance(each, Tensor) for each in overriding.overriders((*args, *kwargs.values()))):
            return overriding.dispatch(call, args, kwargs)
        return function(*args, **kwargs)

    return cast(_F, call)


class _Symbolic(Refused, reason="clorch has no symbolic numbers. The class exists for isinstance and typing"):
    def __new__(cls, node: Any) -> Any:
        return super().__new__(cls)


class SymInt(_Symbolic):
    pass


class SymFloat(_Symbolic):
    pass


class SymBool(_Symbolic):
    pass


@_traceable
def sym_int(a: Any) -> int:
    return int(a)


@_traceable
def sym_float(a: Any) -> float:
    return float(a)


@_traceable
def sym_not(a: Any) -> bool:
    return not a


@_traceable
def sym_sqrt(a: Any) -> float:
    return math.sqrt(a)


def sym_sum(*args: Any) -> Any:
    return sum(args[0] if len(args) == 1 and isinstance(args[0], tuple | list) else args)


def _extreme(choose: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    for each in (a, b):
        if not isinstance(each, int | float | np.integer | np.floating):
            raise AssertionError(f"expected an int or a float, got {type(each)}")
    return float(choose(a, b)) if any(isinstance(each, float | np.floating) for each in (a, b)) else choose(a, b)


@_traceable
def sym_max(a: Any, b: Any) -> Any:
    """The result is a float if either number is."""
    return _extreme(max, a, b)


@_traceable
def sym_min(a: Any, b: Any) -> Any:
    """The result is a float if either number is."""
    return _extreme(min, a, b)


@_traceable
def sym_ite(b: bool, t: Any, f: Any) -> Any:
    if not isinstance(b, bool) or type(t) is not type(f):
        raise AssertionError(f"expected a bool and two values of one type, got {type(b)}, {type(t)} and {type(f)}")
    return t if b else f


def sym_constrain_range(size: int, *, min: int | None = None, max: int | None = None) -> None:
    if (min is not None and size < min) or (max is not None and size > max):
        raise RuntimeError(f"Invalid value range for {size} between [{min}, {max}].")


def sym_constrain_range_for_size(size: int, *, min: int | None = None, max: int | None = None) -> None:
    sym_constrain_range(size, min=min or 0, max=max)


def _check_with(error_type: type[Exception], cond: bool, message: Message) -> None:
    if not isinstance(cond, bool):
        raise TypeError(f"cond takes a bool, not {type(cond)}")
    if cond:
        return
    if message is not None and not callable(message):
        raise TypeError("message must be a callable")
    raise error_type("The check failed: cond is False." if message is None else str(message()))


def _checker(name: str, error_type: type[Exception]) -> Callable[..., None]:
    def check(cond: bool, message: Message = None) -> None:
        _check_with(error_type, cond, message)

    check.__name__ = check.__qualname__ = name
    return check


_check = _checker("_check", RuntimeError)
_check_index = _checker("_check_index", IndexError)
_check_not_implemented = _checker("_check_not_implemented", NotImplementedError)
_check_type = _checker("_check_type", TypeError)
_check_value = _checker("_check_value", ValueError)


def _check_is_size(i: int, message: Message = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Message = None) -> None:
    if not isinstance(cond, Tensor) or cond.dtype is not dtypes.bool:
        raise TypeError(f"cond must be a tensor of dtype torch.bool, but got {getattr(cond, 'dtype', type(cond))}")
    _check_with(error_type, bool(cond.all()), message)


def _check_tensor_all(cond: Tensor, message: Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


@_traceable
def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _holds(name: str, predicate: Any) -> bool:
    if not isinstance(predicate, int | float | Tensor) or (isinstance(predicate, Tensor) and predicate.numel() != 1):
        raise RuntimeError(f"{name}: expected a bool or a tensor of one element as the predicate, not {predicate!r}")
    return bool(predicate)


def _require_sequence(name: str, operands: Any) -> None:
    if not isinstance(operands, tuple | list):
        raise RuntimeError(f"{name}: expected a tuple or a list of operands, not {type(operands).__name__}")


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """Call one of two functions. A tensor as `pred` is read, as in an `if` statement."""
    _require_sequence("cond", operands)
    return (true_fn if _holds("cond", pred) else false_fn)(*operands)


def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    """Apply `body_fn` for as long as `cond_fn` holds. Each of its answers is read, as in a `while` statement."""
    _require_sequence("while_loop", carried_inputs)
    carried = carried_inputs
    while _holds("while_loop", cond_fn(*carried)):
        carried = body_fn(*carried)
        _require_sequence("while_loop", carried)
        if len(carried) != len(carried_inputs):
            raise RuntimeError(f"while_loop: the body returned {len(carried)} values for {len(carried_inputs)} inputs")
    return carried
