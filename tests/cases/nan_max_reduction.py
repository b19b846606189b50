"""max, min and the infinity norm of a tensor that holds a NaN are NaN, at every step and size."""

import torch

torch.manual_seed(0)
weight = torch.randn(64, 128, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.0)
for step in range(8):
    batch = torch.randn(64, 128)
    batch[5, 77] = float("nan")
    optimizer.zero_grad()
    scores = weight * batch
    weight.square().mean().backward()
    scores = scores.detach()
    found = [
        scores.abs().max(),
        scores.min(),
        scores.amax(0)[77],
        scores.norm(p=float("inf")),
        (scores * batch[5, 77]).max(),
    ]
    optimizer.step()
    print(step, [round(each.item(), 2) for each in found])
