"""An in-place op whose operand has a wider dtype, and requires grad, must backpropagate."""

import torch

for narrow, wide in [(torch.float32, torch.float32), (torch.float32, torch.float64), (torch.bfloat16, torch.float32)]:
    for op in ("mul_", "div_", "pow_", "add_"):
        scale = torch.full((2,), 2.0, dtype=wide, requires_grad=True)
        hidden = torch.full((2,), 4.0, dtype=narrow, requires_grad=True) * 1
        getattr(hidden, op)(scale)
        try:
            hidden.sum().backward()
            print(narrow, wide, op, round(scale.grad[0].item()))
        except RuntimeError:
            print(narrow, wide, op, "RuntimeError")
