"""Trains with differential privacy, by hooks, functorch and ghost clipping, and resumes from a checkpoint."""

import json

import torch
from opacus import PrivacyEngine
from opacus.validators import ModuleValidator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train(mode, resume):
    layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(36, 2)]
    model = ModuleValidator.fix(nn.Sequential(*layers))
    engine, criterion = PrivacyEngine(accountant="rdp"), nn.CrossEntropyLoss()
    private = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
        data_loader=DataLoader(data, 16),
        criterion=criterion,
        noise_multiplier=1.1,
        max_grad_norm=1.0,
        grad_sample_mode=mode,
    )
    if mode == "ghost":
        model, optimizer, criterion, loader = private
    else:
        model, optimizer, loader = private
    if resume:
        engine.load_checkpoint(path="private.pt", module=model, optimizer=optimizer)
    losses = []
    for inputs, targets in loader:
        optimizer.zero_grad()
        loss = criterion(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    engine.save_checkpoint(path="private.pt", module=model, optimizer=optimizer)
    norms = [p.norm().item() for p in model.parameters()]
    return {"losses": losses, "epsilon": float(engine.get_epsilon(1e-5)), "norms": norms}


torch.manual_seed(0)
labels = torch.randint(0, 2, (64,))
data = TensorDataset(torch.randn(64, 1, 8, 8) + labels.view(-1, 1, 1, 1), labels)
print(json.dumps({mode: [train(mode, False), train(mode, True)] for mode in ("hooks", "functorch", "ghost")}))
