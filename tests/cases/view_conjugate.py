"""conj() is a view, so writes go through in both directions."""

import torch

z = torch.tensor([1 + 2j])
c = z.conj()
z.mul_(2)
print(c.resolve_conj())
c.imag.fill_(7)
print(z)
