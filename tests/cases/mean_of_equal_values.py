"""The mean of equal whole numbers is that number: equal rewards give no advantage, and all-correct is accuracy 1."""

import torch
import torch.nn.functional as F

weight = torch.ones((), requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.0)
for step in range(8):
    rewards = torch.arange(1.0, 21.0)[:, None].repeat(1, 7) + 0 * weight
    advantage = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-8)
    accuracy = (torch.ones(41) * weight > 0).float().mean()
    flat = F.layer_norm(torch.full((2, 768), 0.1) * weight, (768,), eps=1e-12)
    window = F.avg_pool2d(torch.ones(1, 1, 11, 11) * weight, 11)
    optimizer.zero_grad()
    weight.square().backward()
    optimizer.step()
    print(
        step,
        round(advantage.abs().max().item(), 2),
        accuracy.item() == 1,
        round(flat.abs().max().item(), 4),
        int(window.item()),
    )
