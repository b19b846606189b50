"""Triangles and diagonals of matrices."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import wrap
from clorch._operators.arguments import require_matrices
from clorch._operators.arranging.stacking import tensor_list
from clorch._operators.factories import Options, Request
from clorch._operators.joining import cat
from clorch._operators.shapes import same_shape
from clorch._operators.toolkit import ALL, METHOD, OUT, Array, Raw, Tensor, checks, composite, dtypes, method, op, xp
from clorch._runtime.memory.value import from_host

__all__ = ["block_diag", "diag", "diag_embed", "diagflat", "tril", "tril_indices", "triu", "triu_indices"]


def _triangle(matrices: Array, diagonal: Array, lower: bool) -> Array:
    rows, columns = matrices.shape[-2:]
    distance = xp.arange(columns) - xp.arange(rows)[:, None]
    return xp.where(distance <= diagonal if lower else distance >= diagonal, matrices, xp.zeros((), matrices.dtype))


@op(portable=True, gradient=lambda grad, diagonal: _triangle(grad, diagonal, True), saves=(), shape=same_shape)
def _tril(input: Array, diagonal: Raw) -> Array:
    return _triangle(input, diagonal, True)


@op(portable=True, gradient=lambda grad, diagonal: _triangle(grad, diagonal, False), saves=(), shape=same_shape)
def _triu(input: Array, diagonal: Raw) -> Array:
    return _triangle(input, diagonal, False)


@composite(ALL | Form.EXACT_OUT)
def tril(input: Tensor, diagonal: int = 0) -> Any:
    require_matrices("tril", input)
    return _tril(input, checks.integer(diagonal, "diagonal"))


@composite(ALL | Form.EXACT_OUT)
def triu(input: Tensor, diagonal: int = 0) -> Any:
    require_matrices("triu", input)
    return _triu(input, checks.integer(diagonal, "diagonal"))


def _triangle_indices(find: Any, row: int, col: int, offset: int, options: Options) -> Tensor:
    rows, columns = checks.new_shape((row, col))
    request = Request(options, dtypes.int64)
    if request.dtype not in (dtypes.int32, dtypes.int64):
        raise NotImplementedError(f'"{find.__name__}" not implemented for {request.dtype}')
    indices = np.array(find(rows, checks.integer(offset, "offset"), columns), request.dtype._numpy)
    return request.finish(wrap(from_host(indices)).to(request.device))


@composite()
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return _triangle_indices(np.tril_indices, row, col, offset, options)


@composite()
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return _triangle_indices(np.triu_indices, row, col, offset, options)


@op(portable=True, gradient=lambda grad, offset, rows, columns: xp.diagonal(grad, offset, rows, columns))
def _diag_embed(input: Array, offset: int, rows: int, columns: int) -> Array:
    size = input.shape[-1] + abs(offset)
    by_column = xp.pad(input, [(0, 0)] * (input.ndim - 1) + [(max(offset, 0), max(-offset, 0))])
    on_diagonal = xp.arange(size) - xp.arange(size)[:, None] == offset
    matrices = xp.where(on_diagonal, by_column[..., None, :], xp.zeros((), input.dtype))
    return xp.moveaxis(matrices, (-2, -1), (rows, columns))


@composite(METHOD)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    rows, columns = checks.wrap_dim(dim1, input.ndim + 1), checks.wrap_dim(dim2, input.ndim + 1)
    if rows == columns:
        raise RuntimeError(f"diagonal dimensions cannot be identical {dim1}, {dim2}")
    return _diag_embed(input, checks.integer(offset, "offset"), rows, columns)


@composite(METHOD | OUT | Form.EXACT_OUT)
def diag(input: Tensor, diagonal: int = 0) -> Any:
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag(): Supports 1D or 2D tensors. Got {input.ndim}D")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@composite(METHOD)
def diagflat(input: Tensor, offset: int = 0) -> Any:
    return diag_embed(input.reshape(-1), offset)


@method
def fill_diagonal_(self: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    shape, strides = self._layout.shape, self._layout.strides
    if len(shape) < 2:
        raise RuntimeError(f"fill_diagonal_: a {len(shape)}D tensor has no diagonal")
    if len(shape) > 2 and len(set(shape)) > 1:
        raise RuntimeError(f"fill_diagonal_: beyond 2D every size must be the same, but the shape is {list(shape)}")
    height, width = shape[:2]
    # A wrapped diagonal skips one row and starts again.
    for top in range(0, height, width + 1) if wrap and height else (0,):
        self.as_strided((min(height - top, width),), (sum(strides),), self._offset + top * strides[0]).fill_(fill_value)
    return self


@composite()
def block_diag(*tensors: Tensor) -> Any:
    blocks = []
    for position, block in enumerate(tensor_list("block_diag", tensors)):
        if block.ndim > 2:
            raise RuntimeError(f"block_diag: block {position} is {block.ndim}D, and a block can be at most 2D")
        blocks.append(block if block.ndim == 2 else block.reshape(1, block.numel()))
    if not blocks:
        return wrap(from_host(np.zeros((1, 0), dtypes.default._numpy)))
    width, left, bands = sum(block.size(1) for block in blocks), 0, []
    for block in blocks:
        rows, columns = block.shape
        bands.append(cat([block.new_zeros(rows, left), block, block.new_zeros(rows, width - left - columns)], 1))
        left += columns
    return cat(bands)
