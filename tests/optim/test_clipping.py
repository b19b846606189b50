import math

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike, sample


def with_grads(lib, dtypes=("float32",) * 3):
    params = [
        sample(lib, *shape, dtype=dtype, grad=True) for shape, dtype in zip([(3, 4), (5,), ()], dtypes, strict=True)
    ]
    for param in params:
        param.grad = param.detach() * 2
    return [*params, sample(lib, 2, grad=True)]


def clipped(lib, params, *args):
    return lib.nn.utils.clip_grad_norm_(iter(params), *args), [param.grad for param in params]


@pytest.mark.parametrize(
    "dtypes", [("float32",) * 3, ("bfloat16",) * 3, ("float16", "complex64", "float32"), ("float64",) * 3]
)
def test_clip_grad_norm(dtypes):
    orders = [2, 1, 3.5, "inf", -math.inf, 0]
    cases = [(1.5, order) for order in orders] + [(99, 2)]
    executors = ["cold", "hot"] if len(set(dtypes)) > 1 else ["cold"]
    agree(lambda lib: [clipped(lib, with_grads(lib, dtypes), *case) for case in cases], executors=executors)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_nonfinite_gradients(bad):
    def spoiled(lib):
        params = with_grads(lib)
        params[0].grad[1, 2] = bad
        return params

    agree(lambda lib: [clipped(lib, spoiled(lib), 1, order) for order in (2, math.inf)])
    fail_alike(lambda lib: clipped(lib, spoiled(lib), 1, 2, True), "non-finite")


def test_the_two_halves_and_a_lone_tensor():
    def body(lib):
        params, utils = with_grads(lib), lib.nn.utils
        total = utils.get_total_norm(params, 1)
        utils.clip_grads_with_norm_(params[0], 2, total)
        lone = utils.clip_grad_norm_(params[1], 1)
        return total, lone, utils.clip_grad_norm_(params[3], 1), [param.grad for param in params]

    agree(body)


def test_clip_grad_value():
    def body(lib):
        params = with_grads(lib, ("float32", "bfloat16", "float64"))
        params[0].grad[0, 0] = math.nan
        return lib.nn.utils.clip_grad_value_(params, 0.7), [param.grad for param in params]

    agree(body)


@pytest.mark.parametrize("lib", [torch, clorch])
def test_a_spent_generator_warns(lib):
    with pytest.warns(UserWarning, match="empty generator"):
        lib.nn.utils.clip_grad_norm_((param for param in []), 1)


def test_parameters_and_vectors():
    def body(lib):
        params = with_grads(lib)
        vector = lib.nn.utils.parameters_to_vector(iter(params))
        doubled = vector.detach() * 2
        lib.nn.utils.vector_to_parameters(doubled, params)
        doubled += 1
        return vector, params

    agree(body)
    fail_alike(lambda lib: lib.nn.utils.vector_to_parameters([1.0], with_grads(lib)))
    fail_alike(lambda lib: lib.nn.utils.vector_to_parameters(lib.ones(3), with_grads(lib)))
