"""fill_, zero_, masked_fill_, index_fill_ and masked assignment work on an expanded tensor."""

import torch

mask = torch.tensor([True, False, False])
writes = [
    lambda t: t.fill_(2),
    lambda t: t.zero_(),
    lambda t: t.masked_fill_(mask, 2),
    lambda t: t.__setitem__(mask, 2),
]
for write in writes:
    t = torch.ones(1).expand(3)
    try:
        write(t)
        print(t)
    except RuntimeError:
        print("RuntimeError")
