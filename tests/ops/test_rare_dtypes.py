"""complex32, and the dtypes that no tensor can have."""

import itertools
import pickle

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")


def test_complex32_is_stored_as_two_halves():
    def body(lib):
        x = sample(lib, 3, 4, dtype="complex64").chalf()
        parts = lib.view_as_real(x.clone())
        parts[0] = 2
        x.imag[1] = 7
        made = lib.tensor([1.2345 + 1e6j, 3], dtype=lib.chalf), lib.full((2,), 0.1j, dtype=lib.chalf)
        views = x.T, x.conj()[1:], x.view(lib.int32), lib.view_as_complex(parts), lib.complex(x.imag, x.real)
        return x.nbytes, x.type(), repr(x), x[0, 0].item(), made, views, lib.randn(3, dtype=lib.chalf)

    agree(body)


def test_complex32_computes_and_rounds_once():
    def body(lib):
        x, y = (sample(lib, 4, dtype="complex64", seed=seed).chalf() for seed in (1, 2))
        written = x.clone()
        written[lib.tensor([0, 2])] = y[:2]
        return x + y, x.abs(), x == x.conj(), lib.cat([x, y]), written, x.real * 1j, x.cdouble(), x[[3, 1]]

    agree(body)


def test_complex32_has_gradients():
    def body(lib):
        x = sample(lib, 4, grad=True)
        z = lib.cat([x.chalf() * (1 + 2j), x.chalf()]).conj()
        (first,) = lib.autograd.grad((z * z).cfloat().imag.sum(), x, create_graph=True)
        return first, lib.autograd.grad(first.sum(), x)

    agree(body, tolerance=2e-3)


def test_complex32_promotes_as_in_pytorch():
    names = ["bool", "int64", "float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128"]

    def body(lib):
        operands = [lib.ones(shape, dtype=getattr(lib, name)) for name in names for shape in [(2,), ()]]
        return [lib.result_type(*pair) for pair in itertools.product(operands, [*operands, 2.5, 1j])]

    agree(body, executors=("cold",))
    fail_alike(lambda lib: lib.ones(1, dtype=lib.chalf).numpy())
    fail_alike(lambda lib: lib.full((1,), 1e6, dtype=lib.chalf))


def test_every_dtype_has_its_name_and_size():
    for name, theirs in vars(torch).items():
        if isinstance(theirs, torch.dtype):
            ours = getattr(clorch, name)
            facts = [(str(each), each.itemsize, each.is_floating_point, each.is_complex) for each in (ours, theirs)]
            assert facts[0] == facts[1]
            assert pickle.loads(pickle.dumps(ours)) is ours


@pytest.mark.parametrize("dtype", [clorch.qint8, clorch.uint4, clorch.bits16])
def test_a_dtype_that_cannot_be_held_is_refused(dtype):
    x = clorch.ones(2, dtype=clorch.uint8)
    for make in (lambda: clorch.empty(2, dtype=dtype), lambda: clorch.tensor([1], dtype=dtype), lambda: x.to(dtype)):
        with pytest.raises(NotImplementedError, match=f"cannot hold {dtype}"):
            make()
    with pytest.raises(NotImplementedError, match="cannot hold"):
        x.view(dtype)


def test_a_number_may_need_uint64():
    def body(lib):
        largest = lib.full((2,), 2**64 - 1, dtype=lib.uint64)
        return largest == 2**64 - 1, largest == 2**63, lib.ones(2) * 2**63, lib.arange(2) + 2**63

    agree(body)
