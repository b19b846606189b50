"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax

from clorch._ops.factories import require_representable
from clorch._ops.toolkit import BOOLEAN, Array, Promote, Raw, Tensor, cast, checks, composite, formats, op, xp
from clorch.nn.functional._windows import require_planes

__all__ = ["pad"]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge"}

Sides = Sequence[tuple[int, int]]


def _require_room(input: Array, sides: Sides, least: int) -> None:
    for size, (before, after) in zip(input.shape, sides, strict=True):
        if (before or after) and size + before + after < least:
            raise RuntimeError(f"A dimension of size {size} cannot be padded by {before} and {after}: nothing is left")


def _require_source(input: Array, sides: Sides, mode: str, spare: int) -> None:
    """Each side repeats the input at most once, less `spare` elements."""
    for dim, (size, pair) in enumerate(zip(input.shape, sides, strict=True)):
        if max(pair) > max(size - spare, 0):
            raise RuntimeError(f"{mode} padding {pair} is too large for dimension {dim} of input {list(input.shape)}")


def _cut(input: Array, sides: Sides) -> Array:
    return jax.lax.pad(
        input, xp.zeros((), input.dtype), [(min(before, 0), min(after, 0), 0) for before, after in sides]
    )


def _additions(sides: Sides) -> Sides:
    return [(max(before, 0), max(after, 0)) for before, after in sides]


@op(linear=True, strides=formats.channels_last_if_any)
def _constant_pad_nd(input: Array, sides: Sides, value: Raw) -> Array:
    return jax.lax.pad(input, cast(value, input.dtype), [(before, after, 0) for before, after in sides])


@op(
    promote=Promote.COMMON,
    refuses=(BOOLEAN,),
    linear=True,
    strides=formats.channels_last_if_any,
    node="ReflectionPad2DBackward0",
)
def _pad_from_edges(input: Array, sides: Sides, mode: str) -> Array:
    _require_room(input, sides, 1)
    if mode == "reflect":
        _require_source(input, sides, mode, 1)
    return _cut(xp.pad(input, _additions(sides), _NUMPY_MODES[mode]), sides)


@op(linear=True, node="CopySlices")
def _pad_circular(input: Array, sides: Sides) -> Array:
    _require_room(input, sides, 0)
    _require_source(input, sides, "circular", 0)
    return xp.pad(_cut(input, sides), _additions(sides), "wrap")


def _sides(input: Tensor, pad: Sequence[int]) -> Sides:
    """What goes before and after each dimension, from a list that starts with the last."""
    amounts = checks.sizes((pad,), "pad")
    if len(amounts) % 2 or len(amounts) > 2 * input.ndim:
        raise RuntimeError(
            f"Padding length must be even and at most twice the {input.ndim} dimensions, not {len(amounts)}"
        )
    return [(0, 0)] * (input.ndim - len(amounts) // 2) + list(zip(amounts[-2::-2], amounts[::-2], strict=True))


@composite()
def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Any = 0) -> Any:
    sides, grows = _sides(input, pad), False
    for size, (before, after) in zip(input.shape, sides, strict=True):
        if size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"Padding by {before} and {after} cuts more than the {size} elements of a dimension")
        grows = grows or before > 0 or after > 0
    if grows:
        number = value.item() if isinstance(value, Tensor) else value
        return _constant_pad_nd(input, sides, require_representable(number, input.dtype))
    for dim, (before, after) in enumerate(sides):
        if before or after:
            input = input.narrow(dim, -before, input.shape[dim] + before + after)
    return input.clone()


@composite()
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    if mode == "constant":
        return constant_pad_nd(input, pad, 0.0 if value is None else float(value))
    sides, padded = _sides(input, pad), len(pad) // 2
    if mode not in (*_NUMPY_MODES, "circular"):
        raise NotImplementedError(f"Unrecognised padding mode {mode}")
    if value:
        raise RuntimeError(f'Padding mode "{mode}" doesn\'t take in value argument')
    if not 1 <= padded <= 3 or input.ndim - padded not in (1, 2):
        raise NotImplementedError(
            f"{mode} padding of {padded} dimensions needs one or two more, but got {input.ndim}D input"
        )
    if mode == "circular":
        return _pad_circular(input, sides)
    require_planes(input, padded)
    return _pad_from_edges(input, sides, mode)
