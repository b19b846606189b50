"""What the conformance samples leave out: einsum's syntax, failures, pivoting, and complex gradients in double."""

import math
import pickle

import numpy as np
import pytest
import torch

import clorch
from clorch._operators.algebra import pivoted
from tests.oracle import agree, fail_alike, sample, with_gradients
from tests.training import pending

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")
COLD = {"executors": ("cold",)}

EQUATIONS = [
    ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("bij,bjk->kbi", (2, 3, 4), (2, 4, 5)),
    ("bij,bjk->ibk", (2, 3, 4), (2, 4, 5)),
    ("bij, bkj -> k b i j", (2, 3, 4), (2, 5, 4)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    ("i...,i...->i", (3, 2, 4), (3, 4)),
    ("ij,jk", (3, 1), (4, 2)),
    ("ij,jk", (3, 0), (0, 2)),
    ("iij,jkk->ki", (3, 3, 4), (4, 2, 2)),
    ("iii->i", (3, 3, 3)),
    ("bA", (2, 3)),
    (",i", (), (3,)),
    ("ab,cd->", (2, 3), (4, 5)),
    ("bn,anm,bm->ba", (2, 5), (3, 5, 4), (2, 4)),
    ("ab,cd,bc,d->a", (2, 3), (4, 5), (3, 4), (5,)),
]


def test_einsum_values_strides_and_gradients():
    def body(lib):
        results = {}
        for equation, *shapes in EQUATIONS:
            operands = [sample(lib, *shape, dtype="complex128", grad=True) for shape in shapes]
            results[equation, *shapes] = with_gradients(lib, lib.einsum(equation, *operands), *operands)
        return results

    def strides(lib):
        return [lib.einsum(equation, [lib.ones(each) for each in shapes]) for equation, *shapes in EQUATIONS[:6]]

    agree(body)
    agree(strides, strides=True, **COLD)


def test_einsum_sublists_views_and_dtypes():
    def body(lib):
        left, right, counts = sample(lib, 2, 3, 4), sample(lib, 4, 3), sample(lib, 3, 3, dtype="int32")
        lib.einsum("ii->i", counts).zero_()
        with lib.autocast("cpu"):
            lowered = [lib.einsum("ij,kj", right, right).dtype, right.mv(right[0]).dtype, right[0].dot(right[0]).dtype]
        return [
            lib.einsum(left, [..., 0, 51], right, [51, 26], [26, ..., 0]),
            lib.einsum(left, [3, 1, 2], right, [2, 1]),
            lib.einsum("ij,jk", counts, counts),
            lib.einsum("ij->", counts),
            lib.einsum("ij,kj->ijk", counts, right),
            lowered,
        ]

    agree(body, **COLD)


BAD_CALLS = [
    *(lambda lib, x, text=text: lib.einsum(text, x) for text in ("i", "ijk", "i1", "..i", "......", "ii", "ij->k")),
    *(
        lambda lib, x, text=text: lib.einsum(text, x, x)
        for text in ("ij", "ij,jk", "ij,ij->ii", "ij,ij-i", "...,...i,")
    ),
    lambda lib, x: lib.einsum(x, [0, 52]),
    lambda lib, x: lib.einsum("ij"),
    lambda lib, x: lib.einsum("ij", 3),
    lambda lib, x: lib.einsum("ij,kj", x, x.double()),
    lambda lib, x: lib.tensordot(x, x, 1),
    lambda lib, x: lib.tensordot(x, x, -1),
    lambda lib, x: lib.addmm(x, x, x.T),
    lambda lib, x: lib.baddbmm(x[0, 0], x[None], x.T.expand(2, 3, 2)),
    lambda lib, x: lib.mm(x, x.T, out_dtype=lib.float32),
    lambda lib, x: lib.linalg.inv(x),
    lambda lib, x: lib.linalg.svd(x.half()),
    lambda lib, x: lib.linalg.svd(x, driver="gesvd"),
    lambda lib, x: lib.linalg.qr(x.long()),
    lambda lib, x: lib.linalg.lu(x, pivot=False),
    lambda lib, x: lib.linalg.solve(lib.eye(3), x),
    lambda lib, x: lib.linalg.lu_solve(lib.eye(2), lib.tensor([3, 1]).int(), x),
    lambda lib, x: lib.lu_unpack(x, lib.tensor([0, 1]).int()),
    lambda lib, x: lib.linalg.ldl_solve(lib.eye(2), lib.tensor([0, 1]).int(), x),
    lambda lib, x: lib.linalg.matrix_norm(x, 3),
    lambda lib, x: lib.linalg.multi_dot([x, x, x]),
    lambda lib, x: lib.linalg.pinv(x, 0.1, atol=0.1),
    lambda lib, x: lib.cov(x, fweights=lib.tensor([1, -1, 2])),
    lambda lib, x: lib.cdist(x, x, compute_mode="fast"),
    lambda lib, x: lib.linalg.qr(x.requires_grad_(), "r").R.sum().backward(),
    lambda lib, x: lib.linalg.qr(x.requires_grad_().T, "complete").Q.sum().backward(),
    lambda lib, x: lib.geqrf(x.requires_grad_()).a.sum().backward(),
]


@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_arguments(call):
    fail_alike(lambda lib: call(lib, sample(lib, 2, 3)))


SINGULAR = [[[2.0, 0, 0], [0, 1, 0], [0, 0, 1]], [[1, 2, 0], [2, 4, 0], [0, 0, 0]]]
FAILURES = {
    "inv": lambda lib, matrices: lib.linalg.inv(matrices),
    "solve": lambda lib, matrices: lib.linalg.solve(matrices, matrices),
    "cholesky": lambda lib, matrices: lib.linalg.cholesky(matrices),
    "cholesky_inverse": lambda lib, matrices: lib.cholesky_inverse(matrices),
    "matrix_power": lambda lib, matrices: lib.linalg.matrix_power(matrices, -2),
    "lstsq": lambda lib, matrices: lib.linalg.lstsq(matrices, matrices, driver="gels"),
    "svd": lambda lib, matrices: lib.linalg.svd(matrices / matrices[:, 2:, 2:]),
    "eigh": lambda lib, matrices: lib.linalg.eigh(matrices / matrices[:, 2:, 2:] * 0),
}


@pytest.mark.parametrize("use", FAILURES.values(), ids=FAILURES)
def test_a_failure_on_the_host_raises_at_the_call(use):
    for lib in (torch, clorch):
        with pytest.raises(lib.linalg.LinAlgError, match="Batch element 1"):
            use(lib, lib.tensor(SINGULAR))


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_failure_on_pending_data_raises_at_the_call_too(executor, name):
    matrix = pending(clorch.tensor(SINGULAR))
    with pytest.raises(clorch.linalg.LinAlgError, match="Batch element 1"):
        FAILURES[name](clorch, matrix)
    assert matrix.tolist() == SINGULAR


def test_the_error_survives_pickling():
    assert type(pickle.loads(pickle.dumps(clorch.linalg.LinAlgError("singular")))) is clorch.linalg.LinAlgError


def test_statuses_and_singular_matrices():
    def body(lib):
        matrices, indefinite = lib.tensor(SINGULAR, requires_grad=True), lib.tensor([[4.0, 6], [6, 1]])
        linalg = lib.linalg
        return [
            linalg.inv_ex(matrices).info,
            linalg.solve_ex(matrices, lib.ones(3)).info,
            linalg.lu_factor_ex(matrices),
            linalg.cholesky_ex(matrices).info,
            linalg.cholesky_ex(matrices).L[0],
            linalg.cholesky_ex(indefinite, upper=True),
            linalg.ldl_factor_ex(matrices).info,
            linalg.slogdet(matrices),
            linalg.cond(matrices, "fro"),
            with_gradients(lib, linalg.det(matrices), matrices),
        ]

    agree(body)


def test_values_alone_have_gradients_when_they_repeat():
    def body(lib):
        identity = lib.eye(3, requires_grad=True)
        spectra = (lib.linalg.svd(identity).S, lib.linalg.eigh(identity)[0], lib.linalg.eigvals(identity).real)
        return [lib.autograd.grad(values.sum(), identity) for values in spectra]

    agree(body, **COLD)


def test_cdist_of_more_differences_than_one_block_holds():
    def body(lib):
        points, centers = (sample(lib, rows, 200, dtype="float64", grad=True) for rows in (150, 90))
        return with_gradients(lib, lib.cdist(points, centers, 3), points, centers)

    agree(body)


def test_a_zero_factor_hides_nan():
    def body(lib):
        unknown, matrix = lib.full((2, 2), math.nan), sample(lib, 2, 2)
        return lib.addmm(unknown, matrix, matrix, beta=0), lib.addr(unknown, *matrix, beta=0.0)

    agree(body)


@pytest.mark.parametrize(("dtype", "hermitian"), [("float64", False), ("complex128", False), ("complex128", True)])
def test_ldl_of_indefinite_matrices(dtype, hermitian):
    def body(lib):
        half = sample(lib, 4, 7, 7, dtype=dtype)
        matrices = half + (half.mH if hermitian else half.mT)
        packed, pivots = lib.linalg.ldl_factor(matrices * (1 - 0.9 * lib.eye(7)), hermitian=hermitian)
        assert (pivots < 0).any() and (pivots > lib.arange(1, 8)).any()
        return packed, pivots, lib.linalg.ldl_solve(packed, pivots, half[..., :2], hermitian=hermitian)

    agree(body, executors=("cold", "hot") if hermitian else ("cold",))


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 5)])
def test_lu_without_pivoting_reconstructs_its_input(shape):
    """Only GPU tensors may ask for this, so the op is called directly."""
    matrix = sample(clorch, *shape, dtype="float64")
    permutation, lower, upper = clorch.lu_unpack(*pivoted._lu_factor(matrix, False)[:2])
    np.testing.assert_array_equal(permutation.diagonal(0, -2, -1).numpy(), 1)
    np.testing.assert_allclose((lower @ upper).numpy(), matrix.numpy(), atol=1e-12)


def _low_rank(lib, wide):
    left, values, right = lib.svd_lowrank(wide, 2)
    return left * values[..., None, :] @ right.mH


def _eigenvector_weights(lib, wide):
    values, vectors = lib.linalg.eig(wide[..., :3])
    return (vectors.abs() * values[..., None, :]).sum(-1)


# In single precision, rounding hides whether these match. Each takes a batch of 3 by 4 matrices.
COMPLEX_FUNCTIONS = {
    "cholesky": lambda lib, wide: lib.linalg.cholesky(wide @ wide.mH, upper=True),
    "cholesky_solve": lambda lib, wide: lib.cholesky_solve(wide, wide[0, :, :3].tril(-1) + lib.eye(3)),
    "cov": lambda lib, wide: lib.cov(wide[0], aweights=wide[1, 0].abs(), fweights=lib.arange(4)),
    "eig": _eigenvector_weights,
    "eigh": lambda lib, wide: lib.linalg.eigh(wide @ wide.mH).eigenvectors.abs(),
    "householder_product": lambda lib, wide: lib.orgqr(wide.mT, wide[..., 0]),
    "lstsq": lambda lib, wide: lib.linalg.lstsq(wide.mT, wide[..., :2, :].mH).solution,
    "lstsq residuals": lambda lib, wide: lib.linalg.lstsq(wide.mT, wide[..., :2, :].mH, driver="gels").residuals,
    "lu": lambda lib, wide: lib.linalg.lu_factor(wide).LU,
    "matrix_exp": lambda lib, wide: lib.matrix_exp(2 * wide[..., :3]),
    "pinv": lambda lib, wide: lib.linalg.pinv(wide),
    "qr": lambda lib, wide: lib.cat(lib.linalg.qr(wide), -1),
    "svd_lowrank": _low_rank,
}


@pytest.mark.parametrize("function", COMPLEX_FUNCTIONS.values(), ids=COMPLEX_FUNCTIONS)
def test_complex_derivatives_in_double_precision(function):
    def body(lib):
        wide = sample(lib, 2, 3, 4, dtype="complex128", grad=True)
        result = function(lib, wide)
        weights = sample(lib, *result.shape, dtype="complex128" if result.is_complex() else "float64", seed=1)
        (first,) = lib.autograd.grad(result, wide, weights, create_graph=True)
        return result, with_gradients(lib, first, wide)

    agree(body, **COLD)


def test_functions_without_samples():
    def body(lib):
        matrices, vector = sample(lib, 2, 3, 4), sample(lib, 4)
        square = matrices[0, :, :3]
        return [
            lib.chain_matmul(square, matrices[0], matrices[1].T),
            lib.vander(vector),
            lib.vander(lib.arange(3, dtype=lib.int32), 5, increasing=True),
            lib.vander(vector, 0),
            lib.nuclear_norm(square, keepdim=True),
            lib.frobenius_norm(matrices, (0, 2)),
            lib.addmv_(vector[:3].clone(), matrices[0], vector, alpha=2),
            square.slogdet().logabsdet,
            lib.svd(matrices, compute_uv=False),
            lib.linalg.pinv(matrices, rtol=lib.tensor([0.0, 0.6])),
        ]

    agree(body, strides=True, **COLD)


def test_a_matrix_shared_by_a_batch_has_its_gradient_rounded_once():
    def body(lib):
        shared = sample(lib, 5, 10, dtype="bfloat16", grad=True)
        return with_gradients(lib, shared @ sample(lib, 40, 10, 5, dtype="bfloat16", seed=1), shared)

    agree(body)
