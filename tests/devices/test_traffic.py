"""What a GPU computes, copies and sends to the host."""

import pytest

import clorch as torch
from clorch._runtime.execute import cold, hot
from clorch._runtime.memory import exhaustion
from tests.processes import run_clorch
from tests.training import Trainer

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def downloads(monkeypatch):
    """The bytes of each array that the host waits for."""
    found, filled = [], exhaustion.filled

    def noted(data):
        found.extend([data.nbytes] if hasattr(data, "is_deleted") else [])
        return filled(data)

    monkeypatch.setattr(exhaustion, "filled", noted)
    return found


@pytest.mark.parametrize(("size", "dtype"), [(1300, torch.float32), (1024, torch.float16)])
def test_a_large_product_never_runs_on_the_host(size, dtype, monkeypatch):
    matrix = torch.ones(size, size, dtype=dtype).cuda()
    monkeypatch.setattr(cold, "run", None)
    assert (matrix @ matrix)[0, 0].item() == size


def test_a_first_run_donates_its_state_and_copies_none(monkeypatch):
    monkeypatch.setattr(hot, "_spare_copy", None)
    torch.kernel_cache.clear()
    weight = torch.ones(1 << 19).cuda()
    old = weight._storage.value.data
    weight += 1
    torch.synchronize()
    assert old.is_deleted() and weight[0].item() == 2


def test_a_step_that_has_no_room_once_is_compiled_again_afterwards(monkeypatch):
    trainer, failing = Trainer("cuda"), Trainer("cuda")
    with torch.executor("hot"):
        torch.manual_seed(1)
        expected = [trainer.step().item() for _ in range(4)]
        torch.manual_seed(1)
        with monkeypatch.context() as patch:
            patch.setattr(hot.Executable, "_has_room", lambda self: len(self.program.steps) == 1)
            losses = [failing.step().item() for _ in range(2)]
        monkeypatch.setattr(cold, "run_kernel", None)
        losses += [failing.step().item() for _ in range(2)]
    assert losses == pytest.approx(expected, rel=1e-4)


def test_a_steady_step_on_shifted_labels_donates_all_and_waits_for_nothing(downloads):
    model = torch.nn.Sequential(torch.nn.Embedding(600, 500), torch.nn.Linear(500, 600)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = (torch.rand(4, 9, device="cuda") * 599).long()
    for _ in range(4):
        held = [*model.parameters(), *(each for own in optimizer.state.values() for each in own.values())]
        state = [each._storage.value.data for each in held if each.is_cuda]
        downloads.clear()
        labels = torch.nn.functional.pad(tokens, (0, 1), value=-100)[:, 1:].contiguous()
        torch.nn.functional.cross_entropy(model(tokens).view(-1, 600), labels.view(-1)).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert len(state) == 9 and all(array.is_deleted() for array in state) and not downloads


def test_printing_copies_what_it_shows(downloads):
    on_host = torch.arange(1e6).view(1000, 1000).T
    assert str(on_host.cuda()).split() == (str(on_host)[:-1] + ", device='cuda:0')").split()
    assert sum(downloads) == 6 * 6 * 4


def test_simulated_gpus_are_devices_of_their_own():
    script = """
import torch
first, second = (torch.ones(1 << 19).to(index) * 2 for index in range(torch.cuda.device_count()))
assert len({each.jax().devices().pop() for each in (first, second, first.cpu())}) == 3
print((first + second.to(0)).sum().item(), torch.kernel_cache.stats().count)
first + second
"""
    finished = run_clorch("-c", script, check=False, CLORCH_SIMULATED_GPUS=2)
    assert finished.stdout == f"{4.0 * 2**19} 3\n" and "same device, but found cuda:0 and cuda:1" in finished.stderr
    assert "must be a number" in run_clorch("-c", script, check=False, CLORCH_SIMULATED_GPUS="two").stderr
