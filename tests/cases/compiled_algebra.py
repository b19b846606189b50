"""A step must give the same zeros, infinities and NaNs after it is compiled as before."""

import torch

weight = torch.linspace(0.1, 1, 100).requires_grad_()
optimizer = torch.optim.SGD([weight], lr=0)
for step in range(4):
    gap = weight * 0.1 - weight * 0.1
    counts = [gap.ne(0).sum(), gap.sqrt().isnan().sum(), (weight * 200).exp().log().isinf().sum()]
    optimizer.step()
    print(step, [count.item() for count in counts])
