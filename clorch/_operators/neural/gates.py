"""Exponential, piecewise and gated activations."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.updating import on_expanded
from clorch._core.settings.generator import Generator
from clorch._core.support.limits import finfo
from clorch._core.tensor.making import on_host
from clorch._core.tensor.mutation import require_writable
from clorch._operators.construction import tensor
from clorch._operators.copies import distinct
from clorch._operators.neural.activation import activate, activation, leaky_relu, piecewise_linear
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    METHOD,
    OUT,
    Array,
    Promote,
    Raw,
    Scalar,
    Tensor,
    cast,
    checks,
    composite,
    dtypes,
    in_place,
    xp,
)
from clorch._runtime.ir.arrays import logistic

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "logsigmoid",
    "mish",
    "prelu",
    "rrelu",
    "rrelu_",
    "selu",
    "selu_",
    "softplus",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
    "threshold_",
]

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _elu_gradient(grad: Array, input: Array, alpha: Array, scale: Array, input_scale: Array) -> Array:
    below = input <= 0
    return grad * scale * xp.where(below, alpha * input_scale * xp.exp(xp.where(below, input, 0) * input_scale), 1)


@activation(gradient=_elu_gradient)
def _elu(input: Array, alpha: Scalar = 1.0, scale: Scalar = 1.0, input_scale: Scalar = 1.0) -> Array:
    return scale * xp.where(input > 0, input, alpha * xp.expm1(input * input_scale))


@overridable
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return activate(_elu, inplace, input, alpha)


@overridable
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_elu, inplace, input, SELU_ALPHA, SELU_SCALE)


@overridable
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    if alpha == 0:
        raise RuntimeError("celu divides by alpha, which therefore cannot be 0")
    return activate(_elu, inplace, input, alpha, 1.0, 1 / alpha)


elu_ = in_place(_elu)


@overridable
def selu_(input: Tensor) -> Tensor:
    return selu(input, inplace=True)


@overridable
def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return celu(input, alpha, inplace=True)


@piecewise_linear(
    promote=Promote.MATCH,
    gradient={
        "input": lambda grad, input, weight: xp.where(input > 0, grad, grad * weight),
        "weight": lambda grad, input: xp.where(input > 0, 0, grad * input),
    },
)
def _prelu_kernel(input: Array, weight: Array) -> Array:
    return xp.where(input > 0, input, input * weight)


@composite(METHOD)
def prelu(input: Tensor, weight: Tensor) -> Any:
    channels = input.size(1) if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: expected one weight, or one for each of {channels} channels, but got shape {list(weight.shape)}"
        )
    return _prelu_kernel(input, weight.reshape([-1 if dim == 1 else 1 for dim in range(input.ndim)]))


@piecewise_linear(gradient={"input": lambda grad, slopes: grad * slopes, "slopes": None})
def _rrelu_with_noise(input: Array, slopes: Array) -> Array:
    return input * slopes


def _random_slopes(input: Tensor, lower: float, upper: float, generator: Generator | None) -> Any:
    if input.device.type != "cpu":
        return input.new_empty(input.shape).uniform_(lower, upper, generator=generator).where(input <= 0, 1)
    # The CPU's stream moves on only for the elements that need a slope, so they have to be counted now.
    below = np.asarray(on_host(input <= 0))
    drawn = input.new_empty(int(below.sum()), dtype=dtypes.float64).uniform_(lower, upper, generator=generator)
    slopes = np.ones(below.shape)
    slopes[below] = on_host(drawn)
    return tensor(slopes, dtype=input.dtype, device=input.device)


def randomized_relu(
    input: Tensor, lower: float, upper: float, training: bool, inplace: bool, generator: Generator | None
) -> Tensor:
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound ({lower}) must not be greater than the upper bound ({upper})")
    if not training or not input.is_floating_point():
        return leaky_relu(input, (lower + upper) / 2, inplace)
    if inplace:
        require_writable(input, False)  # A refused call must not move the stream on.
    return activate(_rrelu_with_noise, inplace, input, _random_slopes(input, lower, upper, generator))


@overridable
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False
) -> Tensor:
    return randomized_relu(input, lower, upper, training, inplace, None)


@overridable
def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    return randomized_relu(input, lower, upper, training, True, generator)


@activation(
    gradient={
        "input": lambda grad, gate: grad * logistic(gate),
        "gate": lambda grad, input, gate: grad * input * logistic(gate) * (1 - logistic(gate)),
    }
)
def _glu(input: Array, gate: Array) -> Array:
    return input * logistic(gate)


@composite()
def glu(input: Tensor, dim: int = -1) -> Any:
    dim = checks.wrap_dim(dim, input.ndim)
    if input.ndim == 0 or input.size(dim) % 2:
        raise RuntimeError(f"glu halves dimension {dim}, which must be even, but the shape is {list(input.shape)}")
    half = input.size(dim) // 2
    return _glu(input.narrow(dim, 0, half), input.narrow(dim, half, half))


def _ramp(input: Array) -> Array:
    return xp.minimum(xp.maximum(input + 3, 0), 6)


@activation(gradient=lambda grad, input: xp.where(abs(input) < 3, grad / 6, 0))
def _hardsigmoid(input: Array) -> Array:
    return _ramp(input) / 6


@overridable
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_hardsigmoid, inplace, input)


@activation(gradient=lambda grad, input: xp.where(input <= -3, 0, xp.where(input < 3, grad * (input / 3 + 0.5), grad)))
def _hardswish(input: Array) -> Array:
    return input * _ramp(input) / 6


@overridable
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_hardswish, inplace, input)


def _zero_near_zero(grad: Array, input: Array, lambd: Array) -> Array:
    return xp.where(abs(input) <= lambd, 0, grad)


@piecewise_linear(gradient=_zero_near_zero)
def _hardshrink(input: Array, lambd: Scalar) -> Array:
    return _zero_near_zero(input, input, lambd)


@composite(METHOD | OUT | Form.ELEMENTWISE | Form.EXACT_OUT)
def hardshrink(input: Tensor, lambd: float = 0.5) -> Any:
    if input.dtype in (dtypes.float16, dtypes.bfloat16):  # PyTorch compares in the input's dtype.
        lambd = lambd.to(input.dtype) if isinstance(lambd, Tensor) else float(input.dtype._numpy.type(lambd))
    return _hardshrink(input, lambd)


@piecewise_linear(gradient=_zero_near_zero)
def _softshrink(input: Array, lambd: Scalar) -> Array:
    return xp.where(abs(input) <= lambd, input * 0, input - xp.sign(input) * lambd)


@composite(OUT)
def softshrink(input: Tensor, lambd: float = 0.5) -> Any:
    largest = finfo(input.dtype).max if input.is_floating_point() else np.inf
    if not 0 <= lambd <= largest:
        raise RuntimeError(f"softshrink: lambd={lambd} lies outside [0, {largest:g}], its range in {input.dtype}")
    return _softshrink(input, lambd)


@activation(forms=OUT, gradient=lambda grad, input: grad * logistic(-input), node="LogSigmoidBackward0")
def logsigmoid(input: Array) -> Array:
    return xp.minimum(input, 0) - xp.log1p(xp.exp(-abs(input)))


def _softplus_gradient(grad: Array, input: Array, beta: Array, threshold: Array) -> Array:
    return xp.where(input * beta > threshold, grad, grad * logistic(input * beta))


@activation(forms=OUT, gradient=_softplus_gradient)
def softplus(input: Array, beta: Scalar = 1.0, threshold: Scalar = 20.0) -> Array:
    return xp.where(input * beta > threshold, input, xp.log1p(xp.exp(input * beta)) / beta)


def _mish_gate(input: Array) -> Array:
    return xp.tanh(xp.logaddexp(input, 0))


def _mish_gradient(grad: Array, input: Array) -> Array:
    gate = _mish_gate(input)
    return grad * (gate + input * logistic(input) * (1 - gate * gate))


@activation(gradient=_mish_gradient)
def _mish(input: Array) -> Array:
    return input * _mish_gate(input)


@overridable
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(_mish, inplace, input)


@composite()
def softsign(input: Tensor) -> Any:
    return input / (input.abs() + 1)


@composite()
def tanhshrink(input: Tensor) -> Any:
    return input - input.tanh()


@piecewise_linear(
    refuses=(BOOLEAN, COMPLEX),
    gradient=lambda grad, input, threshold: xp.where(input <= cast(threshold, input.dtype), 0, grad),
)
def _threshold(input: Array, threshold: Raw, value: Raw) -> Array:
    return xp.where(input <= cast(threshold, input.dtype), cast(value, input.dtype), input)


@overridable
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return threshold_(input, threshold, value) if inplace else _threshold(input, threshold, value)


def _threshold_expanded(input: Tensor, threshold: float, value: float) -> Tensor:
    threshold_(distinct(input), threshold, value)
    return input


threshold_ = in_place(_threshold)
on_expanded["threshold_"] = _threshold_expanded
