"""Trains one model with each of a range of optimizers, and resumes each from its saved state."""

import json

import torch
import torch.nn.functional as F
from pytorch_optimizer import SAM, CosineAnnealingWarmupRestarts, load_optimizer
from torch import nn

NAMES = ["adabelief", "adafactor", "adamp", "adan", "ademamix", "lamb", "lion", "madgrad", "novograd", "prodigy"]
NAMES += ["ranger", "shampoo", "sm3", "yogi"]


def make_model():
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 3))


def train(name, resume):
    model = make_model()
    optimizer = load_optimizer(name)(model.parameters(), lr=1e-2)
    if resume:
        saved = torch.load("state.pt", weights_only=False)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    for _ in range(4):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "state.pt")
    return [loss.item(), *(p.norm().item() for p in model.parameters())]


torch.manual_seed(0)
x = torch.randn(64, 6)
y = x[:, :3].sin() + x[:, 3:]
results = {name: [train(name, resume=False), train(name, resume=True)] for name in NAMES}

model = make_model()
optimizer = SAM(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
scheduler = CosineAnnealingWarmupRestarts(optimizer, first_cycle_steps=6, max_lr=0.1, warmup_steps=2)
results["sam"] = []
for _ in range(8):
    F.mse_loss(model(x), y).backward()
    optimizer.first_step(zero_grad=True)
    loss = F.mse_loss(model(x), y)
    loss.backward()
    optimizer.second_step(zero_grad=True)
    scheduler.step()
    results["sam"].append(loss.item())
print(json.dumps(results))
