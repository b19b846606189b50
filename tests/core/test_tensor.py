"""Construction, dtypes, the derived forms of ops, and sharing with NumPy."""

import gc
import itertools
import operator

import numpy as np
import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def test_promotion_of_every_pair_of_dtypes():
    def body(lib):
        operands = [lib.ones(shape, dtype=getattr(lib, name)) for name in DTYPES for shape in [(2,), ()]]
        pairs = itertools.product(operands, [*operands, True, 2, 2.5, 2j])
        # PyTorch does not divide in complex32.
        results = [
            (left * right,) if lib.result_type(left, right) == lib.complex32 else (left * right, left / right)
            for left, right in pairs
        ]
        return [str(result.dtype) for pair in results for result in pair]

    agree(body, executors=["auto"])


def test_wide_and_unsigned_types_are_real():
    def body(lib):
        big, fine = lib.tensor([2**53 + 1]), lib.tensor([1 + 1e-12], dtype=lib.float64)
        unsigned = [lib.tensor([2**15 + 1]).to(dtype).tolist() for dtype in (lib.uint16, lib.uint32, lib.uint64)]
        wrapped = lib.tensor([250], dtype=lib.uint8) + 10
        return (big + 2).tolist(), str(((fine - 1) * 1e12).item())[:5], unsigned, wrapped, lib.tensor([-1.5]).byte()

    agree(body)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "uint8"])
def test_operators(dtype):
    names = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "lt", "ge"]
    names += ["and_", "or_", "xor", "lshift", "rshift"] if "int" in dtype else []

    def body(lib):
        x, y = sample(lib, 2, 3, dtype=dtype).abs() + 1, sample(lib, 3, dtype=dtype).abs() + 1
        return [getattr(operator, name)(*pair) for name in names for pair in [(x, y), (x, 3), (3, x), (x, np.int64(2))]]

    agree(body)


def test_construction_from_data():
    def body(lib):
        given = [1, [1.5, 2], [[True], [False]], [], (1j,), range(3), np.float64(2), np.ones((2, 1), np.int16)]
        given += [[lib.tensor(1), lib.tensor(2.0)], [np.ones(2, np.float32)] * 2, [np.float64(1), 2.0]]
        return [lib.tensor(data) for data in given], lib.tensor([1.9], dtype=lib.int8), lib.Tensor([1, 2])

    agree(body, executors=["auto"])


def test_factories():
    def body(lib):
        permuted = lib.ones(2, 3, 4).permute(2, 0, 1)
        like = [lib.zeros_like(permuted), lib.full_like(permuted[::2], 2, dtype=lib.int8), permuted.new_ones(2)]
        ranges = [lib.arange(5), lib.arange(1, -2, -0.7), lib.linspace(1, -1, 7), lib.logspace(0, 2, 3)]
        return like, ranges, lib.eye(2, 3), lib.full((2,), True), lib.zeros(size=(0, 2)), lib.ones(())

    agree(body, strides=True)


def test_results_follow_the_strides_of_their_operands():
    def body(lib):
        x, y = sample(lib, 2, 3, 4).permute(2, 0, 1), sample(lib, 4, 2, 3)
        return x * 2, x + y, y + x, x[::2].exp(), x[:, :1] + x, x.clone(), x.double(), x.sum(0), x.reshape(4, 6)

    agree(body, strides=True)


def test_one_definition_gives_every_form():
    def body(lib):
        x, y, out = sample(lib, 3), sample(lib, 3, seed=1), lib.empty(0, dtype=lib.float64)
        same = lib.add(x, y, alpha=2, out=out) is out, x.clone().add_(y, alpha=2), x.add(other=y, alpha=2)
        pair = lib.max(x, 0, out=(lib.empty(()), lib.empty((), dtype=lib.long)))
        return same, out, tuple(pair), pair.indices, lib.sum(x, axis=0, keepdims=True)

    agree(body)


def test_views_of_another_dtype_share_memory():
    def body(lib):
        x = lib.tensor([[1.0, 2.0], [3.0, 4.0]])
        x.view(lib.uint8)[1, 3] += 128
        x.view(lib.int32)[0] += 1 << 23
        return x, x.view(lib.int16)

    agree(body)


def test_complex_view_keeps_its_parts_apart():
    agree(lambda lib: lib.view_as_real(lib.view_as_complex(lib.tensor([[1.0, lib.inf]]) * 1).clone()))


def test_long_sums_across_rows_stay_accurate():
    agree(lambda lib: lib.full((200_000, 2), 0.1).sum(0))


def test_pytorchs_own_tensor_is_refused():
    with pytest.raises(TypeError, match="must be Tensor"):
        clorch.exp(torch.ones(1))


def test_numpy_shares_memory_both_ways():
    def body(lib):
        array = np.arange(24.0).reshape(4, 6)
        window, whole = lib.from_numpy(array[1:, ::2].T), lib.zeros(2, 3).t()
        before = window * lib.ones((), requires_grad=True)
        array[1] = -1
        window[2] += 100
        exported = whole[1:].numpy()
        exported[0, 1] = 5
        whole.add_(1)
        seen = exported.tolist(), exported.strides
        del exported
        whole.mul_(2)
        return before, window, array.tolist(), seen, whole, np.asarray(whole).tolist()

    agree(body)


def test_writes_in_place_never_reach_copies():
    x = clorch.arange(6.0)
    x[0] = 1
    copy, doubled, part = x.clone(), x * clorch.tensor(2.0, requires_grad=True), x[:3] + 0
    x[1] = -7
    gc.collect()
    x.numpy()[2] = -8
    assert (copy.tolist(), doubled.tolist(), part.tolist()) == ([1, 1, 2, 3, 4, 5], [2, 2, 4, 6, 8, 10], [1, 1, 2])
    assert x.tolist() == [1, -7, -8, 3, 4, 5]


def test_meta_tensors_have_shapes_and_no_data():
    result = (clorch.ones(10**6, 10**6, device="meta") @ clorch.ones(10**6, 2, device="meta"))[1:].t()
    assert result.shape == (2, 10**6 - 1)
    with pytest.raises(NotImplementedError, match="meta"):
        result.tolist()


MISTAKES = {
    "broadcast": lambda lib, x: x + lib.ones(2),
    "matmul_shape": lambda lib, x: x @ x,
    "matmul_dtype": lambda lib, x: x @ x.t().double(),
    "view_size": lambda lib, x: x.view(4),
    "view_strides": lambda lib, x: x.t().view(6),
    "dim": lambda lib, x: x.sum(2),
    "repeated_dim": lambda lib, x: x.permute(0, 0),
    "cat_shape": lambda lib, x: lib.cat([x, x.t()]),
    "cat_nothing": lambda lib, x: lib.cat([]),
    "cat_one_tensor": lambda lib, x: lib.cat(x),
    "in_place_shape": lambda lib, x: x[0].add_(x),
    "in_place_dtype": lambda lib, x: x.long().div_(2),
    "expanded_target": lambda lib, x: x[0].expand(2, 3).add_(1),
    "not_a_tensor": lambda lib, x: lib.exp([1.0]),
    "string_operand": lambda lib, x: x + "one",
    "unknown_keyword": lambda lib, x: lib.exp(x, base=2),
    "float_alpha": lambda lib, x: x.long().add(1, alpha=0.5),
    "mean_of_integers": lambda lib, x: x.long().mean(),
    "bits_of_floats": lambda lib, x: x & x,
    "subtract_masks": lambda lib, x: (x > 0) - (x > 0),
    "ambiguous_truth": lambda lib, x: bool(x),
    "item": lambda lib, x: x.item(),
    "empty_max": lambda lib, x: x[:0].max(),
    "ragged": lambda lib, x: lib.tensor([[1], [1, 2]]),
    "overflow": lambda lib, x: lib.tensor([300], dtype=lib.uint8),
    "fill_overflow": lambda lib, x: x.half().masked_fill(x > 0, -1e9),
    "negative_size": lambda lib, x: lib.zeros(-1),
    "device_name": lambda lib, x: x.to("gpu"),
    "numpy_with_grad": lambda lib, x: x.requires_grad_().numpy(),
    "numpy_bfloat16": lambda lib, x: x.bfloat16().numpy(),
    "out_with_grad": lambda lib, x: lib.exp(x.requires_grad_(), out=lib.empty(2, 3)),
    "other_device": lambda lib, x: x + lib.ones(3, device="meta"),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_mistakes_raise_at_the_call(mistake):
    fail_alike(lambda lib: mistake(lib, lib.ones(2, 3)))
