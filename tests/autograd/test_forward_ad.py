"""Dual tensors."""

import pytest

from tests.oracle import agree, fail_alike, sample


def tangents(lib, function, *, grad=False):
    forward_ad = lib.autograd.forward_ad
    with forward_ad.dual_level():
        x = forward_ad.make_dual(sample(lib, 4, 6, grad=grad), sample(lib, 4, 6, seed=1))
        return [tuple(forward_ad.unpack_dual(result)) for result in function(x)]


def test_ops_carry_tangents():
    def body(lib):
        F = lib.nn.functional

        def function(x):
            y = lib.cat([x.sin() * x, 2 / x.exp()]).softmax(-1) @ sample(lib, 6, 3)
            picked = x[lib.tensor([0, 2, 2])]
            return y, *x.sort(), picked, x.double(), x.clone(), F.layer_norm(x, (6,)), x.max(), x + x, -x.relu()

        return tangents(lib, function)

    agree(body)


def test_results_that_have_no_tangent():
    agree(lambda lib: tangents(lib, lambda x: (x.detach(), x.data, x > 0, lib.ones_like(x), x.new_zeros(2), x.long())))


def test_views_and_writes():
    def body(lib):
        def function(x):
            y = x * 2
            row, turned = y[1], y.T
            y[1:, ::2].mul_(y[1:, 1::2].clone())
            y[0] = 3
            y += x
            plain = lib.zeros(3, 6)
            plain[1] = x[2]
            restrided = (x * x).t_()
            pairs = lib.view_as_complex(x.view(4, 3, 2))
            return y, row, turned, plain, restrided, x.T.reshape(-1), x[0].expand(2, 6), pairs, *x.split(3, 1)

        return tangents(lib, function)

    agree(body, executors=("cold",))


def test_random_ops_and_buffers_advance_once():
    def body(lib):
        norm = lib.nn.BatchNorm1d(6)
        with lib.no_grad():
            found = tangents(lib, lambda x: (lib.nn.functional.dropout(x), norm(x)))
        return found, norm.running_mean, lib.rand(2)

    agree(body, executors=("cold",))


def test_a_tangent_can_be_differentiated():
    def body(lib):
        layer = lib.nn.Linear(6, 2)
        ((primal, tangent),) = tangents(lib, lambda x: [layer(x).tanh()])
        (primal.sum() + tangent.square().sum()).backward()
        return tangent, layer.weight.grad, layer.bias.grad

    agree(body, executors=("cold",))


def test_dual_parameters_and_the_end_of_a_level():
    def body(lib):
        forward_ad, layer = lib.autograd.forward_ad, lib.nn.Linear(6, 2)
        with forward_ad.dual_level():
            duals = {name: forward_ad.make_dual(p, lib.ones_like(p)) for name, p in layer.named_parameters()}
            output = lib.func.functional_call(layer, duals, sample(lib, 4, 6))
            tangent = forward_ad.unpack_dual(output).tangent.detach()
        with forward_ad.dual_level():
            return tangent, forward_ad.unpack_dual(output).tangent

    agree(body, executors=("cold",))


@pytest.mark.parametrize("grad", [False, True])
def test_a_function_gives_its_own_tangent(grad):
    def body(lib):
        class Scaled(lib.autograd.Function):
            @staticmethod
            def forward(ctx, x, weight, factor):
                ctx.save_for_forward(x, weight)
                return x * weight * factor, x.exp()

            @staticmethod
            def jvp(ctx, for_x, for_weight, for_factor):
                x, weight = ctx.saved_tensors
                return 7 * for_x * weight + for_weight * x, for_x + (for_factor is None)

        return tangents(lib, lambda x: Scaled.apply(x, sample(lib, 4, 6, seed=2), 3), grad=grad)

    agree(body, executors=("cold",))


def test_jvp_follows_a_write_to_an_argument():
    agree(lambda lib: lib.func.jvp(lambda x: x.mul_(3).sin(), (sample(lib, 3),), (sample(lib, 3, seed=1),)))


@pytest.mark.parametrize("slope", [2, 3])
def test_gradcheck_judges_a_functions_jvp(slope):
    def body(lib):
        class Double(lib.autograd.Function):
            forward = staticmethod(lambda ctx, x: 2 * x)
            jvp = staticmethod(lambda ctx, tangent: slope * tangent)

        x = sample(lib, 3, dtype="float64", grad=True)
        options = {"check_forward_ad": True, "check_backward_ad": False, "raise_exception": False}
        return lib.autograd.gradcheck(lambda x: Double.apply(x).sin(), x, **options)

    agree(body, executors=("cold",))


def without_jvp(lib, x):
    class Double(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

    return Double.apply(x)


@pytest.mark.parametrize(
    "misuse",
    [
        without_jvp,
        lambda lib, x: lib.autograd.forward_ad.make_dual(x, lib.ones(4, 6)),
        lambda lib, x: lib.autograd.forward_ad.make_dual(lib.ones(2), lib.ones(3)),
        lambda lib, x: lib.autograd.forward_ad.make_dual(lib.arange(2), lib.ones(2)),
        lambda lib, x: lib.autograd.forward_ad.enter_dual_level(),
        lambda lib, x: lib.autograd.forward_ad.unpack_dual(x, level=1),
    ],
)
def test_misuse(misuse):
    fail_alike(lambda lib: tangents(lib, lambda x: misuse(lib, x)))


def test_a_dual_needs_a_level():
    fail_alike(lambda lib: lib.autograd.forward_ad.make_dual(lib.ones(2), lib.ones(2)))


@pytest.mark.parametrize("create_graph", [False, True])
def test_tangents_pass_through_a_backward_pass(create_graph):
    def body(lib):
        def function(x):
            weight = sample(lib, 3, 6, grad=True)
            hidden = lib.nn.functional.linear(x, weight).tanh()
            loss = (hidden[1:].softmax(-1) * hidden[:-1]).square().sum()
            found = lib.autograd.grad(loss, [x, weight], create_graph=create_graph, retain_graph=True)
            loss.backward()
            return *found, weight.grad

        return tangents(lib, function, grad=True)

    agree(body)


def test_a_tangent_is_shared_with_views_and_dropped_by_detach_():
    def body(lib):
        forward_ad, given = lib.autograd.forward_ad, sample(lib, 4, 6, seed=1)
        with forward_ad.dual_level():
            x = forward_ad.make_dual(sample(lib, 4, 6), given)
            x[1].mul_(3)
            forward_ad.unpack_dual(x.T[2]).tangent.zero_()
            doubled = x * 2
            before = forward_ad.unpack_dual(doubled).tangent
            text = repr(forward_ad.make_dual(lib.ones(2), lib.zeros(2)))
            return given, before, forward_ad.unpack_dual(doubled.detach_()).tangent, text

    agree(body)


def test_multithreading_is_remembered():
    def body(lib):
        with lib.autograd.set_multithreading_enabled(False):
            inside = lib.autograd.is_multithreading_enabled()
        return inside, lib.autograd.is_multithreading_enabled()

    agree(body)
