"""Elementwise arithmetic on two operands."""

from __future__ import annotations

from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.operands import either_number, is_boolean, require_a_tensor, require_no_overflow, with_factor
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    COMPLEX,
    FUNCTION,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Operand,
    Promote,
    Rounding,
    Scalar,
    Tensor,
    alias,
    bounds,
    cast,
    composite,
    dtypes,
    formats,
    formula_loops,
    loops,
    method,
    on_numpy,
    pointwise,
    xp,
    zero_gradient,
)
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.limit import Limit
from clorch._runtime.ir.sizes import varies

__all__ = [
    "add",
    "addcdiv",
    "addcmul",
    "div",
    "divide",
    "float_power",
    "floor_divide",
    "fmod",
    "lerp",
    "mul",
    "multiply",
    "pow",
    "remainder",
    "rsub",
    "sub",
    "subtract",
    "true_divide",
]


def scaled(array: Array, factor: Scalar) -> Array:
    """`array * factor`, where a `Scalar` left at its default of 1 costs nothing."""
    return array if type(factor) is int and factor == 1 else array * factor


def _scaled_in_loop(array: Array, factor: Scalar) -> Array:
    return array if type(factor) is int and factor == 1 else loops.multiplied(array, factor)


def _add_in_loop(input: Operand, other: Operand, alpha: Scalar) -> Array:
    return loops.added(input, other) if type(alpha) is int and alpha == 1 else loops.added_scaled(input, other, alpha)


def _sub_in_loop(input: Operand, other: Operand, alpha: Scalar) -> Array:
    is_plain = type(alpha) is int and alpha == 1
    return loops.subtracted(input, other) if is_plain else loops.added_scaled(input, other, -float(alpha))


@pointwise(
    promote=Promote.COMMON,
    rounds_operands=True,
    strides=formats.of_two_operands,
    adapt=with_factor("alpha", 2),
    loops=formula_loops(
        _add_in_loop, {"input": lambda grad: grad, "other": lambda grad, alpha: _scaled_in_loop(grad, alpha)}
    ),
    gradient={"input": lambda grad: grad, "other": lambda grad, alpha: scaled(grad, alpha)},
    bounds=lambda input, other, alpha: input + other * alpha,
)
def add(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Array:
    return input + scaled(other, alpha)


def _refuse_booleans(input: Any, other: Any, alpha: Any) -> None:
    if is_boolean(input) or is_boolean(other):
        raise RuntimeError("Cannot subtract with a bool tensor. Use `~` to invert a mask, or `^` to compare two.")


@pointwise(
    promote=Promote.COMMON,
    validate=_refuse_booleans,
    rounds_operands=True,
    strides=formats.of_two_operands,
    adapt=with_factor("alpha", 2),
    gradient={"input": lambda grad: grad, "other": lambda grad, alpha: -scaled(grad, alpha)},
    bounds=lambda input, other, alpha: input - other * alpha,
    loops=formula_loops(
        _sub_in_loop, {"input": lambda grad: grad, "other": lambda grad, alpha: loops.multiplied(grad, -float(alpha))}
    ),
)
def sub(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Array:
    return input - scaled(other, alpha)


@composite()
def rsub(input: Tensor, other: Any, alpha: Any = 1) -> Any:
    return sub(other, input, alpha=alpha)


@pointwise(
    promote=Promote.COMMON,
    gradient={"input": lambda grad, other: grad * other, "other": lambda grad, input: grad * input},
    bounds=lambda input, other: input * other,
    strides=formats.of_two_operands,
    loops=formula_loops(
        lambda input, other: loops.multiplied(input, other),
        {
            "input": lambda grad, other: loops.multiplied(grad, other),
            "other": lambda grad, input: loops.multiplied(grad, input),
        },
    ),
)
def mul(input: Operand, other: Operand) -> Array:
    return input * other


def _quotient(input: Array, other: Array) -> Array:
    """XLA would multiply by a broadcast divisor's reciprocal, which puts 41 / 41 below 1. A select hides it."""
    if on_numpy() or varies(input, other) or other.size >= input.size:
        return input / other
    return input / xp.where(xp.isnan(input), input, other)


@pointwise(
    promote=Promote.FLOAT,
    gradient={
        "input": lambda grad, other: grad / other,
        "other": lambda grad, input, other, rounded: -grad * rounded(rounded(input / other) / other),
    },
    loops=formula_loops(
        lambda input, other: loops.divided(input, other), {"input": lambda grad, other: loops.divided(grad, other)}
    ),
    strides=formats.of_two_operands,
    node="DivBackward0",
)
def true_divide(input: Operand, other: Operand) -> Array:
    return _quotient(input, other)


_NONZERO = Limit(
    ((-(2**63), -1), (1, 2**63 - 1)), RuntimeError, "ZeroDivisionError: integer division or remainder by zero"
)


def _divisor_limits(input_spec: Spec, other_spec: Spec) -> dict[str, Limit]:
    return {"other": _NONZERO} if max(input_spec.dtype._category, other_spec.dtype._category) <= INTEGRAL else {}


_DIVISION: dict[str, Any] = {
    "promote": Promote.COMMON,
    "refuses": (BOOLEAN, COMPLEX),
    "limits": _divisor_limits,
}


@pointwise(
    **_DIVISION,
    gradient={"input": zero_gradient, "other": zero_gradient},
    bounds=lambda input, other: bounds.quotient(input, other),
)
def floor_divide(input: Operand, other: Operand) -> Array:
    if input.dtype.kind in "iu":
        return input // other
    return xp.where(other == 0, input / other, input // other)


def _truncated_quotient(input: Array, other: Array) -> Array:
    if input.dtype.kind in "iu":
        return (input - xp.fmod(input, other)) // other
    return xp.trunc(_quotient(input, other))


@pointwise(
    forms=FUNCTION,
    **_DIVISION,
    gradient={"input": zero_gradient, "other": zero_gradient},
    node="DivBackward1",
    bounds=lambda input, other: bounds.quotient(input, other) if input.is_natural() else bounds.UNKNOWN,
)
def _trunc_divide(input: Operand, other: Operand) -> Array:
    return _truncated_quotient(input, other)


def _rounds_before_truncating(input: Any, other: Any) -> bool:
    """Whether PyTorch stores the quotient in a half type. It does not if there is only one divisor."""
    if not isinstance(input, Tensor) or not isinstance(other, Tensor) or other.numel() == 1:
        return False
    return input.dtype is other.dtype and input.dtype in (dtypes.bfloat16, dtypes.float16)


@composite(ALL)
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode not in ("trunc", "floor"):
        raise RuntimeError(f"div: rounding_mode takes None, 'trunc' or 'floor', not '{rounding_mode}'")
    if rounding_mode == "trunc" and _rounds_before_truncating(input, other):
        return true_divide(input, other).trunc()
    return (_trunc_divide if rounding_mode == "trunc" else floor_divide)(input, other)


@either_number(
    **_DIVISION,
    gradient={"input": lambda grad: grad, "other": lambda grad, input, other, rounded: -grad * rounded(input // other)},
    bounds=lambda other: bounds.remainder(other),
    rounds_operands=True,
)
def remainder(input: Operand, other: Operand) -> Array:
    return xp.remainder(input, other)


@pointwise(
    **_DIVISION,
    gradient={
        "input": lambda grad: grad,
        "other": lambda grad, input, other, rounded: -grad * xp.trunc(rounded(_quotient(input, other))),
    },
    bounds=lambda input, other: bounds.remainder(other) if input.is_natural() else bounds.UNKNOWN,
    rounds_operands=True,
)
def fmod(input: Array, other: Operand) -> Array:
    return xp.fmod(input, other)


def _base_gradient(grad: Array, input: Array, exponent: Array, rounded: Rounding) -> Array:
    lowered = rounded(_power(input, rounded(xp.where(exponent == 0, 1, exponent) - 1)))
    return xp.where(exponent == 0, 0, grad * rounded(exponent * lowered))


def _exponent_gradient(grad: Array, input: Array, exponent: Array, result: Array, rounded: Rounding) -> Array:
    vanishes = (input == 0) & (exponent.real >= 0) & (exponent.imag == 0)
    return xp.where(vanishes, 0, grad * rounded(result * rounded(xp.log(xp.where(vanishes, 1, input)))))


def _power(base: Array, exponent: Array) -> Array:
    if dtypes.of(base) is dtypes.complex64 and not on_numpy():  # The exponent magnifies each error in XLA's logarithm.
        return cast(xp.power(cast(base, dtypes.complex128), exponent), dtypes.complex64)
    if base.dtype.kind not in "iu":
        return xp.power(base, exponent)
    # To a negative power, only 1 and -1 give an integer other than 0.
    magnitude = xp.power(base, xp.where(exponent < 0, exponent % 2, exponent))
    return xp.where((exponent < 0) & (xp.abs(base) != 1), 0, magnitude)


@pointwise(
    forms=FUNCTION,
    promote=Promote.COMMON,
    refuses=(BOOLEAN,),
    gradient={"input": _base_gradient, "exponent": _exponent_gradient},
    rounds_operands=True,
    node="PowBackward1",
)
def _general_pow(input: Operand, exponent: Operand) -> Array:
    return _power(input, exponent)


# These exponents are common, and have forms that are far cheaper than the general one.
_SIMPLE_POWERS: dict[float, Any] = {
    0: lambda x: xp.ones_like(x),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: xp.sqrt(x),
    -0.5: lambda x: 1 / xp.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _simple_pow_gradient(grad: Array, input: Array, power: float) -> Array:
    if power == 0:
        return xp.zeros_like(grad)
    return grad * (power * (_SIMPLE_POWERS[power - 1](input) if power - 1 in _SIMPLE_POWERS else input ** (power - 1)))


@pointwise(
    forms=FUNCTION,
    promote=Promote.COMMON,
    gradient=_simple_pow_gradient,
    flat_gradient=True,
    node="PowBackward0",
    loops=formula_loops(
        lambda input: loops.multiplied(input, input),
        lambda grad, input: loops.multiplied_twice(grad, input, 2),
        when=lambda power: power == 2,
    ),
)
def _simple_pow(input: Array, exponent: Operand, power: float) -> Array:
    """`exponent` is `power` again, there to take part in promotion."""
    return _SIMPLE_POWERS[power](input)


@composite(ALL)
def pow(input: Any, exponent: Any) -> Any:
    if isinstance(input, Tensor) and isinstance(exponent, int | float):
        if isinstance(exponent, int) and exponent < 0 and input.dtype._category < dtypes.FLOATING:
            raise RuntimeError(
                "Cannot raise an integer tensor to a negative integer power. Convert it to floating point."
            )
        if exponent in _SIMPLE_POWERS:
            return _simple_pow(input, exponent, exponent)
        require_no_overflow(exponent, input)
    require_a_tensor(input=input, exponent=exponent)
    result = _general_pow(input, exponent)
    return result if isinstance(input, Tensor) else result.contiguous()


@composite(METHOD | OUT | Form.EXACT_OUT)
def float_power(input: Any, exponent: Any) -> Any:
    require_a_tensor(input=input, exponent=exponent)
    wide = _double_dtype(input, exponent)
    return pow(*(each.to(wide) if isinstance(each, Tensor) else each for each in (input, exponent)))


@method
def float_power_(input: Tensor, exponent: Any) -> Any:
    wide = _double_dtype(input, exponent)
    if input.dtype is not wide:
        raise RuntimeError(f"float_power_: cannot write a {wide} result into a {input.dtype} tensor")
    return input.pow_(exponent.to(wide) if isinstance(exponent, Tensor) else exponent)


def _double_dtype(*operands: Any) -> dtypes.dtype:
    is_complex = any(each.is_complex() if isinstance(each, Tensor) else isinstance(each, complex) for each in operands)
    return dtypes.complex128 if is_complex else dtypes.float64


@pointwise(
    promote=Promote.COMMON,
    refuses=(BOOLEAN,),
    adapt=with_factor("value", 3),
    gradient={
        "input": lambda grad: grad,
        "tensor1": lambda grad, tensor2, value, rounded: grad * rounded(scaled(tensor2, value)),
        "tensor2": lambda grad, tensor1, value, rounded: grad * rounded(scaled(tensor1, value)),
    },
)
def addcmul(input: Array, tensor1: Array, tensor2: Array, *, value: Scalar = 1) -> Array:
    return input + scaled(tensor1, value) * tensor2


def _refuse_integer_division(input: Any, tensor1: Any, tensor2: Any, value: Any) -> None:
    if _is_integral(tensor1) and _is_integral(tensor2):
        raise RuntimeError("Integer division with addcdiv is not supported. Convert tensor1 or tensor2 to floats")


def _dividend_gradient(grad: Array, tensor2: Array, value: Scalar, rounded: Rounding) -> Array:
    return grad * rounded(rounded(xp.asarray(value, grad.dtype)) / tensor2)


def _divisor_gradient(grad: Array, tensor1: Array, tensor2: Array, value: Scalar, rounded: Rounding) -> Array:
    return -grad * rounded(rounded(scaled(tensor1, value)) / rounded(tensor2 * tensor2))


@pointwise(
    promote=Promote.COMMON,
    validate=_refuse_integer_division,
    adapt=with_factor("value", 3),
    gradient={
        "input": lambda grad: grad,
        "tensor1": _dividend_gradient,
        "tensor2": _divisor_gradient,
    },
)
def addcdiv(input: Array, tensor1: Array, tensor2: Array, *, value: Scalar = 1) -> Array:
    return input + scaled(tensor1, value) / tensor2


def _is_integral(operand: Any) -> bool:
    return isinstance(operand, Tensor) and operand._layout.dtype._category < dtypes.FLOATING


def _start_gradient(grad: Array, weight: Array, weight_spec: Spec, rounded: Rounding) -> Array:
    # The complement of a weight that is a number keeps its precision.
    return grad * (rounded(1 - weight) if weight_spec.dtype.itemsize == 2 else 1 - weight)


@pointwise(
    forms=FUNCTION,
    promote=Promote.COMMON,
    refuses=(BOOLEAN, dtypes.INTEGRAL),
    gradient={
        "input": _start_gradient,
        "end": lambda grad, weight: grad * weight,
        "weight": lambda grad, input, end, rounded: grad * rounded(end - input),
    },
)
def _lerp(input: Array, end: Array, weight: Operand) -> Array:
    # Starting from the nearer end makes both ends exact.
    return xp.where(xp.abs(weight) < 0.5, input + weight * (end - input), end - (end - input) * (1 - weight))


@composite(ALL)
def lerp(input: Tensor, end: Tensor, weight: Any) -> Any:
    if isinstance(end, Tensor) and end.dtype is not input.dtype:
        raise RuntimeError(f"lerp: `end` is {end.dtype}, but the input is {input.dtype}")
    if isinstance(weight, Tensor) and weight.ndim and weight.dtype is not input.dtype:
        raise RuntimeError(f"lerp: `weight` is {weight.dtype}, but the input is {input.dtype}")
    if isinstance(weight, complex) and not input.is_complex():
        raise RuntimeError(f"the weight {weight} cannot be converted to type {input.dtype}")
    return _lerp(input, end, weight)


subtract = alias(sub, "subtract")
multiply = alias(mul, "multiply")
divide = alias(div, "divide")
