"""Functions of a decomposition that do not depend on the signs, phases or order chosen. Gradients go through them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def _adjoint(matrix: Any) -> Any:
    return matrix.mH if matrix.is_complex() else matrix.mT


def _squared_modulus(tensor: Any) -> Any:
    return (tensor * tensor.conj()).real if tensor.is_complex() else tensor * tensor


def _svd(left: Any, singular: Any, right: Any) -> Any:
    rank = singular.shape[-1]
    left, right = left[..., :rank], right[..., :rank, :]
    return singular, (left * (singular * singular).unsqueeze(-2)) @ right


def _power_sums(values: Any) -> Any:
    return values.sum(-1), (values * values).sum(-1)


def _eig(lib: Any, result: Any) -> Any:
    values, vectors = result
    return _power_sums(values), (vectors * values.unsqueeze(-2)) @ lib.linalg.inv(vectors)


def _eigh(lib: Any, result: Any) -> Any:
    return result[0], _squared_modulus(result[1])


def _qr(lib: Any, result: Any) -> Any:
    return [_squared_modulus(factor) for factor in result]


def _lu(lib: Any, result: Any) -> Any:
    permutation, lower, upper = result
    return permutation @ lower @ upper if permutation.numel() else (lower, upper)


def _packed_lu(lib: Any, result: Any) -> Any:
    return _lu(lib, lib.lu_unpack(result[0], result[1]))


def _svd_with_v(lib: Any, result: Any) -> Any:
    return _svd(result[0], result[1], _adjoint(result[2]))


GAUGE_FREE: dict[str, Callable[[Any, Any], Any]] = {
    "linalg.svd": lambda lib, result: _svd(*result),
    "linalg.eig": _eig,
    "linalg.eigvals": lambda lib, result: _power_sums(result),
    "linalg.eigh": _eigh,
    "linalg.lu": _lu,
    **dict.fromkeys(("svd", "svd_lowrank", "pca_lowrank"), _svd_with_v),
    **dict.fromkeys(("qr", "linalg.qr"), _qr),
    **dict.fromkeys(("lu", "linalg.lu_factor", "linalg.lu_factor_ex"), _packed_lu),
}
