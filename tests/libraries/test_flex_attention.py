import importlib

import pytest
import torch

import clorch
from tests.oracle import agree, assert_matches, fail_alike, sample, with_gradients


def flex(lib):
    return importlib.import_module(f"{lib.__name__}.nn.attention.flex_attention")


def causal(batch, head, query, key):
    return query >= key


def documents_mask(lib):
    documents = lib.tensor([[0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0, 1]])
    same = flex(lib).and_masks(causal, lambda b, h, q, k: documents[b, q] == documents[b, k])
    return flex(lib).or_masks(same, lambda b, h, q, k: k == 0)


@pytest.mark.parametrize("separate", [True, False])
def test_block_masks(separate):
    def body(lib):
        mask = flex(lib).create_block_mask(documents_mask(lib), 2, None, 7, 6, "cpu", (2, 4), False, separate)
        lists = [
            getattr(mask.to("cpu"), f"{full}{side}_{part}")
            for full in ("", "full_")
            for side in ("kv", "q")
            for part in ("num_blocks", "indices")
        ]
        return lists, mask.shape, mask.to_dense(), mask.sparsity()

    agree(body, executors=["cold"])


def test_dense_masks():
    def body(lib):
        def banded(score, batch, head, query, key):
            return lib.where(query - key == head, score, -lib.inf)

        return [flex(lib).create_mask(mod, None, 2, 3, 4, "cpu") for mod in (causal, banded, flex(lib).noop_mask)]

    agree(body, executors=["cold"])


def test_values_and_gradients_are_those_of_masked_attention(executor):
    """PyTorch's flex_attention has no gradient on the CPU, and takes seconds to trace."""

    def operands(lib):
        shapes = [(2, 4, 7, 8), (2, 2, 7, 8), (2, 2, 7, 5), (4, 7, 7)]
        return [sample(lib, *shape, grad=True) for shape in shapes]

    *qkv, bias = operands(torch)
    allowed = flex(torch).create_mask(documents_mask(torch), 2, None, 7, 7, "cpu")
    attend = torch.nn.functional.scaled_dot_product_attention
    result = attend(*qkv, bias.where(allowed, -torch.inf), scale=0.3, enable_gqa=True)
    expected = with_gradients(torch, result, *qkv, bias)

    *qkv, bias = operands(clorch)
    mask = flex(clorch).create_block_mask(documents_mask(clorch), 2, None, 7, 7, "cpu")
    result = flex(clorch).flex_attention(*qkv, lambda score, b, h, q, k: score + bias[h, q, k], mask, 0.3, True)
    assert_matches(with_gradients(clorch, result, *qkv, bias), expected)


def test_a_query_that_sees_nothing():
    query, module = sample(clorch, 1, 1, 3, 4, grad=True), flex(clorch)
    mask = module.create_block_mask(lambda b, h, q, k: q > k, None, None, 3, 3, "cpu")
    result, extra = module.flex_attention(query, query, query, None, mask, return_aux=module.AuxRequest(True, True))
    scores = (query @ query.mT / 2).masked_fill(clorch.ones(3, 3).triu().bool(), -clorch.inf)
    clorch.testing.assert_close(tuple(extra), (scores.logsumexp(-1), scores.amax(-1)))
    assert not result[0, 0, 0].any()
    (result.sum() + extra.lse.exp().sum()).backward()
    assert query.grad.isfinite().all()


@pytest.mark.parametrize(
    ("key", "length"), [((2, 3, 4), 3), ((1, 1, 3, 4), 3), ((1, 2, 3, 5), 3), ((1, 2, 3, 4), 2), ((1, 2, 3, 4), 4)]
)
def test_mistakes(key, length):
    def body(lib):
        mask = flex(lib).create_block_mask(causal, None, None, length, length, "cpu")
        flex(lib).flex_attention(lib.ones(1, 2, 3, 4), lib.ones(key), lib.ones(key), block_mask=mask)

    fail_alike(body)
