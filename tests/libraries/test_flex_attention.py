import importlib
import math

import pytest
import torch

import clorch
from clorch.nn.attention.flex_attention import _masks, _parts
from tests.footprint import peak_bytes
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


@pytest.fixture
def in_parts(monkeypatch):
    """Short inputs are divided as long ones are."""
    monkeypatch.setattr(_masks, "_SCORES_ON_CPU", 256)
    monkeypatch.setattr(_parts, "_FEWEST_QUERIES", 4)


def attend(lib, query, key, value, score_mod, mask):
    """The result and the log-sum-exp. PyTorch's come from all the scores, as it has no gradient on the CPU."""
    if lib is clorch:
        return flex(lib).flex_attention(query, key, value, score_mod, mask, enable_gqa=True, return_lse=True)
    key, value = (each.repeat_interleave(query.size(1) // key.size(1), 1) for each in (key, value))
    scores = query @ key.mT / math.sqrt(query.size(3))
    positions = lib.meshgrid(*map(lib.arange, scores.shape), indexing="ij")
    scores = scores if score_mod is None else score_mod(scores, *positions)
    scores = scores if mask is None else scores.where(mask.mask_mod(*positions), -math.inf)
    is_blind = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(is_blind, 0)
    return scores.softmax(-1) @ value * ~is_blind, scores.logsumexp(-1).masked_fill(is_blind[..., 0], -math.inf)


MASKS = {
    "none": None,
    "causal": (causal, None, None),
    "some see nothing": (lambda b, h, q, k: q - 5 > k, None, None),
    "for each batch and head": (lambda b, h, q, k: (k <= q + 3 * h) & (k >= 4 * b), 2, 4),
}


@pytest.mark.parametrize("kind", MASKS)
def test_parts_give_the_values_and_gradients_of_the_whole(kind, in_parts):
    def body(lib):
        shapes = [(2, 4, 10, 8), (2, 2, 11, 8), (2, 2, 11, 5), (4, 21)]
        *qkv, bias = (sample(lib, *shape, grad=True) for shape in shapes)
        mask = MASKS[kind] and flex(lib).create_block_mask(*MASKS[kind], 10, 11, "cpu", (4, 3))
        result, lse = attend(lib, *qkv, lambda score, b, h, q, k: score + bias[h, q - k + 10], mask)
        return lse, with_gradients(lib, result + lse.sigmoid()[..., None], *qkv, bias)

    # The last kind takes every path, and XLA needs seconds for each.
    agree(body, executors=["cold", "hot"] if kind == "for each batch and head" else ["cold"])


def test_a_block_mask_made_in_parts(in_parts):
    def body(lib):
        mask = flex(lib).create_block_mask(*MASKS["for each batch and head"], 10, 11, "cpu", (4, 3))
        return mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices

    agree(body)


@pytest.mark.parametrize("transform", ["jit", "vmap", "vmap of masks", "grad of examples", "jvp", "second"])
def test_parts_under_transforms(transform, in_parts, monkeypatch):
    def body(lib):
        examples, slope = sample(lib, 2, 1, 1, 8, 4, grad=True), sample(lib, grad=True)
        shared = flex(lib).create_block_mask(causal, None, None, 8, 8, "cpu", 4)

        def loss(x, mask=shared):
            return attend(lib, x, x, x, lambda score, b, h, q, k: score + slope * k, mask)[0].square().sum()

        def gradients(x):
            x = x.clone().requires_grad_()
            return lib.autograd.grad(loss(x), (x, slope))

        def with_own_mask(x, reach):
            return loss(x, flex(lib).create_block_mask(lambda b, h, q, k: k <= q + reach, 1, 1, 8, 8, "cpu", 4))

        if transform == "jit":
            return [*map(clorch.jit(gradients) if lib is clorch else gradients, examples.detach())]
        if transform == "vmap":
            return with_gradients(lib, lib.vmap(loss)(examples), examples, slope)
        if transform == "vmap of masks":
            pairs = examples, lib.tensor([0, 3])
            losses = lib.vmap(with_own_mask)(*pairs) if lib is clorch else lib.stack([*map(with_own_mask, *pairs)])
            return with_gradients(lib, losses, examples, slope)
        if transform == "grad of examples":
            return lib.vmap(lib.func.grad(loss))(examples)
        if transform == "jvp":
            return with_gradients(lib, lib.func.jvp(loss, (examples[0],), (examples[1],))[1], examples, slope)
        (first,) = lib.autograd.grad(loss(examples[0]), examples, create_graph=True)
        return with_gradients(lib, first, examples, slope)

    monkeypatch.setattr(_masks, "_SCORES_ON_CPU", 32)
    agree(body, executors=["cold"])


def test_the_backward_pass_sees_what_the_functions_captured_at_the_call(in_parts):
    def body(lib):
        x, slopes, limit = sample(lib, 1, 2, 8, 4, grad=True), sample(lib, 2, 2, grad=True), lib.tensor(1)
        mask = flex(lib).create_block_mask(lambda b, h, q, k: k <= q + limit, None, None, 8, 8, "cpu", 4)
        result = x
        for layer in range(2):
            result = attend(lib, result, x, x, lambda score, b, h, q, k: score * slopes[layer][h], mask)[0]  # noqa: B023
        limit.zero_()
        return with_gradients(lib, result, x, slopes)

    agree(body, executors=["cold"])


def test_a_function_that_changes_its_ops_is_refused(in_parts):
    x, steps = sample(clorch, 1, 2, 8, 4, grad=True), [clorch.tanh]
    result = flex(clorch).flex_attention(x, x, x, lambda score, *positions: steps[0](score))
    steps[0] = clorch.sin
    with pytest.raises(RuntimeError, match="ran other ops"):
        result.sum().backward()


def test_only_listed_blocks_are_scored_and_only_partial_ones_masked(monkeypatch):
    x, counts = sample(clorch, 1, 1, 1024, 4), {}
    mask = flex(clorch).create_block_mask(lambda b, h, q, k: (q >= k) & (q - k < 256), None, None, 1024, 1024, "cpu")

    def counting(mod, batch, heads, queries, keys, *scores):
        kind = "scored" if scores else "masked"
        counts[kind] = counts.get(kind, 0) + len(queries) * keys.size(-1) / 128**2
        return _masks.at_positions(mod, batch, heads, queries, keys, *scores)

    monkeypatch.setattr(flex(clorch)._attention, "at_positions", counting)
    flex(clorch).flex_attention(x, x, x, lambda score, *positions: score, mask)
    assert counts == {"scored": int(mask.to_dense().sum()), "masked": int(mask.kv_num_blocks.sum())}


def test_a_small_input_is_one_block_of_work():
    x, calls = sample(clorch, 1, 2, 256, 4, grad=True), []
    mask = flex(clorch).create_block_mask(causal, None, None, 256, 256, "cpu")
    flex(clorch).flex_attention(x, x, x, lambda score, *positions: calls.append(1) or score, mask).sum().backward()
    assert len(calls) == 1


@pytest.mark.parametrize("is_masked", [False, True])
def test_the_scores_never_exist_whole(is_masked, executor, monkeypatch):
    """Undivided, the step holds four or more arrays of the scores' size. Here it has four parts, to compile quickly."""
    monkeypatch.setattr(_masks, "_SCORES_ON_CPU", 1 << 18)
    x = sample(clorch, 1, 1, 1024, 4, grad=True)
    mask = flex(clorch).create_block_mask(causal, None, None, 1024, 1024, "cpu", 256) if is_masked else None
    step = lambda: flex(clorch).flex_attention(x, x, x, None, mask).sum().backward()  # noqa: E731
    assert peak_bytes(step, executor) < 2.5 * 4 * 1024**2


def test_a_long_mask_never_exists_whole(executor):
    """Undivided, counting takes eight bytes for each element."""
    make = lambda: flex(clorch).create_block_mask(causal, None, None, 3072, 3072, "cpu")  # noqa: E731
    assert peak_bytes(make, executor) < 3 * 3072**2


def test_memory_grows_no_faster_than_the_length():
    def peak(length):
        x = sample(clorch, 1, 1, length, 4, grad=True)
        mask = flex(clorch).create_block_mask(causal, None, None, length, length, "cpu")
        return peak_bytes(lambda: flex(clorch).flex_attention(x, x, x, None, mask).sum().backward(), "cold")

    with clorch.executor("cold"):
        assert peak(2048) < 2.5 * peak(1024)
