"""Interrupts and failed backward passes leave tensors as they were."""

import signal

import jax
import pytest

import clorch as torch
from clorch._runtime.execute import earning
from tests.oracle import agree
from tests.training import Trainer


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


def test_interrupt_as_a_launch_returns_loses_no_tensor(monkeypatch, compiles_repeats):
    def launch_then_interrupt(*arguments):
        results = launch(*arguments)
        signal.raise_signal(signal.SIGINT)
        return results

    launch = jax.stages.Compiled.__call__
    torch.kernel_cache.clear()
    undisturbed = Trainer()
    for _ in range(8):
        undisturbed.step()
    earning.forget()
    trainer = Trainer()
    for _ in range(7):
        trainer.step()
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jax.stages.Compiled, "__call__", launch_then_interrupt)
        trainer.step()
    assert signal.signal(signal.SIGINT, inherited) is signal.default_int_handler
    assert trainer.state() == undisturbed.state()


def test_failed_backward_leaves_the_gradients_that_were_complete():
    def body(lib):
        first, second = lib.ones(2, requires_grad=True), lib.ones(2, requires_grad=True)
        saved = first.exp()
        loss = (saved.sum() + second.sum()).sum()
        saved.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
        return first.grad, second.grad

    agree(body)
