"""Elementwise activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._core.tensor.making import is_hollow
from clorch._core.tensor.mutation import assign
from clorch._operators import elementary
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    FUNCTION,
    INPLACE,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Promote,
    Scalar,
    Tensor,
    formula_loops,
    in_place,
    loops,
    pointwise,
    xp,
)
from clorch._runtime.ir.arrays import erf, logistic
from clorch._runtime.record.threads import this_thread

__all__ = [
    "gelu",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "relu",
    "relu6",
    "relu_",
    "sigmoid",
    "silu",
    "tanh",
]

activation = functools.partial(pointwise, forms=FUNCTION, promote=Promote.COMMON, refuses=(BOOLEAN, INTEGRAL, COMPLEX))

piecewise_linear = functools.partial(activation, flat_gradient=True)


_in_place_form = functools.cache(in_place)


def activate(function: Callable[..., Tensor], inplace: bool, input: Tensor, *arguments: Any) -> Tensor:
    if not inplace:
        return function(input, *arguments)
    if this_thread().dispatcher is not None or is_hollow(input):  # They must see the op that writes.
        return _in_place_form(function)(input, *arguments)
    return assign(input, function(input, *arguments))


@piecewise_linear(
    forms=METHOD | INPLACE,
    refuses=(BOOLEAN, COMPLEX),
    gradient=lambda grad, result: xp.where(result <= 0, 0, grad),
    loops=formula_loops(lambda input: loops.relu(input), lambda grad, result: loops.relu_gradient(grad, result)),
)
def _relu(input: Array) -> Array:
    return xp.maximum(0, input)  # In this order NumPy keeps -0, as PyTorch does.


@overridable
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_relu, True, input) if inplace else _relu(input)


@piecewise_linear(gradient=lambda grad, input, negative_slope: xp.where(input > 0, grad, grad * negative_slope))
def _leaky_relu(input: Array, negative_slope: Scalar = 0.01) -> Array:
    return xp.where(input > 0, input, input * negative_slope)


@overridable
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return activate(_leaky_relu, inplace, input, negative_slope)


@piecewise_linear(
    refuses=(BOOLEAN, COMPLEX),
    gradient=lambda grad, input, min_val, max_val: xp.where((input <= min_val) | (input >= max_val), 0, grad),
)
def _hardtanh(input: Array, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    lowest, highest = (xp.asarray(bound).astype(input.dtype) for bound in (min_val, max_val))
    return xp.minimum(xp.maximum(input, lowest), highest)


@overridable
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    if min_val > max_val:
        raise ValueError(f"min_val={min_val} is above max_val={max_val}")
    return activate(_hardtanh, inplace, input, min_val, max_val)


@overridable
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_hardtanh, inplace, input, 0.0, 6.0)


_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_tanh(input: Array) -> Array:
    return xp.tanh(_TANH_SCALE * (input + _TANH_CUBIC * input * input * input))


def _gelu_gradient(grad: Array, input: Array, approximate: str) -> Array:
    if approximate == "none":
        density = xp.exp(-0.5 * input * input) * (1 / math.sqrt(2 * math.pi))
        return grad * (0.5 * (1 + erf(input * math.sqrt(0.5))) + input * density)
    inner = _gelu_tanh(input)
    slope = (1 - inner * inner) * _TANH_SCALE * (1 + 3 * _TANH_CUBIC * input * input)
    return grad * 0.5 * (1 + inner + input * slope)


def _gelu_gradient_in_loop(grad: Array, input: Array, approximate: str) -> Array:
    return (loops.gelu_gradient if approximate == "none" else loops.gelu_tanh_gradient)(grad, input)


@activation(
    forms=OUT,
    gradient=_gelu_gradient,
    loops=formula_loops(
        lambda input, approximate: (loops.gelu if approximate == "none" else loops.gelu_tanh)(input),
        _gelu_gradient_in_loop,
    ),
)
def gelu(input: Array, approximate: str = "none") -> Array:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate takes 'none' or 'tanh', not {approximate!r}")
    return 0.5 * input * (1 + (erf(input * math.sqrt(0.5)) if approximate == "none" else _gelu_tanh(input)))


def _silu_gradient(grad: Array, input: Array) -> Array:
    gate = logistic(input)
    return grad * gate * (1 + input * (1 - gate))


@activation(
    refuses=(BOOLEAN, INTEGRAL),
    gradient=_silu_gradient,
    loops=formula_loops(lambda input: loops.silu(input), lambda grad, input: loops.silu_gradient(grad, input)),
)
def _silu(input: Array) -> Array:
    return input * logistic(input)


@overridable
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_silu, True, input) if inplace else _silu(input)


sigmoid, tanh = elementary.sigmoid, elementary.tanh
relu_, leaky_relu_, hardtanh_ = map(_in_place_form, (_relu, _leaky_relu, _hardtanh))
