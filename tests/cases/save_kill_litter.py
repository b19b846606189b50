"""A save that is killed must not leave a hidden file that later saves never remove."""

import os
import signal
import tempfile
import time

import torch

with tempfile.TemporaryDirectory() as folder:
    path, state = os.path.join(folder, "model.pt"), torch.ones(10_000_000)
    for _ in range(3):
        if not (child := os.fork()):
            torch.save(state, path)
            os._exit(0)
        before = set(os.listdir(folder))
        while set(os.listdir(folder)) == before and "model.pt" not in before:
            time.sleep(0.001)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    torch.save(state, path)
    print(len(os.listdir(folder)), "file")
