"""A second derivative that does not depend on an input is None, not zeros."""

import torch

x = torch.tensor(3.0, requires_grad=True)
w = torch.tensor(2.0, requires_grad=True)
(slope,) = torch.autograd.grad(w * x, x, create_graph=True)
(curve,) = torch.autograd.grad(slope, x, allow_unused=True, retain_graph=True)
print(curve if curve is None else curve.item())
slope.backward()
print(x.grad, w.grad)
