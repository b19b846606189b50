"""Differences, derivatives and integrals of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._operators.arguments import require_tensors
from clorch._operators.joining import cat
from clorch._operators.toolkit import METHOD, OUT, Tensor, checks, composite, dtypes

__all__ = ["cumulative_trapezoid", "diff", "gradient", "trapezoid", "trapz"]


def _part(tensor: Tensor, dim: int, start: int | None, stop: int | None) -> Any:
    return tensor[(*[slice(None)] * dim, slice(start, stop))]


def _neighbours(tensor: Tensor, dim: int) -> tuple[Any, Any]:
    return _part(tensor, dim, None, -1), _part(tensor, dim, 1, None)


def _differences(tensor: Tensor, dim: int) -> Any:
    before, after = _neighbours(tensor, dim)
    return after ^ before if tensor.dtype is dtypes.bool else after - before


@composite(METHOD | OUT)
def diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None) -> Any:
    if not input.ndim:
        raise RuntimeError("diff(): cannot take differences of a 0-dim tensor")
    if checks.integer(n, "n") < 0:
        raise RuntimeError(f"diff(): n={n} is negative")
    dim = checks.wrap_dim(dim, input.ndim)
    given = {"prepend": prepend, "input": input, "append": append}
    present = {role: piece for role, piece in given.items() if piece is not None}
    require_tensors("diff", **present)
    pieces = list(present.values())
    for piece in pieces:
        if piece.ndim != input.ndim or _part(piece, dim, 0, 0).shape != _part(input, dim, 0, 0).shape:
            raise RuntimeError(
                f"diff(): prepend and append must have the input's shape {list(input.shape)}, "
                f"except along dimension {dim}, but got {list(piece.shape)}"
            )
    if n == 0:
        return input.clone()
    result = cat(pieces, dim) if len(pieces) > 1 else input
    for _ in range(min(n, result.shape[dim] + 1)):
        result = _differences(result, dim)
    return result


def _evenly_spaced_slopes(values: Tensor, dim: int, step: Any, edge_order: int) -> list[Any]:
    """The derivative at the first point, the inner points and the last point."""
    inner = (_part(values, dim, 2, None) - _part(values, dim, None, -2)) / step / 2
    head = [values.narrow(dim, index, 1) for index in range(edge_order + 1)]
    tail = [values.narrow(dim, index, 1) for index in range(-edge_order - 1, 0)]
    if edge_order == 1:
        return [(head[1] - head[0]) / step, inner, (tail[1] - tail[0]) / step]
    first = -1.5 * head[0] + 2 * head[1] - 0.5 * head[2]
    last = 0.5 * tail[0] - 2 * tail[1] + 1.5 * tail[2]
    return [first / step, inner, last / step]


def _parabola_slope(values: Tensor, steps: Tensor, dim: int, point: int) -> Any:
    """For each three neighbours, the slope of the parabola through them at the first, second or third."""
    left, right = _neighbours(steps, dim)
    span = left + right
    if point == 0:
        numerators = -(2 * left + right), span, -left
    elif point == 1:
        numerators = -right, right - left, left
    else:
        numerators = right, -span, 2 * right + left
    # The order of slicing decides the order in which the three gradients are added and rounded.
    third, second, first = _part(values, dim, 2, None), _part(values, dim, 1, -1), _part(values, dim, None, -2)
    return (
        numerators[0] / (left * span) * first
        + numerators[1] / (left * right) * second
        + numerators[2] / (right * span) * third
    )


def _unevenly_spaced_slopes(values: Tensor, dim: int, coordinates: Tensor, edge_order: int) -> list[Any]:
    if coordinates.ndim != 1 or len(coordinates) != values.shape[dim]:
        raise RuntimeError(
            f"gradient(): expected one coordinate for each of the {values.shape[dim]} points along dimension {dim}, "
            f"but the spacing has shape {list(coordinates.shape)}"
        )
    if coordinates.device is not values.device:
        raise RuntimeError(f"gradient(): the input is on {values.device}, but a spacing is on {coordinates.device}")
    steps = _steps_along(coordinates, dim, values.ndim)
    inner = _parabola_slope(values, steps, dim, 1)
    head = _part(values, dim, None, edge_order + 1), _part(steps, dim, None, edge_order)
    tail = _part(values, dim, -edge_order - 1, None), _part(steps, dim, -edge_order, None)
    if edge_order == 1:
        return [_differences(head[0], dim) / head[1], inner, _differences(tail[0], dim) / tail[1]]
    return [_parabola_slope(*head, dim, 0), inner, _parabola_slope(*tail, dim, 2)]


def _steps_along(coordinates: Tensor, dim: int, ndim: int) -> Any:
    steps = _differences(coordinates, 0)
    return steps.view([len(steps) if axis == dim else 1 for axis in range(ndim)])


@composite()
def gradient(input: Tensor, *, spacing: Any = None, dim: int | Sequence[int] | None = None, edge_order: int = 1) -> Any:
    if input.dtype in (dtypes.uint8, dtypes.bool):
        raise RuntimeError(f"gradient(): differences can be negative, so {input.dtype} input is not supported")
    if edge_order not in (1, 2):
        raise RuntimeError(f"gradient(): edge_order must be 1 or 2, but got {edge_order}")
    dims = range(input.ndim) if dim is None else checks.wrap_dims(dim, input.ndim)
    if isinstance(spacing, Tensor) and spacing.ndim:
        raise TypeError("gradient(): spacing must be a number, or a list of numbers or of tensors, not one tensor")
    listed = isinstance(spacing, tuple | list)
    spacings: Sequence[Any] = spacing if listed else [1 if spacing is None else spacing] * len(dims)
    if len(spacings) != len(dims):
        raise RuntimeError(f"gradient(): expected a spacing for each of {len(dims)} dimensions, got {len(spacings)}")
    derivatives = []
    for axis, step in zip(dims, spacings, strict=True):
        if input.size(axis) <= edge_order:
            raise RuntimeError(
                f"gradient(): each dimension needs at least edge_order + 1 points, but {axis} has {input.size(axis)}"
            )
        slopes = _unevenly_spaced_slopes if listed and isinstance(step, Tensor) else _evenly_spaced_slopes
        derivatives.append(cat(slopes(input, axis, step, edge_order), axis))
    return tuple(derivatives)


def _integration_dim(name: str, y: Tensor, x: Tensor | None, dx: Any, dim: int) -> int:
    if x is not None:
        require_tensors(name, x=x)
        if dx is not None:
            raise TypeError(f"{name}() takes either x or dx, not both")
    if y.dtype is dtypes.bool or (x is not None and x.dtype is dtypes.bool):
        raise RuntimeError(f"{name}: bool inputs are not supported")
    if isinstance(dx, bool | complex):
        raise RuntimeError(f"{name}: dx must be a real number, but got {dx}")
    if not y.ndim:
        raise IndexError(f"dim={dim} was given for a 0-dim tensor")
    return checks.wrap_dim(dim, y.ndim)


def _doubled_areas(name: str, y: Tensor, x: Tensor, dim: int) -> Any:
    if x.ndim != 1:
        widths = _differences(x[(None,) * (y.ndim - x.ndim)], dim)
    elif len(x) == y.shape[dim]:
        widths = _steps_along(x, dim, y.ndim)
    else:
        raise RuntimeError(f"{name}: `y` has {y.shape[dim]} points, but `x` has {len(x)}")
    left, right = _neighbours(y, dim)
    return (left + right) * widths


@composite()
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Any:
    dim = _integration_dim("trapezoid", y, x, dx, dim)
    if not y.shape[dim]:
        return y.new_zeros(y.shape[:dim] + y.shape[dim + 1 :])
    if x is not None:
        return _doubled_areas("trapezoid", y, x, dim).sum(dim) / 2
    # Every point counts in full, except the two ends.
    total = y.sum(dim) - (y.select(dim, 0) + y.select(dim, -1)) / 2
    return total if dx is None else total * dx


@composite()
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Any = None, dim: int = -1) -> Any:
    dim = _integration_dim("cumulative_trapezoid", y, x, dx, dim)
    if x is not None:
        return _doubled_areas("cumulative_trapezoid", y, x, dim).cumsum(dim) / 2
    left, right = _neighbours(y, dim)
    return ((left + right) * (0.5 if dx is None else dx / 2)).cumsum(dim)


trapz = trapezoid
