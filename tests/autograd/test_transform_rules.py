"""Forward mode in `torch.func`, a Function's own rules, and transforms inside one another."""

import dataclasses
import itertools

import pytest

import clorch
from tests.oracle import agree, fail_alike, sample


def odd_function(lib):
    """Its rules disagree on purpose, so a result shows which of them were called."""

    class Odd(lib.autograd.Function):
        @staticmethod
        def forward(x):
            return x.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs, output)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0].square() * ctx.saved_tensors[1]

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * ctx.saved_tensors[0].exp()

        @staticmethod
        def vmap(info, in_dims, x):
            return Odd.apply(x).movedim(in_dims[0], -1) + info.batch_size, -1

    return Odd.apply


def _jvp(lib, function):
    return lambda x: lib.func.jvp(function, (x,), (x.detach().cos(),))[1]


def _grad(lib, function):
    return lib.func.grad(lambda x: function(x).square().sum())


def _vmap(lib, function):
    return lib.vmap(function)


def _written(x):
    y = x.exp() + 1
    y[..., 0] = x[..., 1] * x[..., 0]
    return y.softmax(-1) * x


ORDERS = list(itertools.product([_jvp, _grad, _vmap], repeat=2))


@pytest.mark.parametrize("transforms", [*ORDERS, (_jvp, _vmap, _grad), (_grad, _jvp, _jvp), (_vmap, _jvp, _grad)])
def test_transforms_nest(transforms):
    def body(lib):
        function = _written
        for transform in transforms:
            function = transform(lib, function)
        return function(sample(lib, 2, 3, 2))

    agree(body, executors=("cold", "hot") if len(transforms) > 2 else ("cold",))


@pytest.mark.parametrize(
    ("inner", "outer"), [(_jvp, _vmap), (_vmap, _jvp), (_grad, _jvp), (_vmap, _vmap), (_vmap, _grad)]
)
def test_a_functions_rules_are_called(inner, outer):
    agree(lambda lib: outer(lib, inner(lib, odd_function(lib)))(sample(lib, 2, 3)), executors=("cold",))


def test_forward_mode_ignores_grad_mode_and_backward_hooks():
    def body(lib):
        weight = sample(lib, 3, grad=True)
        scaled = weight * 2
        scaled.register_hook(lambda grad: grad * 100)

        def function(x):
            hidden = x * scaled
            with lib.no_grad():
                constant = hidden.sin()
            return hidden.square() + constant + hidden.detach()

        x, tangent = sample(lib, 3, seed=1), sample(lib, 3, seed=2)
        output, derivative = lib.func.jvp(function, (x,), (tangent,))
        return output, derivative, lib.func.jacfwd(function)(x), lib.autograd.grad(derivative.sum(), weight)

    agree(body)


def test_linearize_runs_the_function_once():
    calls = []

    def function(x):
        calls.append(x)
        with clorch.no_grad():
            return odd_function(clorch)(x) * x

    x, tangent = sample(clorch, 3), sample(clorch, 3, seed=1)
    output, linear = clorch.func.linearize(function, x)
    found = output, linear(tangent), linear(2 * tangent) / 2
    assert len(calls) == 1
    expected = clorch.func.jvp(function, (x,), (tangent,))
    clorch.testing.assert_close(found, (*expected, expected[1]))


def test_a_function_without_jvp_is_refused():
    def body(lib):
        class Backward(lib.autograd.Function):
            forward = staticmethod(lambda x: x * 2)
            setup_context = staticmethod(lambda ctx, inputs, output: None)
            backward = staticmethod(lambda ctx, grad: grad.sign())

        _jvp(lib, Backward.apply)(lib.ones(2))

    fail_alike(body, "jvp")


def test_transforms_see_registered_containers():
    def body(lib):
        @dataclasses.dataclass
        class Pair:
            left: object
            right: object

        lib.utils._pytree.register_pytree_node(
            Pair, lambda pair: ([pair.left, pair.right], None), lambda both, _: Pair(*both)
        )
        pair = Pair(sample(lib, 2, 3), sample(lib, 2, 3, seed=1))
        gradient = lib.vmap(lib.func.grad(lambda each: (each.left * each.right.sin()).sum()))(pair)
        return gradient.left, gradient.right, lib.func.jvp(lambda each: each.left * each.right, (pair,), (gradient,))

    agree(body, executors=("cold",))
