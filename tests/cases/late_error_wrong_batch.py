"""With gradient accumulation, try/except around a bad micro-batch must skip that one and keep the good ones."""

import torch

weight, table, skipped = torch.ones(1, requires_grad=True), torch.ones(3), []
for batch in range(6):
    try:
        index = (weight * (7 if batch == 0 else 1)).long()
        (table[index] * weight).sum().backward()
    except (IndexError, RuntimeError) as error:
        skipped.append((batch, type(error).__name__))
print(skipped)
print(weight.grad)
