"""Many matrix products of unequal sizes in one call, as a mixture of experts needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, Promote, Raw, Tensor, composite, dtypes, op, xp
from clorch._runtime.system.deferred import jax

__all__ = ["grouped_mm"]


def _check_ends(offs: Array, length: int) -> None:
    if (np.diff(offs, prepend=0, append=length) < 0).any():
        raise RuntimeError(f"offs must not fall, and must lie between 0 and {length}, but got {offs}")


@op(promote=Promote.MATMUL, check=_check_ends)
def _by_rows(rows: Array, matrices: Array, offs: Raw, length: int) -> Array:
    return jax.lax.ragged_dot(rows, matrices, xp.diff(offs, prepend=0))


@op(portable=True, differentiable=False, check=_check_ends)
def _membership(offs: Raw, length: int) -> Array:
    """For each group, which of `length` positions it has."""
    groups = (xp.arange(length)[:, None] >= offs).sum(1)
    return groups == xp.arange(len(offs))[:, None]


def require_operands(mat_a: Tensor, mat_b: Tensor, offs: Tensor | None) -> None:
    if mat_a.dtype not in (dtypes.float32, dtypes.bfloat16, dtypes.float16) or mat_b.dtype is not mat_a.dtype:
        raise RuntimeError(
            f"grouped_mm needs two float32, bfloat16 or float16 operands, not {mat_a.dtype} and {mat_b.dtype}"
        )
    if not {mat_a.ndim, mat_b.ndim} <= {2, 3} or mat_a.size(-1) != mat_b.size(-2):
        raise RuntimeError(
            f"grouped_mm needs shapes ([G,] M, K) and ([G,] K, N), not {list(mat_a.shape)} and {list(mat_b.shape)}"
        )
    if (offs is None) != (mat_a.ndim == mat_b.ndim == 3):
        raise RuntimeError("grouped_mm needs offs if an operand is 2D, and takes none if both are 3D")
    if offs is not None and (offs.ndim != 1 or offs.dtype is not dtypes.int32):
        raise RuntimeError(f"offs must be a 1D tensor of torch.int32, not a {offs.ndim}D one of {offs.dtype}")
    counts = [len(each) for each in (mat_a, mat_b, offs) if each is not None and each.ndim != 2]
    if len(set(counts)) > 1:
        raise RuntimeError(f"grouped_mm got different numbers of groups: {counts}")


@composite()
def grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    *,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> Any:
    """One product for each group. A 3D operand has a matrix for each, and a 2D one is cut where `offs` says they end.

    The cuts divide the rows of `mat_a`, the columns of `mat_b`, or the shared dimension if both are 2D.
    """
    require_operands(mat_a, mat_b, offs)
    if bias is not None:
        raise RuntimeError("grouped_mm does not support a bias. Add it to the result")
    if out_dtype not in (None, mat_a.dtype):
        raise RuntimeError(f"out_dtype must be that of mat_a, {mat_a.dtype}, not {out_dtype}")
    if offs is None:
        return mat_a @ mat_b
    if mat_b.ndim == 3:
        return _by_rows(mat_a, mat_b, offs, len(mat_a))
    if mat_a.ndim == 3:
        return _by_rows(mat_b.mT, mat_a.mT, offs, mat_b.size(1)).mT.contiguous()
    members = _membership(offs, len(mat_b))
    return mat_a.where(members[:, None, :], 0) @ mat_b.where(members[:, :, None], 0)
