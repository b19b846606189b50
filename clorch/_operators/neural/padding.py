"""Padding."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.factories import require_representable
from clorch._operators.neural.windows import cpu_half_type, require_planes
from clorch._operators.shapes import checked
from clorch._operators.toolkit import (
    BOOLEAN,
    Array,
    Promote,
    Raw,
    Tensor,
    add_at,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.system.deferred import jax

__all__ = ["pad"]

_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge"}

Sides = Sequence[tuple[int, int]]


def _require_room(input: Array | Spec, sides: Sides, least: int) -> None:
    for size, (before, after) in zip(input.shape, sides, strict=True):
        if (before or after) and size + before + after < least:
            raise RuntimeError(f"A dimension of size {size} cannot be padded by {before} and {after}: nothing is left")


def _require_source(input: Array | Spec, sides: Sides, mode: str, spare: int) -> None:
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


def _padded_shape(input_spec: Spec, sides: Sides) -> Shape:
    return tuple([size + before + after for size, (before, after) in zip(input_spec.shape, sides, strict=True)])


@op(
    linear=True,
    strides=formats.channels_last_if_any,
    bounds=lambda input, value: input | value,
    shape=lambda input_spec, pad: _padded_shape(input_spec, _sides(input_spec, pad)),
    sizes=("pad",),
)
def _constant_pad_nd(input: Array, pad: Shape, value: Raw) -> Array:
    return jax.lax.pad(input, cast(value, input.dtype), [(before, after, 0) for before, after in _sides(input, pad)])


def _half_edge_gradient(grad: Array, input_spec: Spec, sides: Sides, mode: str) -> Array:
    """PyTorch adds in the order of the padded elements. Only the borders need a scatter, before or after the rest."""
    lead = next((dim for dim, pair in enumerate(sides) if any(pair)), len(sides) - 1)
    sizes, amounts = input_spec.shape[lead:], _additions(sides[lead:])
    elements = np.arange(math.prod(sizes)).reshape(sizes)
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in sides[lead:])
    sources = np.pad(elements, amounts, _NUMPY_MODES[mode])[kept].ravel()  # type: ignore[call-overload]
    is_border = np.pad(elements, amounts, constant_values=-1)[kept].ravel() < 0
    places, own_places = np.arange(len(sources)), np.full(elements.size, -1)
    own_places[sources[~is_border]] = places[~is_border]
    early, late = places[places < own_places[sources]], places[places > own_places[sources]]
    inner = jax.lax.pad(grad, xp.zeros((), grad.dtype), [(-before, -after, 0) for before, after in sides])
    flat, inner = (each.reshape(*each.shape[:lead], math.prod(each.shape[lead:])) for each in (grad, inner))
    total = add_at(xp.zeros_like(inner), (..., sources[early]), flat[..., early])
    total = cast(cast(total, dtypes.float32) + inner, grad.dtype)  # XLA would move a plain sum into the scatter.
    return add_at(total, (..., sources[late]), flat[..., late]).reshape(input_spec.shape)


def _require_edges(input: Array | Spec, sides: Sides, mode: str) -> None:
    _require_room(input, sides, 0 if mode == "circular" else 1)
    if mode != "replicate":
        _require_source(input, sides, mode, 1 if mode == "reflect" else 0)


@checked
def _extended_shape(input_spec: Spec, sides: Sides, mode: str) -> Shape | None:
    _require_edges(input_spec, sides, mode)
    return _padded_shape(input_spec, sides) if input_spec.size and min(map(min, sides)) >= 0 else None


def _from_edges(input: Array, sides: Sides, mode: str) -> Array:
    _require_edges(input, sides, mode)
    return _cut(xp.pad(input, _additions(sides), _NUMPY_MODES[mode]), sides)


_edge_op = functools.partial(
    op,
    name="pad_from_edges",
    refuses=(BOOLEAN,),
    linear=True,
    strides=formats.channels_last_if_any,
    node="ReflectionPad2DBackward0",
    flat_gradient=True,
    shape=_extended_shape,
)
_pad_from_edges = _edge_op(promote=Promote.COMMON)(_from_edges)
_pad_half_from_edges = _edge_op(gradient=_half_edge_gradient)(_from_edges)


@op(linear=True, node="CopySlices", shape=lambda input_spec, sides: _extended_shape(input_spec, sides, "circular"))
def _pad_circular(input: Array, sides: Sides) -> Array:
    _require_edges(input, sides, "circular")
    result = _cut(input, sides)
    # Half gradients are rounded after each dimension, and this is PyTorch's order.
    for dim, (before, after) in reversed(list(enumerate(_additions(sides)))):
        if before or after:
            size = result.shape[dim]
            head = jax.lax.slice_in_dim(result, size - before, size, axis=dim)
            result = xp.concatenate([head, result, jax.lax.slice_in_dim(result, 0, after, axis=dim)], dim)
    return result


def _sides(input: Tensor | Spec, pad: Sequence[int]) -> Sides:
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
        return _constant_pad_nd(input, checks.sizes((pad,), "pad"), require_representable(number, input.dtype))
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
    return (_pad_half_from_edges if cpu_half_type(input) else _pad_from_edges)(input, sides, mode)
