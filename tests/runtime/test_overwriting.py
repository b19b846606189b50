"""The cold executor writes over what nothing else can reach, so that an update needs no second copy."""

import signal
import tracemalloc

import numpy as np
import pytest

import clorch as torch
from clorch._runtime.loops.library import loops
from tests.oracle import agree
from tests.training import pending

ROWS, WIDTH = 2000, 500
NBYTES = 4 * ROWS * WIDTH

needs_loops = pytest.mark.skipif(loops is None, reason="NumPy's updates allocate")


def peak_bytes(function):
    torch.synchronize()
    tracemalloc.start()
    try:
        function()
        torch.synchronize()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


WRITES = {
    "index_copy_": lambda table, index, rows: table.index_copy_(0, index, rows),
    "index_add_": lambda table, index, rows: table.index_add_(0, index, rows),
    "index_fill_": lambda table, index, rows: table.index_fill_(0, index, rows[0, 0]),
    "index_put_": lambda table, index, rows: table.index_put_((index,), rows),
    "accumulate": lambda table, index, rows: table.index_put_((index,), rows, accumulate=True),
    "scatter_": lambda table, index, rows: table.scatter_(0, index[:, None].expand_as(rows), rows),
    "scatter_add_": lambda table, index, rows: table.scatter_add_(0, index[:, None].expand_as(rows), rows),
    "setitem": lambda table, index, rows: table.__setitem__(index, rows),
    "slice": lambda table, index, rows: table.__setitem__(slice(4, 7), rows),
}


@pytest.mark.parametrize("is_pending", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_indexed_write_does_not_copy_the_table(name, is_pending):
    table, index, rows = torch.randn(ROWS, WIDTH), torch.tensor([5, 1999, 0]), torch.randn(3, WIDTH)
    WRITES[name](table, index, rows)
    assert peak_bytes(lambda: WRITES[name](table, index, pending(rows) if is_pending else rows)) < NBYTES / 10


@pytest.mark.parametrize("name", WRITES)
def test_indexed_write_leaves_earlier_copies_and_results_alone(name):
    def body(lib):
        table, index = lib.randn(200, 500), lib.tensor([5, 199, 0])
        rows = lib.randn(3, 500, requires_grad=True).detach()
        kept = [table.clone(), table.t().clone(), table * 1, lib.tensor(np.array(table.tolist(), np.float32))]
        for source in (rows, (rows + lib.zeros((), requires_grad=True)).detach()):
            WRITES[name](table, index, source)
            kept.append(table.view(-1).clone())
            WRITES[name](table, index, source)
        return table, kept

    agree(body)


def ready_to_step(groups=1):
    torch.manual_seed(0)
    weights = [torch.randn(ROWS, WIDTH, requires_grad=True) for _ in range(groups)]
    optimizer = torch.optim.AdamW([{"params": [weight]} for weight in weights])
    for weight in weights:
        weight.grad = torch.randn(ROWS, WIDTH)
    optimizer.step()
    return weights, optimizer


@needs_loops
def test_optimizers_step_allocates_no_parameter():
    assert peak_bytes(ready_to_step(2)[1].step) < NBYTES / 10


@needs_loops
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_handler_that_comes_during_an_update_in_place_sees_it_whole(number, monkeypatch):
    def totals(weights):
        return [weight.double().sum().item() for weight in weights]

    weights, optimizer = ready_to_step(2)
    optimizer.step()
    expected, seen, adam = totals(weights), [], loops.adam
    weights, optimizer = ready_to_step(2)
    monkeypatch.setattr(loops, "adam", lambda *arguments: (adam(*arguments), signal.raise_signal(number)))
    inherited = signal.signal(number, lambda *_: seen.append(totals(weights)))
    try:
        optimizer.step()
    finally:
        signal.signal(number, inherited)
    assert seen == [expected] and totals(weights) == expected
