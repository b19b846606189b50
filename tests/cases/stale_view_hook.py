"""After an in-place write, the hooks that were on views of that memory no longer fire."""

import torch

for hooked in (0, 1):
    leaf = torch.ones(2, requires_grad=True)
    base = leaf * 1
    views = base[:], base[:]
    views[hooked].register_hook(lambda g: g * 100)
    views[0].mul_(2)
    (views[0] + views[1]).sum().backward()
    print(leaf.grad)
