"""What a user writes, with the types that mypy must find. `nox --session lint` checks it, and a test runs it."""

from collections.abc import Iterator
from typing import assert_type

import jax

import clorch as torch
import clorch.jit
import clorch.nn.functional as F
from clorch import Tensor, nn, return_types
from clorch.utils.data import DataLoader, TensorDataset

x = torch.randn(4, 3, dtype=torch.float32, device="cpu")
square = torch.eye(3)
assert_type(x, Tensor)

# Functions, methods, in-place forms and `out=`.
assert_type(torch.add(x, 1, alpha=2, out=torch.empty(0)), Tensor)
assert_type(torch.zeros((2, 3), out=torch.empty(0)), Tensor)
assert_type(torch.cat([x, x], dim=1).sum((0, 1), keepdim=True), Tensor)
assert_type(x.clone().mul_(2).clamp_(min=0).unsqueeze_(0), Tensor)
assert_type(x.view(-1, 2).view((12,)).view(torch.int32), Tensor)
assert_type(x.to("cpu", torch.float64).to(torch.float16).to(x).long(), Tensor)

# Operators and properties.
assert_type((2 * x @ square - 1) ** 2 / -x, Tensor)
assert_type((x == 0) | ~(x > 1), Tensor)
assert_type(x[0, 1:], Tensor)
assert_type(iter(x), Iterator[Tensor])
assert_type(x.T, Tensor)
assert_type(x.grad, Tensor | None)
assert_type(x.dtype, torch.dtype)
assert_type(x.shape, torch.Size)
assert_type(x.shape[0], int)
assert_type(x.shape[1:], torch.Size)
assert_type(x.size(), torch.Size)
assert_type(x.size(0), int)
assert_type(x.jax(), jax.Array)
x.requires_grad = False
x += 1

# Results that depend on the arguments.
assert_type(x.max(), Tensor)
assert_type(x.max(1), return_types.max)
assert_type(torch.max(x, x), Tensor)
assert_type(x.topk(2).indices, Tensor)
values, order = torch.sort(x)
assert_type(order, Tensor)
assert_type(x.chunk(2), tuple[Tensor, ...])
assert_type(torch.where(x > 0), tuple[Tensor, ...])
assert_type(x.nonzero(), Tensor)
assert_type(x.nonzero(as_tuple=True), tuple[Tensor, ...])
assert_type(F.max_pool1d(x, 2, return_indices=True), tuple[Tensor, Tensor])
assert_type(torch.equal(x, x), bool)

# The other namespaces.
assert_type(F.softmax(x, dim=1), Tensor)
assert_type(torch.linalg.svd(square).Vh, Tensor)
assert_type(torch.fft.rfft(x, n=4), Tensor)
assert_type(torch.special.erfinv(x), Tensor)


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 2)
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, input: Tensor) -> Tensor:
        assert_type(self.scale.exp(), Tensor)
        return F.relu(self.layer(input)) * self.scale


model = torch.jit.script(Net())
assert_type(model.eval().train(), Net)
assert_type(model.layer, nn.Linear)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)


@clorch.jit
def step(inputs: Tensor, labels: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), labels, label_smoothing=0.1)
    loss.backward()
    optimizer.step()
    return loss


@torch.no_grad()
def predict(inputs: Tensor) -> Tensor:
    return model(inputs).argmax(1)


batches = DataLoader(TensorDataset(x, torch.randint(0, 2, (4,))), batch_size=4)
for inputs, labels in batches:
    assert_type(step(inputs, labels), Tensor)
with torch.inference_mode():
    assert_type(predict(x), Tensor)
