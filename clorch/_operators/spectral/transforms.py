"""The three discrete Fourier transforms that all others are made of. `scale` multiplies the plain sum."""

from __future__ import annotations

import math
from typing import Any

from clorch._operators.reshaping import laid_out
from clorch._operators.toolkit import Array, Tensor, op, xp
from clorch._runtime.ir.layout import Shape, Spec


def _scaled(array: Array, scale: float) -> Array:
    return array if scale == 1 else array * scale


def _summed(array: Array, dims: Shape, inverse: bool) -> Array:
    if not dims:
        return array
    return xp.fft.ifftn(array, axes=dims, norm="forward") if inverse else xp.fft.fftn(array, axes=dims)


def _complex_gradient(grad: Array, dims: Shape, inverse: bool, scale: float) -> Array:
    return _scaled(_summed(grad, dims, inverse), scale)  # The transform's matrix is symmetric.


@op(portable=True, gradient=_complex_gradient, node="FftC2CBackward0")
def _complex_to_complex(input: Array, dims: Shape, inverse: bool, scale: float) -> Array:
    return _scaled(_summed(input, dims, inverse), scale)


def _from_real_gradient(grad: Array, input_spec: Spec, dims: Shape, inverse: bool, scale: float) -> Array:
    padding = [(0, full - half) for full, half in zip(input_spec.shape, grad.shape, strict=True)]
    return _scaled(_summed(xp.pad(grad, padding), dims, inverse).real, scale)


@op(portable=True, gradient=_from_real_gradient, saves=("input",), node="FftR2CBackward0")
def _real_to_complex(input: Array, dims: Shape, inverse: bool, scale: float) -> Array:
    half = _scaled(xp.fft.rfftn(input, axes=dims), scale)
    return half.conj() if inverse else half


def _to_real_gradient(grad: Array, dim: int, length: int, inverse: bool, scale: float) -> Array:
    half = xp.fft.rfft(grad, axis=dim)
    frequency = xp.arange(half.shape[dim]).reshape(-1, *[1] * (half.ndim - dim - 1))
    # Every frequency but zero and the highest of an even length also stands for its mirror image.
    counted = _scaled(xp.where((frequency > 0) & (2 * frequency < length), 2 * half, half), scale)
    return counted.conj() if inverse else counted


@op(portable=True, gradient=_to_real_gradient, node="FftC2RBackward0")
def _complex_to_real(input: Array, dim: int, length: int, inverse: bool, scale: float) -> Array:
    return _scaled(xp.fft.irfft(input if inverse else input.conj(), length, dim, norm="forward"), scale)


def scale_of(norm: str | None, lengths: Shape, inverse: bool) -> float:
    if norm is not None and not isinstance(norm, str):
        raise TypeError(f"argument 'norm' must be str, not {type(norm).__name__}")
    if norm not in (None, "backward", "forward", "ortho"):
        raise RuntimeError(f'Invalid normalization mode: "{norm}". Use "backward", "forward" or "ortho"')
    if norm == "ortho":
        return 1 / math.sqrt(math.prod(lengths))
    return 1 / math.prod(lengths) if (norm == "forward") != inverse else 1.0


def _with_signal_innermost(result: Tensor, input: Tensor, dims: Shape, last: Shape = ()) -> Tensor:
    """PyTorch lays out the batch dimensions first and the transformed ones last, each in the input's order."""
    strides = input._layout.strides
    batch = [dim for dim in range(input.ndim) if dim not in dims and dim not in last]
    order = [dim for group in (batch, dims) for dim in sorted(group, key=lambda dim: -strides[dim])]
    return laid_out(result, (*order, *last))


def complex_to_complex(input: Tensor, dims: Shape, inverse: bool, scale: float) -> Any:
    if not dims:
        return input.clone()
    return _with_signal_innermost(_complex_to_complex(input, dims, inverse, scale), input, dims)


def real_to_complex(input: Tensor, dims: Shape, inverse: bool, scale: float) -> Tensor:
    """Along the last of `dims`, only the non-negative frequencies are kept."""
    return _with_signal_innermost(_real_to_complex(input, dims, inverse, scale), input, dims[:-1], dims[-1:])


def complex_to_real(input: Tensor, dim: int, length: int, inverse: bool, scale: float) -> Tensor:
    """`input` holds the `length // 2 + 1` non-negative frequencies."""
    return _with_signal_innermost(_complex_to_real(input, dim, length, inverse, scale), input, (dim,))
