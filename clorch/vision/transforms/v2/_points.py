"""Where each geometric transform takes key points. A kernel that changes the canvas also returns the new one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch.vision.transforms._distortion import Corners, perspective_coefficients, still_grid
from clorch.vision.transforms._geometry import Size, borders, height_and_width, resized_shape
from clorch.vision.transforms._warping import checked_motion, expanded_size, inverse_map
from clorch.vision.transforms.v2._boxes import Canvas, as_floats
from clorch.vision.transforms.v2._dispatch import plain

Placed = tuple[Tensor, tuple[int, int]]


def _flipped(points: Tensor, axis: int, last: int) -> Tensor:
    flipped = plain(points).clone()
    flipped[..., axis] = last - flipped[..., axis]
    return flipped


def horizontal_flip_keypoints(keypoints: Tensor, canvas_size: Canvas) -> Tensor:
    return _flipped(keypoints, 0, canvas_size[1] - 1)


def vertical_flip_keypoints(keypoints: Tensor, canvas_size: Canvas) -> Tensor:
    return _flipped(keypoints, 1, canvas_size[0] - 1)


def resize_keypoints(keypoints: Tensor, size: Size | None, canvas_size: Canvas, max_size: int | None = None) -> Placed:
    (height, width), points = resized_shape(canvas_size, size, max_size), plain(keypoints)
    if (height, width) == tuple(canvas_size):
        return points, (height, width)
    ratios = as_floats(points).new_tensor([width / canvas_size[1], height / canvas_size[0]])
    return (points * ratios).to(points.dtype), (height, width)


def crop_keypoints(keypoints: Tensor, top: int, left: int, height: int, width: int) -> Placed:
    return plain(keypoints) - plain(keypoints).new_tensor([left, top]), (height, width)


def padding_as_crop(canvas_size: Canvas, padding: Size, padding_mode: str) -> tuple[int, int, int, int]:
    if padding_mode != "constant":
        raise ValueError(f"Boxes and key points can be padded only in constant mode, not in {padding_mode!r}")
    left, top, right, bottom = borders(padding)
    return -top, -left, top + canvas_size[0] + bottom, left + canvas_size[1] + right


def pad_keypoints(keypoints: Tensor, canvas_size: Canvas, padding: Size, padding_mode: str = "constant") -> Placed:
    return crop_keypoints(keypoints, *padding_as_crop(canvas_size, padding, padding_mode))


def middle_as_crop(canvas_size: Canvas, output_size: Size) -> tuple[int, int, int, int]:
    height, width = height_and_width(output_size, "output_size")
    return round((canvas_size[0] - height) / 2), round((canvas_size[1] - width) / 2), height, width


def center_crop_keypoints(inpt: Tensor, canvas_size: Canvas, output_size: Size) -> Placed:
    return crop_keypoints(inpt, *middle_as_crop(canvas_size, output_size))


def resized_crop_keypoints(keypoints: Tensor, top: int, left: int, height: int, width: int, size: Size) -> Placed:
    cropped, canvas_size = crop_keypoints(keypoints, top, left, height, width)
    return resize_keypoints(cropped, size, canvas_size)


def _undoing(inverse: Any) -> Any:
    """The 3x3 matrix that takes inputs to outputs, from all or the first two rows of the one that does the reverse."""
    return np.linalg.inv(np.vstack([inverse, [0, 0, 1]])[:3])


def _through(matrix: Any, points: Tensor) -> Tensor:
    """Each point's (x, y, 1), times each row of `matrix`."""
    floats = as_floats(plain(points))
    for_x, for_y, offset = floats.new_tensor(matrix.T)
    return floats[..., :1] * for_x + floats[..., 1:] * for_y + offset


def _pivot(center: Sequence[float] | None, canvas_size: Canvas) -> Sequence[float]:
    return (canvas_size[1] / 2, canvas_size[0] / 2) if center is None else center


def affine_keypoints(
    keypoints: Tensor,
    canvas_size: Canvas,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    center: Sequence[float] | None = None,
) -> Placed:
    inverse = inverse_map(_pivot(center, canvas_size), *checked_motion(angle, translate, scale, shear))
    return _through(_undoing(inverse)[:2], keypoints).to(keypoints.dtype), (canvas_size[0], canvas_size[1])


def rotate_keypoints(
    keypoints: Tensor, canvas_size: Canvas, angle: float, expand: bool = False, center: Sequence[float] | None = None
) -> Placed:
    inverse, (height, width) = inverse_map(_pivot(center, canvas_size), -angle, (0, 0), 1, (0, 0)), canvas_size
    forward = _undoing(inverse)[:2]
    turned = _through(forward, keypoints)
    if expand:
        turned = turned - _through(forward, turned.new_tensor([[0, 0], [0, height], [width, height], [width, 0]])).amin(
            0
        )
        height, width = expanded_size(inverse, height, width)
    return turned.to(keypoints.dtype), (height, width)


def chosen_coefficients(
    startpoints: Corners | None, endpoints: Corners | None, coefficients: Sequence[float] | None
) -> Sequence[float]:
    if coefficients is None and startpoints is not None and endpoints is not None:
        return perspective_coefficients(startpoints, endpoints)
    if coefficients is None or len(coefficients) != 8 or (startpoints is not None and endpoints is not None):
        raise ValueError("A perspective needs either startpoints and endpoints, or eight coefficients")
    return coefficients


def perspective_keypoints(
    keypoints: Tensor,
    canvas_size: Canvas,
    startpoints: Corners | None,
    endpoints: Corners | None,
    coefficients: Sequence[float] | None = None,
) -> Tensor:
    inverse = np.reshape([*chosen_coefficients(startpoints, endpoints, coefficients), 1], (3, 3))
    if np.linalg.det(inverse[:2, :2]) == 0:
        raise RuntimeError(f"The perspective {inverse.ravel()[:8].tolist()} cannot be inverted to move coordinates")
    forward = _undoing(inverse)
    seen = _through(forward / forward[2, 2], keypoints)
    return (seen[..., :2] / seen[..., 2:]).to(keypoints.dtype)


def elastic_keypoints(keypoints: Tensor, canvas_size: Canvas, displacement: Tensor) -> Tensor:
    """The displacement says where pixels come from. Its negative is taken for where they go, which is near enough."""
    floats = as_floats(plain(keypoints))
    grid = (still_grid(displacement, canvas_size, floats.dtype) - displacement).to(floats)[0]
    sides = floats.new_tensor([*canvas_size[::-1]])
    x, y = floats.clamp(min=0).minimum(sides - 1).long().unbind(-1)
    return ((grid[y, x] + 1) * (sides / 2) - 0.5).to(keypoints.dtype)
