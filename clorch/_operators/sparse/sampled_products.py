"""Products that reduce otherwise than by a sum, or whose results are sparse, and `spdiags`."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host
from clorch._core.transforms.tangents import unchanged
from clorch._operators.joining import cat
from clorch._operators.sparse import product_kernels
from clorch._operators.sparse.addition import conjugate
from clorch._operators.sparse.conversion import converted
from clorch._operators.sparse.entries import (
    assembled,
    coalesced,
    entries_of,
    for_linear_op,
    picked,
    stored_entries,
    without_duplicates,
)
from clorch._operators.sparse.pattern import COO, CSC, CSR, Pattern, coo, grouped, index_tensor
from clorch._operators.sparse.products import as_matrix, masked_product, require_multipliable, times_dense
from clorch._operators.sparse.reductions import summed_to
from clorch._operators.sparse.taping import taped
from clorch._operators.sparse.tensor import is_sparse, pattern_of, refuse, rule
from clorch._operators.toolkit import Tensor, checks, dtypes, formats

_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "amax", "max": "amax", "amin": "amin", "min": "amin"}


def reduced_product(sparse: Tensor, dense: Tensor, reduce: str) -> Any:
    if sparse.layout is not CSR or is_sparse(dense):
        refuse("sparse.mm with reduce", sparse, dense)
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"sparse.mm(): reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    require_multipliable("sparse.mm", sparse, dense)
    if not dense.is_floating_point():
        raise NotImplementedError(f"sparse.mm() with reduce needs floating point operands, not {dense.dtype}")
    if reduce == "sum":
        return masked_product(sparse, dense)
    pattern, entries = pattern_of(sparse), entries_of(sparse)
    counts = pattern.checked()[0].diff().unsqueeze(1)
    if reduce == "mean":
        wide = dtypes.widened(dense.dtype)
        return (times_dense(pattern, entries.to(wide), dense.to(wide)) / counts.clamp_min(1)).to(dense.dtype)
    rows, columns = pattern.coordinates()
    terms = entries.unsqueeze(1) * dense.index_select(0, columns)
    if not pattern.nnz:
        return terms.sum(0).expand(len(sparse), -1).clone()
    # Of equal terms the first gets the gradient.
    fixed, last = terms.detach(), pattern.nnz - 1
    best = fixed.new_zeros((len(sparse), dense.shape[1])).index_reduce(
        0, rows, fixed, _REDUCTIONS[reduce], include_self=False
    )
    places = index_tensor(np.arange(pattern.nnz)[:, None], dense.device)
    places = places.where((fixed == best.index_select(0, rows)) | fixed.isnan(), last)
    first = places.new_full(best.shape, last).index_reduce(0, rows, places, "amin")
    return terms.gather(0, first).where(counts > 0, 0)


def sampled_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: Any, alpha: Any) -> Tensor:
    if input.layout is not CSR or is_sparse(mat1) or is_sparse(mat2):
        refuse("sparse.sampled_addmm", input, mat1, mat2)
    require_multipliable("sparse.sampled_addmm", mat1, mat2, max(mat1.ndim, 2))
    batch, shape = mat1.shape[:-2], (*mat1.shape[:-1], mat2.shape[-1])
    if input.shape not in (shape, shape[-2:]) or input.dense_dim() or input.dtype is not mat1.dtype:
        raise RuntimeError(
            f"sparse.sampled_addmm(): a {mat1.dtype} product of {list(shape)} cannot be added to a {input.dtype} "
            f"tensor of {list(input.shape)}"
        )
    own = without_duplicates(input.detach())
    pattern, entries = pattern_of(own), stored_entries(own)
    if input.shape != shape:
        indices = [each.expand(*batch, -1).contiguous() for each in pattern.checked()]
        pattern, entries = pattern.like(shape=shape, indices=indices), entries.repeat(batch.numel())
    products = product_kernels.sampled(as_matrix(pattern)[0], mat1.flatten(0, -2), mat2.mT.flatten(0, -2), False)
    total = products * alpha if beta == 0 else (entries * beta).add(products, alpha=alpha)
    result, own_shape = assembled(pattern, total), input.shape
    return taped(
        result.detach(),
        "SparseSampledAddmmBackward0",
        (result, unchanged),
        (input, lambda grad: summed_to(grad * conjugate(beta), own_shape)),  # As in PyTorch, it is not masked.
    )


def _rows_of_product(name: str, sparse: Tensor, dense: Tensor) -> tuple[Any, Any]:
    """The rows in which `sparse` holds entries, and the product's there."""
    if sparse.layout is not COO or is_sparse(dense):
        refuse(name, sparse, dense)
    require_multipliable(name, sparse, dense)
    sparse = coalesced(sparse)
    rows, columns = pattern_of(sparse).host_coordinates()
    held, places = grouped(rows)
    pattern = coo((len(held), sparse.shape[1]), (places, columns), sparse.device, is_coalesced=True)
    return held, times_dense(pattern, entries_of(sparse), dense)


@rule()
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    rows, products = _rows_of_product("hspmm", mat1, mat2)
    return assembled(coo(mat1.shape[:1], rows[None], mat1.device), products)


@rule()
def smm(input: Tensor, mat2: Tensor) -> Tensor:
    (rows, products), width = _rows_of_product("smm", input, mat2), mat2.shape[1]
    coordinates = np.repeat(rows, width), np.tile(np.arange(width), len(rows))
    return assembled(coo((len(input), width), coordinates, input.device), products.flatten())


@rule()
def sspaddmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = smm(mat1, mat2) * alpha
    if input.layout is not COO or input.shape != product.shape or input.dense_dim():
        raise RuntimeError(f"sspaddmm() needs a sparse COO input of shape {list(product.shape)}")
    parts = [for_linear_op(each) for each in (input * beta, product)]
    pattern = Pattern(COO, input.shape, [cat([pattern_of(each).coordinates() for each in parts], 1)])
    return assembled(pattern, cat([entries_of(each) for each in parts]))


def spdiags(diagonals: Tensor, offsets: Tensor, shape: Any, layout: formats.layout | None) -> Tensor:
    diagonals = diagonals.unsqueeze(0) if diagonals.ndim == 1 else diagonals
    shape, steps = checks.new_shape((shape,)), np.atleast_1d(on_host(offsets))
    if diagonals.ndim != 2 or steps.ndim != 1 or len(steps) != len(diagonals) or len(shape) != 2:
        raise RuntimeError(
            f"spdiags() needs a vector or a matrix of diagonals, an offset for each, and two sizes, but the shapes are "
            f"{list(diagonals.shape)}, {list(offsets.shape)} and {list(shape)}"
        )
    if offsets.dtype is not dtypes.int64 or len(set(steps)) != len(steps):
        raise RuntimeError("spdiags() needs offsets that are int64 and distinct")
    if layout not in (None, COO, CSR, CSC):
        raise RuntimeError(f"spdiags() can make COO, CSR and CSC tensors, but not {layout} ones")
    columns = np.arange(min(diagonals.shape[1], shape[1]))
    which, columns = np.nonzero((columns >= steps[:, None]) & (columns - steps[:, None] < shape[0]))
    entries = picked(diagonals.flatten(), which * diagonals.shape[1] + columns)
    return converted(assembled(coo(shape, (columns - steps[which], columns), diagonals.device), entries), layout or COO)
