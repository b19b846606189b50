"""Trains with accumulation and clipping, resumes from save_state, and loads the weights into an empty model."""

import json

import torch
import torch.nn.functional as F
from accelerate import Accelerator, init_empty_weights, load_checkpoint_and_dispatch
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def make_model():
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.1), nn.Linear(16, 2))


def train(resume):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 16)
    loader = DataLoader(data, 16, shuffle=True)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    if resume:
        accelerator.load_state("state")
        loader = accelerator.skip_first_batches(loader, 2)
    losses = []
    for inputs, labels in loader:
        with accelerator.accumulate(model):
            loss = F.cross_entropy(model(inputs), labels)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        losses.append(accelerator.reduce(loss.detach(), "mean").item())
    accelerator.save_state("state")
    accelerator.save_model(model, "weights", max_shard_size=600)
    return {"losses": losses, "rate": scheduler.get_last_lr(), "norms": [p.norm().item() for p in model.parameters()]}


set_seed(0)
x = torch.randn(128, 8)
data = TensorDataset(x, (x.sum(1) > 0).long())
results = {"first": train(resume=False), "resumed": train(resume=True)}

with init_empty_weights():
    empty = make_model()
places = {"0": "cpu", "1": "cpu", "2": "cpu", "3": "cpu", "4": "disk"}
loaded = load_checkpoint_and_dispatch(empty, "weights", device_map=places, offload_folder="offloaded").eval()
with torch.no_grad():
    results["logits"] = loaded(x[:4]).tolist()
print(json.dumps(results))
