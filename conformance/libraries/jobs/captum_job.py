"""Trains a small CNN in two sittings, and explains it by gradients, perturbations and its saved checkpoints."""

import json

import numpy as np
import torch
from captum import attr
from captum.influence import TracInCP
from torch import nn
from torch.utils.data import TensorDataset


def train(path, start=None):
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 2))
    if start:
        model.load_state_dict(torch.load(start))
    optimizer = torch.optim.SGD(model.parameters(), 0.2)
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    torch.save(model.state_dict(), path)
    losses.append(loss.item())
    return model.eval()


def load_checkpoint(model, path):
    model.load_state_dict(torch.load(path))
    return 0.2


np.random.seed(0)
torch.manual_seed(0)
x = torch.randn(24, 1, 6, 6)
y = (x[:, 0, :3].sum((1, 2)) > 0).long()
losses = []
train("first.pt")
model = train("second.pt", start="first.pt")

images, baselines = x[:2].clone().requires_grad_(), x[2:6]
rows = torch.arange(6).view(1, 1, 6, 1).repeat(1, 1, 1, 6)
smoothed = attr.NoiseTunnel(attr.Saliency(model))
maps = {
    "integrated_gradients": attr.IntegratedGradients(model).attribute(images, target=1, n_steps=8),
    "deep_lift": attr.DeepLift(model).attribute(images, target=1),
    "gradient_shap": attr.GradientShap(model).attribute(images, baselines, target=1),
    "guided_backprop": attr.GuidedBackprop(model).attribute(images, target=1),
    "smooth_grad": smoothed.attribute(images, target=1, nt_samples=3, stdevs=0.1),
    "occlusion": attr.Occlusion(model).attribute(images, (1, 3, 3), strides=3, target=1),
    "shapley": attr.ShapleyValueSampling(model).attribute(images, target=1, feature_mask=rows, n_samples=3),
    "grad_cam": attr.LayerGradCam(model, model[0]).attribute(images, target=1),
    "conductance": attr.LayerConductance(model, model[1]).attribute(images, target=1, n_steps=8),
}
results = {name: values.sum((1, 3)).tolist() for name, values in maps.items()}

criterion = nn.CrossEntropyLoss(reduction="none")
tracer = TracInCP(model, TensorDataset(x[:8], y[:8]), ["first.pt", "second.pt"], load_checkpoint, loss_fn=criterion)
print(json.dumps(results | {"losses": losses, "influence": tracer.influence((x[8:10], y[8:10])).tolist()}))
