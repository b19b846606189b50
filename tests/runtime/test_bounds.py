"""Indices whose bounds are known need no check, and those bounds are never wrong."""

import numpy as np
import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch._core.tensor.making import value_of
from clorch._runtime.record import proving
from clorch.utils.checkpoint import checkpoint
from tests.training import pending

CLASSES = 6


def written(scores):
    labels = torch.zeros(4, dtype=torch.long, device=scores.device)
    labels[1:] = scores.argmax(1)[:3]
    return labels


LABELS = {
    "argmax": lambda scores: scores.argmax(1),
    "min": lambda scores: scores.min(1).indices,
    "topk": lambda scores: scores.topk(2).indices[:, 1],
    "argsort": lambda scores: scores.argsort(1).flip(1)[:, 0],
    "multinomial": lambda scores: torch.multinomial(torch.ones(4, CLASSES, device=scores.device), 1).view(-1),
    "randint": lambda scores: torch.randint(2, CLASSES, (4,), device=scores.device),
    "arange": lambda scores: torch.arange(5, 1, -1, device=scores.device),
    "clamp": lambda scores: (scores[:, 0] * 100).long().clamp(0, CLASSES - 1),
    "remainder": lambda scores: (scores[:, 0] * 100).long() % CLASSES,
    "quotient": lambda scores: scores.flatten().topk(4).indices // 4,
    "added constant": lambda scores: scores[:, 2:].argmax(1) + 2,
    "shifted by pad": lambda scores: F.pad(scores.argmax(1), (0, 1), value=-100)[1:].contiguous(),
    "shifted by cat": lambda scores: torch.cat([scores.argmax(1)[1:], scores.new_full((1,), -100, dtype=torch.long)]),
    "where": lambda scores: torch.where(scores[:, 0] > 0, scores.argmax(1), -100),
    "masked_fill": lambda scores: scores.argmax(1).masked_fill(scores[:, 0] > 0, -100),
    "comparison": lambda scores: (scores[:, 0] > 0).long(),
    "count": lambda scores: (scores[:, :5] > 0).sum(1),
    "gathered": lambda scores: scores.topk(3).indices.gather(1, scores[:, :3].argmax(1, keepdim=True)).squeeze(1),
    "bucketize": lambda scores: torch.bucketize(scores[:, 0], scores[0, :5].sort().values),
    "pooled": lambda scores: F.max_pool1d(scores[:, None], CLASSES, return_indices=True)[1].view(-1),
    "vmapped": lambda scores: torch.vmap(torch.argmax)(scores),
    "written": written,
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("labels_of", LABELS.values(), ids=LABELS)
def test_known_labels_neither_cut_a_step_nor_are_checked_later(gpu, labels_of, device):
    weight = torch.randn(4, CLASSES).to(device).requires_grad_()
    torch.synchronize()
    torch.explain(reset=True)
    scores = weight * 2
    labels = labels_of(scores.detach())
    pending_checks = len(value_of(scores).source.checks)
    checkpoint(F.cross_entropy, scores, labels, use_reentrant=False).backward()
    assert not torch.explain().sites and len(value_of(scores).source.checks) == pending_checks
    expected = F.cross_entropy(scores.detach(), torch.tensor(labels.tolist(), device=device))
    torch.testing.assert_close(F.cross_entropy(scores, labels), expected, equal_nan=True)


def overwritten(x, y):
    x = x.clone()
    x[1::2] = y[::2].to(x.dtype)
    return x


STEPS = [
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, overwritten),
    *(lambda x, y, name=name: getattr(x, name)(y.abs() % 9 + 1) for name in ("remainder", "fmod", "floor_divide")),
    lambda x, y: x.div(3, rounding_mode="trunc"),
    lambda x, y: x.add(y, alpha=-3),
    lambda x, y: x % -5,
    lambda x, y: x * 50 + 100,
    lambda x, y: x.clamp(y.amin(), y.amax() - 2),
    lambda x, y: x.clamp(-3, 9),
    lambda x, y: -x,
    lambda x, y: x.abs(),
    lambda x, y: x.cumsum(0),
    lambda x, y: x[:0].sum() + y * 0,
    lambda x, y: x.to(torch.int8),
    lambda x, y: x.to(torch.uint8).to(torch.int16),
    lambda x, y: x.long().view(torch.int32)[1::2],
    lambda x, y: (x.float() * 1.5).long(),
    lambda x, y: x.bool().int(),
    lambda x, y: torch.where(x > 0, y, -100),
    lambda x, y: x.masked_fill(y > 1, 77),
    lambda x, y: F.pad(x, (1, 0), value=-100)[:-1],
    lambda x, y: torch.cat([x[:2], y[2:]]).roll(1),
    lambda x, y: x.sort().values - y.argsort(),
    lambda x, y: x[y.argsort()],
    lambda x, y: x.scatter(0, y.argsort()[:2], 99),
    lambda x, y: x.index_put((y.argsort(),), x, accumulate=True),
]


@pytest.mark.parametrize("seed", range(4))
def test_bounds_hold_on_random_programs(seed):
    rng, narrow = np.random.default_rng(seed), 0
    for _ in range(40):
        found = [pending(torch.tensor(rng.integers(-9, 9, 6))).argsort(), torch.tensor(rng.integers(-120, 120, 6))]
        for _ in range(8):
            x, y = (found[index] for index in rng.integers(len(found), size=2))
            found.append(STEPS[rng.integers(len(STEPS))](x, y))
        for tensor, spans in [(tensor, proving.bounds_of(value_of(tensor)).spans) for tensor in reversed(found)]:
            assert all(any(low <= number <= high for low, high in spans) for number in tensor.tolist())
            narrow += spans[-1][1] - spans[0][0] < 10**6
    assert narrow > 300
