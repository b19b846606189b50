"""Deformable convolution (Dai et al., 2017), and its modulated form (Zhu et al., 2018)."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from clorch import nn
from clorch._operators.factories import arange, empty
from clorch._operators.toolkit import Array, Tensor, add_at, checks, constant, op, xp
from clorch._runtime.ir.layout import Spec
from clorch.amp.autocast_mode import autocast
from clorch.vision.ops._utils import in_one_float_dtype, is_autocast

_Pair = int | Sequence[int]
_Corner = tuple[Array, Array, Array, Array]


def _corners(shape: Sequence[int], y: Array, x: Array) -> Iterator[_Corner]:
    """For each of a point's four neighbours: its row in `_table`, its weight, and that weight's slopes in y and x."""
    count, height, width, _ = shape
    top, left, planes = xp.floor(constant(y)), xp.floor(constant(x)), xp.arange(count)[:, None]
    for row, down, down_slope in (top, 1 - (y - top), -1), (top + 1, y - top, 1):
        for column, across, across_slope in (left, 1 - (x - left), -1), (left + 1, x - left, 1):
            exists = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            place = (planes * height + row.astype(np.int64)) * width + column.astype(np.int64)
            yield xp.where(exists, place + 1, 0), down * across, down_slope * across, down * across_slope


def _table(planes: Array) -> Array:
    """A row of zeros for what lies outside, and then a row for each pixel."""
    channels = planes.shape[-1]
    return xp.concatenate([xp.zeros((1, channels), planes.dtype), planes.reshape(-1, channels)])


def _planes_gradient(grad: Array, planes_spec: Spec, y: Array, x: Array, mask: Array) -> Array:
    table = _table(xp.zeros(planes_spec.shape, grad.dtype))
    for rows, weights, _, _ in _corners(planes_spec.shape, y, x):
        table = add_at(table, rows, grad * (weights * mask)[..., None])
    return table[1:].reshape(planes_spec.shape)


def _point_gradients(grad: Array, planes: Array, y: Array, x: Array, mask: Array) -> tuple[Array, Array, Array]:
    table, totals = _table(planes), [0, 0, 0]
    for rows, *factors in _corners(planes.shape, y, x):
        agreement = xp.einsum("psc,psc->ps", table[rows], grad)
        totals = [total + agreement * factor for total, factor in zip(totals, factors, strict=True)]
    return totals[1] * mask, totals[2] * mask, totals[0]


@op(
    portable=True,
    shape=lambda planes_spec, y_spec: (*y_spec.shape, planes_spec.shape[-1]),
    gradient={"planes": _planes_gradient, ("y", "x", "mask"): _point_gradients},
)
def _bilinear_samples(planes: Array, y: Array, x: Array, mask: Array) -> Array:
    """From [P, H, W, C] at the points [P, S], times `mask`. Outside, the planes are zero."""
    table = _table(planes)
    return sum(table[rows] * (weights * mask)[..., None] for rows, weights, _, _ in _corners(planes.shape, y, x))


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise RuntimeError(f"deform_conv2d(): {problem}")


def _output_size(input: Tensor, weight: Tensor, *geometry: Sequence[int]) -> list[int]:
    stride, padding, dilation = geometry
    _require(min(*stride, *dilation) > 0, f"{stride=} and {dilation=} must be positive")
    _require(min(padding) >= 0, f"{padding=} must not be negative")
    axes = zip(input.shape[2:], weight.shape[2:], *geometry, strict=True)
    sizes = [(size + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for size, kernel, step, pad, gap in axes]
    _require(min(sizes) > 0, f"the output's size would be {sizes}, which is too small")
    return sizes


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Pair = (1, 1),
    padding: _Pair = (0, 0),
    dilation: _Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps are moved by `offset` and scaled by `mask`.

    For each group of channels and each tap, `offset` has a channel for y and one for x, and `mask` has one channel.
    """
    operands = {"input": input, "offset": offset, "weight": weight, "bias": bias, "mask": mask}
    given = {name: each for name, each in operands.items() if each is not None}
    floats = dict(zip(given, in_one_float_dtype("deform_conv2d", **given), strict=True))
    _require(input.ndim == offset.ndim == weight.ndim == 4, "input, offset and weight must have 4 dimensions")
    geometry = [checks.per_dim(each, 2, "stride, padding and dilation") for each in (stride, padding, dilation)]
    (batch, channels, height, width), (outputs, group_channels, *kernel) = input.shape, weight.shape
    sizes, taps = _output_size(input, weight, *geometry), math.prod(kernel)
    _require(0 < group_channels <= channels, f"the weight {list(weight.shape)} does not suit {channels} channels")
    groups, offset_groups = channels // group_channels, offset.size(1) // (2 * taps)
    _require(not channels % group_channels and not outputs % groups, f"the weight makes no whole groups of {channels}")
    _require(offset_groups, f"offset needs a multiple of {2 * taps} channels, but has {offset.size(1)}")
    _require(not channels % offset_groups, f"{channels} channels cannot be divided into {offset_groups} offset groups")
    for name, depth in {"offset": 2 * offset_groups * taps, "mask": offset_groups * taps}.items():
        if name in floats:
            expected, found = [batch, depth, *sizes], list(floats[name].shape)
            _require(found == expected, f"{name} must have size {expected}, but has {found}")

    plane_count, depth, places = batch * offset_groups, channels // offset_groups, math.prod(sizes)
    planes = floats["input"].reshape(plane_count, depth, height, width).permute(0, 2, 3, 1)
    shifts = floats["offset"].reshape(plane_count, *kernel, 2, *sizes).unbind(3)
    ys, xs = (
        arange(extent, device=input.device)[:, None] * gap + arange(size, device=input.device) * step - pad
        for extent, size, step, pad, gap in zip(kernel, sizes, *geometry, strict=True)
    )
    y, x = (shifts[0] + ys[:, None, :, None]).flatten(1), (shifts[1] + xs[:, None, :]).flatten(1)
    samples = _bilinear_samples(planes, y, x, y.new_ones(()) if mask is None else floats["mask"].reshape(y.shape))
    patches = samples.reshape(batch, offset_groups, taps, places, depth).permute(0, 3, 2, 1, 4)
    patches = patches.reshape(batch * places, taps, groups, group_channels).permute(2, 0, 1, 3).flatten(2)
    filters = floats["weight"].permute(0, 2, 3, 1).reshape(groups, outputs // groups, taps * group_channels)
    with autocast(input.device.type, enabled=False) if is_autocast(input) else contextlib.nullcontext():
        result = (patches @ filters.mT).transpose(0, 1).reshape(batch, *sizes, outputs)
    return (result if bias is None else result + floats["bias"]).permute(0, 3, 1, 2).contiguous().to(input.dtype)


class DeformConv2d(nn.Module):
    """`deform_conv2d` as a layer."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Pair,
        stride: _Pair = 1,
        padding: _Pair = 0,
        dilation: _Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{in_channels=} and {out_channels=} must be divisible by {groups=}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = checks.per_dim(kernel_size, 2, "kernel_size")
        self.stride, self.padding = checks.per_dim(stride, 2, "stride"), checks.per_dim(padding, 2, "padding")
        self.dilation = checks.per_dim(dilation, 2, "dilation")
        self.weight = nn.Parameter(empty(out_channels, in_channels // groups, *self.kernel_size))
        self.register_parameter("bias", nn.Parameter(empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)

    def extra_repr(self) -> str:
        usual = {"kernel_size": None, "stride": None, "padding": (0, 0), "dilation": (1, 1), "groups": 1}
        shown = [f"{name}={getattr(self, name)}" for name, value in usual.items() if getattr(self, name) != value]
        shown += ["bias=False"] if self.bias is None else []
        return ", ".join([str(self.in_channels), str(self.out_channels), *shown])
