"""A rank that saves over one checkpoint again and again, until one of the two kills itself."""

import itertools
import os
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from clorch.distributed.checkpoint import _format

folder, victim, manner, clock, moment = Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:]


def die():
    (folder / "killed").touch()
    os.kill(os.getpid(), signal.SIGKILL)


def commit_and_die(*arguments, commit=_format.commit):
    """The commit is too short for a timer to hit, so its calls to the file system are counted."""
    calls = itertools.count()

    def count(event, details):
        if event in ("open", "os.rename", "os.remove", "os.rmdir") and next(calls) == int(moment):
            die()

    sys.addaudithook(count)
    commit(*arguments)


dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
state = {"round": 0, "copied": torch.zeros(1000, 500)}
state |= {name: DTensor.from_local(torch.zeros(500, 1000), mesh, [Shard(0)]) for name in "abcd"}
if (folder / "checkpoint").exists():
    dcp.load(state, checkpoint_id=folder / "checkpoint")
for turn in range(1000):
    state["round"] += 1
    for name in (*"abcd", "copied"):
        state[name].add_(1)
    if turn == 1 and dist.get_rank() == victim:
        if clock == "seconds":
            threading.Timer(float(moment), die).start()
        else:
            _format.commit = commit_and_die
    if manner == "save":
        dcp.save(state, checkpoint_id=folder / "checkpoint")
    else:
        dcp.async_save(state, checkpoint_id=folder / "checkpoint").result()
    (folder / f"saved {state['round']}").touch()
