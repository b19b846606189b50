"""Calls that PyTorch refuses or warns of, and the nearby ones that it allows."""

import operator

import numpy as np
import pytest

import clorch
from tests.oracle import agree, fail_alike, sample

COLD = {"executors": ("cold",)}


@pytest.mark.parametrize(
    "name",
    ["neg", "floor", "ceil", "trunc", "round", "frac", "sign", "abs", "nan_to_num", "tril", "diag", "t_copy"],
)
def test_an_op_that_keeps_its_dtype_needs_it_in_out(name):
    fail_alike(lambda lib: getattr(lib, name)(lib.ones(2, 2), out=lib.empty(0, dtype=lib.float64)))


def test_out_may_have_another_dtype_in_some_overloads():
    def body(lib):
        x, wide = sample(lib, 3), lambda: lib.empty(0, dtype=lib.float64)
        trials = lib.bernoulli(x.sigmoid(), out=lib.empty(0, dtype=lib.int8))
        return lib.abs(x.cfloat(), out=wide()), lib.clamp(x, x.abs(), out=wide()), trials

    agree(body, **COLD)
    fail_alike(lambda lib: lib.clamp(lib.ones(2), 0.0, out=lib.empty(0, dtype=lib.float64)))
    fail_alike(lambda lib: lib.mm(lib.ones(2, 2), lib.ones(2, 2), out=lib.empty(0, dtype=lib.float64)))


@pytest.mark.parametrize("apply", [operator.add, operator.mul, operator.sub, operator.matmul, operator.lt])
def test_an_array_cannot_come_before_a_tensor(apply):
    fail_alike(lambda lib: apply(np.ones(2), lib.ones(2)), "from_numpy")


@pytest.mark.parametrize(
    "body",
    [
        lambda lib: operator.delitem(lib.ones(2), 0),
        lambda lib: type("Derived", (lib.FloatTensor,), {}),
        lambda lib: lib.isclose(lib.ones(1), lib.ones(1), lib.tensor(1.0, requires_grad=True)),
        lambda lib: lib.ones(3).var(correction=lib.tensor(1.0, requires_grad=True)),
        lambda lib: lib.ones(2).bool().index_fill(0, lib.tensor([0]), 1j),
        lambda lib: (index := lib.tensor([1, 0])).index_fill_(0, index, 0),
        lambda lib: (mask := lib.ones(3).bool())[1:].masked_fill_(mask[:-1], False),
        lambda lib: lib.all(lib.ones(2), out=lib.empty(())),
        lambda lib: lib.max(lib.ones(2, 2), 0, out=(lib.empty(2), lib.empty(2))),
        lambda lib: lib.histogram(lib.ones(2), lib.ones(())),
        lambda lib: lib.zeros(2, layout=lib.sparse_coo, out=lib.empty(2)),
        lambda lib: lib.tensor((looped := [0], looped.append(looped))[0]),
        lambda lib: lib.empty(0, 4, 2**61),
        lambda lib: lib.empty(2**61, device="meta"),
        lambda lib: lib.quint8.is_signed,
        lambda lib: lib.empty(2, 1, 2, 2).dim_order(ambiguity_check=[lib.contiguous_format, lib.channels_last]),
    ],
)
def test_refusals(body):
    fail_alike(body)


def test_what_lies_beside_the_refusals():
    def body(lib):
        x, nearly_flat = sample(lib, 4), lib.empty(2, 2, 1, 2).to(memory_format=lib.channels_last)
        x.index_fill_(0, lib.tensor([0]), x[1]).masked_fill_(x < 0, x[2])
        order = nearly_flat.dim_order(ambiguity_check=[lib.contiguous_format, lib.channels_last])
        return x, order, x.new(size=(2, 3)).shape, lib.FloatTensor(data=[1, 2]), repr(lib.per_tensor_affine)

    agree(body, **COLD)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[clorch.tensor([1, 0], dtype=clorch.uint8)],
        lambda x: x[[slice(None), 0]],
        lambda x: x[:1].expand(2, 2).masked_fill_(x > 0, 2),
        lambda x: x[:1].expand(2, 2).index_fill_(0, clorch.tensor([0]), 2),
    ],
)
def test_deprecated_indexing_warns_once_at_the_callers_line(call):
    with pytest.warns(UserWarning, match="deprecated") as caught:
        call(clorch.ones(2, 2))
    assert [each.filename for each in caught] == [__file__]


def test_deterministic_algorithms_mark_unset_memory(monkeypatch):
    with pytest.raises(TypeError, match="warn_only"):
        clorch.use_deterministic_algorithms(True, warn_only=1)
    clorch.use_deterministic_algorithms(True)
    try:
        assert clorch.empty(2, dtype=clorch.int8).tolist() == [127, 127]
        assert clorch.empty(1, dtype=clorch.bool).item() is True
        assert clorch.empty_strided((2,), (2,)).isnan().all()
        assert clorch.zeros(1).resize_(3).isnan().tolist() == [False, True, True]
        monkeypatch.setattr(clorch.utils.deterministic, "fill_uninitialized_memory", False)
        assert clorch.empty(2).tolist() == [0, 0]
    finally:
        clorch.use_deterministic_algorithms(False)


def test_a_number_keeps_the_strides_of_dimensions_of_size_one():
    def body(lib):
        x = sample(lib, 4, 3, 1, 1).to(memory_format=lib.channels_last)
        return x * 5, 1 + x, x - 2, x / 2, x.sin()

    agree(body, strides=True, **COLD)


def test_index_reduce_rounds_each_step_of_a_half_product():
    def body(lib):
        x, source = sample(lib, 1, 32, dtype="float16"), sample(lib, 6, 32, dtype="float16")
        return x.index_reduce(0, lib.zeros(6).long(), source, "prod").view(lib.int16)

    agree(body, **COLD)


def test_assert_close_compares_sparse_tensors():
    x = clorch.tensor([[0.0, 1.0], [2.0, 0.0]])
    clorch.testing.assert_close(x.to_sparse(), x.to_sparse())
    clorch.testing.assert_close(x.to_sparse_csr(), x, check_layout=False)
    for other, problem in ((2 * x, "values"), (x.flip(0), "indices"), (x + 1, "numbers of elements")):
        with pytest.raises(AssertionError, match=problem):
            clorch.testing.assert_close(x.to_sparse_csr(), other.to_sparse_csr())


def test_logcumsumexp_adds_the_directions_of_complex_infinities():
    terms = [complex(-np.inf, 4), 1 + 2j, complex(np.inf, 0), complex(np.inf, 1)]
    agree(lambda lib: lib.view_as_real(lib.tensor(terms).logcumsumexp(0)), **COLD)
    agree(lambda lib: lib.view_as_real(lib.tensor(terms[2:]).logaddexp(lib.tensor(terms[2]))), **COLD)


def test_a_range_fills_an_out_of_another_shape():
    def body(lib):
        x = lib.zeros(2, 2, 3)
        lib.arange(4, out=x[0, :, 1:])
        lib.linspace(0, 1, 4, out=x[1, :, :2])
        return x

    agree(body)


def test_integers_that_a_float_cannot_hold_warn():
    with pytest.warns(UserWarning, match="not uniform"):
        clorch.empty(2, dtype=clorch.bfloat16).random_(0, 1000)
