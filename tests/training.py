"""A small training loop that the runtime's tests observe."""

import clorch as torch
import clorch.nn.functional as F
from clorch import nn


class Trainer:
    def __init__(self, device="cpu"):
        torch.manual_seed(0)
        layers = [nn.Linear(12, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Dropout(0.1), nn.Linear(24, 5)]
        self.model = nn.Sequential(*layers).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.99)
        self.inputs, self.labels = torch.randn(8, 16, 12).to(device), torch.randint(5, (8, 16)).to(device)
        self.steps = 0

    def loss(self, relabel=lambda labels: labels):
        batch = self.steps % 8
        self.steps += 1
        self.optimizer.zero_grad()
        return F.cross_entropy(self.model(self.inputs[batch]), relabel(self.labels[batch]))

    def update(self, loss):
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.schedule.step()
        return loss

    def step(self):
        return self.update(self.loss())

    def state(self):
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [tensor.tolist() for tensor in (*self.model.parameters(), *moments)]


def pending(tensor):
    """The same values, as a result that has not been computed yet."""
    return (tensor.double() + torch.zeros((), requires_grad=True)).detach().to(tensor.dtype)


def program_runs():
    stats = torch.kernel_cache.stats()
    return stats.hits + stats.misses
