"""Separates three interleaved spirals with a small network, and draws its decision boundary. It is plain PyTorch.

python -m clorch examples/spirals.py
"""

import argparse

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

parser = argparse.ArgumentParser(description="Classify points on three spirals, and draw the decision boundary.")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--quick", action="store_const", dest="steps", const=300, help="train for 300 steps")
parser.add_argument("--plot", default="spirals.png", help="the picture to write (default: %(default)s)")
args = parser.parse_args()


def spirals(count):
    labels = torch.randint(3, (count,))
    radius = 0.1 + 0.9 * torch.rand(count)
    angle = 2 * torch.pi * (labels / 3 + 1.2 * radius) + 0.35 * torch.randn(count)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1), labels


torch.manual_seed(0)
points, labels = spirals(1500)
test_points, test_labels = spirals(600)

model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-2)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)

progress = trange(args.steps, unit="step")
for _ in progress:
    optimizer.zero_grad()
    loss = F.cross_entropy(model(points), labels)
    loss.backward()
    optimizer.step()
    schedule.step()
    progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)

axis = torch.linspace(-1.1, 1.1, 300)
grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=-1)
with torch.no_grad():
    accuracy = (model(test_points).argmax(1) == test_labels).float().mean()
    probabilities = model(grid).softmax(-1)
print(f"Accuracy on {len(test_labels)} held-out points: {accuracy:.1%}")

colors = torch.tensor([[0.0, 0.45, 0.7], [0.9, 0.6, 0.0], [0.0, 0.6, 0.45]])
figure, axes = plt.subplots(figsize=(6, 6), layout="constrained")
axes.imshow(probabilities @ colors, extent=(-1.1, 1.1, -1.1, 1.1), origin="lower", alpha=0.3)
best, second = probabilities.topk(2).values.unbind(-1)
for chance in probabilities.unbind(-1):
    axes.contour(axis, axis, chance - (best + second) / 2, levels=[0], colors="black", linewidths=0.7)
axes.scatter(*test_points.T, c=colors[test_labels], s=14, edgecolors="white", linewidths=0.4)
axes.set(title=f"Decision boundary and held-out points ({accuracy:.1%} correct)", xlabel="x", ylabel="y")
figure.savefig(args.plot)
print(f"Wrote {args.plot}")
