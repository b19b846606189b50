"""autograd.functional and gradcheck, against PyTorch."""

import inspect

import pytest
import torch

import clorch
from tests.autograd.test_function import function
from tests.oracle import agree, fail_alike, sample


def pair(a, b, unused):
    return (a * b).sin(), a.exp().sum(), a.new_ones(2)


def scalar(a, b, unused):
    return (a**3 * b.cos()).sum()


@pytest.mark.parametrize("create_graph", [False, True])
def test_products_and_matrices(create_graph):
    def body(lib):
        F = lib.autograd.functional
        inputs = sample(lib, 2, 2, grad=True), sample(lib, 2), sample(lib, 1)
        v = tuple(sample(lib, *each.shape, seed=1) for each in inputs)
        w = tuple(sample(lib, *each.shape, seed=2) for each in pair(*inputs))
        found = [
            F.vjp(pair, inputs, w, create_graph),
            F.jvp(pair, inputs, v, create_graph),
            F.vhp(scalar, inputs, v, create_graph),
            F.hvp(scalar, inputs, v, create_graph),
            F.jacobian(pair, inputs, create_graph),
            F.hessian(scalar, inputs, create_graph),
        ]
        if create_graph:
            found.append(lib.autograd.grad(found[3][1][0].sum() + found[5][0][1].sum(), inputs[0]))
        return found

    agree(body, executors=["cold"])


def test_single_tensors_and_strategies():
    def body(lib):
        F, x, one = lib.autograd.functional, sample(lib, 3), sample(lib, 1)
        with lib.no_grad():
            return (
                [product(lambda t: (t**3).sum(), one) for product in (F.vjp, F.jvp, F.vhp, F.hvp)],
                F.jacobian(lambda t: t.softmax(0), x, vectorize=True, strategy="forward-mode"),
                F.jacobian(lambda t: t.softmax(0), x, strict=True),
                F.hessian(lambda t: t.exp().sum(), x, vectorize=True),
                F.hessian(lambda t: t.sum(), x),
            )

    agree(body)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.vjp(lambda t: t * 2, x),
        lambda F, x: F.jvp(lambda t: t * 2, x, x[:2]),
        lambda F, x: F.jvp(lambda t: t * 2, x, (x, x)),
        lambda F, x: F.jacobian(lambda t: t, [x]),
        lambda F, x: F.jacobian(lambda t: 1.0, x),
        lambda F, x: F.jacobian(lambda t: t.detach(), x, strict=True),
        lambda F, x: F.jacobian(lambda a, b: a * 2, (x, x), strict=True),
        lambda F, x: F.jacobian(lambda t: t * 2, x, strict=True, create_graph=True),
        lambda F, x: F.jacobian(lambda t: t * 2, x, strict=True, vectorize=True),
        lambda F, x: F.jacobian(lambda t: t * 2, x, strategy="forward-mode"),
        lambda F, x: F.jacobian(lambda t: t * 2, x, strategy="sideways"),
        lambda F, x: F.hessian(lambda t: t * 2, x),
        lambda F, x: F.hessian(lambda t: t.sum(), x, strict=True),
        lambda F, x: F.hvp(lambda t: t.sum(), x, x, strict=True),
    ],
)
def test_misuse(call):
    fail_alike(lambda lib: call(lib.autograd.functional, sample(lib, 3)))


@pytest.mark.parametrize("name", ["vjp", "jvp", "jacobian", "hessian", "vhp", "hvp", "gradcheck", "gradgradcheck"])
def test_signatures(name):
    def parameters(lib):
        found = getattr(lib.autograd if "check" in name else lib.autograd.functional, name)
        return [(each.name, each.kind, each.default) for each in inspect.signature(found).parameters.values()]

    assert parameters(clorch) == parameters(torch)


def square(lib, backward):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    return function(lib, forward, lambda ctx, grad: backward(grad, ctx.saved_tensors[0]))


@pytest.mark.parametrize("lib", [torch, clorch], ids=["torch", "clorch"])
@pytest.mark.parametrize("fast_mode", [False, True])
def test_gradcheck_tells_right_from_wrong(lib, fast_mode):
    def verdicts(func, *inputs):
        checks = lib.autograd.gradcheck, lib.autograd.gradgradcheck
        return [check(func, inputs, raise_exception=False, fast_mode=fast_mode) for check in checks]

    x, z = sample(lib, 2, 2, dtype="float64", grad=True), sample(lib, 2, dtype="complex128", grad=True)
    before = x.tolist()
    assert verdicts(lambda a, n, b: ((a.t() * b).sin() * n, b.abs(), a.long()), x, 2, z) == [True, True]
    assert verdicts(square(lib, lambda g, x: 2 * g * x.conj()), z) == [True, True]
    assert verdicts(square(lib, lambda g, x: 2 * g * x), z) == [False, True]
    assert verdicts(square(lib, lambda g, x: 2.1 * g * x), x) == [False, True]
    assert verdicts(square(lib, lambda g, x: 2 * g * x.detach()), x) == [True, False]
    assert not lib.autograd.gradcheck(lambda t: t.detach() * 2, x, raise_exception=False, fast_mode=fast_mode)
    assert lib.autograd.gradcheck(lambda _: x.exp(), x, fast_mode=fast_mode)
    assert x.tolist() == before


@pytest.mark.long
def test_gradcheck_does_not_take_another_cut_for_a_backward_that_varies():
    clorch.manual_seed(0)
    lstm, x = clorch.nn.LSTM(4, 4, bias=False).double(), clorch.rand(1, 3, 4, dtype=clorch.float64, requires_grad=True)

    def outputs(x, *weights):
        sequence, state = lstm(x)
        return sequence, *state

    with clorch.executor("hot"):
        assert clorch.autograd.gradgradcheck(outputs, (x, *lstm.parameters()))


def test_gradcheck_failures():
    def checking(make, grad=True):
        return lambda lib: lib.autograd.gradcheck(make(lib), sample(lib, 2, dtype="float64", grad=grad))

    def drifting(lib):
        calls = iter(range(1000))
        return square(lib, lambda g, x: g * (2 * x + 1e-9 * next(calls)))

    def mishandles_none(lib):
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2

        return function(lib, forward, lambda ctx, g: lib.ones(2, dtype=lib.float64) if g is None else g * 2)

    def like_pytorch(body, match):
        for lib in (torch, clorch):
            with pytest.raises(RuntimeError, match=match) as raised:
                body(lib)
            assert raised.type.__name__ == "GradcheckError"

    like_pytorch(checking(lambda lib: square(lib, lambda g, x: g * x)), "Jacobian mismatch for output 0")
    like_pytorch(checking(lambda lib: square(lib, lambda g, x: 2 * g * x + 1e-9)), "not multiplied by grad_output")
    like_pytorch(checking(drifting), "not reentrant")
    like_pytorch(checking(mishandles_none), "undefined or zero")
    fail_alike(checking(lambda lib: lib.sin, grad=False))
