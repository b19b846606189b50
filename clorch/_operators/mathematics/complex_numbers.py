"""Complex tensors: making them, their parts, and their conjugates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.views import make_view, make_window
from clorch._operators.mathematics.portable import from_parts
from clorch._operators.toolkit import (
    ALL,
    FUNCTION,
    METHOD,
    OUT,
    Array,
    Promote,
    Tensor,
    composite,
    dtypes,
    formats,
    in_place,
    method,
    pointwise,
    tensor_property,
    xp,
)
from clorch._runtime.ir.layout import Layout, Spec, layout_of, spec_of
from clorch._runtime.observe import callsite

__all__ = [
    "adjoint",
    "angle",
    "complex",
    "conj",
    "conj_physical",
    "conj_physical_",
    "imag",
    "is_conj",
    "is_neg",
    "polar",
    "real",
    "resolve_conj",
    "resolve_neg",
    "view_as_complex",
    "view_as_real",
]


def _require_parts(first: Array, second: Array) -> None:
    if first.dtype not in (np.float32, np.float64) or second.dtype not in (np.float32, np.float64):
        raise RuntimeError(f"Both parts must be float32 or float64, not {dtypes.of(first)} and {dtypes.of(second)}")
    if first.dtype != second.dtype:
        raise RuntimeError(f"The two parts need one dtype, not {dtypes.of(first)} and {dtypes.of(second)}")


@pointwise(forms=OUT, gradient={"real": lambda grad: grad.real, "imag": lambda grad: -grad.imag})
def _complex(real: Array, imag: Array) -> Array:
    _require_parts(real, imag)
    return from_parts(real, imag)


@composite(OUT, name="complex")
def _half_complex(real: Tensor, imag: Tensor) -> Any:
    return _complex(real.float(), imag.float()).chalf()


def _radius_gradient(grad: Array, result: Array) -> Array:
    return xp.where(result == 0, 0, (grad * result).real / xp.abs(result))


@pointwise(forms=OUT, gradient={"abs": _radius_gradient, "angle": lambda grad, result: -(grad * result).imag})
def _polar(abs: Array, angle: Array) -> Array:
    _require_parts(abs, angle)
    return from_parts(abs * xp.cos(angle), abs * xp.sin(angle))


def _require_matching_out(part: Tensor, out: Tensor | None) -> None:
    if isinstance(out, Tensor) and part.is_floating_point() and out.dtype is not part.dtype.to_complex():
        raise RuntimeError(f"Expected dtype {part.dtype.to_complex()} but got {out.dtype} for argument 'out'")


@composite()
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Any:
    _require_matching_out(real, out)
    if real.dtype is dtypes.float16 and isinstance(imag, Tensor) and imag.dtype is dtypes.float16:
        return _half_complex(real, imag, out=out)
    return _complex(real, imag, out=out)


@composite()
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Any:
    _require_matching_out(abs, out)
    return _polar(abs, angle, out=out)


def _angle_gradient(grad: Array, input: Array) -> Array:
    if input.dtype.kind != "c":
        return xp.zeros_like(grad)
    return xp.where(input == 0, 0, grad * -1j / input)


def _angle_strides(spec: Spec, operands: Sequence[Layout]) -> Layout:
    return (formats.contiguous if operands[0].dtype.is_complex else formats.elementwise)(spec, operands)


@pointwise(forms=METHOD | OUT, promote=Promote.FLOAT, gradient=_angle_gradient, strides=_angle_strides)
def angle(input: Array) -> Array:
    if input.dtype.kind == "c":
        return xp.arctan2(input.imag, input.real)
    return xp.where(xp.isnan(input), input, (input < 0).astype(input.dtype) * np.pi)


@composite()
def view_as_real(input: Tensor) -> Tensor:
    if not input.is_complex():
        raise RuntimeError("view_as_real: the input is not complex")
    if is_conj(input):
        raise RuntimeError("view_as_real: the input is a conjugate view. Call resolve_conj() first, which copies it")
    spec = spec_of((*input.shape, 2), input.dtype.to_real(), input.device)
    layout = layout_of(spec, (*(2 * stride for stride in input.stride()), 1))
    return make_view(
        input, layout, 2 * input._offset, "ViewAsRealBackward0", lambda grad: complex(grad[..., 0], grad[..., 1])
    )


@composite()
def view_as_complex(input: Tensor) -> Tensor:
    if input.dtype not in (dtypes.float16, dtypes.float32, dtypes.float64):
        raise RuntimeError(f"view_as_complex: the input must be float16, float32 or float64, not {input.dtype}")
    if input.shape[-1:] != (2,):
        raise RuntimeError("view_as_complex: the last size must be 2, for the real and imaginary parts")
    if is_neg(input):
        raise RuntimeError("view_as_complex: the input is a negative view. Call resolve_neg() first, which copies it")
    *shape, _ = input.shape
    *strides, last = input.stride()
    if last != 1:
        raise RuntimeError("view_as_complex: the last stride must be 1. Call contiguous() first")
    if any(stride % 2 for size, stride in zip(shape, strides, strict=True) if size != 1):
        raise RuntimeError("view_as_complex: every stride except the last must be even. Call contiguous() first")
    if input._offset % 2:
        raise RuntimeError("view_as_complex: the storage offset is odd. Call clone() first")
    spec = spec_of(tuple(shape), input.dtype.to_complex(), input.device)
    layout = layout_of(spec, tuple(stride // 2 for stride in strides))
    return make_view(input, layout, input._offset // 2, "ViewAsComplexBackward0", view_as_real)


def _set_real(self: Tensor, value: Any) -> None:
    real(self)[...] = value


def _set_imag(self: Tensor, value: Any) -> None:
    imag(self)[...] = value


@tensor_property(_set_real)
@composite()
def real(input: Tensor) -> Any:
    return view_as_real(_flip(input) if is_conj(input) else input).select(-1, 0) if input.is_complex() else input


@tensor_property(_set_imag)
@composite()
def imag(input: Tensor) -> Any:
    if not input.is_complex():
        raise RuntimeError("imag: a real tensor has no imaginary part.")
    return _flip(imag(_flip(input))) if is_conj(input) else view_as_real(input).select(-1, 1)


@pointwise(forms=FUNCTION, gradient=lambda grad: grad.conj())
def _conj_physical(input: Array) -> Array:
    return input.conj()


def _flip(input: Tensor) -> Tensor:
    layout = input._layout.with_flip(not input._layout.flipped)
    node = "ConjBackward0" if input.is_complex() else "NegViewBackward0"
    return make_window(input, layout, input._offset, node, _flip)


@method
def _neg_view(self: Tensor) -> Tensor:
    if not self.is_floating_point():
        raise NotImplementedError(f"A negative view is of a real floating point tensor, not of a {self.dtype} one")
    return _flip(self)


@composite(METHOD)
def conj(input: Tensor) -> Any:
    return _flip(input) if input.is_complex() else input


@composite(ALL | Form.EXACT_OUT)
def conj_physical(input: Tensor) -> Any:
    return _conj_physical(input) if input.is_complex() else input


@composite(METHOD)
def resolve_conj(input: Tensor) -> Any:
    return input.clone() if is_conj(input) else input


@composite(METHOD)
def resolve_neg(input: Tensor) -> Any:
    return input.clone() if is_neg(input) else input


@composite(METHOD)
def is_conj(input: Tensor) -> bool:
    return input._layout.flipped and input.is_complex()


@composite(METHOD)
def is_neg(input: Tensor) -> bool:
    return input._layout.flipped and not input.is_complex()


@composite(METHOD)
def adjoint(input: Tensor) -> Any:
    if input.ndim == 1:
        raise RuntimeError("mH: a 1D tensor is neither a matrix nor a batch of them.")
    if input.ndim == 0:
        callsite.warn("The adjoint of a 0-D tensor is deprecated. Use conj() instead")
        return conj(input)
    return conj(input.transpose(-2, -1))


@tensor_property()
def mH(self: Tensor) -> Any:
    return adjoint(self)


@tensor_property()
def H(self: Tensor) -> Any:
    if self.ndim not in (0, 2):
        raise RuntimeError(f"H takes a matrix, not a {self.ndim}D tensor. For a batch, use mH.")
    return adjoint(self)


conj_physical_ = in_place(conj_physical)
