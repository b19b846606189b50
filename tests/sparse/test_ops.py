"""Ops on sparse tensors: their results as they are stored, and the layouts of their gradients."""

import tracemalloc

import pytest
import torch

import clorch
from clorch._operators.sparse import product_kernels
from tests.oracle import agree, assert_matches, fail_alike, sample
from tests.sparse.samples import gradients, holed, in_layout, quiet, uncoalesced

pytestmark = quiet
COLD = {"executors": ("cold",)}


def test_coo_results_are_stored_as_in_pytorch():
    def body(lib):
        a, b, dense = uncoalesced(lib), in_layout(lib, "coo", 3, 4), sample(lib, 3, 4)
        hybrid = uncoalesced(lib, 2)
        return [
            *(
                a + b,
                a - a,
                b.add(a.coalesce(), alpha=2),
                dense - a,
                a * dense[0],
                b * a.coalesce(),
                a / 2,
                a // 0.3,
                -a,
            ),
            *(a.abs(), a.tanh(), a.relu(), a**2, a.isnan(), a.long(), a.clone().mul_(2), a.clone().add_(b)),
            *(a.sum(), a.sum(0), hybrid.sum(2), lib.sparse.sum(hybrid, (0, 1)), lib.sparse.sum(hybrid, 1), a.norm()),
            *(a.t(), hybrid.permute(1, 0, 2), a.unsqueeze(1), hybrid.unsqueeze(3), a[2], a[2, 1], hybrid[..., 1]),
            *(lib.cat([a, b], 1), lib.cat([hybrid, hybrid], 2), lib.stack([a, b]), a.narrow_copy(1, 1, 2)),
            *(a.index_select(0, lib.tensor([2, 0, 2])).coalesce(), dense.sparse_mask(a), b.sparse_mask(a)),
            *(lib.smm(a, dense.t()), lib.hspmm(a, dense.t()), lib.sspaddmm(b, a, sample(lib, 4, 4), beta=2).coalesce()),
            *(a @ b.t(), lib.add(a, b, out=lib.sparse_coo_tensor(size=(1,))), a.clone().zero_()),
            *(a.long() @ (dense.t() * 4).long(), (b * 1j).imag, hybrid.movedim(0, 1), lib.dropout(a, 0.5, False)),
        ]

    agree(body, **COLD)


def test_compressed_results_are_stored_as_in_pytorch():
    def body(lib):
        a, b, dense = in_layout(lib, "csr", 3, 4), in_layout(lib, "csr", 3, 4, seed=5), sample(lib, 3, 4)
        blocked = in_layout(lib, "bsr", 4, 6)
        return [
            *(a + b, a + dense, a * b, a * dense, a * 2, a.sin(), a.t(), a[1], a.sum(), a.sum(1, keepdim=True)),
            *(a.clone().fill_(2), dense.sparse_mask(a), blocked.t(), blocked.abs(), blocked @ sample(lib, 6, 2)),
            *(a.add(dense, alpha=3), lib.select_copy(blocked, 0, 2).to_dense(), (a @ b.t().to_sparse_csr()).to_dense()),
            lib.addmm(lib.full((3, 3), lib.nan).to_sparse_csr(), a, b.t().to_sparse_csr(), beta=0).to_dense(),
        ]

    agree(body, **COLD)


COO_OPS = {
    "add": lambda lib, a, x: x + a,
    "mul": lambda lib, a, x: a * x,
    "sum of a multiple": lambda lib, a, x: (a * x[0, 0]).sum(),
    "sparse.sum": lambda lib, a, x: lib.sparse.sum(a * x, 1),
    "softmax": lambda lib, a, x: lib.sparse.softmax(a * x, 1),
    "log_softmax": lambda lib, a, x: lib.sparse.log_softmax(a * x, 0),
    "mm": lambda lib, a, x: a @ x.t(),
    "mm from the right": lambda lib, a, x: x @ a.t(),
    "mv": lambda lib, a, x: a @ x[0],
    "bmm": lambda lib, a, x: lib.stack([a, a]).bmm(lib.stack([x.t(), -x.t()])),
    "sparse.addmm": lambda lib, a, x: lib.sparse.addmm(x[:, :3], a, x.t(), beta=2, alpha=3),
    "sparse by sparse": lambda lib, a, x: lib.sparse.mm(a, x.t().to_sparse()),
    "values": lambda lib, a, x: lib.sparse_coo_tensor([[0, 0, 1, 2]], a.coalesce().values() * x[0]),
    "sparse_mask": lambda lib, a, x: x.sparse_mask(a.coalesce()) + a,
}
CSR_OPS = {
    "mm": lambda lib, a, x: a @ x.t(),
    "addmm": lambda lib, a, x: lib.addmm(x[0, :3], x, a.t(), beta=0.5),
    "sparse.mm": lambda lib, a, x: lib.sparse.mm(a, x.t()),
    "mean": lambda lib, a, x: lib.sparse.mm(a, x.t(), "mean"),
    "amax": lambda lib, a, x: lib.sparse.mm(a, x.t(), "amax"),
    "sum of sampled_addmm": lambda lib, a, x: lib.sparse.sampled_addmm(a, x[:, :3], x, beta=2).sum(),
    "sampled_addmm": lambda lib, a, x: lib.sparse.sampled_addmm(a, x[:, :3], x, beta=2, alpha=3),
}


def _all_gradients(lib):
    found = {
        name: gradients(lib, lambda *both, op=op: op(lib, *both), uncoalesced(lib), sample(lib, 3, 4))
        for name, op in COO_OPS.items()
    }
    for name, op in CSR_OPS.items():
        found[f"csr {name}"] = gradients(
            lib, lambda *both, op=op: op(lib, *both), in_layout(lib, "csr", 3, 4), sample(lib, 3, 4)
        )
    return found


def test_gradients_have_pytorchs_layouts():
    agree(_all_gradients, **COLD)


@pytest.mark.long
def test_gradients_when_compiled():
    agree(_all_gradients, executors=("hot",))


@pytest.mark.long
def test_gradients_on_a_gpu(gpu):
    expected = _all_gradients(torch)
    with clorch.device("cuda"):
        found = _all_gradients(clorch)
    assert all(result.is_cuda for result, _ in found.values())
    assert_matches(found, expected)


@pytest.mark.parametrize("name", ["SGD", "SparseAdam"])
def test_a_table_and_a_matrix_move_to_a_gpu(gpu, name):
    def body(lib):
        device = "cuda" if lib is clorch else "cpu"
        table = lib.nn.Embedding.from_pretrained(sample(lib, 5, 2), False, sparse=True).to(device)
        optimizer, matrix = getattr(lib.optim, name)(table.parameters(), 0.1), uncoalesced(lib).to(device)
        (matrix.to_sparse_csr() @ table(lib.tensor([1, 4, 1, 0], device=device))).square().sum().backward()
        optimizer.step()
        return table.weight.cpu(), table.weight.grad.cpu()

    agree(body, executors=("auto",))


def test_complex_and_second_derivatives():
    indices = clorch.tensor([[1, 0, 1], [0, 1, 0]])

    def function(values, dense):
        matrix = clorch.sparse_coo_tensor(indices, values)
        return clorch.sparse.mm(matrix * matrix, dense) + matrix.to_sparse_csr() @ dense

    inputs = [sample(clorch, *shape, dtype="complex128", grad=True) for shape in [(3,), (2, 1)]]
    with clorch.executor("cold"):
        assert clorch.autograd.gradcheck(function, inputs) and clorch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize(
    ("dtype", "executor"),
    [("float32", "cold"), ("float64", "cold"), pytest.param("float64", "hot", marks=pytest.mark.long)],
)
def test_products_in_chunks(dtype, executor, monkeypatch):
    monkeypatch.setattr(product_kernels, "_CHUNK_ELEMENTS", 300)

    def body(lib):
        matrix, dense = holed(lib, 7, 9, dtype=dtype), sample(lib, 9, 83, dtype=dtype)
        return [gradients(lib, lib.sparse.mm, each, dense) for each in (matrix.to_sparse(), matrix.to_sparse_csr())]

    agree(body, executors=(executor,), tolerance=1e-4)


def test_a_large_product_is_the_same_on_any_number_of_threads_and_gathers_no_rows():
    matrix = clorch.sparse_coo_tensor(clorch.randint(2000, (2, 100_000)), clorch.rand(100_000))
    dense, before = clorch.rand(2000, 64), clorch.get_num_threads()
    forms, results = (matrix, matrix.coalesce(), matrix.to_sparse_csr(), matrix.to_sparse_csc()), []
    expected = matrix.to_dense() @ dense
    expected.sum().item(), (matrix.double() @ dense.double()).sum().item()
    tracemalloc.start()
    try:
        for threads in (1, 3):
            clorch.set_num_threads(threads)
            results.append([(each @ dense).numpy().tobytes() for each in forms])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        clorch.set_num_threads(before)
    assert results[0] == results[1] and peak < 100_000 * 64 * 4 / 2
    assert all(clorch.allclose(each @ dense, expected, 1e-4) for each in forms)


def test_nothing_is_made_dense():
    side = 2**30
    values = clorch.ones(2, requires_grad=True)
    huge = clorch.sparse_coo_tensor([[5, side - 1], [side - 1, 7]], values, (side, side))
    (clorch.sparse.sum(clorch.sparse.mm(huge, huge) + huge.t().square())).backward()
    huge.sum().backward()
    assert values.grad.tolist() == [4, 4]


def test_autocast():
    def body(lib):
        with lib.autocast("cpu"):
            return [product(uncoalesced(lib), sample(lib, 4, 2)) for product in (lib.mm, lib.sparse.mm)]

    agree(body, **COLD)


def test_a_saved_operand_may_not_change():
    def body(lib):
        matrix, dense = uncoalesced(lib).requires_grad_(), sample(lib, 4, 2)
        product = matrix @ dense
        dense.add_(1)
        product.sum().backward()

    fail_alike(body, "inplace")


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("exp", lambda lib, a: a.exp()),
        ("mean", lambda lib, a: a.mean()),
        ("softmax", lambda lib, a: a.softmax(1)),
        ("reshape", lambda lib, a: a.reshape(-1)),
        ("eq", lambda lib, a: a == a),
        ("dense", lambda lib, a: a + 1),
        ("dense", lambda lib, a: a + a.to_dense()),
        ("divided", lambda lib, a: a / a),
        ("dense", lambda lib, a: a**0),
        ("coalesced", lambda lib, a: a.sqrt_()),
        ("multiplied", lambda lib, a: a @ lib.ones(3, 3)),
        ("dtype", lambda lib, a: a @ lib.ones(4, 3).double()),
        ("range", lambda lib, a: a[3]),
        ("complex", lambda lib, a: (a.coalesce() * 1j).abs_()),
        ("leaf", lambda lib, a: a.requires_grad_().mul_(2)),
    ],
)
def test_refusals(name, body):
    fail_alike(lambda lib: body(lib, uncoalesced(lib)), name)
