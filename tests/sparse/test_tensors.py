"""Making, converting, printing, copying and saving sparse tensors."""

import copy
import io
import itertools
import pickle

import numpy as np
import pytest
import torch

import clorch
from tests.oracle import agree, assert_matches, fail_alike, sample
from tests.sparse.samples import holed, in_layout, quiet, uncoalesced

pytestmark = quiet
LAYOUTS = ("coo", "csr", "csc", "bsr", "bsc")
COLD = {"executors": ("cold",)}


def test_construction():
    def body(lib):
        return (
            lib.sparse_coo_tensor([[0, 2], [1, 0]], [3, 4]),
            lib.sparse_coo_tensor([[1]], [[1.0, 2.0]], (4, 2), dtype=lib.float64, requires_grad=True),
            lib.sparse_coo_tensor(size=(2, 3)),
            lib.sparse_coo_tensor(lib.empty(0, 2), [1.0, 2.0], ()).coalesce(),
            lib.sparse_csr_tensor([0, 2, 2], [0, 3], [1.0, 2.0]),
            lib.sparse_csc_tensor(*(lib.tensor(each).int() for each in ([0, 1], [2])), [5], (3, 1)),
            lib.sparse_bsr_tensor([0, 1], [1], sample(lib, 1, 2, 3)),
            lib.sparse.FloatTensor(lib.tensor([[1]]), lib.ones(1), lib.Size([3])),
            lib.sparse.spdiags(sample(lib, 3, 4), lib.tensor([0, -2, 1]), (3, 4)),
            lib._convert_indices_from_coo_to_csr(lib.tensor([0, 0, 2]), 4),
            lib._convert_indices_from_csr_to_coo(lib.tensor([0, 0, 2]), lib.tensor([3, 0]), transpose=True),
            lib.zeros(2, out=uncoalesced(lib)),
            lib.sparse_coo_tensor(size=(3, 4, 2)) + uncoalesced(lib, 2),
            lib.zeros_like(uncoalesced(lib), layout=lib.strided, memory_format=lib.preserve_format),
            lib.zeros(2, 3, layout=lib.sparse_coo),
            lib.zeros_like(in_layout(lib, "csr", 3, 4)),
        )

    agree(body, **COLD)


def test_conversions_between_all_layouts():
    def body(lib):
        results = [holed(lib, 3, 4, 2).to_sparse(2), holed(lib, 4, 4, 2).to_sparse_bsc((2, 1), dense_dim=1)]
        results.append(holed(lib, 3, 4).expand(2, 3, 4).to_sparse_csr())
        for source, target in itertools.product(LAYOUTS, ("coo", "csr", "csc")):
            if source in ("coo", "csr", "csc") or target == "coo":
                converted = in_layout(lib, source, 4, 6).to_sparse(layout=getattr(lib, f"sparse_{target}"))
                results.append(converted.coalesce() if converted.is_sparse else converted)
        results += [in_layout(lib, "coo", 4, 6).to_sparse_bsr(2), uncoalesced(lib).to_sparse_csr()]
        return results, [each.to_dense() for each in results]

    agree(body, **COLD)


def test_coalescing():
    def body(lib):
        merged = uncoalesced(lib, 2).coalesce()
        return merged, merged.is_coalesced(), merged.coalesce() is merged, uncoalesced(lib, dtype="bool").to_dense()

    agree(body)


def test_printing():
    def body(lib):
        tensors = [in_layout(lib, layout, 4, 6) for layout in LAYOUTS]
        tensors += [uncoalesced(lib, 2, dtype="float64").requires_grad_() * 2, lib.sparse_coo_tensor(size=(2, 3))]
        tensors += [lib.arange(2000).to_sparse(), lib.nn.Parameter(uncoalesced(lib)), lib.tensor(1j).to_sparse()]
        return [*map(repr, tensors)]

    agree(body, **COLD)


def test_parts_share_memory():
    def body(lib):
        values = lib.ones(2)
        made = lib.sparse_coo_tensor([[0, 2]], values, (3,))
        clone, product = made.clone(), made * 2
        values.add_(1), made.detach().div_(3), made.detach().mul_(5), made._indices()[0, :1].add_(1)
        compressed = in_layout(lib, "csr", 3, 4)
        compressed.t().values().neg_(), compressed.detach().copy_(compressed * 2)
        return made, clone, product, values, compressed

    agree(body, **COLD)


BAD_INDICES = {
    "too large": lambda lib, **check: lib.sparse_coo_tensor([[0, 3], [0, 0]], [1.0, 2], (3, 2), **check),
    "into the next row": lambda lib, **check: lib.sparse_coo_tensor([[0], [2]], [1.0], (3, 2), **check),
    "negative": lambda lib, **check: lib.sparse_coo_tensor([[-1], [0]], [1.0], (3, 2), **check),
    "not coalesced": lambda lib, **check: lib.sparse_coo_tensor(
        [[1, 1], [0, 0]], [1.0, 2], (3, 2), is_coalesced=True, **check
    ),
    "column": lambda lib, **check: lib.sparse_csr_tensor([0, 1, 1, 1], [2], [1.0], (3, 2), **check),
    "falling": lambda lib, **check: lib.sparse_csr_tensor([0, 2, 1, 2], [0, 1], [1.0, 2], (3, 2), **check),
    "beyond nnz": lambda lib, **check: lib.sparse_csr_tensor([0, 1, 1, 9], [0], [1.0], (3, 2), **check),
}


@pytest.mark.parametrize("make", BAD_INDICES.values(), ids=BAD_INDICES)
def test_bad_indices_raise_at_once_or_at_first_use(make):
    fail_alike(lambda lib: make(lib, check_invariants=True))
    with clorch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError):
        make(clorch)
    for use in (clorch.Tensor.to_dense, lambda x: x @ clorch.ones(2, 2), lambda x: clorch.ones(3, 2) + x.abs()):
        with pytest.raises(RuntimeError, match="This sparse tensor is"):
            use(make(clorch))


def test_indices_are_checked_again_after_a_write():
    array = np.array([[0, 1], [0, 1]])
    shared, own = clorch.sparse_coo_tensor(clorch.from_numpy(array), [1.0, 2]), clorch.eye(2).to_sparse()
    shared.to_dense(), own.to_dense()
    array[1, 1] = own._indices()[1, 1] = 2
    for each in (shared, own):
        with pytest.raises(RuntimeError, match="index 2 in dimension 1"):
            each.to_dense()


def test_compressed_indices_may_be_unsorted_and_repeat():
    matrix = clorch.sparse_csr_tensor([0, 3], [1, 0, 1], [1.0, 2, -4], (1, 2))
    assert matrix.abs().to_dense().tolist() == [[2, 3]]
    assert matrix.to_sparse().coalesce().values().tolist() == [2, -3]


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: lib.sparse_coo_tensor([[0, 1]], [1.0], (2,)),
        lambda lib: lib.sparse_coo_tensor([[0]], [[1.0]], (2, 2)),
        lambda lib: lib.sparse_coo_tensor([[-1]], [1.0]),
        lambda lib: lib.sparse_coo_tensor(size=(2**40, 2**40)),
        lambda lib: lib.sparse_csr_tensor([0, 1], [0], [1.0], (2, 2), check_invariants=True),
        lambda lib: lib.ones(3, 3).to_sparse_bsr(2),
        lambda lib: lib.tensor([[[1, 0]], [[1, 1]]]).to_sparse_csr(),
        lambda lib: uncoalesced(lib).values(),
        lambda lib: uncoalesced(lib).crow_indices(),
        lambda lib: uncoalesced(lib).numpy(),
        lambda lib: uncoalesced(lib).sparse_resize_((2, 2), 2, 0),
        lambda lib: lib.ones(3, 4).copy_(uncoalesced(lib)),
        lambda lib: lib.ones(2).coalesce(),
    ],
)
def test_errors(body):
    fail_alike(body)


def test_parameters_and_buffers():
    def body(lib):
        module = lib.nn.Module()
        module.weight, module.mask = lib.nn.Parameter(uncoalesced(lib)), lib.nn.Buffer(in_layout(lib, "csr", 3, 4))
        weight, optimizer = module.weight, lib.optim.SGD(module.parameters(), 0.1, momentum=0.5)
        twin = copy.deepcopy(module.weight.detach())
        module.double()
        for _ in range(2):
            optimizer.zero_grad()
            lib.sparse.mm(module.weight, sample(lib, 4, 2, dtype="float64")).square().sum().backward()
            optimizer.step()
        trained = weight.to_dense()
        module.load_state_dict({"weight": twin, "mask": module.mask * 2})
        return trained, dict(module.state_dict()), module.weight is weight, isinstance(weight, lib.nn.Parameter)

    agree(body, tolerance=1e-6, **COLD)


def _saved(lib):
    tensors = [
        uncoalesced(lib, 2),
        lib.nn.Parameter(uncoalesced(lib)),
        *(in_layout(lib, each, 4, 6) for each in LAYOUTS),
    ]
    tensors[0].note = "kept"
    return tensors


@pytest.mark.parametrize(("writer", "reader"), [(torch, clorch), (clorch, torch), (clorch, clorch)])
@pytest.mark.parametrize("zipped", [True, False])
def test_saving(writer, reader, zipped):
    file = io.BytesIO()
    writer.save(_saved(writer), file, _use_new_zipfile_serialization=zipped)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert_matches(*((loaded, _saved(torch)) if reader is clorch else (_saved(clorch), loaded)))
    assert loaded[0].note == "kept" and isinstance(loaded[1], reader.nn.Parameter)
    assert [each.is_coalesced() for each in loaded[:3]] == [False, False, True]


def test_pickling():
    assert_matches(pickle.loads(pickle.dumps(_saved(clorch))), _saved(torch))


@pytest.mark.parametrize("make", BAD_INDICES.values(), ids=BAD_INDICES)
def test_a_file_with_bad_indices_is_refused(make):
    file = io.BytesIO()
    torch.save(make(torch, check_invariants=False), file)
    with pytest.raises(RuntimeError, match="This sparse tensor is"):
        clorch.load(io.BytesIO(file.getvalue()))
