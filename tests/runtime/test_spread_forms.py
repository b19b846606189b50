"""The forms that kernels take on several devices give what their usual ones do."""

import random

import jax
import numpy as np
import pytest

import clorch
from clorch._runtime.execute import spread_forms
from clorch._runtime.ir import devices
from clorch._runtime.ir.arrays import tracing, with_numpy
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.memory import windows

GPU = devices.device("cuda", 0)


def viewed_again(view, rng):
    dim, other = rng.randrange(view.ndim), rng.randrange(view.ndim)
    size, start = view.size(dim), rng.randrange(view.size(dim))
    views = [
        view.transpose(dim, other),
        view.narrow(dim, start, rng.randint(1, size - start)),
        view[(slice(None),) * dim + (slice(start % 2, None, 2),)],
        view.unflatten(dim, (rng.choice([count for count in (1, 2, 3) if not size % count]), -1)),
        view.select(dim, start).unsqueeze(other),
        view.unsqueeze(dim).expand(*view.shape[:dim], 2, *view.shape[dim:]),
    ]
    if dim and view.stride(dim - 1) == size * view.stride(dim):
        views += [view.flatten(dim - 1, dim)] * 2
    return rng.choice(views)


def on_gpu(tensor):
    return layout_of(spec_of(tuple(tensor.shape), tensor.dtype, GPU)).restrided(tuple(tensor.shape), tensor.stride())


def calls(rng):
    view = base = clorch.empty_permuted((4, 6, 12), rng.sample(range(3), 3))
    for _ in range(rng.randint(1, 4)):
        view = viewed_again(view, rng)
    offset = view.storage_offset()
    for make in (windows.reader, *[windows.writer, windows.placer] * (0 not in view.stride())):
        kernel = make(on_gpu(base), on_gpu(view), offset)
        arrays = [np.random.default_rng(offset).random(spec.shape, np.float32) for spec in kernel.inputs[:-1]]
        yield kernel, [*arrays, np.int64(offset)]


@pytest.mark.parametrize("count", [12, pytest.param(400, marks=pytest.mark.long)])
def test_windows_that_keep_their_axes_apart(count):
    for seed in range(count):
        kernels, operands = zip(*calls(random.Random(seed)), strict=True)
        with tracing():
            found = jax.jit(lambda given, kernels=kernels: [*map(spread_forms.apply, kernels, given)])(operands)
        for kernel, given, results in zip(kernels, operands, found, strict=True):
            np.testing.assert_array_equal(results[0], with_numpy(kernel.function, *given)[0], f"{seed}: {kernel}")


def test_half_of_each_head_is_read_without_joining_the_heads_to_the_batch():
    base = clorch.empty(2, 6, 32)
    half = base.unflatten(2, (4, 8)).transpose(1, 2)[..., 4:]
    kernel = windows.reader(on_gpu(base), on_gpu(half), 4)
    with tracing():
        jaxpr = jax.make_jaxpr(lambda *given: spread_forms.apply(kernel, given))(base.numpy(), np.int64(4))
    (taken,) = [equation for equation in jaxpr.eqns if equation.primitive.name == "dynamic_slice"]
    assert taken.params["slice_sizes"] == (2, 6, 4, 4)
