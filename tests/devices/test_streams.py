"""Streams, events and copies, with JAX's CPU devices standing in for GPUs."""

import time

import jax
import numpy as np
import pytest

import clorch as torch
from clorch._runtime.memory import downloads
from tests.processes import run_python
from tests.training import program_runs

cuda = torch.cuda


@pytest.fixture(autouse=True)
def on_the_device(gpu):
    """Left to choose, clorch would run programs this small on the host."""
    with torch.executor("hot"):
        yield


def test_choosing_a_stream():
    default, side, other = cuda.current_stream(), cuda.Stream(priority=-1), torch.Stream()
    assert default == cuda.default_stream() != side != other
    with cuda.stream(side):
        with other, cuda.stream(None):
            assert torch.accelerator.current_stream() == other
        assert cuda.current_stream() == side and isinstance(cuda.current_stream(), cuda.Stream)
    assert cuda.current_stream() == default and len({default, side, cuda.default_stream()}) == 2


def test_a_prefetching_loop_is_ordered_and_stays_one_program():
    side, main = cuda.Stream(), cuda.current_stream()
    staging, total = torch.zeros(4, dtype=torch.float64, pin_memory=True), torch.zeros(4, device="cuda")
    for step in range(1, 4):
        staging.numpy()[:] = step
        with cuda.stream(side):
            batch = staging.to("cuda", non_blocking=True)
            copied = side.record_event()
        staging.numpy()[:] = -1
        main.wait_event(copied)
        batch.record_stream(main)
        total += batch.float()
        side.wait_stream(main)
    runs = program_runs()
    assert total.tolist() == [6] * 4 and program_runs() == runs + 1


def test_query_and_synchronize_launch_the_work_before_the_event():
    event = cuda.Event()
    assert event.query()
    result = torch.ones(3, device="cuda") * 2
    event.record()
    assert result._storage.value.data is None
    while not event.query():
        time.sleep(0.001)
    assert result._storage.value.data.is_ready()
    result[(result * 9).long()]
    with pytest.raises(IndexError):
        cuda.current_stream().record_event().synchronize()
    assert cuda.current_stream().query()


def test_elapsed_time_covers_the_work_between_the_events():
    woken = []

    def slow(seconds):
        def sleep(x):
            time.sleep(seconds)
            woken.append(time.perf_counter())
            return x

        return torch.call_jax(lambda x: jax.pure_callback(sleep, x, x), torch.ones(2, device="cuda"))

    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    with pytest.raises(ValueError, match="must be recorded"):
        start.elapsed_time(end)
    results = [slow(0.1)]
    start.record()
    results.append(slow(0.2))
    end.record()
    assert 200 <= start.elapsed_time(end) <= (time.perf_counter() - woken[0]) * 1000
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(cuda.current_stream().record_event())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
def test_the_source_of_a_copy_may_be_overwritten_at_once(dtype):
    array = np.full(1 << 19, 3, np.float32)
    owned, target = torch.full((1 << 19,), 3.0), torch.zeros(1 << 19, dtype=dtype, device="cuda")
    copies = [source.to("cuda", dtype, non_blocking=True) for source in (torch.from_numpy(array), owned)]
    target.copy_(owned, non_blocking=True)
    array[:] = 0
    owned.numpy()[:] = 0
    back = target.to("cpu", torch.float32, non_blocking=True)
    for _ in range(3):
        target.mul_(2).cpu()
    assert [set(each.cpu().numpy().tolist()) for each in (*copies, back, target)] == [{3}, {3}, {3}, {24}]


def test_copies_to_the_host_hold_a_bounded_amount(monkeypatch):
    monkeypatch.setattr(downloads, "_MOST_BYTES_UNDER_WAY", 16)
    copies = [torch.full((4,), float(n), device="cuda").to("cpu", non_blocking=True) for n in range(4)]
    assert [copy._storage.is_on_host() for copy in copies] == [True, True, False, False]
    assert (copies[2] + 1).tolist() == [3] * 4
    cuda.synchronize()
    assert copies[3]._storage.is_on_host() and copies[3].tolist() == [3] * 4


def test_pinning():
    pinned = [torch.ones(2).pin_memory(), torch.tensor([1], pin_memory=True), torch.rand(2, pin_memory=True)]
    assert all(each.is_pinned() and each[:1].is_pinned() and not each.clone().is_pinned() for each in pinned)
    with pytest.raises(RuntimeError, match="CPU tensor"):
        torch.ones(1, device="cuda", pin_memory=True)


SEVERAL = """
import jax, pytest
jax.config.update("jax_num_cpu_devices", 3)
import clorch as torch
from clorch._runtime.ir import devices
devices.gpus = lambda: jax.local_devices()[1:]

weight = torch.tensor([1.0, 2.0], device="cuda:0", requires_grad=True)
stream = torch.cuda.Stream(1)
with torch.executor("hot"):
    for _ in range(4):
        with torch.cuda.stream(stream):
            assert torch.cuda.current_device() == 1 and torch.cuda.current_stream(0) == torch.cuda.default_stream(0)
            moved = (weight * 2).to("cuda", non_blocking=True)
            picked = moved[torch.tensor([1, 1]).cuda(0).cuda(1)]
            event = stream.record_event()
        torch.cuda.current_stream().wait_event(event)
        picked.square().sum().backward()
assert torch.cuda.current_device() == 0 and event.device == torch.device("cuda:1")
assert (picked.tolist(), weight.grad.tolist()) == ([4, 4], [0, 128])
assert [each.detach().jax().device.id for each in (weight.grad, picked, torch.arange(2, device=1))] == [1, 2, 2]
assert torch.memory.live()["cuda:1"].tensors == 2
with pytest.raises(RuntimeError, match="same device"):
    weight + moved
with pytest.raises(RuntimeError, match="does not match"):
    event.record()
"""


def test_several_devices():
    run_python("-c", SEVERAL, JAX_PLATFORMS="cpu")
