"""Python's operators on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from clorch._core.dispatch.define import binary_operator
from clorch._core.dispatch.promotion import promote_types
from clorch._operators import arithmetic, bitwise, comparison, elementary, products
from clorch._operators.construction import tensor
from clorch._operators.toolkit import Tensor, dtypes, in_place, method
from clorch._runtime.record import capture
from clorch._runtime.record.threads import this_thread

_OPERAND_TYPES = (Tensor, float, int, complex, np.number, np.bool_)


def _add_operator(name: str, function: Callable[..., Any], with_array: Callable[..., Any]) -> None:
    def operator(self: Tensor, other: Any) -> Any:
        if isinstance(other, _OPERAND_TYPES):
            return function(self, other)
        return with_array(self, other) if isinstance(other, np.ndarray) else NotImplemented

    operator.__name__ = operator.__qualname__ = f"__{name}__"
    binary_operator(function, operator)


def _left_to_numpy(function: Callable[..., Any], self: Tensor, array: Any) -> Any:
    """PyTorch leaves arithmetic with an array to NumPy, so the result is a new tensor of NumPy's dtype, even for `+=`.

    NumPy cannot take every tensor. The others stay in clorch, where PyTorch raises.
    """
    is_readable = self.is_cpu and not (this_thread().grad and self.requires_grad) and not this_thread().levels
    if is_readable and self.dtype._is_in_numpy and capture.current() is None:
        return NotImplemented
    other = tensor(array, device="cpu")
    common = promote_types(self.dtype, other.dtype)
    return function(self.to(common), other.to(common))


def _refuse_array(self: Tensor, array: Any) -> NoReturn:
    """NumPy has already stood back for the tensor, and its own message would speak of concatenation."""
    raise TypeError("This operator cannot take a NumPy array and a tensor. Convert the array with torch.from_numpy")


def _with_converted(function: Callable[..., Any], self: Tensor, array: Any) -> Any:
    return function(self, tensor(array, device="cpu"))


def _reflected(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def swapped(self: Tensor, other: Any) -> Any:
        if isinstance(self, Tensor):
            return function(other, self)
        if name in ("add", "mul", "and", "or", "xor"):
            raise TypeError(f"__r{name}__() requires a Tensor, but received {type(self).__name__}")
        return function(other, self) if isinstance(other, Tensor) or name.endswith("div") else NotImplemented

    return swapped


def _times_reciprocal(numerator: Any, denominator: Tensor) -> Any:
    """PyTorch divides a number by a tensor in two steps, and rounds after each."""
    return arithmetic.mul(denominator.reciprocal(), numerator)


for _name, _function in {
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "truediv": arithmetic.true_divide,
    "div": arithmetic.true_divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "matmul": products.matmul,
    "and": bitwise.bitwise_and,
    "or": bitwise.bitwise_or,
    "xor": bitwise.bitwise_xor,
    "lshift": bitwise.bitwise_left_shift,
    "rshift": bitwise.bitwise_right_shift,
}.items():
    _with_array = functools.partial(_left_to_numpy, _function)
    _add_operator(_name, _function, _with_array)
    if _function is arithmetic.true_divide:
        _add_operator("r" + _name, _reflected(_name, _times_reciprocal), lambda self, array: self.reciprocal() * array)
    else:
        _add_operator("r" + _name, _reflected(_name, _function), _refuse_array)
    if _name != "matmul":
        _add_operator("i" + _name, in_place(_function), _with_array)

for _name in ("eq", "ne"):
    _add_operator(_name, getattr(comparison, _name), functools.partial(_with_converted, getattr(comparison, _name)))
for _name in ("lt", "le", "gt", "ge"):
    _add_operator(_name, getattr(comparison, _name), _refuse_array)


@method
def __neg__(self: Tensor) -> Any:
    return elementary.neg(self)


@method
def __pos__(self: Tensor) -> Any:
    return elementary.positive(self)


@method
def __abs__(self: Tensor) -> Any:
    return elementary.abs(self)


@method
def __invert__(self: Tensor) -> Any:
    if self.dtype._category > dtypes.INTEGRAL:
        raise TypeError("`~` takes only integer and bool tensors")
    return bitwise.bitwise_not(self)


@method
def __contains__(self: Tensor, element: Any) -> bool:
    if not isinstance(element, _OPERAND_TYPES):
        raise RuntimeError(f"`in` can search a tensor for a number or a tensor, not for {type(element)}.")
    return bool((self == element).any())


@method
def __reversed__(self: Tensor) -> Any:
    return self.flip(0) if self.ndim else self
