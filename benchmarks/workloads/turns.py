"""Trains a recurrent cell in a Python loop of any length. The last line printed is JSON."""

import argparse
import json
import statistics
import time

import torch
from torch import nn

parser = argparse.ArgumentParser()
for size in ("turns", "steps"):
    parser.add_argument(f"--{size}", type=int, required=True)
args = parser.parse_args()

torch.manual_seed(0)
cell = nn.LSTMCell(32, 64)
optimizer = torch.optim.Adam(cell.parameters())

losses, seconds = [], []
for _ in range(args.steps):
    start, state, loss = time.perf_counter(), None, 0
    for piece in torch.randn(args.turns, 16, 32):
        state = cell(piece, state)
        loss = loss + (state[0][:, 0] - piece[:, 0]).square().mean() / args.turns
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    seconds.append(time.perf_counter() - start)

step_ms = statistics.median(seconds[args.steps // 2 :]) * 1e3
print(json.dumps({"values": losses[:10], "step_ms": step_ms, "total_s": sum(seconds)}))
