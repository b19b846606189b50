"""A Llama that is sharded over the GPUs of one process. `./run h100 -- llama` compiles its steps for eight H100s."""

import dataclasses
import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils.checkpoint import checkpoint


@dataclasses.dataclass(frozen=True)
class Sizes:
    layers: int = 32
    width: int = 4096
    heads: int = 32
    hidden: int = 11008
    vocabulary: int = 32000
    length: int = 4096
    batch: int = 8
    checkpoints: bool = False


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


class Attention(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.query, self.key, self.value, self.out = (nn.Linear(sizes.width, sizes.width, bias=False) for _ in range(4))

    def forward(self, x, cos, sin):
        query, key, value = (
            layer(x).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        query, key = (rotated(each, cos, sin) for each in (query, key))
        return self.out(F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.gate, self.up = (nn.Linear(sizes.width, sizes.hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(sizes.hidden, sizes.width, bias=False)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Block(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(sizes.width, 1e-5), Attention(sizes)
        self.feed_forward_norm, self.feed_forward = nn.RMSNorm(sizes.width, 1e-5), FeedForward(sizes)
        self.checkpoints = sizes.checkpoints

    def forward(self, *inputs):
        return checkpoint(self.compute, *inputs, use_reentrant=False) if self.checkpoints else self.compute(*inputs)

    def compute(self, x, cos, sin):
        x = x + self.attention(self.attention_norm(x), cos, sin)
        return x + self.feed_forward(self.feed_forward_norm(x))


class Llama(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.head_width = sizes.width // sizes.heads
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.blocks = nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.norm, self.head = nn.RMSNorm(sizes.width, 1e-5), nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, tokens):
        rates = 10000 ** -(torch.arange(0, self.head_width, 2, device=tokens.device) / self.head_width)
        angles = torch.outer(torch.arange(tokens.size(1), device=tokens.device), rates)
        x = self.embedding(tokens)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for block in self.blocks:
            x = block(x, cos, sin)
        return self.head(self.norm(x))


def split_tensors(model, mesh):
    columns = functools.partial(ColwiseParallel, use_local_output=False)
    rows = functools.partial(RowwiseParallel, output_layouts=Shard(1), use_local_output=False)
    for block in model.blocks:
        plan = {name: SequenceParallel() for name in ("attention_norm", "feed_forward_norm")}
        plan["attention"] = PrepareModuleInput(
            input_layouts=(Shard(1), None, None), desired_input_layouts=(Replicate(), None, None)
        )
        plan["feed_forward"] = PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate())
        plan |= {f"attention.{name}": columns() for name in ("query", "key", "value")}
        plan |= {f"feed_forward.{name}": columns() for name in ("gate", "up")}
        plan |= {name: rows() for name in ("attention.out", "feed_forward.down")}
        parallelize_module(block, mesh, plan)
    plan = {
        "embedding": rows(input_layouts=Replicate()),
        "norm": SequenceParallel(),
        "head": columns(input_layouts=Shard(1)),
    }
    parallelize_module(model, mesh, plan)


class Training:
    """`shards` GPUs divide the batch and the parameters, and `splits` GPUs divide each layer's work."""

    def __init__(self, sizes, shards, splits=1):
        with torch.device("meta"):
            model = Llama(sizes)
        if splits > 1:
            mesh = init_device_mesh("cuda", (shards, splits), mesh_dim_names=("data", "tensor"))
            split_tensors(model, mesh["tensor"])
        else:
            mesh = init_device_mesh("cuda", (shards,), mesh_dim_names=("data",))
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh["data"], mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        model.to_empty(device="cuda")
        for parameter in model.parameters():
            nn.init.normal_(parameter, std=0.02) if parameter.ndim > 1 else nn.init.ones_(parameter)
        self.sizes, self.model = sizes, model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    def step(self):
        tokens = torch.randint(self.sizes.vocabulary, (self.sizes.batch, self.sizes.length + 1))
        inputs, labels = tokens[:, :-1].cuda(), tokens[:, 1:].cuda()
        with loss_parallel():
            loss = F.cross_entropy(self.model(inputs).flatten(0, 1).float(), labels.flatten())
            loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
