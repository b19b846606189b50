"""Memory stays flat however long a loop runs."""

import sys
import tracemalloc

import numpy as np
import pytest

import clorch as torch
from clorch._runtime.memory import windows
from tests.processes import run_python

SCRIPT = """
import re, resource, sys
import clorch as torch
from tests.training import Trainer

trainer, total = Trainer(), torch.zeros(())
weight = torch.ones(256, 256)

def reads():
    trainer.step().item()

def never_reads():
    total.add_(trainer.step().detach())

def never_reads_or_steps():
    weight.mul_(0.5).add_(torch.rand(64, 256).sum(0))

def holds_large_inputs():
    total.add_(torch.from_numpy(batch).sum())

def peak_bytes():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux that figure would start from the parent's.
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

batch = torch.ones(1 << 17).numpy()
peaks = []
for step in range(10_000):
    globals()[sys.argv[1]]()
    if step in (4_999, 9_999):
        peaks.append(peak_bytes())
print(*peaks)
"""


@pytest.mark.parametrize(
    "loop",
    [
        pytest.param("reads", marks=pytest.mark.long),
        pytest.param("never_reads", marks=pytest.mark.long),
        "never_reads_or_steps",
        "holds_large_inputs",
    ],
)
def test_peak_memory_stops_growing(loop):
    halfway, end = map(int, run_python("-c", SCRIPT, loop).stdout.split())
    assert end - halfway < 4 << 20
    assert end < 1 << 30


def peak_allocation(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_picking_a_batch_does_not_copy_a_shared_data_set():
    array = np.ones((4096, 256), np.float32)
    data, rows = torch.from_numpy(array), torch.tensor([5, 7])
    data[rows].sum().item()
    assert peak_allocation(lambda: data[rows].sum().item()) < array.nbytes // 16


@pytest.mark.parametrize("rows", [1 << 12, 1 << 15])
def test_filling_a_buffer_row_by_row_does_not_copy_it_each_time(rows, monkeypatch):
    buffer, row, addresses = torch.zeros(rows, 256), torch.ones(256), set()
    host_window = windows.host_window

    def note_memory(flat, window, offset):
        addresses.add(flat.ctypes.data)
        return host_window(flat, window, offset)

    monkeypatch.setattr(windows, "host_window", note_memory)
    for index in range(1, 50):
        buffer[index] = buffer[index - 1] + row
    assert buffer[:50, 0].tolist() == list(range(50))
    assert len(addresses) <= 2
    assert peak_allocation(lambda: buffer.__setitem__(60, row)) < buffer.nbytes // 16


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("source", ["torch.randn(1024, 1024)", "torch.tensor(np.ones((1024, 1024), np.float32))"])
def test_compiling_makes_no_second_copy_of_the_weights(source):
    script = f"""
import re, clorch as torch, numpy as np
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
def infer(weights):
    with torch.executor("hot"):
        for _ in range(4):
            x = torch.ones(1, 1024)
            for weight in weights:
                x = torch.nn.functional.linear(x, weight).tanh()
            x.sum().item()
infer([torch.ones(1024, 1024)] * 50)
weights = [{source} for _ in range(50)]
before = peak()
infer(weights)
print(peak() - before)
"""
    assert int(run_python("-c", script).stdout) < 100
