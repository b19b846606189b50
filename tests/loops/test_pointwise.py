"""Formulas of single elements, and copies."""

import itertools

import numpy as np
import pytest
import torch

import clorch
from tests.loops.trials import SPECIALS, Trial, as_array, check, check_specials, seeds
from tests.oracle import agree, sample, with_gradients

DTYPES = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
UNARY = {
    "negated": lambda F, x: -x,
    "relu": lambda F, x: F.relu(x),
    "gelu": lambda F, x: F.gelu(x),
    "gelu_tanh": lambda F, x: F.gelu(x, approximate="tanh"),
    "silu": lambda F, x: F.silu(x),
    "sigmoid": lambda F, x: x.sigmoid(),
    "tanh": lambda F, x: x.tanh(),
    "multiplied": lambda F, x: x**2,
    "inverse_root": lambda F, x: x.rsqrt(),
}
BINARY = {
    "added": lambda x, y: x + y,
    "subtracted": lambda x, y: x - y,
    "multiplied": lambda x, y: x * y,
    "divided": lambda x, y: x / y,
    "added_scaled": lambda x, y: x.sub(y, alpha=0.5),
}


def any_shape(t):
    if t.chance(0.15):
        return [t.choice([1, 2, 2, 3]) for _ in range(t.choice([0, 7, 12]))]
    return t.sizes(150_000, *[(16, 33, 130, 1024, 8192)] * t.randint(1, 4))


@DTYPES
@seeds()
def test_unary(seed, dtype):
    def program(t):
        name = list(UNARY)[seed % len(UNARY)]
        t.uses(name)
        x = t.tensor(*any_shape(t), **{"shift": 8} if name == "inverse_root" else {"scale": 3})
        return UNARY[name](t.F, x)

    check(program, seed, dtype)


@DTYPES
@seeds()
def test_binary(seed, dtype):
    def program(t):
        name, shape = list(BINARY)[seed % len(BINARY)], any_shape(t)
        t.uses(name)
        return BINARY[name](t.tensor(*t.broadcasting(shape)), t.tensor(*t.broadcasting(shape), shift=8))

    check(program, seed, dtype)


@DTYPES
@seeds(4)
def test_numbers_dropout_and_joining(seed, dtype):
    def program(t):
        t.uses("multiplied", "divided", "multiplied_twice")
        x, number = t.tensor(*any_shape(t) or [3]), t.choice([3, -0.75, True])
        joined = t.lib.cat([x, t.tensor(*x.shape)], t.randrange(x.ndim))
        return x + number, 2 - x, number * x, x / number, t.F.dropout(x.contiguous(), 0.25), joined

    check(program, seed, dtype)


@seeds()
def test_copies_and_casts_are_exact(seed):
    def program(t):
        x = t.tensor(*any_shape(t), grad=False)
        return x.contiguous(), x.bfloat16(), x.bfloat16().float().reshape(-1)

    for ours, theirs in zip(*[Trial(lib, seed).run(program) for lib in (clorch, torch)], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_rounding_to_bfloat16():
    bits = (np.arange(1 << 16, dtype=np.uint32) << 16)[:, None] + np.array([0, 1, 0x7FFF, 0x8000, 0x8001], np.uint32)
    ours, theirs = (lib.tensor(bits.view(np.float32)).bfloat16() for lib in (clorch, torch))
    np.testing.assert_array_equal(as_array(ours), as_array(theirs))


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "silu", "inverse_root"])
def test_error_is_a_few_units_in_the_last_place(name):
    sizes = np.geomspace(1e-37, 85, 50_001, dtype=np.float32)
    x = np.concatenate([sizes, -sizes, np.linspace(-12, 12, 50_001, dtype=np.float32)])
    with clorch.executor("cold"):
        ours = as_array(UNARY[name](clorch.nn.functional, clorch.tensor(x)))
    np.testing.assert_allclose(ours, as_array(UNARY[name](torch.nn.functional, torch.tensor(x).double())), 2**-21)


@DTYPES
@pytest.mark.parametrize("name", UNARY)
def test_special_values(name, dtype):
    def program(t):
        # oneDNN's GELU makes NaN of infinity. PyTorch's own, which takes what is not contiguous, does not.
        x = t.of(np.repeat(SPECIALS * 3, 2), grad=True)[::2]
        return UNARY[name](t.F, x)

    check_specials(program, dtype)


@pytest.mark.parametrize("name", UNARY)
def test_signs_of_zeros(name):
    with torch.backends.mkldnn.flags(enabled=False):  # oneDNN's sign for gelu(-0.0) depends on the processor.
        check_specials(lambda t: UNARY[name](t.F, t.of([0.0, -0.0] * 40)[1:]), signs=True)


@pytest.mark.parametrize("name", BINARY)
def test_special_pairs(name):
    pairs = np.array(list(itertools.product([each for each in SPECIALS if each != 1e-45], repeat=2)))
    check_specials(lambda t: BINARY[name](t.of(pairs[:, 0]), t.of(pairs[:, 1])), signs=True)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 40), (2, 0, 1), (2,) * 13])
def test_no_elements_or_too_many_axes(shape):
    def program(t):
        x = t.tensor(*shape)
        return x * t.tensor(*shape[1:]) + t.F.gelu(x), x.softmax(-1), x.log_softmax(0), x.sum(-1), x.sum(0)

    check(program, 0)


@pytest.mark.parametrize("width", [2, 3, 8, 9])
def test_short_rows(width):
    def body(lib):
        points, across = sample(lib, 9000, width, grad=True), sample(lib, width, 9000).t()
        result = (points / (sample(lib, 9000, 1).abs() + 1) - across) * sample(lib, width)
        return with_gradients(lib, result.sum(1, keepdim=True) * points, points)

    agree(body, executors=["cold"], tolerance=1e-4)
