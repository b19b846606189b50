"""Trains with Fabric, which starts the other rank, and resumes. The argument is ddp, or FSDP's options."""

import json
import sys

import torch
import torch.nn.functional as F
from lightning.fabric import Fabric
from lightning.fabric.strategies import FSDPStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

if not sys.argv[1:]:
    fabric = Fabric(accelerator="cpu", devices=1)
elif sys.argv[1] == "ddp":
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2)
else:
    strategy = FSDPStrategy(auto_wrap_policy={nn.Linear}, **json.loads(sys.argv[1]))
    fabric = Fabric(accelerator="cuda", strategy=strategy, devices=2)
fabric.launch()


def new_state(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 9), nn.LayerNorm(9), nn.Tanh(), nn.Linear(9, 2))
    model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters(), 1e-2))
    return {"model": model, "optimizer": optimizer, "epochs": 0}


def epoch(state):
    model, optimizer, found = state["model"], state["optimizer"], []
    for index, (inputs, labels) in enumerate(loader):
        with fabric.no_backward_sync(model, enabled=index % 2 == 0):
            loss = F.cross_entropy(model(inputs), labels)
            fabric.backward(loss)
        if index % 2:
            found.append(fabric.clip_gradients(model, optimizer, max_norm=0.5).item())
            optimizer.step()
            optimizer.zero_grad()
        found.append(fabric.all_reduce(loss.detach()).item())
    state["epochs"] += 1
    return found


torch.manual_seed(0)
x = torch.randn(32, 8)
loader = fabric.setup_dataloaders(DataLoader(TensorDataset(x, (x.sum(1) > 0).long()), 8 // fabric.world_size))
state = new_state(0)
results = {"first": epoch(state)}
fabric.save("state.ckpt", state)
state = new_state(1)
fabric.load("state.ckpt", state)
results |= {"resumed": epoch(state), "epochs": state["epochs"]}
fabric.print(json.dumps(results))
