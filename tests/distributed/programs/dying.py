"""`dying.py VICTIM HOW` is one of four ranks that nothing supervises. They train on a 2 x 2 mesh until one stops."""

import os
import signal
import sys
import threading

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

victim, how = int(sys.argv[1]), sys.argv[2]
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512))
for module in (*model, model):
    fully_shard(module, mesh=mesh)
for step in range(100_000):
    if step == 2 and dist.get_rank() == victim:
        if how == "killed":
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGKILL)).start()
        elif how == "raises":
            raise ValueError("a fault of its own")
        else:
            dist.barrier()
    model(torch.ones(512)).sum().backward()
