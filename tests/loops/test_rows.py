"""Softmax, normalization, sums, and rows that are added by index."""

import itertools
import math

import numpy as np
import pytest

import clorch
from tests.loops.trials import calls_of, check, check_specials, needs_loops, seeds


def any_shape(t, fewest=1):
    return t.sizes(120_000, *[(16, 33, 70, 1024, 2048, 4200)] * t.randint(fewest, 4))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@seeds(4)
def test_softmax(seed, name):
    def program(t):
        t.uses(name, f"{name}_gradient")
        x = t.tensor(*any_shape(t), scale=t.choice([1, 40]))
        return getattr(x, name)(t.choice([-1, t.randrange(-x.ndim, x.ndim)]))

    check(program, seed)


@seeds()
def test_layer_and_rms_norm(seed):
    def program(t):
        t.uses("normalize")
        x = t.tensor(*any_shape(t), shift=t.choice([0, 5]))
        shape = x.shape[-t.randint(1, x.ndim) :]
        weight, bias = (t.tensor(*shape) if t.chance(0.7) else None for _ in range(2))
        return t.F.layer_norm(x, shape, weight, bias, 1e-2), t.F.rms_norm(x, shape, weight, 1e-2)

    check(program, seed)


@seeds()
def test_batch_norm(seed):
    def program(t):
        t.uses("standardized")
        batch, channels, *sizes = any_shape(t, 2)
        x = t.tensor(batch + 1, channels, *sizes, shift=t.choice([0, 5]))
        weight, bias = (t.tensor(channels) if t.chance(0.7) else None for _ in range(2))
        is_training = t.chance(0.7)
        running = [t.normal(channels), t.normal(channels, scale=0.1, shift=2)] if not is_training or t.chance() else []
        return t.F.batch_norm(x, *running or [None, None], weight, bias, is_training, 0.3, 1e-2), *running

    check(program, seed)


@seeds()
def test_sums_and_means(seed):
    def program(t):
        t.uses("total_rows")
        shape, keepdim = any_shape(t, 2), t.chance()
        x, others = t.tensor(*shape, expands=False), t.sample(range(-len(shape), 0), t.randint(1, len(shape)))
        return x.sum(-1, keepdim), x.mean(-1, keepdim), x.sum(0, keepdim), t.tensor(*shape).mean(others, keepdim)

    check(program, seed)


@needs_loops
@pytest.mark.parametrize("shape", [(1, 300), (200, 1)])
def test_summing_an_expanded_tensor_does_not_copy_it(shape):
    with clorch.executor("cold"), calls_of(["total_rows"]) as called:
        x = clorch.ones(shape).expand(200, 300)
        assert (x.sum(-1).tolist(), x.mean(-1, True).tolist()) == ([300] * 200, [[1]] * 200)
    assert not called


def test_long_sums_keep_their_precision():
    x = clorch.full((1 << 21, 2), 0.1)
    with clorch.executor("cold"):
        for totals in (x.sum(0), x.T.contiguous().sum(1)):
            np.testing.assert_allclose(totals.numpy(), 0.1 * (1 << 21), 2e-6)


@pytest.mark.parametrize("width", [2, 37])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "sum", "mean", "layer_norm", "rms_norm"])
def test_special_values(name, width):
    def program(t):
        added = itertools.product([0, math.nan, math.inf, -math.inf], repeat=3)
        rows = np.array([[first, *[rest] * (width - 2), last] for first, rest, last in added])
        x = t.of(rows + np.linspace(-3, 2, width), grad=True)
        return getattr(t.F, name)(x, [width]) if name.endswith("norm") else getattr(x, name)(-1)

    check_specials(program)


def test_equal_elements_normalize_to_zero():
    x = clorch.full((40, 37), 1234.567)
    with clorch.executor("cold"):
        assert not clorch.nn.functional.layer_norm(x, [37]).any()
        assert not clorch.nn.functional.batch_norm(x, None, None, training=True).any()


@seeds(4)
def test_rows_added_by_index(seed):
    def program(t):
        t.uses("add_rows")
        height, count, width = t.sizes(1e6, (50,), (300,), (16, 70))
        index = t.lib.tensor(t.numbers.integers(0, height, (count, 2)))
        table = t.normal(height, width, grad=True)
        added = t.normal(height, 2, width).index_add(0, index[:, 1], t.tensor(count, 2, width), alpha=t.choice([1, 2]))
        put = table.index_put((index[:, 0] - height,), t.tensor(count, width), accumulate=True)
        return t.F.embedding(index.T, table, t.choice([None, 0])), table[index - height], added, put

    check(program, seed)
