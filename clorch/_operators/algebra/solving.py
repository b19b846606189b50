"""Linear systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.algebra.failures import SINGULAR, checked
from clorch._operators.algebra.matrices import (
    column_major,
    column_major_copy,
    lapack_op,
    require_factorable,
    require_system,
    substitute,
)
from clorch._operators.algebra.pivoted import factor, first_zero_pivot, invert, solve_factored
from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import METHOD, OUT, Array, Tensor, checks, composite, named_result
from clorch._operators.warning import warn_once
from clorch._runtime.ir.layout import Layout, Spec, layout_of

_Inverse = named_result("linalg_inv_ex", "inverse info")
_Solution = named_result("linalg_solve_ex", "result info")
_TriangularSolution = named_result("triangular_solve", "solution cloned_coefficient")


def _inverse_gradient(grad: Any, result: Any) -> Array:
    return -result[0].mT @ (grad[0] @ result[0].mT)


@lapack_op(gradient=_inverse_gradient, node="LinalgInvExBackward0")
def _inv(A: Array) -> tuple[Array, Array]:
    return invert(A)


@composite(OUT)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Any:
    require_factorable("linalg.inv", A, square=True)
    result, info = _inv(A)
    return _Inverse((checked("linalg.inv", SINGULAR, info, result) if check_errors else result, info))


@composite(OUT)
def inv(A: Tensor) -> Any:
    return inv_ex(A, check_errors=True)[0]


@composite(METHOD | OUT | Form.EXACT_OUT)
def inverse(input: Tensor) -> Any:
    return inv(input)


def _solve_gradient(grad: Any, A: Array, result: Any, vectors: bool) -> tuple[Array, Array]:
    packed, _, order = factor(A)
    weights, solution = (grad[0][..., None], result[0][..., None]) if vectors else (grad[0], result[0])
    by_right_side = solve_factored(packed, order, weights, transposed=True)
    return -by_right_side @ solution.mT, by_right_side[..., 0] if vectors else by_right_side


def _solution_strides(result: Spec, operands: Sequence[Layout]) -> Layout:
    return column_major(result, operands) if result.dtype is operands[0].dtype else layout_of(result)


@lapack_op(strides=_solution_strides, gradient={("A", "B"): _solve_gradient}, node="LinalgSolveExBackward0")
def _solve(A: Array, B: Array, vectors: bool) -> tuple[Array, Array]:
    packed, _, order = factor(A)
    solution = solve_factored(packed, order, B[..., None] if vectors else B)
    return solution[..., 0] if vectors else solution, first_zero_pivot(packed)


def holds_vectors(matrix: Tensor, right_side: Tensor) -> bool:
    return right_side.ndim == 1 or right_side.shape == matrix.shape[:-1]


@composite(OUT)
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    require_tensors("linalg.solve", A=A, B=B)
    vectors = holds_vectors(A, B)
    require_system("linalg.solve", A, B.unsqueeze(-1) if vectors else B, left)
    if vectors and not left:
        raise RuntimeError("linalg.solve: with left=False, B must hold matrices. Use B.unsqueeze(-2)")
    result, info = _solve(A, B, vectors) if left else _solve(A.mT, B.mT, False)
    if check_errors:
        result = checked("linalg.solve", "The matrix is singular, so the system has no unique solution.", info, result)
    return _Solution((result if left else result.mT, info))


@composite(OUT)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Any:
    return solve_ex(A, B, left=left, check_errors=True)[0]


@lapack_op(saves=("A", "result"), node="LinalgSolveTriangularBackward0")
def _solve_triangular(A: Array, B: Array, upper: bool, left: bool, unitriangular: bool) -> Array:
    return substitute(A, B, lower=not upper, left=left, unit=unitriangular)


@composite(OUT)
def solve_triangular(input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    require_system("linalg.solve_triangular", input, B, left)
    return _solve_triangular(input, B, upper, left, unitriangular)


@composite(METHOD | OUT)
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    warn_once("torch.triangular_solve is deprecated. Use torch.linalg.solve_triangular(A, B, upper=upper)")
    require_system("triangular_solve", A, input)
    solution = _solve_triangular(A.mT if transpose else A, input, upper != transpose, True, unitriangular)
    return _TriangularSolution((solution, column_major_copy(A.expand(*solution.shape[:-2], -1, -1))))


@composite(OUT)
def tensorinv(input: Tensor, ind: int = 2) -> Any:
    if ind <= 0:
        raise RuntimeError(f"linalg.tensorinv: ind={ind} is below the minimum of 1")
    leading, trailing = input.shape[:ind], input.shape[ind:]
    size = math.prod(leading)
    if size != math.prod(trailing):
        raise RuntimeError(
            f"linalg.tensorinv: the sizes before and after 'ind' must have one product: {size} != {math.prod(trailing)}"
        )
    return inv(input.reshape(size, size)).reshape(*trailing, *leading)


@composite(OUT)
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Any:
    require_tensors("linalg.tensorsolve", other=other)
    if dims is not None:
        moved = checks.wrap_dims(dims, input.ndim)
        input = input.movedim(moved, tuple(range(-len(moved), 0)))
    shape, size = input.shape[other.ndim :], other.numel()
    if math.prod(shape) != size:
        raise RuntimeError(
            f"linalg.tensorsolve: the unknowns must be as many as the equations, but {math.prod(shape)} != {size}"
        )
    return solve(input.reshape(size, size), other.flatten()).reshape(shape)
