"""Dropout of elements and of whole channels."""

from __future__ import annotations

from typing import Any

from clorch._operators.factories import empty_like
from clorch._operators.neural.activation import activate, activation
from clorch._operators.neural.gates import SELU_ALPHA, SELU_SCALE
from clorch._operators.toolkit import Array, Raw, Scalar, Tensor, composite, dtypes, formula_loops, loops
from clorch._runtime.observe import callsite

__all__ = ["alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d", "feature_alpha_dropout"]

# SELU tends to minus this, and alpha dropout drops elements to there.
_SATURATION = SELU_ALPHA * SELU_SCALE


def require_probability(p: float, error: type[Exception] = ValueError) -> None:
    if not 0 <= p <= 1:
        raise error(f"dropout: p={p} is not a probability between 0 and 1")


@activation(
    gradient=lambda grad, keep, scale: grad * (keep * scale),
    loops=formula_loops(
        lambda input, keep, scale: loops.multiplied_twice(input, keep, scale),
        lambda grad, keep, scale: loops.multiplied_twice(grad, keep, scale),
        when=lambda keep_spec: keep_spec.dtype is dtypes.bool,
    ),
    node="MulBackward0",
)
def dropped(input: Array, keep: Raw, scale: Scalar) -> Array:
    return input * (keep * scale)


@activation(gradient=lambda grad, keep: grad * keep, node="NativeDropoutBackward0")
def dropped_with_unscaled_gradient(input: Array, keep: Raw, scale: Scalar) -> Array:
    """What PyTorch's `native_dropout` does when `train` is None."""
    return input * (keep * scale)


def _alpha_dropped(input: Tensor, keep: Tensor, p: float) -> Any:
    """Scaled and shifted, so that a mean of 0 and a variance of 1 survive."""
    scale, kept = ((_SATURATION**2 * p + 1) * (1 - p)) ** -0.5, keep.to(input.dtype)
    return input * (kept * scale) + ((kept - 1) * (_SATURATION * scale) + _SATURATION * scale * p)


def drop(input: Tensor, p: float, training: bool, inplace: bool, *, leading: int = 0, alpha: bool = False) -> Any:
    """With `leading`, only that many dimensions are drawn for, and each draw decides all that lies behind them."""
    require_probability(p)
    if not training or p == 0 or input.numel() == 0:
        return input
    if p == 1:
        return input.mul_(0) if inplace else input * 0
    if not input.is_floating_point():
        raise RuntimeError(f"dropout needs a floating point input, not {input.dtype}")
    if input.ndim < leading:
        raise RuntimeError(f"Dropping channels needs at least {leading} dimensions, but the input has {input.ndim}")
    if leading:
        keep = input.new_empty((*input.shape[:leading], *[1] * (input.ndim - leading)), dtype=dtypes.bool)
    else:
        keep = empty_like(input, dtype=dtypes.bool)
    keep.bernoulli_(1 - p)
    if alpha:
        return activate(_alpha_dropped, inplace, input, keep, p)
    return activate(dropped, inplace, input, keep, 1 / (1 - p))


@composite()
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return drop(input, p, training, inplace)


@composite()
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    require_probability(p)
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected an input of shape (N, C, L) or (C, L), but got {list(input.shape)}")
    return drop(input, p, training, inplace, leading=input.ndim - 1)


@composite()
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if input.ndim != 4:
        message = f"dropout2d: a {input.ndim}-D input is deprecated, and its dimension 1 is taken for the channels."
        callsite.warn(message)
    return drop(input, p, training, inplace, leading=2)


@composite()
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if input.ndim not in (4, 5):
        message = f"dropout3d: a {input.ndim}-D input is deprecated, and its dimension 0 is taken for the channels."
        callsite.warn(message)
    return drop(input, p, training, inplace, leading=2 if input.ndim == 5 else 1)


@composite()
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Any:
    return drop(input, p, training, inplace, alpha=True)


@composite()
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Any:
    return drop(input, p, training, inplace, leading=2, alpha=True)
