"""Calls that mypy must refuse. It reports any `ignore` below that has no error to hide."""

import clorch as torch
import clorch.nn.functional as F

x = torch.ones(3)

torch.exp([1.0, 2.0])  # type: ignore[arg-type]
torch.add(x)  # type: ignore[call-arg]
torch.add(x, x, out=[])  # type: ignore[arg-type]
torch.reshape(x, (3,), out=x)  # type: ignore[call-arg]
torch.zeros(3, dtype="float32")  # type: ignore[arg-type]
torch.zeros(3, requires_gradient=True)  # type: ignore[call-arg]
torch.zeroes(3)  # type: ignore[attr-defined]
torch.max(x, "rows")  # type: ignore[call-overload]
torch.jit(3)  # type: ignore[call-overload]
x.sum(dim=0.5)  # type: ignore[arg-type]
x.add_(x, out=x)  # type: ignore[call-arg]
x.unsqueeze_()  # type: ignore[call-arg]
x.softmaxx(0)  # type: ignore[attr-defined]
x.shape = torch.Size([1, 3])  # type: ignore[misc]
x.grad.zero_()  # type: ignore[union-attr]
joined = x + "1"  # type: ignore[operator]
largest: torch.Tensor = x.max(0)  # type: ignore[assignment]
torch.nn.Linear(3)  # type: ignore[call-arg]
torch.nn.Lineer(3, 2)  # type: ignore[attr-defined]
F.cross_entropy(x)  # type: ignore[call-arg]
F.dropout(x, p="half")  # type: ignore[arg-type]
torch.linalg.solve(x)  # type: ignore[call-arg]
torch.fft.fft(x, length=4)  # type: ignore[call-arg]
torch.special.erfinv("x")  # type: ignore[arg-type]
