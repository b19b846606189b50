"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from clorch._ops.factories import require_representable
from clorch._ops.toolkit import Array, Raw, Tensor, cast, checks, composite, formats, op, xp

__all__ = ["pad"]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}

Sides = Sequence[tuple[int, int]]


def _require_room(input: Array, sides: Sides, least: int) -> None:
    for size, (before, after) in zip(input.shape, sides, strict=True):
        if (before or after) and size + before + after < least:
            raise RuntimeError(f"A dimension of size {size} cannot be padded by {before} and {after}: nothing is left")


@op(linear=True, strides=formats.channels_last_if_any)
def _constant_pad_nd(input: Array, sides: Sides, value: Raw) -> Array:
    _require_room(input, sides, 0)
    return jax.lax.pad(input, cast(value, input.dtype), [(before, after, 0) for before, after in sides])


@op(linear=True, strides=formats.channels_last_if_any, node="ReflectionPad2DBackward0")
def _pad_from_edges(input: Array, sides: Sides, mode: str) -> Array:
    _require_room(input, sides, 0 if mode == "circular" else 1)
    for dim, (size, pair) in enumerate(zip(input.shape, sides, strict=True)):
        if max(pair) > {"reflect": size - 1, "circular": size}.get(mode, max(pair)) and max(pair) > 0:
            raise RuntimeError(f"{mode} padding {pair} is too large for dimension {dim} of input {list(input.shape)}")
    cuts = [(min(before, 0), min(after, 0), 0) for before, after in sides]
    additions, zero = [(max(before, 0), max(after, 0)) for before, after in sides], xp.zeros((), input.dtype)
    if mode == "circular":  # It wraps around what is left after cutting. The others cut last.
        return xp.pad(jax.lax.pad(input, zero, cuts), additions, "wrap")
    return jax.lax.pad(xp.pad(input, additions, _NUMPY_MODES[mode]), zero, cuts)


@composite()
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    amounts = checks.sizes((pad,), "pad")
    padded = len(amounts) // 2
    if len(amounts) % 2 or padded > input.ndim:
        raise RuntimeError(
            f"Padding length must be even and at most twice the {input.ndim} dimensions, not {len(amounts)}"
        )
    sides = [(0, 0)] * (input.ndim - padded) + list(zip(amounts[-2::-2], amounts[::-2], strict=True))
    if mode == "constant":
        return _constant_pad_nd(input, sides, require_representable(float(value or 0), input.dtype))
    if mode not in _NUMPY_MODES:
        raise NotImplementedError(f"Unrecognised padding mode {mode}")
    if value:
        raise RuntimeError(f'Padding mode "{mode}" doesn\'t take in value argument')
    if not 1 <= padded <= 3 or input.ndim - padded not in (1, 2):
        raise NotImplementedError(
            f"{mode} padding of {padded} dimensions needs one or two more, but got {input.ndim}D input"
        )
    return _pad_from_edges(input, sides, mode)
