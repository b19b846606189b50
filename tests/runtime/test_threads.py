"""Threads that share tensors lose no write and no gradient, and leave nothing behind when they end."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import clorch as torch
from clorch._core.tensor.making import value_of
from tests.training import pending

THREADS, TURNS = 4, 24


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def in_threads(work):
    start = threading.Barrier(THREADS)

    def run(thread):
        start.wait()
        for turn in range(TURNS):
            work(thread + THREADS * turn)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))


WRITES = [
    lambda out, row, new: out.__setitem__(row, new),
    lambda out, row, new: out[row].add_(new),
    lambda out, row, new: out.__setitem__(torch.tensor([row]), new),
    lambda out, row, new: out.index_add_(0, torch.tensor([row]), new[None]),
    lambda out, row, new: out.scatter_(0, torch.full((1, len(new)), row), new[None]),
    lambda out, row, new: out.masked_fill_(torch.arange(len(out))[:, None] == row, new[0]),
    lambda out, row, new: torch.mul(new, 1, out=out[row]),
    lambda out, row, new: out.T[:, row].copy_(new),
    lambda out, row, new: out.numpy().__setitem__(row, new.numpy()),
]


@pytest.mark.parametrize("width", [8, 512])
@pytest.mark.parametrize("executor", ["repeats", "hot"])
def test_every_row_is_written(executor, width):
    out = torch.zeros(THREADS * TURNS, width)

    def work(row):
        new = torch.full((width,), row + 1.0)
        WRITES[row % len(WRITES)](out, row, pending(new) if row % 2 else new)
        if row % 5 == 0:
            assert out[row].sum().item() == (row + 1) * width

    with torch.executor(executor):
        in_threads(work)
    assert out.tolist() == [[row + 1] * width for row in range(len(out))]


def test_rows_keep_their_histories():
    weights, out = torch.ones(THREADS * TURNS, requires_grad=True), torch.zeros(THREADS * TURNS)
    in_threads(lambda row: out.__setitem__(row, weights[row] * row))
    out.sum().backward()
    assert weights.grad.tolist() == list(range(len(out)))


@pytest.mark.parametrize("executor", ["repeats", "hot"])
def test_concurrent_backward_passes_add_up(executor):
    layer = torch.nn.Linear(16, 4)
    with torch.executor(executor):
        in_threads(lambda turn: layer(torch.full((1, 16), float(turn))).sum().backward())
    assert layer.weight.grad.unique().tolist() == [sum(range(THREADS * TURNS))]
    assert layer.bias.grad.unique().tolist() == [THREADS * TURNS]


def test_concurrent_steps_all_count():
    weight = torch.zeros(64, requires_grad=True)
    weight.grad = torch.ones(64)
    optimizers = [torch.optim.SGD([weight], lr=1.0) for _ in range(THREADS)]
    in_threads(lambda turn: optimizers[turn % THREADS].step())
    assert weight.unique().tolist() == [-THREADS * TURNS]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_finished_threads_inputs_are_freed(is_kept):
    inputs, results = [], []

    def request():
        batch = torch.rand(300, 300)
        inputs.append(weakref.ref(value_of(batch)))
        results.extend([(batch * 0 + 1).sum()] * is_kept)

    torch.synchronize()
    gc.disable()
    try:
        (thread := threading.Thread(target=request)).start()
        thread.join()
        if is_kept:
            pending(torch.ones(1))
        assert inputs[0]() is None
    finally:
        gc.enable()
    assert [result.item() for result in results] == [300 * 300] * is_kept
