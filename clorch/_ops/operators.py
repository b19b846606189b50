"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.promotion import promote_types
from clorch._ops import arithmetic, bitwise, comparison, elementary, products
from clorch._ops.construction import tensor
from clorch._ops.toolkit import Tensor, dtypes, in_place, method

_OPERAND_TYPES = (Tensor, float, int, complex, np.number, np.bool_)


def _add_operator(name: str, function: Callable[..., Any]) -> None:
    def operator(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERAND_TYPES):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = tensor(other, device="cpu")
            if name == "matmul":  # PyTorch leaves this product to NumPy, which promotes.
                common = promote_types(self.dtype, other.dtype)
                self, other = self.to(common), other.to(common)
        return function(self, other)

    operator.__name__ = operator.__qualname__ = f"__{name}__"
    method(operator)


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
    _add_operator(_name, _function)
    _add_operator(
        "r" + _name, _reflected(_name, _times_reciprocal if _function is arithmetic.true_divide else _function)
    )
    if _name != "matmul":
        _add_operator("i" + _name, in_place(_function))

for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _add_operator(_name, getattr(comparison, _name))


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
