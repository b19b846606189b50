"""Run by test_out_of_memory.py in a process of its own, since it limits the process's address space."""

import contextlib
import gc
import resource
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import clorch as torch
from clorch._runtime.execute import hot
from clorch._runtime.ir import devices
from clorch._runtime.record import segment

FITS, TOO_LARGE = 4, 1 << 12


def is_another_thread_working():
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            state = (task / "stat").read_text().rpartition(") ")[2][0]
            if state in "RD" and int(task.name) != threading.get_native_id():
                return True
    return False


@contextlib.contextmanager
def spare_memory(megabytes):
    hot.wait()
    while is_another_thread_working():  # XLA frees a run's temporaries just after it reports the results.
        time.sleep(0.001)
    gc.collect()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    previous = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, previous)


class Trainer:
    """A batch of n rows has activations of n times 256 KiB."""

    def __init__(self, device="cpu"):
        torch.manual_seed(0)
        self.weight = torch.nn.Parameter(torch.empty(2, 1 << 16, device=device).uniform_())
        self.optimizer = torch.optim.Adam([self.weight], lr=0.1)

    def step(self, rows):
        hidden = torch.ones(rows, 2, device=self.weight.device) @ self.weight
        loss = hidden.tanh().square().sum() / rows
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def state(self):
        buffers = [self.weight, *self.optimizer.state[self.weight].values()]
        return np.concatenate([each.detach().cpu().numpy().ravel() for each in buffers])


def a_smaller_batch_goes_on_from_the_same_state(device="cpu"):
    undisturbed = Trainer(device)
    for _ in range(2):
        undisturbed.step(FITS).item()
    trainer = Trainer(device)  # Its initialization is still pending when the first step fails.
    for _ in range(2):
        with spare_memory(400), pytest.raises(torch.OutOfMemoryError, match="out of memory"):
            trainer.step(TOO_LARGE)
        assert trainer.weight.grad is None
        trainer.step(FITS).item()
    np.testing.assert_allclose(trainer.state(), undisturbed.state(), rtol=1e-5, atol=1e-6)


def writes_are_undone_from_the_op_that_did_not_fit():
    earlier, later, square = torch.zeros(1 << 17), torch.zeros(1 << 17), torch.rand(200, 200)
    before = square.tolist()
    earlier += 1
    huge = earlier[:, None] * earlier[: 1 << 12]
    bystander, later_copy = earlier * 2, later + 5
    later.copy_(later_copy)
    earlier += 1
    square.t().mul_(bystander[0])
    with spare_memory(400), pytest.raises(torch.OutOfMemoryError):
        bystander[0].item()
    assert [each[0].item() for each in (earlier, later, bystander, later_copy)] == [1, 0, 2, 5]
    assert square.tolist() == before
    with pytest.raises(RuntimeError, match="has no value, because computing it ran out of memory"):
        huge.sum().item()


def allocations_at_the_call_raise_it_too():
    def from_array(size):
        return torch.tensor(np.broadcast_to(1.0, size))

    for allocate in (torch.randn, torch.arange, from_array, lambda size: torch.ones(size).numpy()):
        with spare_memory(400), pytest.raises(torch.OutOfMemoryError):
            allocate(1 << 30)


def wasteful_step(weight):
    """Adds 1, by way of a temporary of 64 MiB that XLA cannot fuse away."""
    wide = (weight[0] + torch.ones(1 << 12, 2)) @ torch.ones(2, 1 << 12)
    weight += (wide.sin() @ torch.ones(1 << 12, 2))[:4, 0] * 0 + 1
    del wide
    segment.flush()


def a_step_that_used_to_fit_loses_nothing():
    weight = torch.zeros(4)
    for _ in range(2):
        wasteful_step(weight)
    torch.synchronize()
    with spare_memory(16), pytest.raises(torch.OutOfMemoryError):
        wasteful_step(weight)
    assert weight.tolist() == [2] * 4


@contextlib.contextmanager
def room_taken_after_the_check():
    with pytest.MonkeyPatch.context() as patch, spare_memory(16):
        patch.setattr(hot.Executable, "_has_room", lambda self: True)
        yield


def a_failure_after_the_launch_is_reported_once(notice):
    weight, bystander = torch.zeros(4), torch.ones(4) * 3
    wasteful_step(weight)
    wasteful_step(weight)
    with room_taken_after_the_check():
        wasteful_step(weight)
        derived = weight * 2
        with pytest.raises(torch.OutOfMemoryError, match="launched earlier"):
            notice(weight, bystander)
    torch.synchronize()
    for lost in (weight, derived):
        with pytest.raises(RuntimeError, match="has no value"):
            lost.tolist()
    assert (bystander + 1).tolist() == [4] * 4


def reading_a_result_that_got_no_memory_does_not_abort():
    def launched():
        result = torch.arange(float(1 << 24)) * 2
        segment.flush()
        return result

    def sum_cold(result):
        with torch.executor("cold"):
            result.sum().item()

    launched()
    for read in (torch.Tensor.numpy, sum_cold):
        with room_taken_after_the_check(), pytest.raises(torch.OutOfMemoryError):
            read(launched())


if __name__ == "__main__":
    executor = sys.argv[1]
    with torch.executor(executor):
        a_smaller_batch_goes_on_from_the_same_state()
        writes_are_undone_from_the_op_that_did_not_fit()
        if executor == "cold":
            allocations_at_the_call_raise_it_too()
            devices.gpus = lambda: jax.local_devices(backend="cpu")
            a_smaller_batch_goes_on_from_the_same_state("cuda")
        else:
            a_step_that_used_to_fit_loses_nothing()
            a_failure_after_the_launch_is_reported_once(lambda *_: torch.synchronize())
            a_failure_after_the_launch_is_reported_once(lambda weight, _: weight.tolist())
            a_failure_after_the_launch_is_reported_once(lambda _, bystander: (bystander + 1).tolist())
            reading_a_result_that_got_no_memory_does_not_abort()
