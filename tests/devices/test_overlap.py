"""On an accelerator, a heavy forward pass is launched before the rest of its step has been recorded."""

import pytest

import clorch as torch
from clorch._runtime.execute import cache, policy
from tests.training import Trainer

pytestmark = pytest.mark.usefixtures("gpu")


def _train(device, steps=7):
    torch.kernel_cache.clear()
    trainer, losses, computed_early = Trainer(device), [], []
    for _ in range(steps):
        loss = trainer.loss(lambda labels: labels + 0)  # On a GPU, their check has to wait for the program.
        loss.backward()
        computed_early.append(loss._storage.value.data is not None)
        trainer.optimizer.step()
        losses.append(loss.item())
    programs = [executable.program for executable in cache.executables.values()]
    return losses, computed_early, [program for program in programs if len(program.steps) > 1]


def test_only_a_heavy_step_on_an_accelerator_is_split(monkeypatch):
    expected, computed_early, programs = _train("cuda")
    assert not any(computed_early) and len(programs) == 1
    monkeypatch.setattr(policy, "_HEAVY_KERNEL_ELEMENTS", 1)
    monkeypatch.setattr(policy, "_HEAVY_PROGRAM_ELEMENTS", 1)
    assert not any(_train("cpu")[1])
    losses, computed_early, programs = _train("cuda")
    assert losses == pytest.approx(expected, rel=1e-5)
    assert all(computed_early) and len(programs) == 2
    assert max(len(program.donated) for program in programs) >= 3 * len([*Trainer("cpu").model.parameters()])
