"""Arithmetic, comparisons, bit operations, selection and conversion."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._runtime.host.primitives.registry import Equation, Function, elementwise_rules, rule, widened


def _complex(real: Any, imaginary: Any) -> Any:
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _polynomial(x: Any, *coefficients: Any) -> Any:
    total = functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))
    return np.broadcast_arrays(total, x)[0]


def _sign(x: Any) -> Any:
    return np.copysign(np.sign(x), x) if x.dtype.kind == "f" else np.sign(x)


def _shift_right(kind: str, x: Any, count: Any) -> Any:
    """NumPy picks an arithmetic or a logical shift by the dtype's sign, where XLA has a primitive for each."""
    dtype = np.dtype(f"{kind}{x.dtype.itemsize}")
    return np.right_shift(x.view(dtype), count.view(dtype))


def _population_count(x: Any) -> Any:
    return np.bitwise_count(x.view(f"u{x.dtype.itemsize}"))


def _count_leading_zeros(x: Any) -> Any:
    bits = x.view(f"u{x.dtype.itemsize}")
    width = 8 * x.dtype.itemsize
    for step in range(width.bit_length() - 1):
        bits = bits | (bits >> (1 << step))
    return width - np.bitwise_count(bits)


def _select(which: Any, *cases: Any) -> Any:
    if which.dtype.kind == "b" and len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    result = cases[0]
    for index, case in enumerate(cases[1:], 1):
        result = np.where(which >= index, case, result)
    return result


elementwise_rules(
    {
        "abs": np.abs,
        "acos": np.arccos,
        "acosh": np.arccosh,
        "add": np.add,
        "add_any": np.add,
        "and": np.bitwise_and,
        "asin": np.arcsin,
        "asinh": np.arcsinh,
        "atan": np.arctan,
        "atanh": np.arctanh,
        "cbrt": np.cbrt,
        "ceil": np.ceil,
        "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
        "clz": _count_leading_zeros,
        "complex": _complex,
        "conj": np.conjugate,
        "cos": np.cos,
        "cosh": np.cosh,
        "eq": np.equal,
        "exp": np.exp,
        "exp2": np.exp2,
        "expm1": np.expm1,
        "floor": np.floor,
        "fmuladd": lambda x, y, z: x * y + z,
        "ge": np.greater_equal,
        "gt": np.greater,
        "imag": np.imag,
        "is_finite": np.isfinite,
        "le": np.less_equal,
        "log": np.log,
        "log2": np.log2,
        "logistic": lambda x: 1 / (1 + np.exp(-x)),
        "lt": np.less,
        "max": np.maximum,
        "min": np.minimum,
        "ne": np.not_equal,
        "neg": np.negative,
        "not": np.invert,
        "one_minus_square": lambda x: (1 - x) * (1 + x),
        "or": np.bitwise_or,
        "polynomial": _polynomial,
        "population_count": _population_count,
        "pow": np.power,
        "real": np.real,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "shift_left": np.left_shift,
        "shift_right_arithmetic": functools.partial(_shift_right, "i"),
        "shift_right_logical": functools.partial(_shift_right, "u"),
        "sign": _sign,
        "sin": np.sin,
        "sinh": np.sinh,
        "sqrt": np.sqrt,
        "square": np.square,
        "sub": np.subtract,
        "tan": np.tan,
        "tanh": np.tanh,
        "xor": np.bitwise_xor,
    }
)
elementwise_rules({"nextafter": np.nextafter, "select_n": _select}, widens=False)
elementwise_rules(dict.fromkeys(("copy", "name", "stage", "stop_gradient"), np.asarray), widens=False)


@rule("mul", elementwise=True)
def _multiply(equation: Equation) -> Function:
    if equation.params.get("out_dtype") is None:
        return np.multiply
    return functools.partial(np.multiply, dtype=widened(equation.outputs[0].dtype), casting="unsafe")


@rule("div", elementwise=True)
def _divide(equation: Equation) -> Function:
    def truncating(x: Any, y: Any) -> Any:
        all_ones = ~np.zeros((), x.dtype)
        return np.where(y == 0, all_ones, (x - np.fmod(x, y)) // y)

    return truncating if equation.outputs[0].dtype.kind in "iu" else np.divide


@rule("rem", elementwise=True)
def _remainder(equation: Equation) -> Function:
    if equation.outputs[0].dtype.kind in "iu":
        return lambda x, y: np.where(y == 0, x, np.fmod(x, y))
    return np.fmod


@rule("atan2", elementwise=True)
def _atan2(equation: Equation) -> Function | None:
    return None if equation.outputs[0].dtype.kind == "c" else np.arctan2


@rule("log1p", elementwise=True)
def _log1p(equation: Equation) -> Function:
    if equation.outputs[0].dtype.kind != "c":
        return np.log1p
    import scipy.special

    return scipy.special.log1p  # NumPy's loses the real part of a small complex number.


@rule("integer_pow", elementwise=True)
def _integer_power(equation: Equation) -> Function:
    exponent = equation.params["y"]
    if exponent == 0:
        return np.ones_like
    bits_after_first = [bit == "1" for bit in f"{abs(exponent):b}"[1:]]

    def power(x: Any) -> Any:
        result = x
        for bit in bits_after_first:
            result = result * result * x if bit else result * result
        return 1 / result if exponent < 0 else result

    return power


@rule("round", elementwise=True)
def _round(equation: Equation) -> Function:
    def away_from_zero(x: Any) -> Any:
        whole = np.trunc(x)
        return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)

    return np.rint if equation.params["rounding_method"].name == "TO_NEAREST_EVEN" else away_from_zero


@rule("convert_element_type", elementwise=True)
def _convert(equation: Equation) -> Function:
    source, target = widened(equation.inputs[0].dtype), equation.outputs[0].dtype
    if source.kind in "fc" and target.kind in "iu":
        return lambda x: _saturate(x.real, target)
    return np.real if source.kind == "c" and target.kind != "c" else np.asarray


def _saturate(x: Any, dtype: np.dtype[Any]) -> Any:
    """Floats as integers. What does not fit becomes the nearest limit, and NaN becomes zero."""
    limits = np.iinfo(dtype)
    too_low, too_high = x <= float(limits.min), x >= float(limits.max)
    result = np.where(too_low | too_high | np.isnan(x), 0, x).astype(dtype)
    result[too_low] = limits.min
    result[too_high] = limits.max
    return result


@rule("bitcast_convert_type", widens=False)
def _bitcast(equation: Equation) -> Function | None:
    source, target = equation.inputs[0], equation.outputs[0]
    if source.size * source.dtype.itemsize != target.size * target.dtype.itemsize:
        return None  # XLA packs dtypes of under eight bits, and NumPy does not.
    return lambda x: x.ravel().view(target.dtype).reshape(target.shape)


@rule("reduce_precision", elementwise=True)
def _reduce_precision(equation: Equation) -> Function:
    own = np.finfo(widened(equation.inputs[0].dtype))
    dropped = own.nmant - equation.params["mantissa_bits"]
    exponent_bits = equation.params["exponent_bits"]

    def reduce_precision(x: Any) -> Any:
        result = x
        if dropped > 0:
            bits = x.view(f"u{x.dtype.itemsize}")
            to_nearest_even = ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
            result = ((bits + to_nearest_even) >> dropped << dropped).view(x.dtype)
        if exponent_bits < own.nexp:
            limit = 2 ** (exponent_bits - 1)
            result = np.where(np.abs(result) >= 2.0**limit, result * np.inf, result)
            result = np.where(np.abs(result) < 2.0 ** (2 - limit), result * 0, result)
        return np.where(np.isnan(x), x, result)

    return reduce_precision
