"""Threads that write different rows of one tensor must keep every write."""

import threading

import torch

torch.manual_seed(0)
model, out = torch.nn.Linear(16, 64), torch.zeros(400, 64)


def fill(first):
    with torch.no_grad():
        for row in range(first, 400, 4):
            out[row] = model(torch.ones(2000, 16)).mean(0)


threads = [threading.Thread(target=fill, args=(i,)) for i in range(4)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print("rows never written:", int((out == 0).all(1).sum()))
