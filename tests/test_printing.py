"""Printed tensors equal PyTorch's, character for character."""

import numpy as np
import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike

HELD = [each for each in vars(clorch).values() if isinstance(each, clorch.dtype) and not each._refusal]
DTYPES = sorted({str(each).removeprefix("torch.") for each in HELD})


@pytest.fixture(autouse=True)
def default_options():
    yield
    for lib in (torch, clorch):
        lib.set_printoptions(profile="default")
        lib.set_default_dtype(lib.float32)


def random_reals(rng, shape):
    values = rng.standard_normal(shape) * 10.0 ** rng.choice([0, 0, 0, 1, 2, 4, 9, -3, -6])
    style = rng.integers(4)
    if style == 0:
        values = np.round(values)
    elif style == 1:
        values = rng.uniform(1, 20, shape)
    if rng.random() < 0.3:
        special = rng.choice([0.0, -0.0, np.nan, np.inf, -np.inf], shape)
        values = np.where(rng.random(shape) < rng.choice([0.2, 1]), special, values)
    return np.asarray(values)


def random_array(rng, dtype):
    ndim = rng.integers(5)
    shape = tuple(rng.choice([0, 1, 2, 3, 5, 6, 7, 13, 45][: 10 - ndim], ndim))
    if dtype.is_complex:
        return np.stack([random_reals(rng, shape), random_reals(rng, shape)], -1).view(np.complex128)[..., 0]
    if dtype.is_floating_point:
        values = random_reals(rng, shape)
        values = values if dtype.itemsize > 1 else np.nan_to_num(values).clip(-400, 400)
        return torch.tensor(values).to(dtype).double().numpy()
    if dtype is torch.bool:
        return np.asarray(rng.random(shape) < rng.choice([0.5, 1]))
    limits, scale = torch.iinfo(dtype), 10 ** int(rng.integers(1, 19))
    return np.asarray(rng.integers(max(limits.min, -scale), min(limits.max, scale), shape))


def random_options(rng):
    choices = {
        "precision": [0, 1, 2, 8],
        "threshold": [0, 5, 40],
        "edgeitems": [0, 1, 2, 4],
        "linewidth": [5, 30, 47, 120],
        "sci_mode": [True, False],
    }
    options = {name: rng.choice(values).item() for name, values in choices.items() if rng.random() < 0.3}
    return {"profile": str(rng.choice(["default", "default", "short", "full"])), **options}


@pytest.mark.parametrize("name", DTYPES)
def test_seeded_sweep(name):
    rng = np.random.default_rng(list(name.encode()))
    dtype = getattr(torch, name)
    for _ in range(200):
        array, options = random_array(rng, dtype), random_options(rng)
        needs_grad = bool((dtype.is_floating_point or dtype.is_complex) and rng.random() < 0.3)
        texts = []
        for lib in (clorch, torch):
            lib.set_printoptions(**options)
            texts.append(repr(lib.tensor(array).to(getattr(lib, name)).requires_grad_(needs_grad)))
        assert texts[0] == texts[1], options


def test_views_histories_and_pending_results():
    def body(lib):
        leaf = lib.arange(12.0).reshape(3, 4).clone().requires_grad_()
        results = [leaf * 2, leaf.t(), leaf.sum(), leaf.double(), leaf[1:, ::2], leaf > 3, leaf.max(1)]
        return [str(result) for result in results]

    agree(body)


def test_a_view_taken_and_overwritten_under_no_grad():
    def body(lib):
        leaf = lib.ones(2, requires_grad=True)
        with lib.no_grad():
            view = leaf[0]
            leaf.add_(1)
        return repr(view)

    agree(body)


def test_parameters():
    def body(lib):
        class Gain(lib.nn.Parameter):
            pass

        return [f"{kind(lib.ones(2, 2), learns)}" for kind in (lib.nn.Parameter, Gain) for learns in (True, False)]

    agree(body)


def test_meta_tensors():
    def body(lib):
        cases = [((), lib.float32), ((0,), lib.int64), ((2, 3), lib.bool), ((10**6, 10**6), lib.complex64)]
        return [f"{lib.empty(shape, dtype=dtype, device='meta')}" for shape, dtype in cases]

    agree(body)


def test_the_default_dtype_goes_unsaid():
    def body(lib):
        lib.set_default_dtype(lib.float64)
        return [repr(lib.ones(n, dtype=getattr(lib, name))) for name in DTYPES for n in (0, 2)]

    agree(body, executors=["cold"])


def test_subclasses_print_their_name():
    def body(lib):
        class Image(lib.Tensor):
            pass

        return repr(Image([[1.0, 2.0], [3.0, 4.5]])), f"{Image([1.0])}"

    agree(body)


def test_format():
    agree(lambda lib: f"{lib.tensor(1.25):8.3f} {lib.tensor(7):03d} {lib.tensor(True)} {lib.tensor([0.1])}")
    fail_alike(lambda lib: f"{lib.tensor([1.0]):.2f}")


def test_hidden_elements_are_never_touched():
    agree(lambda lib: repr(lib.arange(3.0).half().expand(10**6, 10**6, 3)), executors=["cold"])


def test_options_persist_but_sci_mode_does_not():
    def body(lib):
        lib.set_printoptions(precision=2, sci_mode=True)
        lib.set_printoptions(linewidth=20)
        return repr(lib.arange(9) / 3)

    agree(body, executors=["cold"])


def test_shape_and_dtype():
    clorch.set_printoptions(shape_and_dtype=True)
    clorch.set_printoptions(precision=1)
    assert repr(clorch.tensor([[1.5, 2]])) == "tensor([[1.5, 2.0]], size=(1, 2), dtype=torch.float32)"
    assert repr(clorch.tensor(3)) == "tensor(3, size=(), dtype=torch.int64)"
    assert repr(clorch.empty(0, 2).int()) == "tensor([], size=(0, 2), dtype=torch.int32)"
    clorch.set_printoptions(shape_and_dtype=False)
    assert repr(clorch.tensor(3)) == "tensor(3)"


@pytest.mark.parametrize("bad", [{"profile": "long"}, {"precision": -1}, {"edgeitems": 1.5}])
def test_a_bad_option_changes_nothing(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        clorch.set_printoptions(linewidth=5, **bad)
    assert repr(clorch.arange(3)) == "tensor([0, 1, 2])"
