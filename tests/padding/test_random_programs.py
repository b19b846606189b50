"""Padding changes no value and no gradient of seeded random programs. It is NaN, so a leak would show."""

import os
import random

import pytest
import torch

import clorch
from conformance import padding
from tests.core.test_random_programs import run_program
from tests.oracle import assert_matches, sample

PROGRAMS = int(os.environ.get("CLORCH_TEST_PROGRAMS", "30")) // 15
STEPS = 10


def random_step(rng, lib, x, weight):
    """`x` is (batch, length, 4), and so is the result. Every choice holds for any batch and length of 2 or more."""
    F, dim = lib.nn.functional, rng.randrange(2)
    positions = lambda: lib.arange(x.size(1), device=x.device)  # noqa: E731

    def written():
        copy = x.clone()
        copy[:, 1:, :2] = x[:, :-1, 2:] * 2
        return copy

    def attended():
        heads = x.unflatten(2, (2, 2)).transpose(1, 2)
        keys = lib.cat([heads, heads[:, :, :1]], 2)
        return F.scaled_dot_product_attention(heads, keys, keys, is_causal=bool(dim)).transpose(1, 2).flatten(2)

    steps = [
        lambda: x - x.mean(dim, keepdim=True),
        lambda: x * x.amax(dim, keepdim=True),
        lambda: x / (1 + x.var(dim, keepdim=True)),
        lambda: x + x.flatten(0, 1).logsumexp(0),
        lambda: x.softmax(dim),
        lambda: x.cumsum(dim).tanh(),
        lambda: x.flip(dim),
        lambda: x.roll(1, dim) + x,
        lambda: x.sort(dim).values,
        lambda: x.gather(dim, x.argmax(dim, keepdim=True)) - x,
        lambda: x[:, positions() // 2],
        lambda: x.index_add(1, positions() // 2, x),
        lambda: x.masked_fill(positions()[:, None] % 2 == 0, 0.5),
        lambda: lib.cat([x, x.sin()], dim),
        lambda: lib.cat([x[:, -1:], x], 1)[:, :-1],
        lambda: F.pad(x, (0, 0, 2, 1), value=0.25),
        lambda: x.transpose(0, 1).contiguous(),
        lambda: x.reshape(-1, 4).square().view(x.size(1), x.size(0), 4),
        lambda: (x @ x.mT).tril().softmax(-1) @ x,
        lambda: F.linear(x, weight),
        lambda: F.layer_norm(x, (4,), weight[0], weight[1]),
        lambda: F.batch_norm(x.mT, None, None, weight[2], training=True).mT,
        lambda: F.conv1d(x.mT, weight[..., None].expand(4, 4, 3) / 4, padding=1).mT,
        lambda: x * F.cross_entropy(x.mT, (positions() % 4).expand(x.shape[:2])),
        written,
        attended,
    ]
    return rng.choice(steps)()


def result_and_gradients(lib, seed, batch, length, device):
    rng = random.Random(seed)
    leaves = [
        sample(lib, *shape, dtype="float64").to(device).requires_grad_() for shape in [(batch, length, 4), (4, 4)]
    ]
    x = leaves[0]
    for _ in range(STEPS):
        x = random_step(rng, lib, x, leaves[1])
    return x, lib.autograd.grad(x.sin().sum(), leaves, materialize_grads=True)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_a_program_whose_sizes_change(seed, never_on_the_host):
    def compiled_for(sizes):
        before = clorch.kernel_cache.stats().misses
        for batch, length in sizes:
            ours = result_and_gradients(clorch, seed, batch, length, "cuda")
            assert_matches(ours, result_and_gradients(torch, seed, batch, length, "cpu"))
        return clorch.kernel_cache.stats().misses - before

    assert compiled_for([(3, 7), (5, 11), (6, 13), (5, 9)])
    # The sizes may still cross to another capacity.
    assert compiled_for([(3, 10), (7, 9), (5, 12), (6, 6), (4, 4), (7, 8), (4, 13), (6, 11)]) <= 2


@pytest.mark.parametrize("seed", range(PROGRAMS // 2))
def test_views_and_writes_with_every_kernel_padded(seed):
    expected, before = run_program(torch, seed), padding.padded.total()
    with padding.everywhere(), clorch.device("cuda"):
        assert_matches(run_program(clorch, seed), expected)
    assert padding.padded.total() > before
