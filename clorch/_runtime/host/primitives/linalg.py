"""Matrix factorizations, through the LAPACK routines that XLA calls, so that signs and orders agree.

As in XLA, a matrix that cannot be factored gives NaN and leaves the rest of its batch alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.host import blas
from clorch._runtime.host.primitives.registry import Builder, Equation, Function, rule
from clorch._runtime.system import thread_count

# Builds, from an equation and `scipy.linalg`, a function of one matrix that returns a sequence of results.
_MatrixBuilder = Callable[[Equation, Any], Function | None]
# A routine on such a matrix takes so long that BLAS's threads lose little by spinning.
_ELEMENTS_FOR_THREADS = 1 << 20


def _matrix_rule(name: str, *, single_result: bool = False) -> Callable[[_MatrixBuilder], Builder]:
    def register(build: _MatrixBuilder) -> Builder:
        @rule(name)
        def build_batched(equation: Equation) -> Function | None:
            import scipy.linalg

            if any(0 in operand.shape for operand in equation.inputs):
                return None
            function = build(equation, scipy.linalg)
            if function is None:
                return None
            batched = _over_batch(function, equation)
            return (lambda *arrays: batched(*arrays)[0]) if single_result else batched

        return build_batched

    return register


def _over_batch(function: Function, equation: Equation) -> Function:
    batch_shape = equation.inputs[0].shape[:-2]

    is_large = math.prod(equation.inputs[0].shape[-2:]) >= _ELEMENTS_FOR_THREADS

    def batched(*arrays: Any) -> list[Any]:
        with blas.limited_to(thread_count.allowed() if is_large else 1):
            return each_matrix(*arrays)

    def each_matrix(*arrays: Any) -> list[Any]:
        results = [np.empty(output.shape, output.dtype) for output in equation.outputs]
        for index in np.ndindex(batch_shape):
            try:
                parts = function(*(array[index] for array in arrays))
            except np.linalg.LinAlgError:
                parts = [complex(np.nan, np.nan) if result.dtype.kind == "c" else np.nan for result in results]
            for result, part in zip(results, parts, strict=True):
                result[index] = part
        return results

    return batched


def _finite(matrix: Any) -> Any:
    """The iterative routines may never return on other input."""
    if not np.isfinite(matrix).all():
        raise np.linalg.LinAlgError("the matrix is not finite")
    return matrix


def _succeeded(results: Sequence[Any]) -> Sequence[Any]:
    """A LAPACK routine's results without the status that ends them."""
    if results[-1] != 0:
        raise np.linalg.LinAlgError(f"LAPACK returned the status {results[-1]}")
    return results[:-1]


def _lapack(equation: Equation, linalg: Any, name: str) -> Any:
    return linalg.get_lapack_funcs(name, dtype=equation.inputs[0].dtype)


def _is_partial(equation: Equation) -> bool:
    return equation.params["subset_by_index"] not in (None, (0, min(equation.inputs[0].shape[-2:])))


@_matrix_rule("cholesky", single_result=True)
def _cholesky(equation: Equation, linalg: Any) -> Function:
    potrf = _lapack(equation, linalg, "potrf")
    return lambda matrix: _succeeded(potrf(matrix, lower=True))


@_matrix_rule("triangular_solve", single_result=True)
def _triangular_solve(equation: Equation, linalg: Any) -> Function:
    params = equation.params
    trsm = linalg.get_blas_funcs("trsm", dtype=equation.inputs[0].dtype)
    options = {
        "side": int(not params["left_side"]),
        "lower": int(params["lower"]),
        "trans_a": int(params["transpose_a"]),
        "diag": int(params["unit_diagonal"]),
    }

    def solve(matrix: Any, right: Any) -> list[Any]:
        matrix = matrix.conj() if params["conjugate_a"] else matrix
        if right.ndim == 2:
            return [trsm(1, matrix, right, **options)]
        return [trsm(1, matrix, right[:, None] if params["left_side"] else right[None], **options).ravel()]

    return solve


@_matrix_rule("lu")
def _lu(equation: Equation, linalg: Any) -> Function:
    getrf = _lapack(equation, linalg, "getrf")

    def lu(matrix: Any) -> list[Any]:
        factors, pivots, _ = getrf(matrix)  # A zero pivot is no failure.
        return [factors, pivots, _permutation(pivots, len(matrix))]

    return lu


@rule("lu_pivots_to_permutation")
def _pivots_to_permutation(equation: Equation) -> Function:
    shape = equation.outputs[0].shape
    return lambda pivots: np.reshape(
        [_permutation(pivots[index], shape[-1]) for index in np.ndindex(shape[:-1])], shape
    )


def _permutation(pivots: Any, size: int) -> list[int]:
    order = list(range(size))
    for row, pivot in enumerate(pivots.tolist()[:size]):
        if -size <= pivot < size:
            order[row], order[pivot] = order[pivot], order[row]
    return order


@_matrix_rule("qr")
def _qr(equation: Equation, linalg: Any) -> Function:
    mode = "full" if equation.params["full_matrices"] else "economic"
    return lambda matrix: linalg.qr(matrix, mode=mode, pivoting=equation.params["pivoting"], check_finite=False)


@_matrix_rule("geqrf")
def _geqrf(equation: Equation, linalg: Any) -> Function:
    return lambda matrix: linalg.qr(matrix, mode="raw", check_finite=False)[0]


@_matrix_rule("householder_product", single_result=True)
def _householder_product(equation: Equation, linalg: Any) -> Function:
    orgqr = _lapack(equation, linalg, "orgqr")
    return lambda matrix, scales: _succeeded(orgqr(matrix, scales))[:1]


@_matrix_rule("svd")
def _svd(equation: Equation, linalg: Any) -> Function | None:
    params = equation.params
    algorithm = "DEFAULT" if params["algorithm"] is None else params["algorithm"].name
    driver = {"DEFAULT": "gesdd", "DIVIDE_AND_CONQUER": "gesdd", "QR": "gesvd"}.get(algorithm)
    if driver is None or _is_partial(equation):
        return None

    def svd(matrix: Any) -> list[Any]:
        options = {"lapack_driver": driver, "check_finite": False}
        if not params["compute_uv"]:
            return [linalg.svd(_finite(matrix), compute_uv=False, **options)]
        left, values, right = linalg.svd(_finite(matrix), full_matrices=params["full_matrices"], **options)
        return [values, left, right]

    return svd


@_matrix_rule("eigh")
def _eigh(equation: Equation, linalg: Any) -> Function | None:
    algorithm = equation.params["algorithm"]
    if _is_partial(equation) or (algorithm is not None and algorithm.name != "QR"):
        return None
    evd = _lapack(equation, linalg, "heevd" if equation.inputs[0].dtype.kind == "c" else "syevd")
    return lambda matrix: _succeeded(evd(matrix, lower=equation.params["lower"]))[::-1]


@_matrix_rule("eig")
def _eig(equation: Equation, linalg: Any) -> Function:
    left, right = equation.params["compute_left_eigenvectors"], equation.params["compute_right_eigenvectors"]

    def eig(matrix: Any) -> Sequence[Any]:
        results = linalg.eig(_finite(matrix), left=left, right=right, check_finite=False)
        return results if left or right else [results]

    return eig
