"""Ops that work in a wider dtype where that costs little give the double-precision result, rounded."""

import numpy as np
import pytest
import torch

import clorch
from tests.oracle import sample

CASES = {
    "conv2d": (lambda lib, x, w: lib.conv2d(x, w), "float32", (1, 8, 5, 5), (4, 8, 3, 3)),
    "depthwise": (lambda lib, x, w: lib.conv2d(x, w, groups=4), "float32", (2, 4, 6, 6), (4, 1, 3, 3)),
    "transposed": (lambda lib, x, w: lib.conv_transpose3d(x, w, stride=2), "float32", (1, 8, 3, 3, 3), (8, 4, 3, 3, 3)),
    "stft": (lambda lib, x, w: lib.stft(x, 16, window=w, center=False, return_complex=True), "float32", (16,), (16,)),
    "lstsq": (lambda lib, a, b: lib.linalg.lstsq(a, b).solution, "complex64", (5, 4), (5, 2)),
    "logsumexp": (lambda lib, x: lib.masked.logsumexp(x, 1), "bfloat16", (4, 6)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_rounded_once(name):
    function, dtype, *shapes = CASES[name]

    def results(lib, wide):
        inputs = [sample(lib, *shape, dtype=dtype).to(getattr(lib, wide)).requires_grad_() for shape in shapes]
        result = function(lib, *inputs)
        weights = sample(lib, *result.shape, dtype="bfloat16").to(result.dtype)
        return [np.array(each.tolist()) for each in (result, *lib.autograd.grad(result, inputs, weights))]

    with clorch.executor("cold"):
        found = results(clorch, dtype)
    exact = results(torch, "complex128" if dtype == "complex64" else "float64")
    for ours, theirs in zip(found, exact, strict=True):
        np.testing.assert_allclose(ours, theirs, torch.finfo(getattr(torch, dtype)).eps * 0.6, 1e-12)


@pytest.mark.parametrize("name", ["svd_lowrank", "pca_lowrank"])
def test_complex_low_rank_gradients_are_nearer_to_exact_than_pytorchs(name):
    """The referee cannot repeat random draws in double precision. With `q` at the rank, they do not matter."""

    def gradient(lib, dtype):
        a, b, weights = (sample(lib, 4, columns, dtype="complex64", seed=n) for n, columns in enumerate((2, 2, 4)))
        a = a.to(dtype).requires_grad_()
        lib.manual_seed(0)
        left, values, right = getattr(lib, name)(a @ b.to(dtype).mT, q=2)
        return np.array(lib.autograd.grad(left * values**2 @ right.mH, a, weights.to(dtype))[0].tolist())

    exact = gradient(torch, torch.complex128)
    with clorch.executor("cold"):
        ours, theirs = (abs(gradient(lib, lib.complex64) - exact).max() for lib in (clorch, torch))
    assert ours < min(theirs, 1e-5 * abs(exact).max())
