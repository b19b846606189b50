"""The tape saves, calls hooks and leaves out gradients as PyTorch's does."""

import numpy as np
import pytest

from tests.oracle import agree, fail_alike, sample

OPS = {
    "mul": lambda F, x, w: x * w[0],
    "linear": lambda F, x, w: F.linear(x, w),
    "view": lambda F, x, w: x @ w.T[:, 1:],
    "convolution": lambda F, x, w: F.conv1d(x[None], w[..., None]),
    "norm": lambda F, x, w: F.layer_norm(x, (3,), w[1]),
}


def _in_numpy(weight):
    weight.detach().numpy()[:2] *= np.float32(3)


WRITES = {
    "in place": lambda weight: weight.data.mul_(3),
    "a part": lambda weight: weight.data[1].fill_(2),
    "numpy": _in_numpy,
    "assigned": lambda weight: setattr(weight, "data", weight.data * 3),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("name", OPS)
def test_backward_reads_an_operand_as_it_is_then(name, write):
    def body(lib):
        found = []
        for _ in range(3):  # Later calls find their plans.
            x, weight = sample(lib, 3, 3, grad=True), sample(lib, 3, 3, seed=1)
            loss = OPS[name](lib.nn.functional, x, weight).square().sum()
            WRITES[write](weight)
            del weight
            found += lib.autograd.grad(loss, x)
        return found

    agree(body)


@pytest.mark.parametrize("name", ["exp", "relu", "relu_", "sigmoid", "tanh_"])
def test_backward_reads_a_result_as_it_is_then(name):
    def body(lib):
        x = sample(lib, 5, grad=True)
        result = getattr(x * 2, name)()
        result.data.sub_(0.5)
        return lib.autograd.grad(result.sum(), x)

    agree(body)


def test_an_array_that_is_refilled_before_backward():
    def body(lib):
        array, weight = np.ones(3, np.float32), sample(lib, 3, grad=True)
        loss = (lib.from_numpy(array) * weight).sum()
        array += 4
        return lib.autograd.grad(loss, weight)

    agree(body)


@pytest.mark.parametrize("chooses_inputs", [False, True])
def test_a_leaf_is_finished_right_after_its_last_use(chooses_inputs):
    def body(lib):
        nn, order = lib.nn, []
        shared = nn.Linear(2, 2)
        model = nn.Sequential(nn.Conv1d(2, 2, 1), shared, nn.LayerNorm(2), shared, nn.Linear(2, 1, bias=False))
        for name, parameter in model.named_parameters():
            parameter.register_hook(lambda grad, name=name: order.append(name))
            parameter.register_post_accumulate_grad_hook(lambda leaf, name=name: order.append(f"stored {name}"))
        for _ in range(2):  # The second pass is made while the first one's graph is alive.
            loss = model(sample(lib, 2, 2)).sum()
            loss.backward(inputs=list(model.parameters()) if chooses_inputs else None)
        return order

    agree(body, executors=("cold",))


def _forgetful(lib):
    class Forgetful(lib.autograd.Function):
        forward = staticmethod(lambda ctx, first, second: first * second)
        backward = staticmethod(lambda ctx, grad: (None, grad))

    return Forgetful.apply


def test_hooks_are_called_for_a_gradient_that_is_none():
    def body(lib):
        x, y, seen = sample(lib, 1, grad=True), sample(lib, 1, grad=True), []
        hidden = x * 2
        hidden.register_hook(seen.append)
        x.register_hook(seen.append)
        x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad))
        _forgetful(lib)(hidden, y).backward()
        return seen

    def replacing(lib):
        hidden = sample(lib, 1, grad=True) * 2
        hidden.register_hook(lambda grad: lib.ones(1))
        _forgetful(lib)(hidden, sample(lib, 1, grad=True)).backward()

    agree(body, executors=("cold",))
    fail_alike(replacing, "None")


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(5, 4), (2, 5, 4), (4,)])
def test_a_hook_on_a_linear_node_sees_and_replaces_pytorchs_gradients(shape, bias):
    def body(lib):
        layer, x, seen = lib.nn.Linear(4, 2, bias), sample(lib, *shape, grad=True), []
        result = layer(x)
        result.grad_fn.register_hook(
            lambda grads, _: seen.append(grads) or tuple(g * n for n, g in enumerate(grads, 2))
        )
        return seen, lib.autograd.grad(result.square().sum(), [x, *layer.parameters()])

    agree(body, executors=("cold",))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x * w,
        lambda x, w: x @ w,
        lambda x, w: x.clamp(-1, 1) + w * w,
        lambda x, w: x.maximum(w) * 2,
        lambda x, w: x.relu() + w.clamp_min(0),
        lambda x, w: x**2 + w**1,
    ],
)
def test_which_second_derivatives_exist(function):
    def body(lib):
        inputs = sample(lib, 3, grad=True), sample(lib, 3, grad=True, seed=1)
        first = lib.autograd.grad(function(*inputs).sum(), inputs, create_graph=True)
        seconds = [
            lib.autograd.grad(grad.sum(), inputs, retain_graph=True, allow_unused=True) if grad.requires_grad else None
            for grad in first
        ]
        return first, seconds

    agree(body, executors=("cold",))


def test_a_write_goes_past_the_hooks_of_every_view_in_between():
    def body(lib):
        leaf = sample(lib, 2, 3, grad=True)
        middle = (leaf * 1)[1]
        early = middle * 5
        middle.register_hook(lambda grad: grad * 100)
        middle[1:].mul_(2)
        return lib.autograd.grad((middle + early).sum(), leaf)

    agree(body)
