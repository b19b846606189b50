"""How much boxes overlap. Upright ones are corners in the last dimension, and broadcast in the others."""

from __future__ import annotations

import math

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.toolkit import Array, op, xp


def _product(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


def sides_of(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def shared_sides(first: Tensor, second: Tensor) -> Tensor:
    """Negative along an axis on which the boxes are apart."""
    return first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])


def hull_sides(first: Tensor, second: Tensor) -> Tensor:
    """Those of the smallest box that holds both."""
    return first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])


def paired_intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """As the losses need them: boxes that only touch get no gradient from their intersection."""
    sides = shared_sides(first, second)
    shared = _product(sides).where((sides > 0).all(-1), 0)
    return shared, _product(sides_of(first)) + _product(sides_of(second)) - shared


def distance_penalty(first: Tensor, second: Tensor, eps: float) -> Tensor:
    """The squared distance between the centres, over the hull's squared diagonal (Zheng et al., 2019)."""
    apart = (first[..., :2] + first[..., 2:]) / 2 - (second[..., :2] + second[..., 2:]) / 2
    return apart.square().sum(-1) / (hull_sides(first, second).square().sum(-1) + eps)


def aspect_penalty(first: Tensor, second: Tensor, iou: Tensor, eps: float) -> Tensor:
    """What complete IoU charges for a difference in shape. Its weight counts as a constant."""
    one, other = ((sides[..., 0] / sides[..., 1]).atan() for sides in (sides_of(first), sides_of(second)))
    mismatch = 4 / math.pi**2 * (one - other).square()
    return (mismatch / (1 - iou + mismatch + eps)).detach() * mismatch


def _turned(x: Array, y: Array, degrees: Array) -> tuple[Array, Array]:
    cos, sin = xp.cos(xp.deg2rad(degrees)), xp.sin(xp.deg2rad(degrees))
    return x * cos + y * sin, y * cos - x * sin


@op(portable=True, differentiable=False)
def rotated_iou(first: Array, second: Array) -> Array:
    """For every pair of boxes in the format "cxcywhr".

    In the frame where the second box is upright, clamping the first's outline to it leaves the intersection's area.
    """
    x, y, width, height, angle = (first[:, None, column, None] for column in range(5))
    frame_x, frame_y, frame_width, frame_height, frame_angle = (second[:, column, None] for column in range(5))
    signs = np.array([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]], first.dtype)
    centre = _turned(x - frame_x, y - frame_y, -frame_angle)
    spokes = _turned(width * signs[0], height * signs[1], angle - frame_angle)
    starts = [(middle + spoke)[..., None] for middle, spoke in zip(centre, spokes, strict=True)]
    edges = [xp.roll(start, -1, -2) - start for start in starts]
    reaches = frame_width[..., None] / 2, frame_height[..., None] / 2
    axes = list(zip(starts, edges, reaches, strict=True))
    # A clamped edge bends where it crosses the line of one of the four sides.
    bends = [(side * reach - start) / xp.where(edge == 0, 1, edge) for start, edge, reach in axes for side in (-1, 1)]
    stops = xp.sort(xp.clip(xp.concatenate([xp.zeros_like(bends[0]), *bends, xp.ones_like(bends[0])], -1), 0, 1), -1)
    xs, ys = (xp.clip(start + stops * edge, -reach, reach) for start, edge, reach in axes)
    shared = abs(((xs[..., 1:] + xs[..., :-1]) * (ys[..., 1:] - ys[..., :-1])).sum((-2, -1))) / 2
    areas = (width * height)[..., 0], (frame_width * frame_height)[..., 0]
    is_empty = xp.minimum(*areas) < 1e-14
    return xp.where(is_empty, 0, xp.minimum(shared / (areas[0] + areas[1] - shared), 1))
