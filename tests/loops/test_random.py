"""The Mersenne Twister."""

import copy
import random

import numpy as np
import pytest
import torch

import clorch
from tests.loops.trials import calls_of, needs_loops, seeds

DRAWS = [
    lambda lib, count, generator: lib.rand(count, generator=generator),
    lambda lib, count, generator: lib.rand(count, generator=generator, dtype=lib.float64),
    lambda lib, count, generator: lib.randint(1000, (count,), generator=generator),
    lambda lib, count, generator: lib.randperm(count, generator=generator),
    lambda lib, count, generator: lib.empty(count).bernoulli_(0.3, generator=generator),
    lambda lib, count, generator: lib.empty(count, dtype=lib.bool).bernoulli_(1.0, generator=generator),
    lambda lib, count, generator: lib.empty(count).bernoulli_(0.0, generator=generator),
    lambda lib, count, generator: lib.bernoulli(lib.full((count,), 0.25), generator=generator),
]


@seeds(4)
def test_draws_and_states_are_pytorchs(seed):
    rng = random.Random(seed)
    ours, theirs = (lib.Generator().manual_seed(seed) for lib in (clorch, torch))
    for _ in range(20):
        draw, count = rng.choice(DRAWS), rng.choice([0, 1, 5, 311, 312, 623, 624, 625, 1248, 20_000])
        np.testing.assert_array_equal(draw(clorch, count, ours).numpy(), draw(torch, count, theirs).numpy())
        np.testing.assert_array_equal(ours.get_state().numpy(), theirs.get_state().numpy())
        if rng.random() < 0.3:
            ours = clorch.Generator()
            ours.set_state(clorch.tensor(theirs.get_state().numpy()))


@pytest.mark.parametrize("used", [0, 1, 624, 700])
def test_a_kept_state_is_not_advanced(used):
    generator = clorch.Generator().manual_seed(3)
    clorch.rand(used, generator=generator)
    state, twins = generator.get_state(), [copy.deepcopy(generator), generator.clone_state()]
    expected = clorch.rand(2000, generator=generator)
    for twin in [*twins, clorch.Generator().set_state(state), clorch.Generator().set_state(state)]:
        assert clorch.equal(clorch.rand(2000, generator=twin), expected)


@needs_loops
def test_draws_use_the_loops():
    with calls_of(["twist", "are_below"]) as called:
        clorch.empty(1000).bernoulli_(0.5).tolist()
    assert called == {"twist", "are_below"}
