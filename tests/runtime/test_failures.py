"""Errors and interrupts are never silent, and leave tensors as they were."""

import inspect
import signal

import jax
import pytest

import clorch as torch
import clorch.nn.functional as F
from clorch._runtime import policy
from tests.processes import run_clorch, run_python
from tests.training import Trainer, pending

TABLE = [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]

BAD_DATA = {
    "index": (IndexError, lambda table, bad: table[bad]),
    "write": (IndexError, lambda table, bad: table.__setitem__(bad, 1.0)),
    "embedding": (IndexError, lambda table, bad: F.embedding(bad, table)),
    "gather": (RuntimeError, lambda table, bad: table.gather(0, bad[None])),
    "label": (IndexError, lambda table, bad: F.cross_entropy(table[:2], bad)),
    "division": (RuntimeError, lambda table, bad: 7 // bad),
}


@pytest.mark.parametrize(("error", "use"), BAD_DATA.values(), ids=BAD_DATA)
def test_bad_data_on_the_host_raises_at_the_call(error, use):
    table = pending(torch.tensor(TABLE))
    with pytest.raises(error):
        use(table, torch.tensor([0, 3]))
    assert table.tolist() == TABLE


@pytest.mark.parametrize(("error", "use"), BAD_DATA.values(), ids=BAD_DATA)
def test_bad_pending_data_raises_later_and_names_the_line(executor, error, use):
    table, earlier, later = torch.tensor(TABLE), torch.zeros(2), torch.zeros(2)
    earlier += pending(torch.ones(2))
    use(table, pending(torch.tensor([0, 3])))
    later += 1
    with pytest.raises(error, match=rf'test_failures.py", line {inspect.getsourcelines(use)[1]}'):
        earlier.tolist()
    assert (table.tolist(), earlier.tolist(), later.tolist()) == (TABLE, [1, 1], [0, 0])


def test_what_depends_on_a_failed_call_has_no_value(executor):
    rows, unrelated = torch.tensor(TABLE)[pending(torch.tensor([3]))] + 1, pending(torch.ones(1))
    with pytest.raises(IndexError):
        rows.tolist()
    with pytest.raises(RuntimeError, match="index 3 is out of bounds"):
        rows.sum().item()
    assert unrelated.item() == 1


@pytest.mark.parametrize("warm_up", [1, 10])
def test_late_error_lets_nothing_into_the_parameters(warm_up):
    trainer = Trainer()
    for _ in range(warm_up):
        trainer.update(trainer.loss(pending))
    before = trainer.state()
    with pytest.raises(IndexError, match="out of bounds"):
        trainer.update(trainer.loss(lambda labels: pending(labels + 5)))
    assert trainer.state() == before
    assert trainer.update(trainer.loss(pending)).item() < 5
    assert trainer.state() != before


def test_late_error_does_not_cost_a_parameter_whose_data_is_replaced(executor):
    weight = torch.tensor(TABLE, requires_grad=True)
    F.cross_entropy(weight, pending(torch.tensor([0, 1, 2]))).backward()
    with pytest.raises(IndexError):
        weight.data = weight.data - weight.grad
    assert weight.tolist() == TABLE


@pytest.mark.parametrize("run", [run_clorch, run_python])
def test_error_that_was_never_read_fails_the_process(run):
    script = "import clorch as torch\nbad = (torch.ones(1, requires_grad=True) * 9).long()\ntorch.ones(3)[bad]"
    finished = run("-c", script, check=False)
    assert "IndexError: index 9" in finished.stderr and "line 3" in finished.stderr
    assert finished.returncode == 1 or run is run_python


@pytest.mark.parametrize("stage", [(jax.stages.Lowered, "compile"), (jax.stages.Lowered, "as_text")])
def test_interrupt_during_compilation_changes_no_tensor(stage, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    torch.kernel_cache.clear()
    with torch.executor("hot"):
        undisturbed = Trainer()
        for _ in range(2):
            undisturbed.step()
        expected = undisturbed.state()
        torch.kernel_cache.clear()
        trainer = Trainer()
        trainer.step()
        loss = trainer.loss()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*stage, interrupt)
            torch.kernel_cache.clear()
            trainer.update(loss)
        assert trainer.state() == expected


def test_interrupt_as_a_launch_returns_loses_no_tensor(monkeypatch):
    def launch_then_interrupt(*arguments):
        results = launch(*arguments)
        signal.raise_signal(signal.SIGINT)
        return results

    launch = jax.stages.Compiled.__call__
    torch.kernel_cache.clear()
    undisturbed = Trainer()
    for _ in range(8):
        undisturbed.step()
    policy.forget()
    trainer = Trainer()
    for _ in range(7):
        trainer.step()
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jax.stages.Compiled, "__call__", launch_then_interrupt)
        trainer.step()
    assert signal.signal(signal.SIGINT, inherited) is signal.default_int_handler
    assert trainer.state() == undisturbed.state()


def test_failed_backward_changes_no_gradient():
    first, second = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    saved = first.exp()
    loss = (saved.sum() + second.sum()).sum()
    saved.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert first.grad is None and second.grad is None
