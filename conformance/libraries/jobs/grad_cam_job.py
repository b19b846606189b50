"""Trains a small classifier, resumes it, and explains its answers with each kind of class activation map."""

import json

import numpy as np
import pytorch_grad_cam as cams
import torch
from pytorch_grad_cam.metrics.cam_mult_image import CamMultImageConfidenceChange
from pytorch_grad_cam.utils.model_targets import ClassifierOutputSoftmaxTarget, ClassifierOutputTarget
from torch import nn

torch.manual_seed(0)
np.random.seed(0)
labels = torch.arange(12) % 3
images = 0.3 * torch.randn(12, 3, 24, 24)
for image, label in zip(images, labels, strict=True):
    top, left = torch.randint(0, 16, (2,))
    image[label, top : top + 8, left : left + 8] += 2


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


def build():
    model = nn.Sequential(block(3, 8), block(8, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3))
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def train(model, optimizer):
    losses = []
    for _ in range(6):
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def quadrants(heat):
    return heat.reshape(-1, 2, 12, 2, 12).mean(axis=(2, 4)).ravel().tolist()


model, optimizer = build()
losses = train(model, optimizer)
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
model, optimizer = build()
checkpoint = torch.load("checkpoint.pt")
model.load_state_dict(checkpoint["model"])
optimizer.load_state_dict(checkpoint["optimizer"])
results = {"losses": losses + train(model, optimizer)}

targets = [ClassifierOutputTarget(0), ClassifierOutputTarget(1)]
methods = [cams.GradCAM, cams.GradCAMPlusPlus, cams.HiResCAM, cams.XGradCAM, cams.LayerCAM, cams.EigenCAM]
methods += [cams.ScoreCAM, cams.AblationCAM, cams.ShapleyCAM, cams.FullGrad]
for method in methods:
    with method(model, [model[1]]) as explain:
        results[method.__name__] = quadrants(explain(images[:2], targets))
with cams.GradCAM(model, [model[1]]) as explain:
    heat = explain(images[:2], targets, aug_smooth=True)
confidences = [ClassifierOutputSoftmaxTarget(0), ClassifierOutputSoftmaxTarget(1)]
results["confidence_change"] = CamMultImageConfidenceChange()(images[:2], heat, confidences, model).tolist()
guided = cams.GuidedBackpropReLUModel(model, "cpu")(images[:1], target_category=0)
results["guided"] = np.abs(guided).sum(axis=(0, 1)).tolist()
print(json.dumps(results))
