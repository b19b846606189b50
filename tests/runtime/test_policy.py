"""On the CPU, only work that is likely to repay it is compiled, on another thread."""

import threading
import time

import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch import kernel_cache, nn
from clorch._runtime.execute import background, earning, hot, policy, prices
from clorch._runtime.loops.library import loops
from tests.training import Trainer, program_runs


@pytest.fixture(autouse=True)
def empty_cache():
    kernel_cache.clear()


@pytest.fixture
def xla_has_started(monkeypatch):
    """And compiling is ten times as cheap, so that a test need not run for long."""
    estimate = prices.of_program

    def cheaper(program):
        found = estimate(program)
        found.price /= 10
        return found

    monkeypatch.setattr(earning, "_START", 0)
    monkeypatch.setattr(prices, "of_program", cheaper)


def churn(x):
    """Elementwise work that has no compiled loop."""
    for _ in range(3):
        x = (x.sin() + x.cos()).clamp(-1, 1).abs().sqrt()
    return x


def grid():
    return torch.linspace(-3, 3, 100_000)


def test_short_training_compiles_nothing():
    trainer = Trainer()
    for _ in range(200):
        trainer.step().item()
    assert program_runs() == 0


@pytest.mark.skipif(loops is None, reason="without the loops, XLA is the faster")
def test_products_and_convolutions_are_not_compiled_however_long_they_run(xla_has_started, monkeypatch):
    model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64 * 14 * 14, 64))
    optimizer, programs, decide = torch.optim.Adam(model.parameters()), [], policy.course_of
    monkeypatch.setattr(policy, "course_of", lambda *given: programs.append(given) or decide(*given))
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.randn(16, 32, 16, 16)).square().mean().backward()
        optimizer.step()
    assert {decide(*programs[-1]) for _ in range(20_000)} == {earning.COLD}


def test_evaluation_of_a_few_batches_is_not_compiled():
    for _ in range(10):
        for _ in range(5):
            churn(grid()).sum().item()
    assert program_runs() == 0


def first_compiled_turn(turns=1000):
    x = grid()
    for turn in range(turns):
        churn(x).sum().item()
        if any(site.compiled_runs for site in torch.explain(reset=True).sites):
            return turn
    return None


def test_what_pays_is_compiled_on_another_thread_and_used_from_a_turn_that_no_clock_decides(
    xla_has_started, monkeypatch
):
    threads, build = [], hot._built

    def noted(delay):
        return lambda *key: (threads.append(threading.current_thread()), time.sleep(delay), build(*key))[-1]

    turns = []
    for delay in (0, 1):
        kernel_cache.clear()
        torch.explain(reset=True)
        monkeypatch.setattr(hot, "_built", noted(delay))
        turns.append(first_compiled_turn())
    assert turns[0] == turns[1] > 5
    assert len(threads) == 2 and threading.current_thread() not in threads


def test_failure_on_the_other_thread_is_raised_where_the_program_is_needed(xla_has_started, monkeypatch):
    def fail(*key):
        raise ArithmeticError("no compiler")

    with monkeypatch.context() as patch, pytest.raises(ArithmeticError, match="no compiler"):
        patch.setattr(hot, "_built", fail)
        first_compiled_turn()
    background.wait()


def test_loop_that_reads_nothing_is_compiled(xla_has_started):
    x = grid()[:70_000].clone()
    for _ in range(500):
        x = churn(x)
    expected = torch.linspace(-3, 3, 100_000)[:8]
    for _ in range(500):
        expected = churn(expected)
    assert x[:8].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    stats = kernel_cache.stats()
    assert stats.hits > 50 and stats.misses <= 2


def test_steady_parts_compile_while_a_tensor_grows(xla_has_started):
    def run(turns):
        x, history, totals = grid(), torch.zeros(0), []
        for _ in range(turns):
            history = torch.cat([history, churn(x).mean()[None]])
            totals.append(churn(x + F.softmax(history, 0)[0]).sum().item())
        return totals

    found = run(100)
    stats = kernel_cache.stats()
    assert stats.hits > 50 and stats.misses <= 2
    with torch.executor("cold"):
        assert found == pytest.approx(run(100), rel=1e-5)


def test_torch_compile_skips_the_wait_only_for_what_it_would_speed_up():
    layer, x = nn.Linear(512, 512), torch.randn(256, 512)
    torch.compile(layer)(x).sum().item()
    assert program_runs() == 0
    kernel_cache.clear()
    torch.compile(churn)(grid()).sum().item()
    assert program_runs() == 1


def test_captured_function_is_compiled_only_if_that_would_speed_it_up():
    layer, x = nn.Linear(512, 512).requires_grad_(False), torch.randn(256, 512)
    for function, argument, is_compiled in [(layer, x, False), (churn, grid(), True)]:
        kernel_cache.clear()
        captured = torch.jit(function)
        for _ in range(6):
            torch.testing.assert_close(captured(argument), function(argument))
        assert (program_runs() > 0) is is_compiled
