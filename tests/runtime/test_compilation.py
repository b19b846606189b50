"""What gets compiled, and when."""

import gc
import threading

import jax
import pytest

import clorch as torch
from clorch import kernel_cache
from clorch._runtime.execute import cache, compiler
from clorch._runtime.system import mappings
from tests.processes import run_python
from tests.training import Trainer, program_runs

WARM_UP = 8


@pytest.fixture(autouse=True)
def empty_cache(compiles_repeats):
    kernel_cache.clear()


def reads_after(trainer):
    trainer.step().item()


def reads_before(trainer):
    loss = trainer.loss()
    loss.item()
    trainer.update(loss)


def never_reads(trainer):
    trainer.step()


def accumulates(trainer):
    trainer.loss().backward()
    trainer.update(torch.nn.functional.mse_loss(trainer.model(trainer.inputs[0]), torch.ones(16, 5)))


def updates_by_hand(trainer):
    trainer.loss().backward()
    with torch.no_grad():
        for parameter in trainer.model.parameters():
            parameter -= parameter.grad / trainer.steps


@pytest.mark.parametrize("step", [reads_after, reads_before, never_reads, accumulates, updates_by_hand])
def test_warm_step_is_a_few_programs_and_compiles_nothing(step):
    trainer = Trainer()
    for _ in range(WARM_UP):
        step(trainer)
    compilations = []

    def listen(event, duration, **details):
        compilations.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        misses, runs = kernel_cache.stats().misses, program_runs()
        for _ in range(20):
            step(trainer)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert (compilations, kernel_cache.stats().misses) == ([], misses)
    assert 10 <= program_runs() - runs <= 3 * 20


def test_both_executors_train_alike():
    losses = []
    for executor in ("cold", "repeats", "hot"):
        with torch.executor(executor):
            trainer = Trainer()
            losses.append([trainer.step().item() for _ in range(12)])
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)
    assert losses[2] == pytest.approx(losses[0], abs=1e-4)


def test_deterministic_mode_does_not_depend_on_reads():
    states = []
    torch.use_deterministic_algorithms(True)
    try:
        for step in (reads_before, never_reads):
            trainer = Trainer()
            for _ in range(WARM_UP):
                step(trainer)
            states.append(trainer.state())
    finally:
        torch.use_deterministic_algorithms(False)
    assert states[0] == states[1]


def test_code_that_does_not_repeat_starts_no_backend():
    script = """
import clorch as torch, jax
from clorch import nn
jax.local_devices = None
torch.cuda.is_available()
model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.MaxPool1d(2), nn.GELU(), nn.AdaptiveAvgPool1d(6), nn.LSTM(6, 3))
optimizer = torch.optim.Adam(model.parameters())
for length in range(16, 24):
    model(torch.randn(3, 2, length))[0].square().mean().backward()
    optimizer.step()
print(torch.kernel_cache.stats().misses)
jax.config.update("jax_num_cpu_devices", 2)  # This raises once a backend has started.
"""
    assert run_python("-c", script).stdout == "0\n"


def test_stats_count_and_print():
    assert kernel_cache.stats() == kernel_cache.Stats(0, 0, 0, 0, 0.0)
    with torch.executor("hot"):
        assert [(torch.ones(3) * factor).sum().item() for factor in (1.0, 2.0, 3.0, 4.0)] == [3, 6, 9, 12]
    stats = kernel_cache.stats()
    assert (stats.hits, stats.misses, stats.count, stats.hit_rate) == (3, 1, 1, 0.75)
    assert stats.bytes > 0 and stats.compile_seconds > 0
    assert "3 hits, 1 misses, hit rate 75.0%" in str(stats)


def test_ynnpack_gets_the_sums_of_a_step_unless_it_has_a_convolution(monkeypatch):
    chosen, options = [], compiler.options_for
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    monkeypatch.setattr(compiler, "options_for", lambda *given: chosen.append(options(*given)) or chosen[-1])
    with torch.executor("hot"):
        torch.ones(3, 131).relu().softmax(1).clamp(0, 1).sum().item()
        torch.nn.functional.conv1d(torch.ones(1, 1, 131), torch.ones(1, 1, 3)).sum().item()
    assert ["REDUCE" in each["xla_cpu_experimental_ynn_fusion_type"] for each in chosen] == [True, False]


def test_unknown_executor_is_refused():
    with pytest.raises(ValueError, match="auto, cold, hot"), torch.executor("fast"):
        pass


def test_other_jax_code_keeps_its_settings():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), torch.executor("hot"):
        assert (torch.tensor([[2**40]]) + torch.ones(1, dtype=torch.float64)).item() == 2**40 + 1
    assert jax.numpy.arange(2).dtype == "int32"


def test_threads_train_apart_and_share_pending_values():
    weight = torch.ones(4, requires_grad=True)
    shared, results = weight * 2, {}

    def work(factor):
        results[factor] = sum((shared * factor).sum().item() for _ in range(30)), shared + factor

    threads = [threading.Thread(target=work, args=(factor,)) for factor in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {key: (total, left[0].item()) for key, (total, left) in results.items()} == {
        factor: (240 * factor, 2 + factor) for factor in range(4)
    }


def test_donation_spares_values_that_are_still_referred_to():
    trainer, kept = Trainer(), []
    for step in range(3 * WARM_UP):
        weight = trainer.model[0].weight.detach()
        if step % 5 == 0:
            kept.append((weight.clone(), weight.clone().numpy(), weight.t() + 0, weight.tolist()))
        trainer.step()
    for clone, array, transposed, expected in kept:
        assert clone.tolist() == array.tolist() == transposed.t().tolist() == expected


def test_donating_a_value_spares_the_numpy_memory_that_xla_reads_in_place():
    """Arrays that the cold executor makes are aligned, so XLA takes them without a copy."""
    for launches in range(5):
        with torch.executor("cold"):
            x = torch.ones(1 << 18) * 2
        memory = x._storage.value.data
        with torch.executor("hot"):
            for _ in range(launches):
                x.sum().item()
            assert x.add_(1).sum().item() == 3 << 18
        assert (memory == 2).all()


def test_reading_parameters_with_numpy_does_not_end_compilation():
    trainer = Trainer()
    for _ in range(WARM_UP):
        trainer.step()
    before = trainer.model[0].weight.detach().numpy().copy()
    misses, runs = kernel_cache.stats().misses, program_runs()
    for _ in range(5):
        trainer.step()
    assert (kernel_cache.stats().misses, program_runs()) == (misses, runs + 5)
    assert (trainer.model[0].weight.detach().numpy() != before).any()


def test_reading_large_weights_is_no_reason_to_compile_every_length():
    weight = torch.zeros(1024, 1024)
    for _ in range(8):
        for length in range(1, 11):
            row = torch.ones(length, 1024, requires_grad=True).sum(0)
            for _ in range(12):
                row = row @ weight.T
            assert row.sum().item() == 0
    assert program_runs() == 0


@pytest.mark.skipif(mappings.allowed() is None, reason="only Linux has this limit")
def test_old_programs_make_way_before_the_process_runs_out_of_mappings(monkeypatch):
    def run(rows):
        assert torch.ones(rows, 4).softmax(1).cumsum(0)[-1].tolist() == [rows / 4] * 4

    torch.kernel_cache.clear()
    with torch.executor("hot"):
        for rows in range(2, 6):
            run(rows)
        gc.collect()  # Earlier tests' garbage would give mappings back later, and so make room.
        kept, most = len(cache.executables), 2 * mappings.in_use()
        monkeypatch.setattr(mappings, "allowed", lambda: most - 2)
        monkeypatch.setattr(cache, "_BYTES_BETWEEN_COUNTS", 1)
        for rows in range(6, 18):
            run(rows)
    assert kept == 4 and len(cache.executables) <= 6
