"""Ops whose roundings follow PyTorch's, where another order would show in the results."""

import pytest

from tests.oracle import agree, sample, with_gradients

BIT_FOR_BIT = 1e-12


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_gradients_add_up_in_pytorchs_order(dtype):
    def body(lib):
        F, x = lib.nn.functional, sample(lib, 2, 3, 7, 8, dtype=dtype, grad=True)
        results = [
            F.avg_pool2d(x, 3, 1, 1),
            F.max_pool2d(x, 3, 1),
            F.adaptive_avg_pool2d(x, (5, 11)),
            F.unfold(x, (2, 3), padding=1),
            F.pad(x, (2, 3, 3, 1), "reflect"),
            F.pad(x, (3, -2, 2, 4), "replicate"),
            F.pad(x, (1, 2, 2, 1), "circular"),
        ]
        return [with_gradients(lib, result, x)[1] for result in results]

    agree(body, tolerance=BIT_FOR_BIT)


def test_half_totals_and_weights_are_rounded():
    def body(lib):
        x, index = sample(lib, 12, 5, dtype="bfloat16"), lib.arange(12) % 2
        factors = x.clone().index_fill_(0, lib.tensor([3, 7]), 0).requires_grad_()
        return (
            lib.segment_reduce(x, "sum", lengths=lib.tensor([9, 3]), initial=1),
            x[:2].index_reduce(0, index, x, "mean"),
            lib.nn.functional.interpolate(x[None], 13, mode="linear"),
            with_gradients(lib, factors.cumprod(0), factors),
        )

    agree(body, tolerance=BIT_FOR_BIT)


def test_gradients_near_a_pole_are_not_fused():
    def body(lib):
        x = lib.tensor([0.999, 0.9997, 0.99995], requires_grad=True)
        return [with_gradients(lib, function(x), x) for function in (lib.asin, lib.acos, lib.atanh)]

    agree(body)


def test_a_number_is_rounded_to_the_half_type_first():
    def body(lib):
        operands = [lib.tensor([5.3, 9.1, 7.7], dtype=dtype) for dtype in (lib.float16, lib.bfloat16)]
        return [each.view(lib.int16) for x in operands for each in (x.fmod(2.2), x % 2.2, 22.2 % x, x**2.2, 2.2**x)]

    agree(body, executors=("cold",))
