import copy

import torch
from torch import nn

net = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
net[1].weight = net[0].weight
net.register_buffer("scratch", torch.zeros(1), persistent=False)
net.to("cpu", torch.float64)
print([n for n, _ in net.named_parameters()], list(net.state_dict()), [n for n, _ in net.named_buffers()])
net.load_state_dict({k: torch.arange(6.0).view(3, 2) for k in net.state_dict()})
twin = copy.deepcopy(net)
print(net[0].weight is net[1].weight, twin[0].weight is twin[1].weight, twin[0].weight is net[0].weight)
live = net.state_dict()
net(torch.tensor([1])).sum().backward()
torch.optim.SGD(net.parameters(), lr=0.5).step()
print(net[0].weight.grad.tolist())
print(live["1.weight"].tolist(), twin[1].weight.tolist())
