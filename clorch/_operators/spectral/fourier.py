"""The functions of `torch.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from clorch._operators.construction import tensor
from clorch._operators.factories import Options, Request, factory
from clorch._operators.joining import cat
from clorch._operators.spectral.transforms import complex_to_complex, complex_to_real, real_to_complex, scale_of
from clorch._operators.toolkit import FLOATING, OUT, Tensor, checks, composite, dtypes
from clorch._runtime.ir.layout import Shape

Sizes = Sequence[int] | int | None
# For each transformed dimension, the length of the signal, or None for the input's own.
_Lengths = dict[int, int | None]

_SUPPORTED = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)


def _one_dim(input: Tensor, n: int | None, dim: int) -> _Lengths:
    return {input._existing_dim(dim): None if n is None else checks.integer(n, "n")}


def _many_dims(input: Tensor, s: Sizes, dim: Sizes) -> _Lengths:
    sizes = None if s is None else checks.sizes((s,), "s")
    if sizes is not None and dim is None and len(sizes) > input.ndim:
        raise RuntimeError(f"s lists {len(sizes)} sizes, too many for a {input.ndim}D input.")
    given = range(-(input.ndim if sizes is None else len(sizes)), 0) if dim is None else checks.sizes((dim,), "dim")
    dims = checks.wrap_dims([input._existing_dim(each) for each in given], input.ndim)
    if sizes is None:
        return dict.fromkeys(dims)
    if len(sizes) != len(dims):
        raise RuntimeError(f"dim={dim} and s={s} differ in length")
    return {each: None if size == -1 else size for each, size in zip(dims, sizes, strict=True)}


def _promoted(input: Tensor, to_complex: bool) -> Any:
    dtype = dtypes.default if input.dtype._category < FLOATING else input.dtype
    if dtype not in _SUPPORTED:
        raise RuntimeError(f"Unsupported dtype {dtype}: Fourier transforms need single or double precision")
    return input.to(dtype.to_complex() if to_complex else dtype)


def _resolved(input: Tensor, lengths: _Lengths) -> tuple[Shape, Shape]:
    sizes = tuple(input.size(dim) if size is None else size for dim, size in lengths.items())
    for size in sizes:
        if size < 1:
            raise RuntimeError(f"Cannot transform a signal of length {size}. It needs 1 point or more")
    return tuple(lengths), sizes


def _resized(input: Tensor, dims: Shape, sizes: Shape) -> Tensor:
    """Cut or pad with zeros at the end of each dimension."""
    for dim, size in zip(dims, sizes, strict=True):
        if size < input.size(dim):
            input = input.narrow(dim, 0, size)
    for dim, size in zip(dims, sizes, strict=True):
        if size > input.size(dim):
            input = cat(
                [input, input.new_zeros(*input.shape[:dim], size - input.size(dim), *input.shape[dim + 1 :])], dim
            )
    return input


def _complex(input: Tensor, lengths: _Lengths, norm: str | None, inverse: bool) -> Any:
    dims, sizes = _resolved(input, lengths)
    signal = _resized(_promoted(input, True), dims, sizes)
    return complex_to_complex(signal, dims, inverse, scale_of(norm, sizes, inverse))


def _from_real(input: Tensor, lengths: _Lengths, norm: str | None, inverse: bool) -> Any:
    if input.is_complex():
        raise RuntimeError(f"{'ihfft' if inverse else 'rfft'}: the input must be real, not {input.dtype}")
    if not lengths:
        raise RuntimeError("A transform of a real signal needs one or more dims")
    dims, sizes = _resolved(input, lengths)
    signal, scale = _resized(_promoted(input, False), dims, sizes), scale_of(norm, sizes, inverse)
    if inverse and len(dims) > 1:  # Two steps give the strides that PyTorch gives.
        return complex_to_complex(real_to_complex(signal, dims[-1:], True, 1.0), dims[:-1], True, scale)
    return real_to_complex(signal, dims, inverse, scale)


def _to_real(input: Tensor, lengths: _Lengths, norm: str | None, inverse: bool) -> Any:
    if not lengths:
        raise RuntimeError("A transform to a real signal needs one or more dims")
    last = next(reversed(lengths))
    dims, sizes = _resolved(
        input, lengths if lengths[last] is not None else lengths | {last: 2 * (input.size(last) - 1)}
    )
    half = _resized(_promoted(input, True), dims, (*sizes[:-1], sizes[-1] // 2 + 1))
    if len(dims) > 1:
        half = complex_to_complex(half, dims[:-1], inverse, 1.0)
    return complex_to_real(half, last, sizes[-1], inverse, scale_of(norm, sizes, inverse))


@composite(OUT)
def fft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _complex(input, _one_dim(input, n, dim), norm, inverse=False)


@composite(OUT)
def fft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Any:
    return _complex(input, _many_dims(input, s, dim), norm, inverse=False)


@composite(OUT)
def fftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Any:
    return _complex(input, _many_dims(input, s, dim), norm, inverse=False)


@composite(OUT)
def ifft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _complex(input, _one_dim(input, n, dim), norm, inverse=True)


@composite(OUT)
def ifft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Any:
    return _complex(input, _many_dims(input, s, dim), norm, inverse=True)


@composite(OUT)
def ifftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Any:
    return _complex(input, _many_dims(input, s, dim), norm, inverse=True)


@composite(OUT)
def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _from_real(input, _one_dim(input, n, dim), norm, inverse=False)


@composite(OUT)
def rfft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Any:
    return _from_real(input, _many_dims(input, s, dim), norm, inverse=False)


@composite(OUT)
def rfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Any:
    return _from_real(input, _many_dims(input, s, dim), norm, inverse=False)


@composite(OUT)
def irfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _to_real(input, _one_dim(input, n, dim), norm, inverse=True)


@composite(OUT)
def irfft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Any:
    return _to_real(input, _many_dims(input, s, dim), norm, inverse=True)


@composite(OUT)
def irfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Any:
    return _to_real(input, _many_dims(input, s, dim), norm, inverse=True)


@composite(OUT)
def hfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _to_real(input, _one_dim(input, n, dim), norm, inverse=False)


@composite(OUT)
def hfft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Any:
    return _to_real(input, _many_dims(input, s, dim), norm, inverse=False)


@composite(OUT)
def hfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Any:
    return _to_real(input, _many_dims(input, s, dim), norm, inverse=False)


@composite(OUT)
def ihfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _from_real(input, _one_dim(input, n, dim), norm, inverse=True)


@composite(OUT)
def ihfft2(input: Tensor, s: Sizes = None, dim: Sizes = (-2, -1), norm: str | None = None) -> Any:
    return _from_real(input, _many_dims(input, s, dim), norm, inverse=True)


@composite(OUT)
def ihfftn(input: Tensor, s: Sizes = None, dim: Sizes = None, norm: str | None = None) -> Any:
    return _from_real(input, _many_dims(input, s, dim), norm, inverse=True)


def _frequencies(name: str, n: int, d: float, onesided: bool, options: Options) -> Tensor:
    request, (count,) = Request(options), checks.new_shape((n,))
    if not request.dtype.is_floating_point:
        raise RuntimeError(f"{name} requires a floating point dtype, not {request.dtype}")
    cycles = np.arange(count // 2 + 1) if onesided else np.roll(np.arange(count) - count // 2, -(count // 2))
    with np.errstate(all="ignore"):
        frequencies = cycles / (count * float(d))
    return request.finish(tensor(frequencies, dtype=request.dtype, device=request.device))


@factory
def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return _frequencies("fftfreq", n, d, False, options)


@factory
def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    return _frequencies("rfftfreq", n, d, True, options)


def _shifted(input: Tensor, dim: Sizes, sign: int) -> Any:
    dims = tuple(range(input.ndim)) if dim is None else checks.sizes((dim,), "dim")
    return input.roll([sign * (input.size(each) // 2) for each in dims], dims)


@composite()
def fftshift(input: Tensor, dim: Sizes = None) -> Any:
    return _shifted(input, dim, 1)


@composite()
def ifftshift(input: Tensor, dim: Sizes = None) -> Any:
    return _shifted(input, dim, -1)
