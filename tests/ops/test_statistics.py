import math

import pytest
import torch

import clorch
from clorch._operators.algebra.vector_norms import vector_norm
from tests.oracle import agree, fail_alike, sample, with_gradients

ORDERS = [2, 1, 3, 1.5, 0.5, -1, math.inf, -math.inf]
DTYPES = ["float32", "float64", "float16", "complex64"]


def each_with_gradient(t, results, x):
    """Half precision would round a sum of gradients too coarsely. For the rest, one pass makes one program."""
    if x.dtype == t.float16:
        return [with_gradients(t, result, x) for result in results]
    return results, with_gradients(t, t.cat([result.flatten() for result in results]), x)


def executors_for(dtype):
    return ("cold", "hot") if dtype == "float32" else ("cold",)


@pytest.mark.parametrize("dtype", DTYPES)
def test_spreads(dtype):
    def body(t):
        x = sample(t, 3, 4, 5, dtype=dtype, grad=True)
        results = [x.var(), x.var(False), x.var(1, False, True), x.var((0, 2), correction=0.5), t.var(x, axis=-1)]
        results += [x.std(), x.std(unbiased=False), x.std(0, keepdim=True), x.std(correction=2)]
        return x.var(()), t.var_mean(x, 1), t.std_mean(x, False), each_with_gradient(t, results, x)

    agree(body, executors=executors_for(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms(dtype):
    def body(t):
        x = sample(t, 3, 4, dtype=dtype, grad=True)
        results = [x.norm(p, 1) for p in ORDERS] + [x.norm(), t.norm(x, None, keepdim=True), x.norm("fro", (0, 1))]
        results += [x.dist(x[0].detach() * 2), t.dist(x, x.detach() * 2, 1), x[0, 0].norm()]
        return x.norm(0), each_with_gradient(t, results, x)

    agree(body, executors=executors_for(dtype))


def test_other_forms():
    def body(t):
        x, norm = sample(t, 2, 3, 4), torch.linalg.vector_norm if t is torch else vector_norm
        matrices = x.clone().requires_grad_()
        return [
            *(x.half().norm(dtype=t.float32), t.norm(x, 2, 0, out=t.empty(0)), t.std(x, 0, out=t.empty(0))),
            *(norm(x, 3, (0, -1), True, dtype=t.float64), x[:0].norm(), x[:0].norm(math.inf, 1), x[:0].var(1)),
            with_gradients(t, matrices.norm("nuc", (0, 2), keepdim=True), matrices),
        ]

    agree(body)


def test_gradients_at_zero_and_at_ties():
    def body(t):
        x = t.tensor([[0.0, 0, 0], [0, 1, -1], [0.1, 0.1, 0.1]], requires_grad=True)
        return each_with_gradient(t, [x.std(1), x.var(1), *(x.norm(p, 1) for p in ORDERS)], x)

    agree(body)


@pytest.mark.xfail(strict=True, reason="PyTorch's gradient counts one element when dim is empty, and clorch's all")
def test_gradient_of_variance_over_an_empty_list_of_dims():
    def body(t):
        x = sample(t, 5, grad=True)
        return with_gradients(t, x.var(()), x)

    agree(body)


def test_second_derivatives():
    def body(t):
        x = sample(t, 3, 4, dtype="float64", grad=True)
        results = [x.std(1), x.var(0), x.norm(2, 1), x.norm(3)]
        return [with_gradients(t, t.autograd.grad(each.sum(), x, create_graph=True)[0], x) for each in results]

    agree(body)


def test_variance_survives_a_large_mean_and_large_values():
    agree(lambda t: [(sample(t, 5000, 2) + 1e5).var(0), (sample(t, 9) * 1e30).std()])


def test_too_few_elements_warn():
    def body(t):
        x = t.tensor([0.0, 1, 2], requires_grad=True)
        with pytest.warns(UserWarning, match="degrees of freedom"):
            return x[:0].var(), x[0].std(), with_gradients(t, x.var(correction=5), x)

    agree(body)


def test_the_warning_names_the_caller():
    with pytest.warns(UserWarning, match="degrees of freedom") as caught:
        clorch.ones(1).std()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.long().var(),
        lambda x: x.std(2),
        lambda x: x.std((0, 0)),
        lambda x: x.var(0, unbiased=True, correction=1),
        lambda x: x.long().norm(),
        lambda x: x.double().norm(dtype=x.dtype),
        lambda x: x.norm("abc"),
        lambda x: x[0].norm("nuc"),
        lambda x: x[:0].norm(math.inf),
        lambda x: x.dist(x.t()),
    ],
)
def test_refusals(call):
    fail_alike(lambda t: call(t.ones(3, 4)))
