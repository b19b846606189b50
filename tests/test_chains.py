"""Compiling changes rounding and nothing else: a slice of `python -m conformance.chains`, and long arrays."""

import numpy as np
import pytest
import torch

import clorch
from conformance.chains.drawing import drawn
from conformance.chains.judging import Expectation
from conformance.chains.steps import STEPS
from tests.oracle import agree, sample

FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh asin acos atan sigmoid erf erfc"


@pytest.mark.filterwarnings("ignore:clorch has spent most of its time")
@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.long] * (n % 3 > 0)) for n in range(len(STEPS))])
def test_chain(seed):
    expectation = Expectation(drawn(seed))
    for way in ("cold", "hot", ("repeats", "jit")[seed % 2]):
        assert expectation.failure(way) is None


def test_a_chain_that_loses_nan_is_caught(monkeypatch):
    expectation = next(e for seed in range(100) if np.isnan((e := Expectation(drawn(seed))).expected).any())
    monkeypatch.setattr(clorch.Tensor, "double", lambda tensor: tensor.to(clorch.float64).nan_to_num())
    assert "elements differ" in expectation.failure("cold")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_long_arrays_and_their_sums(dtype):
    """XLA has other code for whole vectors than for the few elements of a conformance sample."""
    x = np.tile(np.append(np.linspace(-20, 20, 4093), [np.nan, np.inf, -np.inf]).astype(dtype), (2, 1))

    def results(lib):
        found = [getattr(lib, name)(lib.tensor(x)) for name in FUNCTIONS.split()]
        return [each.numpy() for each in [*found, *[getattr(lib, n)(lib.tensor(x)).sum(0) for n in FUNCTIONS.split()]]]

    with clorch.executor("hot"):
        for name, ours, theirs in zip(FUNCTIONS.split() * 2, results(clorch), results(torch), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-37, err_msg=name)


@pytest.mark.parametrize("zero", [0, 0.0])
def test_a_constant_zero_keeps_its_sign_under_jit(zero):
    function = clorch.jit(lambda x: clorch.stack([(x + 1) / zero, 1 / (-x + zero), 1 / clorch.full_like(x, zero)]))
    assert all(function(clorch.zeros(5)).unique().tolist() == [np.inf] for _ in range(5))


def test_a_maximum_that_only_an_empty_result_uses():
    def body(lib):
        x = sample(lib, 0, 5, grad=True)
        return lib.autograd.grad(x.sum(0).amin() + x.sum(0).amax(), x)

    agree(body)
