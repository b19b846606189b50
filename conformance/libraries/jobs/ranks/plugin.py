"""Trains under accelerate, and goes back to what `save_state` saved. The argument sets the FSDP plug-in."""

import json
import sys

import torch
import torch.nn.functional as F
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(9, 9), nn.LayerNorm(9), nn.GELU())


plugin = None
if sys.argv[1:]:
    wrapping = {"auto_wrap_policy": "transformer_based_wrap", "transformer_cls_names_to_wrap": ["Block"]}
    plugin = FullyShardedDataParallelPlugin(**wrapping, **json.loads(sys.argv[1]))
accelerator = Accelerator(cpu=plugin is None, gradient_accumulation_steps=2, fsdp_plugin=plugin)
set_seed(0)
x = torch.randn(32, 9)
loader = DataLoader(TensorDataset(x, (x.sum(1) > 0).long()), 8 // accelerator.num_processes)
model = nn.Sequential(Block(), Block(), nn.Linear(9, 2))
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
assert plugin is None or type(model[0]).__name__.startswith(("FullySharded", "FSDP"))


def epoch():
    found = []
    for inputs, labels in loader:
        with accelerator.accumulate(model):
            loss = F.cross_entropy(model(inputs), labels)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                found.append(float(accelerator.clip_grad_norm_(model.parameters(), 0.5)))
            optimizer.step()
            optimizer.zero_grad()
        found.append(accelerator.reduce(loss.detach(), "mean").item())
    return found


results = {"first": epoch()}
accelerator.save_state("state")
results["second"] = epoch()
optimizer.state.clear()  # As in a new process.
accelerator.load_state("state")
results["again"] = epoch()
results["weights"] = {name: value.sum().item() for name, value in accelerator.get_state_dict(model).items()}
accelerator.print(json.dumps(results))
accelerator.end_training()
