"""In a double backward pass, a hook must not add to a gradient that PyTorch does not send."""

import torch

w, v = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
hidden = w * 1
hidden.register_hook(lambda grad: grad + 1)
grads = torch.autograd.grad(hidden.clamp(-4, 4).sum() + (v * v).sum(), [w, v], create_graph=True)
sum(grad.square().sum() for grad in grads).backward()
print(w.grad)
