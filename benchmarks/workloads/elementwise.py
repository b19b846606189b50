"""Long loops of elementwise work, which compiling speeds up. The last line printed is JSON.

python elementwise.py stencil | particles
"""

import json
import sys
import time

import torch


def stencil():
    """A reaction-diffusion equation on a grid. No value is read until the end."""
    field = torch.randn(256, 256)
    for _ in range(25_000):
        around = field.roll(1, 0) + field.roll(-1, 0) + field.roll(1, 1) + field.roll(-1, 1)
        field = field + 0.1 * (around - 4 * field) + 0.01 * field * (1 - field * field)
    return [field.square().mean().item()]


def particles():
    """Gradient descent on where particles start, through 100 steps of their motion."""
    start = torch.randn(2000, 3, requires_grad=True)
    optimizer, losses = torch.optim.SGD([start], lr=10.0), []
    for _ in range(250):
        place, speed = start, torch.zeros(2000, 3)
        for _ in range(100):
            distance = ((place * place).sum(1, keepdim=True) + 1).sqrt()
            speed = speed + 0.01 * (0.1 * place.sin() - place / distance**3)
            place = place + 0.01 * speed.clamp(-1, 1)
        loss = place.square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[:10]


torch.manual_seed(0)
begun = time.perf_counter()
values = {"stencil": stencil, "particles": particles}[sys.argv[1]]()
print(json.dumps({"values": values, "total_s": time.perf_counter() - begun}))
