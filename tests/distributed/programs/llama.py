"""A small Llama, its tensor-parallel plans, and training runs whose result must not depend on the plan."""

import contextlib
import dataclasses

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils.checkpoint import checkpoint

# Two ranks get different numbers of words.
BATCH, LENGTH, WIDTH, HIDDEN, HEAD, WORDS, LAYERS = 4, 6, 16, 24, 4, 11, 2


@dataclasses.dataclass(frozen=True)
class Recipe:
    sequence: bool = False
    local: bool = True
    tied: bool = False
    sharded_loss: bool = False
    reentrant: bool | None = None
    foreach: bool = False
    meta: bool = False


RECIPES = {
    "columns and rows": Recipe(),
    "sequence": Recipe(sequence=True, tied=True, sharded_loss=True, foreach=True),
    "dtensors": Recipe(local=False, tied=True, foreach=True),
    "sequence of dtensors": Recipe(sequence=True, local=False, sharded_loss=True),
    "checkpoints": Recipe(sequence=True, reentrant=False),
    "reentrant checkpoints": Recipe(reentrant=True, sharded_loss=True, foreach=True),
    "from meta": Recipe(sequence=True, local=False, tied=True, meta=True),
}


class HandWrittenNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-5)).type_as(x) * self.weight


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.wq, self.wo = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.wk, self.wv = nn.Linear(WIDTH, WIDTH // 2, bias=False), nn.Linear(WIDTH, WIDTH // 2, bias=False)

    def forward(self, x, angles):
        batch, length, _ = x.shape
        q, k, v = (each(x).view(batch, length, -1, HEAD).transpose(1, 2) for each in (self.wq, self.wk, self.wv))
        k, v = (each[:, :, None].expand(-1, -1, 2, -1, -1).reshape(q.shape) for each in (rotated(k, angles), v))
        mixed = F.scaled_dot_product_attention(rotated(q, angles), k, v, is_causal=True)
        return self.wo(mixed.transpose(1, 2).reshape(batch, length, -1))


class SwiGLU(nn.Module):
    def __init__(self):
        super().__init__()
        self.w1, self.w3 = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(WIDTH, HIDDEN, bias=False)
        self.w2 = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        return self.w2(F.silu(self.w1(x)) * self.w3(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(WIDTH, 1e-5), Attention()
        self.mlp_norm, self.mlp = HandWrittenNorm(), SwiGLU()

    def forward(self, x, angles):
        x = x + self.attention(self.attention_norm(x), angles)
        return x + self.mlp(self.mlp_norm(x))


class Llama(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.recipe, self.embedding = recipe, nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm, self.head = nn.RMSNorm(WIDTH, 1e-5), nn.Linear(WIDTH, WORDS, bias=False)
        self.tie()

    def tie(self):
        if self.recipe.tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x, angles = self.embedding(tokens), torch.arange(LENGTH)[:, None] * 0.1 ** torch.arange(HEAD // 2)
        for layer in self.layers:
            reentrant = self.recipe.reentrant
            x = layer(x, angles) if reentrant is None else checkpoint(layer, x, angles, use_reentrant=reentrant)
        return self.head(self.norm(x))


def parallelized(model, mesh):
    recipe = model.recipe
    between, local = Shard(1) if recipe.sequence else Replicate(), recipe.local
    column = ColwiseParallel(use_local_output=local)
    row = RowwiseParallel(output_layouts=between, use_local_output=local)
    angles = None if local else Replicate()
    plan = {
        "embedding": RowwiseParallel(input_layouts=Replicate(), output_layouts=between, use_local_output=local),
        "layers.*.attention": PrepareModuleInput(
            input_layouts=(between, angles), desired_input_layouts=(Replicate(), angles)
        ),
        "layers.*.attention.w[qkv]": column,
        "layers.*.attention.wo": row,
        "layers.*.mlp": PrepareModuleInput(input_layouts=between, desired_input_layouts=Replicate()),
        "layers.*.mlp.w[13]": column,
        "layers.*.mlp.w2": row,
        "head": ColwiseParallel(
            input_layouts=between,
            output_layouts=Shard(-1) if recipe.sharded_loss else Replicate(),
            use_local_output=not recipe.sharded_loss,
        ),
    }
    if recipe.sequence:
        plan |= dict.fromkeys(["norm", "layers.*.*_norm"], SequenceParallel())
    elif not local:
        for name, module in model.named_modules():
            if name.endswith("norm"):
                distribute_module(module, mesh)
    parallelize_module(model, mesh, plan).tie()
    return model


def made(recipe, mesh=None):
    """`mesh` has the dimension "tp", and may have "dp"."""
    torch.manual_seed(0)
    model = plain = Llama(recipe)
    if mesh is None:
        return model
    if recipe.meta:
        with torch.device("meta"):
            model = Llama(recipe)
    parallelized(model, mesh["tp"])
    for module in (*model.layers, model) if mesh.ndim == 2 else ():
        fully_shard(module, mesh=mesh["dp"])
    if recipe.meta:
        wholes, parts = plain.state_dict(), model.to_empty(device="cpu").state_dict()
        model.load_state_dict(
            {name: distribute_tensor(wholes[name], part.device_mesh, part.placements) for name, part in parts.items()}
        )
    return model


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def backward(model, step, mesh=None):
    """The loss on this rank's share of a batch."""
    tokens = torch.randint(WORDS, (BATCH, LENGTH + 1), generator=torch.Generator().manual_seed(step))
    if mesh is not None and mesh.ndim == 2 and torch.distributed.is_initialized():
        tokens = tokens.chunk(mesh["dp"].size())[mesh["dp"].get_local_rank()]
    logits = model(tokens[:, :-1])
    with loss_parallel() if isinstance(logits, DTensor) else contextlib.nullcontext():
        loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
    return loss


def trained(recipe, mesh=None, steps=2):
    model = made(recipe, mesh)
    # A large eps keeps the update from magnifying the rounding of gradients that are nearly zero.
    optimizer = torch.optim.AdamW(model.parameters(), 0.05, eps=1e-3, foreach=recipe.foreach)
    found = {"losses": [], "norms": []}
    for step in range(steps):
        found["losses"].append(backward(model, step, mesh).item())
        found["norms"].append(whole(nn.utils.clip_grad_norm_(model.parameters(), 0.3, foreach=recipe.foreach)).item())
        optimizer.step()
        optimizer.zero_grad()
    return found | {name: whole(parameter.detach()).tolist() for name, parameter in model.named_parameters()}
