"""Scaled dot-product attention, in the loops and in the body that does without them."""

import math

import numpy as np
import pytest

import clorch
from clorch._operators.neural import attention, attention_blocks, attention_loops
from tests.loops.trials import check, check_specials, needs_loops, seeds
from tests.oracle import agree, sample


def any_mask(t, shape):
    """Some of its rows may hide every key."""
    kind, shape = t.choice(["bool", "added", "learned"]), t.broadcasting(shape)
    shape = [1] * (2 - len(shape)) + shape

    def make(sizes):
        seen = (t.numbers.random(sizes) < 0.7) & (t.numbers.random((*sizes[:-1], 1)) < 0.9)
        if kind == "bool":
            return t.lib.tensor(seen)
        return t.of(np.where(seen, t.numbers.standard_normal(sizes), -math.inf), grad=kind == "learned")

    return t.laid_out(make, shape)


def attend(t, lengths=((3, 16, 64, 150), (8, 64, 256, 530)), widths=(4, 16, 64, 80)):
    t.uses("attend")
    batch = t.choice([[], [2], [2, 3], [2, 3], [1, 4], [2, 1, 2]])
    queries, keys, width, value_width = t.sizes(2e7 / math.prod(batch), *lengths, widths, widths)
    shapes, options = [batch] * 3, {"scale": t.choice([None, 0.2]), "dropout_p": t.choice([0, 0, 0.25])}
    if batch and t.chance(0.3):
        batch, options["enable_gqa"] = [*batch[:-1], batch[-1] * t.choice([2, 3])], True
        shapes[0] = batch
    elif t.chance(0.3):
        shapes[1:] = t.broadcasting(batch), t.broadcasting(batch)
        shapes[:2] = t.sample(shapes[:2], 2)
    if t.chance():
        options["attn_mask"] = any_mask(t, [*batch, queries, keys])
    else:
        options["is_causal"] = t.chance()
    sizes = (queries, width), (keys, width), (keys, t.choice([width, value_width]))
    operands = [t.tensor(*shape, *size) for shape, size in zip(shapes, sizes, strict=True)]
    return t.F.scaled_dot_product_attention(*operands, **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@seeds(12)
def test_in_loops(seed, dtype):
    check(attend, seed, dtype)


@seeds(2)
def test_in_compiled_programs(seed):
    check(attend, seed, ["float32", "bfloat16"][seed % 2], "hot")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@seeds(3)
def test_decoding(seed, dtype):
    def program(t):
        t.uses("attend")
        queries, keys, width = t.randint(1, 3), t.size(16, 300, 2100), t.choice([2, 24, 64, 72])
        query, cache = t.normal(2, queries, 4, width).transpose(1, 2), t.normal(2, 2, 2, keys + 5, width)
        options = (
            {"attn_mask": any_mask(t, [2, 4, queries, keys]).detach()} if t.chance() else {"is_causal": t.chance()}
        )
        return t.F.scaled_dot_product_attention(query, *cache[..., :keys, :], enable_gqa=True, **options)

    check(program, seed, dtype)


@needs_loops
def test_compiled_programs_call_the_loops(monkeypatch):
    called, original = [], attention_loops.called_by_xla
    monkeypatch.setattr(attention_loops, "called_by_xla", lambda *each: (called.append(each[0]), original(*each))[1])
    with clorch.executor("hot"):
        x = sample(clorch, 1, 2, 23, 11, grad=True)
        clorch.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
        x.grad.tolist()
    assert "attend_gradient" in called


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(attention_blocks, "_SCORES_ON_CPU", 1)
    monkeypatch.setattr(attention, "_TRIALS_AT_ONCE", 100)


@seeds(3)
def test_float64_in_several_blocks(seed, small_blocks):
    check(lambda t: attend(t, ((17, 32, 50), (20, 41)), (4,)), seed, "float64", "hot" if seed % 3 == 2 else "cold")


def test_float64_at_a_length_that_needs_several_blocks():
    def program(t):
        return t.F.scaled_dot_product_attention(t.tensor(2, 1100, 4), *t.tensor(2, 2, 1000, 4), is_causal=True)

    check(program, 0, "float64")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivatives(dtype, small_blocks):
    def program(t):
        operands = [t.tensor(2, length, 5) for length in (37, 19, 19)]  # PyTorch's 4-D kernel has none.
        result = t.F.scaled_dot_product_attention(*operands, is_causal=True, dropout_p=0.25)
        return t.lib.autograd.grad(result.square().sum(), operands, create_graph=True)

    check(program, 0, dtype)


@pytest.mark.parametrize(("rank", "executor"), [(11, "cold"), (12, "cold"), (12, "hot"), (13, "cold")])
def test_shared_heads_with_many_axes(rank, executor):
    def program(t):
        batch = [2] + [1] * (rank - 4)
        operands = [t.normal(*batch, heads, 5, 3, grad=True) for heads in (4, 2, 2)]
        return t.F.scaled_dot_product_attention(*operands, enable_gqa=True)

    check(program, 0, executor=executor)


@pytest.mark.parametrize("sizes", [(0, 3, 4, 4), (3, 0, 4, 4), (3, 3, 4, 0)])
def test_empty(sizes):
    queries, keys, width, value_width = sizes
    shapes = (2, queries, width), (2, keys, width), (2, keys, value_width)
    check(lambda t: t.F.scaled_dot_product_attention(*[t.tensor(*shape) for shape in shapes]), 0)


@pytest.mark.parametrize("queries", [2, 21])
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_special_query_spoils_only_its_row(special, queries):
    def program(t):
        query = t.normal(2, queries, 8)
        query[1, -1, 3] = special
        return t.F.scaled_dot_product_attention(query, t.normal(2, 19, 8), t.normal(2, 19, 8))

    check_specials(program)


def test_a_float16_mask_under_autocast():
    def body(lib):
        x, mask = sample(lib, 2, 9, 8, dtype="float16"), sample(lib, 9, 9, dtype="float16")
        with lib.autocast("cpu", lib.bfloat16):
            return lib.nn.functional.scaled_dot_product_attention(x, x, x, mask)

    agree(body)
