"""Runs one test body on PyTorch and on clorch, and compares what it returns or raises."""

import numpy as np
import pytest
import torch

import clorch

TOLERANCES = {
    "torch.float16": (1e-3, 1e-3),
    "torch.bfloat16": (1.6e-2, 1e-2),
    "torch.float32": (1e-5, 1e-5),
    "torch.complex64": (1e-5, 1e-5),
    "torch.float64": (1e-7, 1e-7),
    "torch.complex128": (1e-7, 1e-7),
}


def sample(lib, *shape, dtype="float32", grad=False, seed=0):
    """A tensor of normal values (or small integers) that is the same in both libraries."""
    rng = np.random.default_rng([seed, *shape])
    target = getattr(lib, dtype)
    values = rng.standard_normal(shape)
    if target.is_complex:
        values = values + 1j * rng.standard_normal(shape)
    elif not target.is_floating_point:
        values = rng.integers(0, 2 if dtype == "bool" else 7, shape)
    return lib.tensor(np.asarray(values)).to(target).requires_grad_(grad)


def with_gradients(lib, result, *inputs):
    """The result, and the gradients of a randomly weighted sum of it."""
    weights = sample(lib, *result.shape, dtype=str(result.dtype).removeprefix("torch."), seed=99)
    return result, lib.autograd.grad(result, inputs, weights, allow_unused=True)


def _stored(sparse):
    layout, parts = str(sparse.layout), sparse.detach()
    names = {
        "coo": "_indices _values",
        "csr": "crow_indices col_indices values",
        "csc": "ccol_indices row_indices values",
    }
    stored = {name: getattr(parts, name)() for name in names[layout[-3:].replace("b", "c")].split()}
    return {"layout": layout, "shape": tuple(sparse.shape), "requires_grad": sparse.requires_grad} | stored


def assert_matches(ours, theirs, *, strides=False, tolerance=None, where="result"):
    if isinstance(theirs, torch.Tensor) and theirs.layout is not torch.strided:
        assert_matches(_stored(ours), _stored(theirs), tolerance=tolerance, where=where)
    elif isinstance(theirs, torch.Tensor):
        assert isinstance(ours, clorch.Tensor) and ours.layout is clorch.strided, where
        facts = [(tuple(t.shape), str(t.dtype), t.requires_grad, strides and t.stride()) for t in (ours, theirs)]
        assert facts[0] == facts[1], where
        rtol, atol = (tolerance, tolerance) if tolerance else TOLERANCES.get(str(theirs.dtype), (0, 0))
        np.testing.assert_allclose(np.array(ours.tolist()), np.array(theirs.tolist()), rtol, atol, err_msg=where)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_matches(ours[key], theirs[key], strides=strides, tolerance=tolerance, where=f"{where}[{key!r}]")
    elif isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs), where
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_matches(*pair, strides=strides, tolerance=tolerance, where=f"{where}[{index}]")
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=tolerance or 1e-5, abs=tolerance or 1e-6, nan_ok=True), where
    elif isinstance(theirs, torch.dtype | torch.device):
        assert str(ours) == str(theirs), where
    else:
        assert ours == theirs, where


def agree(body, *, executors=("cold", "hot"), **options):
    """`body(library)` returns the same from the same seed on PyTorch and on each executor."""
    torch.default_generator.manual_seed(0)
    expected = body(torch)
    for executor in executors:
        with clorch.executor(executor):
            clorch.manual_seed(0)
            assert_matches(body(clorch), expected, where=f"{executor} result", **options)


def fail_alike(body, match=None):
    """`body(library)` raises at the call, with PyTorch's exception type or a subclass of it."""
    with pytest.raises(Exception) as theirs:
        body(torch)
    assert theirs.type not in (AttributeError, NameError), "the test body itself is wrong"
    with pytest.raises(theirs.type, match=match):
        body(clorch)
