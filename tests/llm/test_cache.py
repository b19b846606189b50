"""A model gives the same logits through a KV cache as without one."""

import pytest
import torch

import clorch
from clorch import llm
from tests.llm import reference
from tests.llm.reference import tiny_llama, weights_of
from tests.oracle import assert_matches, sample


def expected_logits(model, ids):
    return reference.llama(torch.tensor(ids.tolist()), weights_of(model), model.config).detach()


@clorch.no_grad()
def test_chunks_give_the_logits_of_the_whole(executor):
    model, cache, ids = tiny_llama(), llm.KVCache(2, 8), sample(clorch, 2, 8, dtype="int64")
    logits = clorch.cat([model(chunk, cache=cache) for chunk in ids.split([4, 1, 3], 1)], 1)
    assert_matches(logits, expected_logits(model, ids))
    assert cache.length == 8


@pytest.mark.parametrize("count", [2, 5])
@clorch.no_grad()
def test_overflow_is_an_error_that_loses_nothing(count):
    model, cache, ids = tiny_llama(), llm.KVCache(1, 4), clorch.tensor([[3, 1, 4, 1]])
    model(ids[:, :3], cache=cache)
    with pytest.raises(RuntimeError, match=f"room for 4 tokens and holds 3, so {count} more do not fit"):
        model(ids.new_ones(1, count), cache=cache)
    with pytest.raises(IndexError):
        model(clorch.tensor([[50]]), cache=cache)
    assert_matches(model(ids[:, 3:], cache=cache), expected_logits(model, ids)[:, 3:])


def test_overflow_is_found_at_the_call_though_the_length_is_pending():
    cache, ids = llm.KVCache(1, 4), clorch.tensor([[3, 1, 4]])
    with clorch.executor("hot"):
        cache.advance(ids)
        with pytest.raises(RuntimeError, match="holds 3, so 3 more"):
            cache.advance(ids)
    assert cache.length == 3


def test_reset_forgets_values_and_history():
    model, cache, ids = tiny_llama(), llm.KVCache(1, 4), clorch.tensor([[3, 1, 4, 1]])
    broken = tiny_llama()
    broken.model.layers[0].self_attn.v_proj.weight.data.fill_(float("inf"))
    broken(ids, cache=cache)
    cache.reset()
    assert_matches(model.requires_grad_(False)(ids[:, :2], cache=cache), expected_logits(model, ids[:, :2]))


def test_gradients_pass_through_the_cache():
    model, ids = tiny_llama(), clorch.tensor([[3, 1, 4]])
    weight = model.model.layers[0].self_attn.k_proj.weight
    plain, cached = (clorch.autograd.grad(model(ids, cache=cache).sum(), weight) for cache in (None, llm.KVCache(1, 5)))
    clorch.testing.assert_close(cached, plain)


def test_misuse():
    cache, states = llm.KVCache(1, 4), clorch.ones(1, 2, 1, 3)
    with pytest.raises(ValueError, match="max_length must be at least 1"):
        llm.KVCache(1, 0)
    with pytest.raises(RuntimeError, match="call that first"):
        cache.update(states, states)
    with pytest.raises(RuntimeError, match="batch of 1, but input_ids has 2 rows"):
        cache.advance(clorch.tensor([[1], [2]]))
    cache.advance(clorch.tensor([[1]]))
    with pytest.raises(ValueError, match="needs the positions and the mask"):
        llm.GroupedQueryAttention(6, 2)(clorch.ones(1, 1, 6), cache=cache)
    cache.update(states, states)
    cache.advance(clorch.tensor([[1]]))
    for other in (states.double(), states[:, :1]):
        with pytest.raises(RuntimeError, match=r"Layer 0 of the KV cache expects torch.float32 .* \[1, 2, 1, 3\]"):
            cache.update(states, other)
