"""gradcheck's sparse, batched and forward checks, and the rules that a Function's jvp must follow."""

import functools
import importlib

import pytest

from tests import oracle
from tests.oracle import fail_alike, sample

agree = functools.partial(oracle.agree, executors=("cold",))
pytestmark = pytest.mark.filterwarnings("ignore")


def function(lib, **methods):
    return type("Custom", (lib.autograd.Function,), {name: staticmethod(each) for name, each in methods.items()}).apply


def point(lib, *shape):
    return sample(lib, *shape, dtype="float64", grad=True)


def test_a_sparse_input_varies_what_it_stores_only_if_masked():
    def body(lib):
        dense = lib.tensor([[1.0, 0.0], [0.0, 2.0]], dtype=lib.float64)
        check = functools.partial(lib.autograd.gradcheck, raise_exception=False)
        return [
            check(functools.partial(lib.Tensor.to_dense, masked_grad=masks), x.requires_grad_(), masked=masked)
            for x in (dense.to_sparse(), dense.to_sparse_csr())
            for masks, masked in ((True, True), (True, False), (False, False))
        ]

    agree(body)
    fail_alike(lambda lib: lib.autograd.gradcheck(lambda x: x.to_sparse(), point(lib, 2)))


def test_batches_are_checked_under_vmap():
    def body(lib):
        def reading(ctx, grad):
            return lib.full_like(grad, 2 * grad.item())

        doubling = function(lib, forward=lambda ctx, x: 2 * x, backward=reading, jvp=reading)
        check = functools.partial(lib.autograd.gradcheck, raise_exception=False, check_forward_ad=True)
        options = ({}, {"check_batched_grad": True}, {"check_batched_forward_grad": True})
        return [check(each, point(lib, 1), **chosen) for each in (lib.sin, doubling) for chosen in options]

    agree(body)


def test_an_output_must_keep_its_shape_when_an_input_moves():
    fail_alike(lambda lib: lib.autograd.gradcheck(lambda x: x[x >= 1], lib.ones(2, dtype=lib.float64).requires_grad_()))


def test_the_older_jacobians():
    def body(lib):
        module, x = importlib.import_module(f"{lib.__name__}.autograd.gradcheck"), point(lib, 3)
        numerical = module.get_numerical_jacobian(lambda given: given[0].cumsum(0), (x,))
        return numerical, module.get_analytical_jacobian((x,), x.cumsum(0))

    agree(body)


def doubled_in_place(ctx, x):
    ctx.mark_dirty(x)
    return x.mul_(2)


def constant(ctx, x):
    ctx.mark_non_differentiable(result := x.clone())
    return result


def tangent_through(lib, **methods):
    forward_ad = importlib.import_module(f"{lib.__name__}.autograd.forward_ad")
    with forward_ad.dual_level():
        tangent = lib.ones(2)
        found = forward_ad.unpack_dual(function(lib, **methods)(forward_ad.make_dual(lib.ones(2), tangent))).tangent
        return found, found is tangent, found._base is tangent, forward_ad._current_level


@pytest.mark.parametrize(
    ("forward", "right", "wrong"),
    [
        (doubled_in_place, lambda ctx, tangent: tangent.mul_(2), lambda ctx, tangent: tangent * 2),
        (doubled_in_place, None, lambda ctx, tangent: tangent),
        (lambda ctx, x: x, lambda ctx, tangent: tangent.view_as(tangent), lambda ctx, tangent: tangent),
        (constant, None, lambda ctx, tangent: tangent.clone()),
    ],
)
def test_jvp_must_do_as_forward_did(forward, right, wrong):
    if right is not None:
        agree(lambda lib: tangent_through(lib, forward=forward, jvp=right))
    fail_alike(lambda lib: tangent_through(lib, forward=forward, jvp=wrong))


def test_a_tangent_has_as_much_room_as_its_primal():
    def body(lib):
        forward_ad = importlib.import_module(f"{lib.__name__}.autograd.forward_ad")
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(lib.ones(5)[:2].detach(), lib.ones(2))
            return forward_ad.unpack_dual(dual.as_strided((5,), (1,))).tangent

    agree(body)


def test_forward_mode_over_a_gradient():
    def body(lib):
        options = {"check_fwd_over_rev": True, "check_batched_grad": True}
        return lib.autograd.gradgradcheck(lambda x, y: x * y.sin(), (point(lib, 2), point(lib, 1)), **options)

    agree(body)
