"""Models that either library can build, and a form in which their graphs can be compared."""

import collections
import math

import torch

import clorch

Pair = collections.namedtuple("Pair", "first second")


def halved_if_large(x):
    return x / 2 if x.sum() > 1 else x


for library in (torch, clorch):
    library.fx.wrap(halved_if_large)
    library.fx.wrap("len")


def network(lib):
    nn, F = lib.nn, lib.nn.functional

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())
            self.gain = nn.Parameter(lib.rand(4))
            self.register_buffer("shift", lib.rand(4), persistent=False)

        def forward(self, x):
            x = x + self.layers(x) * self.gain
            return self.shift - F.dropout(x, 0.25, self.training)

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.unused, self.HeadLayer = nn.ModuleList([Block(), Block()]), nn.Tanh(), nn.Linear(4, 2)
            self.table = lib.rand(4)

        def forward(self, input, scale=2.0):
            for block in self.blocks:
                input = block(input)
            rows, columns = input.shape
            lib._assert(columns == 4, "four columns")
            hidden = F.gelu(input * self.table + lib.ones(4)) / math.sqrt(rows)
            return self.HeadLayer(hidden[:, ...].contiguous()) * scale

    return Network()


def described(graph):
    """Each node's op, name, target, arguments and users, with nothing that belongs to one library."""

    def target(node):
        is_function = node.op == "call_function" and not hasattr(node.target, "_opname")
        return node.name.rstrip("_0123456789") if is_function else str(node.target)

    return [(n.op, n.name, target(n), repr(n.args), repr(dict(n.kwargs)), list(map(str, n.users))) for n in graph.nodes]
