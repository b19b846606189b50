"""Seeded random programs of views, writes and backward passes give PyTorch's values, strides and errors."""

import os
import random

import pytest
import torch

import clorch
from tests.oracle import assert_matches, sample

PROGRAMS = int(os.environ.get("CLORCH_TEST_PROGRAMS", "40"))
STEPS = 24


def random_key(rng, shape):
    key = []
    for size in shape[: rng.randint(0, len(shape))]:
        if size and rng.random() < 0.3:
            key.append(rng.randrange(-size, size))
        else:
            key.append(slice(rng.choice([None, 0, 1]), rng.choice([None, None, -1, 3]), rng.choice([1, 1, 2])))
    if rng.random() < 0.2:
        key.insert(rng.randint(0, len(key)), None)
    return tuple(key)


def random_view(rng, x):
    dim = rng.randrange(max(x.ndim, 1))
    views = [
        lambda: x[random_key(rng, x.shape)],
        lambda: x[random_key(rng, x.shape)],
        lambda: x.transpose(dim, -1),
        lambda: x.permute(rng.sample(range(x.ndim), x.ndim)),
        lambda: x.view(-1),
        lambda: x.reshape(-1, rng.choice([1, 2])),
        lambda: x.unsqueeze(dim).expand(*x.shape[:dim], 2, *x.shape[dim:]),
        lambda: x.squeeze(),
        lambda: x.diagonal(rng.randint(-1, 1)),
        lambda: x.chunk(2, dim)[-1],
        lambda: x.contiguous(),
        lambda: x.detach(),
    ]
    return rng.choice(views)()


def partner(rng, lib, x, pool):
    """Something to combine with `x`, copied because PyTorch leaves overlapping writes undefined."""
    fitting = [other for other in pool if other.shape == x.shape]
    if rng.random() < 0.7:
        return rng.choice(fitting).clone()
    return sample(lib, *x.shape[-1:], dtype="float64", seed=rng.randrange(100))


def random_result(rng, lib, x, pool):
    other = partner(rng, lib, x, pool)
    results = [lambda: x * other, lambda: x - other, x.tanh, lambda: x * 0.5 + 1, x.clone, lambda: x.sum(-1), x.relu]
    return rng.choice(results)()


def random_write(rng, lib, x, pool):
    other, number = partner(rng, lib, x, pool), rng.uniform(-2, 2)

    def assign_rows():
        x[rng.sample(range(len(x)), len(x) // 2)] = number

    def assign_window():
        key = random_key(rng, x.shape)
        x[key] = other.expand_as(x)[key]

    def without_grad():
        with lib.no_grad():
            x.add_(number)

    writes = [
        lambda: x.add_(other, alpha=number),
        lambda: x.mul_(other),
        lambda: x.mul_(number),
        lambda: x.copy_(other),
        lambda: x.tanh_(),
        lambda: x.__setitem__(other.expand_as(x) > 0, number),
        assign_rows,
        assign_window,
        without_grad,
    ]
    # PyTorch refuses only some writes to elements that share memory.
    if 0 not in x.stride():
        x.view_as(x)  # Until it is next used, PyTorch takes a view whose base gained a history for a leaf.
        rng.choice(writes)()


def run_program(lib, seed):
    rng = random.Random(seed)
    leaves = [sample(lib, *shape, dtype="float64", grad=True) for shape in [(4, 6), (2, 3, 4)]]
    pool = [leaves[0] * 1, leaves[1] + leaves[1], leaves[0], sample(lib, 4, 6, dtype="float64", seed=1)]
    log = []
    for step in range(STEPS):
        step_rng = random.Random(rng.random())
        x, kind = step_rng.choice(pool), step_rng.random()
        try:
            if kind < 0.4:
                pool.append(random_view(step_rng, x))
            elif kind < 0.55:
                pool.append(random_result(step_rng, lib, x, pool))
            elif kind < 0.87:
                random_write(step_rng, lib, x, pool)
            elif kind < 0.9:
                log.append(lib.tensor(x.tolist(), dtype=lib.float64))
            else:
                weights = sample(lib, *x.shape, dtype="float64", seed=step)
                log.append(lib.autograd.grad(x, leaves, weights, retain_graph=True, materialize_grads=True))
        except (RuntimeError, IndexError, TypeError) as error:
            log.append((step, type(error).__name__))
    for x in pool[:2] + pool[3:4]:
        try:
            x.square().sum().backward(retain_graph=True)
            log.append([lib.zeros_like(leaf) if leaf.grad is None else leaf.grad.clone() for leaf in leaves])
        except RuntimeError:
            break  # PyTorch may have filled in some gradients before it raised.
    significant_strides = [[step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1] for x in pool]
    return log, pool, [strides for x, strides in zip(pool, significant_strides, strict=True) if x.numel()]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program_agrees_with_pytorch(seed):
    expected = run_program(torch, seed)
    for executor in ("auto", "cold", "hot"):
        with clorch.executor(executor):
            assert_matches(run_program(clorch, seed), expected, where=executor)
