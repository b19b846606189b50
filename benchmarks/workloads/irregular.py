"""PyTorch programs that tracing compilers handle badly: shapes that keep changing, tiny ops, per-sample work.

    python irregular.py NAME      # NAME is a key of JOBS

The last line printed is JSON: values to compare, and the total time, every compilation included.
"""

import json
import sys
import time

import models
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


def generate():
    """Greedy decoding with no cache: every token brings a new shape."""
    model = models.GPT(4, 4, 128, 64, 65).eval()
    tokens, best = torch.zeros(1, 1, dtype=torch.long), []
    with torch.no_grad():
        for _ in range(200):
            top = model(tokens[:, -64:])[:, -1].max(dim=-1, keepdim=True)
            tokens = torch.cat([tokens, top.indices], dim=1)
            best.append(top.values.item())
    return best[:10]


def ragged():
    """Training on batches of 40 different lengths."""
    model = models.GPT(2, 4, 64, 64, 65)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    losses = []
    for length in torch.randint(9, 49, (200,)).tolist():
        tokens = torch.randint(65, (8, length))
        loss = F.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[:10]


def policy():
    """A control loop: a tiny network, a value read at every step, and episodes of changing length."""
    net = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
    optimizer = torch.optim.SGD(net.parameters(), lr=1e-2, momentum=0.9)
    losses = []
    for episode in range(100):
        state, log_probs = [0.1, 0.0, -0.1, 0.0], []
        for _ in range(20 + episode % 30):
            probs = F.softmax(net(torch.tensor(state)), dim=-1)
            action = int(torch.rand(()).item() < probs[1].item())
            log_probs.append(probs[action].log())
            state = [*state[1:], 0.9 * state[0] + 0.2 * action - 0.1]
        loss = -(torch.stack(log_probs) * torch.linspace(1, -1, len(log_probs))).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[:10]


class Crops(Dataset):
    def __init__(self):
        self.images = torch.randint(256, (2000, 3, 36, 36), dtype=torch.uint8)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        top, left = torch.randint(5, (2,)).tolist()
        image = self.images[index, :, top : top + 32, left : left + 32].float().div(255)
        if torch.rand(1) < 0.5:
            image = image.flip(-1)
        return (image - 0.5) / 0.25, index % 10


def loader():
    """Per-sample augmentation behind a shuffling DataLoader."""
    batches = DataLoader(Crops(), batch_size=50, shuffle=True)
    return [(images[0, 0, 0, 0] + labels.sum()).item() for _ in range(5) for images, labels in batches][:10]


def cached():
    """Decoding as model libraries do it: a cache and a mask that grow by concatenation, and prompts of any length."""
    model, best = models.Decoder(layers=8, heads=8, width=384, vocab=8000).eval(), []
    with torch.no_grad():
        for length in (7, 19, 30):
            tokens, cache = torch.randint(8000, (1, length)), [None] * 8
            mask = torch.ones_like(tokens)
            for _ in range(100):
                top = model(tokens, mask, cache)[:, -1].max(dim=-1, keepdim=True)
                tokens, mask = top.indices, torch.cat([mask, mask.new_ones(1, 1)], dim=1)
                best.append(top.values.item())
    return best[:10]


def sampling():
    """Sampling that reads no value until the end. Its shapes repeat once the window is full."""
    model = models.GPT(4, 4, 128, 64, 65).eval()
    tokens = torch.zeros(4, 40, dtype=torch.long)
    with torch.no_grad():
        for _ in range(300):
            probs = model(tokens[:, -64:])[:, -1].softmax(-1)
            tokens = torch.cat([tokens, torch.multinomial(probs, 1)], dim=1)
    return tokens[0, 40:50].tolist()


def cells():
    """A recurrent cell in a Python loop, over sequences of changing length, filling an output tensor."""
    cell, head = nn.GRUCell(32, 128), nn.Linear(128, 1)
    optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=1e-3)
    losses = []
    for length in [50] * 40 + [200, 120, 300, 80] * 5:
        inputs, state, states = torch.randn(length, 32, 32), None, torch.zeros(length, 32, 128)
        for turn in range(length):
            states[turn] = state = cell(inputs[turn], state)
        loss = F.mse_loss(head(states), inputs[..., :1].cumsum(0) / 10)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[:10]


def accumulate():
    """Gradient accumulation over five micro-batches, with an evaluation now and then."""
    model = models.GPT(4, 4, 128, 64, 65)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    def loss_of(size):
        tokens = torch.randint(65, (size, 65))
        return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    losses = []
    for step in range(30):
        for _ in range(5):
            (loss_of(4) / 5).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 3 == 0:
            with torch.no_grad():
                losses.append(sum(loss_of(size).item() for size in (8, 8, 3)))
    return losses


def experts():
    """A mixture of experts, whose shapes depend on the data at every step."""
    router = nn.Linear(128, 8)
    bank = nn.ModuleList(nn.Sequential(nn.Linear(128, 256), nn.SiLU(), nn.Linear(256, 128)) for _ in range(8))
    optimizer = torch.optim.AdamW([*router.parameters(), *bank.parameters()], lr=1e-3)
    losses = []
    for _ in range(150):
        inputs = torch.randn(256, 128)
        weights, chosen = router(inputs).softmax(-1).topk(2)
        mixed = torch.zeros_like(inputs)
        for number, expert in enumerate(bank):
            picked, place = torch.where(chosen == number)
            mixed.index_add_(0, picked, expert(inputs[picked]) * weights[picked, place, None])
        loss = F.mse_loss(mixed, inputs.roll(1, 1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[:10]


def rows():
    """Small writes in a Python loop, and one sample at a time from a distribution."""
    net = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 51))
    totals = []
    with torch.no_grad():
        for _ in range(100):
            histogram, states = torch.zeros(64, 51), torch.randn(64, 4, 4)
            for row, state in enumerate(states):
                choices = torch.distributions.Categorical(logits=net(state))
                actions = choices.sample()
                histogram[row].index_add_(0, actions, choices.log_prob(actions))
            totals.append(histogram.square().mean().item())
    return totals[:10]


JOBS = {
    job.__name__: job for job in (generate, ragged, policy, loader, cached, sampling, cells, accumulate, experts, rows)
}

if torch.cuda.is_available() and sys.argv[1] != "loader":
    torch.set_default_device("cuda")
torch.manual_seed(0)
start = time.perf_counter()
values = JOBS[sys.argv[1]]()
print(json.dumps({"values": values, "total_s": time.perf_counter() - start}))
