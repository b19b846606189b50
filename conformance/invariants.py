"""For results that are not unique: the quantities that every right answer shares. All in NumPy, in double precision."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.portable import Array

Facts = dict[str, Any]
# Takes the result's arrays, then the sample's arguments.
Invariant = Callable[..., Facts]

UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}


def _adjoint(matrix: Array) -> Array:
    return np.swapaxes(matrix, -1, -2).conj()


def _svd(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    left, singular, right = result
    rank = singular.shape[-1]
    return {
        "S": singular,
        "U S Vh": (left[..., :rank] * singular[..., None, :]) @ right[..., :rank, :],
        "Uh U": _adjoint(left) @ left,
        "Vh V": right @ _adjoint(right),
    }


def _svd_with_v(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    return _svd([result[0], result[1], _adjoint(result[2])])


def _eigh(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    values, vectors = result
    product = (vectors * values[..., None, :]) @ _adjoint(vectors)
    return {"eigenvalues": values, "V L Vh": product, "Vh V": _adjoint(vectors) @ vectors}


def _eigvals(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    # Sorting by real part would leave the order of a conjugate pair to rounding.
    order = np.argsort(result[0].real + 0.618 * result[0].imag)
    return {"sorted eigenvalues": np.take_along_axis(result[0], order, -1)}


def _eig(result: list[Array], matrix: Array) -> Facts:
    values, vectors = result
    residual = matrix @ vectors - vectors * values[..., None, :]
    return _eigvals(result) | {"A V - V L": residual, "norms of V": np.linalg.norm(vectors, axis=-2)}


def _qr(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    orthogonal, upper = result
    if orthogonal.ndim < 2:
        return {"Rh R": _adjoint(upper) @ upper, "below R's diagonal": np.tril(upper, -1)}
    gram = _adjoint(orthogonal) @ orthogonal
    return {"Q R": orthogonal @ upper, "Qh Q": gram, "below R's diagonal": np.tril(upper, -1)}


def _lu(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    permutation, lower, upper = result
    facts = {"L on and above the diagonal": np.triu(lower), "below U's diagonal": np.tril(upper, -1)}
    if permutation.ndim < 2:
        return facts | {"L U": lower @ upper}
    ones = np.sort(permutation, -1), np.sort(permutation, -2)
    return facts | {"P L U": permutation @ lower @ upper, "P sorted": np.stack(ones)}


def _packed_lu(result: list[Array], *args: Any, **kwargs: Any) -> Facts:
    packed, pivots, *info = result
    rank = min(packed.shape[-2:])
    product = (np.tril(packed, -1) + np.eye(*packed.shape[-2:]))[..., :rank] @ np.triu(packed)[..., :rank, :]
    for batch in np.ndindex(packed.shape[:-2]):
        for row in reversed(range(rank)):
            other = pivots[batch][row] - 1
            product[batch][[row, other]] = product[batch][[other, row]]
    return {"P L U": product, "info": np.array(info)}


def _chosen(indices: Array, source: Array, dim: int | None) -> Facts:
    """The elements that `indices` point at, and that none is pointed at twice."""
    source, dim = np.atleast_1d(source), -1 if dim is None else dim
    if indices.ndim < source.ndim:
        indices = np.expand_dims(indices, dim)
    return {
        "input at the indices": np.take_along_axis(source, indices, dim),
        "indices are distinct": np.diff(np.sort(indices, dim), axis=dim) > 0,
        "indices are not negative": indices >= 0,
    }


def _sort(result: list[Array], source: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> Facts:
    facts = {"indices": result[-1]} if stable else _chosen(result[-1], source, dim)
    return facts | {"values": result[0]} if len(result) > 1 else facts


def _topk(
    result: list[Array], source: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Facts:
    values, indices = np.atleast_1d(*result)
    if not sorted:
        order = np.argsort(values, dim)
        values, indices = np.take_along_axis(values, order, dim), np.take_along_axis(indices, order, dim)
    return {"values": values} | _chosen(indices, source, dim)


def _selected(result: list[Array], source: Array, dim: int | None = None, keepdim: bool = False) -> Facts:
    return {"values": result[0]} | (_chosen(result[1], source, dim) if len(result) > 1 else {})


def _kthvalue(result: list[Array], source: Array, k: int, *args: Any, **kwargs: Any) -> Facts:
    return _selected(result, source, *args, **kwargs)


def _resized(result: list[Array], source: Array, *args: Any, **kwargs: Any) -> Facts:
    return {"the elements that were kept": result[0].ravel()[: source.size]}


TIES: dict[str, Invariant] = {
    "argsort": _sort,
    "kthvalue": _kthvalue,
    "median": _selected,
    "mode": _selected,
    "msort": lambda result, source: {"values": result[0]},
    "nanmedian": _selected,
    "sort": _sort,
    "topk": _topk,
}
INVARIANTS: dict[str, Invariant] = {
    **TIES,
    "linalg.eig": _eig,
    "linalg.eigh": _eigh,
    "linalg.eigvals": _eigvals,
    "linalg.lu": _lu,
    "linalg.lu_factor": _packed_lu,
    "linalg.lu_factor_ex": _packed_lu,
    "linalg.qr": _qr,
    "linalg.svd": _svd,
    "lu": _packed_lu,
    "pca_lowrank": _svd_with_v,
    "qr": _qr,
    "resize_": _resized,
    "resize_as_": _resized,
    "svd": _svd_with_v,
    "svd_lowrank": _svd_with_v,
}


def widened(array: Array) -> Array:
    return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, array.dtype))


def pooled_over_ties(gradient: Array, source: Array) -> Array:
    """Each element's gradient replaced by the mean over the elements that equal it."""
    groups = np.unique(source.ravel(), return_inverse=True)[1]
    return (np.bincount(groups, gradient.ravel()) / np.bincount(groups))[groups].reshape(gradient.shape)
