"""Attention on a GPU. A function with cuDNN's contract stands in for it, which `./run h100` lowers for real."""

import functools

import jax
import jax.numpy as jnp
import pytest
import torch

import clorch
from clorch._operators.neural import fused_attention
from conformance import padding
from tests.oracle import assert_matches, sample

pytestmark = pytest.mark.usefixtures("gpu")


def flash(query, key, value, bias=None, *, scale, is_causal, implementation, **lengths):
    """Its gradient trusts the saved result and totals, and what lies beyond the lengths comes out as NaN."""
    (_, length, heads, _), (_, key_count, key_heads, _) = query.shape, key.shape
    assert bias is None or (bias.shape[2:] == (length, key_count) and length % 2 == key_count % 2 == 0)
    counts = [lengths.get(name, jnp.array([1 << 20]))[0] for name in ("query_seq_lengths", "key_value_seq_lengths")]

    def spoilt(array, count):
        return jnp.where(jnp.arange(array.shape[1])[:, None, None] < count, array, jnp.nan).astype(query.dtype)

    def wide(array):
        return jnp.repeat(array.astype("float32"), heads // array.shape[2], 2)

    def scores(query, key, bias, key_count):
        rows, columns = jnp.arange(length)[:, None], jnp.arange(key.shape[1])
        found = jnp.einsum("blhe,bshe->bhls", wide(query), wide(key)) * scale + (0 if bias is None else bias)
        return jnp.where((columns < key_count) & ((columns <= rows) | (not is_causal)), found, -jnp.inf)

    def forward(query, key, value, bias, counts):
        totals = jax.nn.logsumexp(found := scores(query, key, bias, counts[1]), -1)
        result = spoilt(jnp.einsum("bhls,bshe->blhe", jnp.exp(found - totals[..., None]), wide(value)), counts[0])
        return result, (query, key, value, bias, counts, totals, result)

    def backward(kept, grad):
        query, key, value, bias, counts, totals, result = kept
        is_real = jnp.arange(length)[:, None] < counts[0]
        weights = jnp.where(is_real, jnp.exp(scores(query, key, bias, counts[1]) - totals[..., None]), 0)
        mean = jnp.where(is_real, jnp.einsum("blhe,blhe->bhl", wide(grad), wide(result))[..., None], 0)
        for_scores = weights * (jnp.einsum("blhe,bshe->bhls", wide(grad), wide(value)) - mean) * scale
        shared = [jnp.einsum("bhls,blhe->bshe", *pair) for pair in [(for_scores, wide(query)), (weights, wide(grad))]]
        shared = [
            spoilt(each.reshape(*key.shape[:2], key_heads, -1, key.shape[3]).sum(3), counts[1]) for each in shared
        ]
        return spoilt(jnp.einsum("bhls,bshe->blhe", for_scores, wide(key)), counts[0]), *shared, None, None

    attend = jax.custom_vjp(lambda *arrays: forward(*arrays)[0])
    attend.defvjp(forward, backward)
    flash.calls += 1
    return attend(query, key, value, bias, counts)


@pytest.fixture
def cudnn(monkeypatch):
    clorch.kernel_cache.clear()
    flash.calls = 0
    monkeypatch.setattr(jax.nn, "dot_product_attention", flash)
    monkeypatch.setattr(fused_attention, "cudnn_serves", lambda *signature: True)
    yield
    clorch.kernel_cache.clear()


def attended(lib, device, length=5, keys=7, key_heads=2, mask=None, causal=False):
    shapes = [(3, 2, length, 8), *[(3, key_heads, keys, 8)] * 2]
    dtype = lib.bfloat16 if device == "cuda" else lib.float32
    states = [sample(lib, *shape, dtype="bfloat16", seed=seed) for seed, shape in enumerate(shapes)]
    states = [each.to(device, dtype).requires_grad_() for each in states]
    if mask is not None:
        allowed = sample(lib, *(3, 1, 1, keys) if mask == "keys" else (length, keys), dtype="bool")
        allowed[0] = False
        mask = (lib.where(allowed, 0.5, -lib.inf).to(dtype) if mask == "bias" else allowed).to(device)
    result = lib.nn.functional.scaled_dot_product_attention(*states, mask, is_causal=causal, enable_gqa=True)
    assert device == "cpu" or "Cudnn" in result.grad_fn.name()
    return [each.detach().float() for each in (result, *lib.autograd.grad(result.sin().sum(), states))]


CASES = [{"causal": True}, {"mask": "keys", "key_heads": 1}, {"mask": "bias", "length": 6, "keys": 4}]


@pytest.mark.parametrize(
    "way", [functools.partial(clorch.executor, "hot"), padding.everywhere], ids=["exact", "padded"]
)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_cudnn_takes_masks_odd_lengths_and_shared_keys(cudnn, way, case):
    before = padding.exact["attend_fused"]
    with way():
        assert_matches(attended(clorch, "cuda", **case), attended(torch, "cpu", **case), tolerance=3e-2)
    assert flash.calls and padding.exact["attend_fused"] == before


@pytest.mark.parametrize("case", CASES, ids=str)
def test_blocks_serve_where_cudnn_does_not(case):
    assert_matches(attended(clorch, "cuda", **case), attended(torch, "cpu", **case), tolerance=3e-2)


def test_cudnn_can_take_the_gradient_of_what_the_host_computed(cudnn, monkeypatch):
    grad = clorch.autograd.grad

    def compiled(*arguments):
        with clorch.executor("hot"):  # The forward pass runs before this.
            assert not flash.calls
            return grad(*arguments)

    monkeypatch.setattr(clorch.autograd, "grad", compiled)
    assert_matches(attended(clorch, "cuda", mask="keys"), attended(torch, "cpu", mask="keys"), tolerance=3e-2)
    assert flash.calls


def test_a_cudnn_that_cannot_compile_is_reported(monkeypatch):
    monkeypatch.setattr(jax.Device, "compute_capability", "9.0", raising=False)
    with pytest.warns(RuntimeWarning, match="cuDNN's cannot be compiled: .+"):
        assert not fused_attention.cudnn_serves.__wrapped__(jnp.bfloat16, 64, False)


@pytest.mark.parametrize("options", [{}, {"dropout_p": 1e-9}], ids=str)
def test_float16_scores_do_not_overflow(executor, options):
    states = clorch.full((1, 2, 4, 64), 33.0, dtype=clorch.float16, device="cuda", requires_grad=True)
    result = clorch.nn.functional.scaled_dot_product_attention(states, states, states, **options)
    assert result.eq(33).all() and clorch.autograd.grad(result.sum(), states)[0].isfinite().all()


def test_dropout_keeps_its_share_of_the_weights_and_the_same_ones_for_the_gradient():
    clorch.manual_seed(0)
    zeros, values = clorch.zeros(4, 2, 64, 1, device="cuda"), clorch.eye(64, device="cuda").repeat(4, 2, 1, 1)
    attend = functools.partial(clorch.nn.functional.scaled_dot_product_attention, zeros, zeros, values.requires_grad_())
    weights, others = attend(dropout_p=0.25), attend(dropout_p=0.25)
    clorch.testing.assert_close(clorch.autograd.grad(weights.sum(), values)[0][..., 0], weights.sum(-2))
    kept = (weights.cpu() * 48).round()
    assert kept.unique().tolist() == [0, 1] and kept.mean().item() == pytest.approx(0.75, abs=0.01)
    for other in [(others.cpu() * 48).round(), *(kept.roll(1, dim) for dim in range(4)), kept.mT]:
        assert (kept * other).mean().item() == pytest.approx(0.75**2, abs=0.015)
    assert not attend(dropout_p=1.0).any()
