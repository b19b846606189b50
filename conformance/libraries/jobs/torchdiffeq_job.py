"""Fits a neural ODE to a spiral, directly and by the adjoint method, resumes it, and finds an event."""

import json

import torch
from torch import nn
from torchdiffeq import odeint, odeint_adjoint, odeint_event


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, time, state):
        return self.net(state)


def train(solve, resume, **options):
    field = Field()
    optimizer = torch.optim.RMSprop(field.parameters(), 5e-3)
    if resume:
        for part, state in zip((field, optimizer), torch.load("state.pt"), strict=True):
            part.load_state_dict(state)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = (solve(field, start, times, **options) - spiral).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    torch.save((field.state_dict(), optimizer.state_dict()), "state.pt")
    return {"losses": losses, "norms": [p.norm().item() for p in field.parameters()]}


torch.manual_seed(0)
start, times = torch.randn(8, 2), torch.linspace(0, 1, 6)
rotation = torch.tensor([[-0.1, 2.0], [-2.0, -0.1]])
spiral = odeint(lambda time, state: state @ rotation, start, times)
results = {
    "spiral": spiral[-1].tolist(),
    "rk4": [train(odeint, resume, method="rk4") for resume in (False, True)],
    "adjoint": [train(odeint_adjoint, resume, rtol=1e-5, atol=1e-6) for resume in (False, True)],
}

ball = torch.tensor([10.0, 0.0], dtype=torch.float64, requires_grad=True)
landing, _ = odeint_event(
    lambda time, state: torch.stack([state[1], -9.8 - 0.1 * state[1]]),
    ball,
    torch.tensor(0.0, dtype=torch.float64),
    event_fn=lambda time, state: state[0],
)
landing.backward()
print(json.dumps(results | {"landing": landing.item(), "landing_gradient": ball.grad.tolist()}))
