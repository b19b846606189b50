"""Memory stays flat however long a loop runs."""

import sys

import pytest

from tests.processes import run_python

SCRIPT = """
import resource, sys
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

batch = torch.ones(1 << 17).numpy()
peaks = []
for step in range(10_000):
    globals()[sys.argv[1]]()
    if step in (4_999, 9_999):
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(*peaks)
"""


@pytest.mark.parametrize("loop", ["reads", "never_reads", "never_reads_or_steps", "holds_large_inputs"])
def test_peak_memory_stops_growing(loop):
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    halfway, end = (int(peak) * bytes_per_unit for peak in run_python("-c", SCRIPT, loop).stdout.split())
    assert end - halfway < 4 << 20
    assert end < 1 << 30
