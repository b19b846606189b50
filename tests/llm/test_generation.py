"""`generate` gives the tokens of decoding without a cache, from one compiled step."""

import math
import types

import pytest
import torch

import clorch
from clorch import kernel_cache, llm, nn
from clorch._runtime.execute.cache import executables
from tests.llm.reference import continuation, tiny_llama
from tests.training import program_runs

PROMPTS = [[5, 6, 7, 8, 9], [3], [11, 2]]


@pytest.fixture(scope="module")
def model():
    return tiny_llama()


@pytest.fixture(scope="module")
def greedy(model):
    return continuation(model, PROMPTS, 8)


def test_greedy_tokens_are_those_of_uncached_decoding(model, greedy, executor):
    assert llm.generate(model, PROMPTS, 8, temperature=0).tolist() == greedy


def test_forms_of_prompts(model, greedy):
    assert llm.generate(model, [[3]], 8, temperature=0).tolist() == greedy[1:2]
    assert llm.generate(model, clorch.tensor(PROMPTS[:1]), 8, temperature=0).tolist() == greedy[:1]
    assert llm.generate(model, [clorch.tensor(prompt) for prompt in PROMPTS], 8, temperature=0).tolist() == greedy
    nothing = llm.generate(model, PROMPTS, 0)
    assert (nothing.shape, nothing.dtype) == ((3, 0), clorch.int64)


def test_whole_context_can_be_used():
    model = tiny_llama(max_position_embeddings=5)
    for prompt in ([3], [3, 4, 5]):
        count = 5 - len(prompt)
        assert llm.generate(model, [prompt], count, temperature=0).tolist() == continuation(model, [prompt], count)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1.0, None, None), (0.6, 99, 1.0), (2.0, 4, None), (1.5, None, 0.6), (3, 9, 0.5)],
)
def test_sampling_draws_what_multinomial_draws(model, temperature, top_k, top_p):
    generator = torch.Generator().manual_seed(4)

    def choose(logits):
        weights = (logits / temperature).softmax(-1)
        for row in weights:
            order = row.argsort(descending=True).tolist()[:top_k]
            shares = (row[order] / row[order].sum()).tolist()
            kept = [token for rank, token in enumerate(order) if sum(shares[:rank]) < (top_p or 2)]
            row[[token for token in range(len(row)) if token not in kept]] = 0
        return torch.multinomial(weights, 1, generator=generator)[:, 0]

    state = clorch.get_rng_state()
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    tokens = llm.generate(model, PROMPTS, 8, generator=clorch.Generator().manual_seed(4), **settings)
    assert tokens.tolist() == continuation(model, PROMPTS, 8, choose)
    assert clorch.equal(clorch.get_rng_state(), state)


@pytest.mark.parametrize("settings", [{"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-60}])
def test_narrowest_sampling_is_greedy(model, greedy, settings):
    assert llm.generate(model, PROMPTS, 8, **settings).tolist() == greedy


@pytest.mark.parametrize("pad_token", [None, -100])
def test_rows_are_padded_after_a_stop_token_until_all_have_stopped(model, greedy, pad_token):
    stops = [greedy[0][1], greedy[1][4], greedy[2][2]]
    lengths = [1 + min(index for index, token in enumerate(row) if token in stops) for row in greedy]
    assert min(lengths) < max(lengths) < 8
    padding = [stops[0] if pad_token is None else pad_token]
    expected = [row[:length] + padding * (max(lengths) - length) for row, length in zip(greedy, lengths, strict=True)]
    assert llm.generate(model, PROMPTS, 8, temperature=0, stop_tokens=stops, pad_token=pad_token).tolist() == expected
    assert llm.generate(model, PROMPTS[:1], 8, temperature=0, stop_tokens=greedy[0][0]).tolist() == [greedy[0][:1]]


def test_stream_is_lazy_and_leaves_the_callers_modes_alone(greedy):
    model, calls = tiny_llama(attention_dropout=0.5), []
    model.lm_head.eval()
    modes = [module.training for module in model.modules()]
    model.register_forward_hook(lambda *_: calls.append(clorch.is_grad_enabled()))
    for index, tokens in enumerate(llm.stream(model, PROMPTS, 8, temperature=0)):
        assert tokens.tolist() == [row[index] for row in greedy]
        assert calls == [False] * (index + 2)
        assert clorch.is_grad_enabled()
        assert [module.training for module in model.modules()] == modes
    assert index == 7


def test_modes_are_restored_after_an_error():
    model = tiny_llama()
    model.lm_head.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        llm.generate(model, PROMPTS, 2)
    assert clorch.is_grad_enabled()
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(model, autocast):
    model, row = model if autocast else tiny_llama().bfloat16(), [11, 2]
    with clorch.autocast("cpu", clorch.bfloat16, enabled=autocast):
        for _ in range(3):
            row.append(model(clorch.tensor([row]))[0, -1].argmax().item())
        assert llm.generate(model, [[11, 2]], 3, top_k=1).tolist() == [row[2:]]


class OneLayer(nn.Module):
    """A model from outside the package, which follows the protocol."""

    config = types.SimpleNamespace(vocab_size=50, max_position_embeddings=256)

    def __init__(self):
        super().__init__()
        self.tokens, self.positions, self.head = nn.Embedding(50, 512), nn.Embedding(256, 512), nn.Linear(512, 50)

    def forward(self, input_ids, attention_mask=None, cache=None):
        self.cache = cache
        positions, mask = cache.advance(input_ids, attention_mask)
        x = (self.tokens(input_ids) + self.positions(positions))[:, None]
        return self.head(nn.functional.scaled_dot_product_attention(x, *cache.update(x, -x), mask, scale=0.002)[:, 0])


def test_any_model_that_follows_the_protocol():
    model, row = OneLayer(), [4, 9]
    for _ in range(5):
        x = model.tokens.weight[row] + model.positions.weight[: len(row)]
        row.append(model.head((0.002 * x @ x[-1]).softmax(0) @ -x).argmax().item())
    assert llm.generate(model, [[4, 9], [1, 2, 3]], 5, temperature=0)[0].tolist() == row[2:]


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"top_k": 5, "top_p": 0.9}])
def test_one_program_decodes_every_token(settings):
    model = tiny_llama(hidden_size=272, num_hidden_layers=1)  # Large enough that its ops do not all run at once.
    kernel_cache.clear()
    llm.generate(model, PROMPTS, 6, **settings)
    assert kernel_cache.stats().misses == 1
    runs = program_runs()
    llm.generate(model, [[1, 2], [3], [4, 5, 6]], 40, **settings)
    assert (kernel_cache.stats().misses, program_runs()) == (1, runs + 38)  # The first two steps run op by op.


@pytest.mark.parametrize("executor", ["repeats", "hot"], indirect=True)
def test_cache_is_updated_in_place(executor):
    model, addresses = OneLayer(), []
    for index, _ in enumerate(llm.stream(model, PROMPTS, 12)):
        if index >= 6:
            (buffers,) = model.cache._layers
            addresses.append(tuple(buffer.data._storage.value.data.unsafe_buffer_pointer() for buffer in buffers))
    assert len(addresses) == 6
    assert len(set(addresses)) == 1


def test_cache_is_updated_in_place_op_by_op():
    model, addresses = tiny_llama(num_hidden_layers=1, head_dim=64), set()
    cache = llm.KVCache(1, 2000)
    with clorch.executor("cold"), clorch.no_grad():
        for token in range(6):
            model(clorch.tensor([[token]]), cache=cache).tolist()
            addresses.add(cache._layers[0][0].data._storage.value.data.ctypes.data)
    assert len(addresses) == 1


@pytest.mark.parametrize(("batch", "kv_heads"), [(1, 4), (1, 1), (3, 1), (3, 2)])
def test_step_makes_no_temporary_copy_of_the_cache(batch, kv_heads):
    model = tiny_llama(num_hidden_layers=1, num_key_value_heads=kv_heads, head_dim=64)
    steps = llm.stream(model, PROMPTS[:batch], 1000, temperature=0)
    next(steps)
    kernel_cache.clear()
    with clorch.executor("hot"):
        next(steps)
    (step,) = executables.values()
    one_buffer = batch * kv_heads * 1024 * 64 * 4
    assert step.compiled.memory_analysis().temp_size_in_bytes < one_buffer / 2


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"prompts": [1, 2]}, TypeError, r"Pass one as \[ids\]"),
        ({"prompts": ["text"]}, TypeError, "list of token ids, not str"),
        ({"prompts": [[1.0]]}, TypeError, "must be int"),
        ({"prompts": []}, ValueError, "at least one prompt"),
        ({"prompts": [[1], []]}, ValueError, "at least one token"),
        ({"prompts": [[1, 50]]}, IndexError, "Token 50 in prompts"),
        ({"stop_tokens": [-1]}, IndexError, "Token -1 in stop_tokens"),
        ({"max_new_tokens": -1}, ValueError, "at least 0"),
        ({"max_new_tokens": 2044}, ValueError, "5 tokens and 2044 new ones exceed .* 2048"),
        ({"temperature": -1}, ValueError, "temperature"),
        ({"temperature": math.nan}, ValueError, "temperature"),
        ({"top_k": 0}, ValueError, "top_k"),
        ({"top_p": 0}, ValueError, "top_p"),
        ({"generator": 3}, TypeError, "generator"),
        ({"model": nn.Linear(2, 2)}, TypeError, "needs a config"),
    ],
)
def test_bad_arguments_fail_at_the_call(model, arguments, error, match):
    with pytest.raises(error, match=match):
        llm.stream(**{"model": model, "prompts": PROMPTS, "max_new_tokens": 3} | arguments)


@pytest.mark.parametrize(("width", "match"), [(50, "did not use the cache"), (7, "must return logits of shape")])
def test_model_that_breaks_the_protocol(width, match):
    model = OneLayer()
    model.forward = lambda input_ids, attention_mask, cache: clorch.zeros(*input_ids.shape, width)
    with pytest.raises(RuntimeError, match=match):
        llm.generate(model, PROMPTS, 3)
