"""The backward pass reads saved tensors as they are now, so untracked writes since the forward pass count."""

import torch
from torch import nn

torch.manual_seed(0)
first, second = nn.Linear(4, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.05)
for step in range(6):
    hidden = first(torch.randn(8, 4))
    precise = second.weight.data.clone()
    second.weight.data.sign_()
    loss = second(hidden).square().mean()
    second.weight.data.copy_(precise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, round(loss.item(), 3), round(first.weight.grad.norm().item(), 3))
scores = torch.randn(4, requires_grad=True)
attention = scores.softmax(0)
attention.data.masked_fill_(torch.tensor([True, False, False, True]), 0)
(attention * torch.arange(4.0)).sum().backward()
print("masked through .data", [round(value, 3) + 0.0 for value in scores.grad.tolist()])
norm, inputs = nn.BatchNorm1d(2), torch.randn(4, 2, requires_grad=True)
frozen = norm.eval()(inputs).sum()
norm.train()(torch.randn(8, 2) * 9)
frozen.backward()
print("statistics updated in between", [round(value, 3) for value in inputs.grad[0].tolist()])
