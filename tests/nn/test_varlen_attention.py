"""Packed attention. PyTorch runs its own only on a GPU, so the reference is one masked attention over all tokens."""

import itertools
import math

import pytest
import torch

import clorch
from clorch.nn.attention.varlen import AuxRequest, varlen_attn, varlen_attn_out

QUERIES, KEYS = (2, 0, 3), (4, 1, 3)


def starts(lengths):
    return clorch.tensor([0, *itertools.accumulate(lengths)], dtype=clorch.int32)


def operands(lib):
    lib.manual_seed(0)
    return [lib.randn(*shape, 4, requires_grad=True) for shape in ((5, 4), (8, 2), (8, 2))]


def places(lengths):
    """For each token, its sequence and its distance from that one's end."""
    return torch.tensor([(number, place - n) for number, n in enumerate(lengths) for place in range(n)]).T


@pytest.mark.parametrize("window", [(-1, -1), (-1, 0), (1, 0), (0, 1)])
def test_results_totals_and_gradients(window):
    q, k, v = theirs = operands(torch)
    (own, row), (other, column) = places(QUERIES), places(KEYS)
    left, right = (99 if side < 0 else side for side in window)
    ahead = column - row[:, None]
    seen = (own[:, None] == other) & (ahead >= -left) & (ahead <= right)
    scores = torch.einsum("qhd,khd->hqk", q, k.repeat_interleave(2, 1)).div(2).masked_fill(~seen, -math.inf)
    expected = torch.einsum("hqk,khd->qhd", scores.softmax(-1), v.repeat_interleave(2, 1))
    options = {"window_size": window, "enable_gqa": True, "return_aux": AuxRequest(lse=True)}
    found, totals = varlen_attn(*(ours := operands(clorch)), starts(QUERIES), starts(KEYS), 3, 4, **options)
    for result in (expected, found):
        result.square().sum().backward()
    pairs = [(found, expected), (totals, scores.logsumexp(-1))]
    for actual, wanted in [*pairs, *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True))]:
        torch.testing.assert_close(torch.tensor(actual.tolist()), wanted.detach())


def test_pages_hold_the_same_keys_in_another_order():
    q, k, v = (each.detach() for each in operands(clorch))
    lengths, used = starts((2, 3)), clorch.tensor([3, 1])
    expected = varlen_attn(q, k, v, lengths, starts((4, 4)), 3, 4, enable_gqa=True, seqused_k=used)
    pages = [each.view(4, 2, 2, 4).flip(0) for each in (k, v)]
    options = {"enable_gqa": True, "seqused_k": used, "block_table": clorch.tensor([[3, 2], [1, -7]])}
    out = clorch.empty_like(q)
    assert varlen_attn_out(out, q, *pages, lengths, None, 3, 4, **options) is out and out.equal(expected)
    assert expected[2].equal(v[4].repeat_interleave(2, 0))


@pytest.mark.parametrize(
    ("error", "changes"),
    [
        (ValueError, {"enable_gqa": False}),
        (ValueError, {"window_size": (1,)}),
        (RuntimeError, {"max_k": 3}),
        (RuntimeError, {"cu_seq_q": starts((2, 2))}),
        (RuntimeError, {"cu_seq_k": starts((4, 4))}),
        (RuntimeError, {"seqused_k": clorch.tensor([5, 1, 1])}),
    ],
)
def test_bad_arguments(error, changes):
    good = {"cu_seq_q": starts(QUERIES), "cu_seq_k": starts(KEYS), "max_q": 3, "max_k": 4, "enable_gqa": True}
    with pytest.raises(error):
        varlen_attn(*operands(clorch), **good | changes)
