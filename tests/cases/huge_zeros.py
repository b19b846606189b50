"""A 400 GB tensor under a 4 GB limit must raise at once."""

import resource
import signal

import torch

resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
signal.alarm(15)
try:
    print(torch.zeros(10**11).sum().item())
except RuntimeError:
    print("RuntimeError")
