"""The `cuda` device, which is simulated where there is no GPU."""

import pytest

import clorch as torch
from clorch._runtime.ir import devices
from tests.training import Trainer, program_runs


def test_tensors_move_both_ways_with_their_gradients(gpu):
    weight, scale = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor(3.0, requires_grad=True)
    moved = weight.cuda() * scale
    moved[0] = 7
    moved.square().sum().backward()
    assert (str(moved.device), moved.tolist(), moved.cpu().detach().numpy().tolist()) == ("cuda:0", [7, 6], [7, 6])
    assert (weight.grad.tolist(), scale.grad.item(), scale.grad.device.type) == ([0, 36], 24, "cpu")
    assert torch.tensor([2**40], device="cuda").item() == 2**40


def test_mixing_devices_is_refused(gpu):
    on_gpu = torch.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        on_gpu + torch.ones(2)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).add_(on_gpu)
    with pytest.raises(TypeError, match="cpu"):
        on_gpu.numpy()
    with pytest.raises(RuntimeError, match="ordinal"):
        on_gpu.to("cuda:99")


def test_training_compiles_to_one_program(gpu):
    trainer = Trainer("cuda")
    losses = [trainer.step().item() for _ in range(40)]
    runs = program_runs()
    trainer.step().item()
    assert program_runs() == runs + 1
    assert sum(losses[-8:]) < sum(losses[:8])


def test_cuda_without_a_gpu_says_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "gpus", list)
    with pytest.raises(AssertionError, match="cuda12"):
        torch.ones(1).cuda()


def test_small_shapes_that_never_repeat_compile_nothing(gpu):
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU()).cuda()
    batches = [torch.randn(length, 4) for length in range(1, 9)]
    runs = program_runs()
    results = [model(batch.cuda()) for batch in batches]
    assert all(result.is_cuda and result.sum().item() for result in results)
    assert program_runs() == runs
    assert results[0].jax().devices() == {devices.gpus()[0]}
    torch.testing.assert_close(results[-1].cpu(), model.cpu()(batches[-1]))


def test_large_work_stays_on_the_device(gpu):
    large = torch.empty(2048, 2048).cuda()
    runs = program_runs()
    assert (large + 1)[0, 0].item() == 1
    assert program_runs() > runs
