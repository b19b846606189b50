"""One process with four CPU devices. It runs FSDP and DataParallel on them, and saves what it observed."""

import collections
import functools
import gc
import pickle
import sys
from pathlib import Path
from unittest import mock

import jax
import torch
from sharded_recipes import RECIPES, Setting, failure, held_through_a_step
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.checkpoint import checkpoint

from clorch._runtime.execute import cache
from clorch._runtime.ir import devices

# Each recipe costs a compilation or two for four devices.
CHOSEN = ("with_replicas", "with_its_own_optimizer")


class Devices(Setting):
    def shard(self, model, replicas=1, **options):
        mesh = init_device_mesh("cpu", (replicas, 4 // replicas) if replicas > 1 else (4,))
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh, **options)
        return model

    def synced(self, model, is_on):
        model.set_requires_gradient_sync(is_on)


def held_bytes():
    torch.synchronize()
    gc.collect()
    buffers = {
        (shard.device.id, shard.data.unsafe_buffer_pointer()): shard.data.nbytes
        for array in jax.live_arrays()
        for shard in array.addressable_shards
    }
    held = collections.Counter()
    for (device, _), nbytes in buffers.items():
        held[device] += nbytes
    return held


def memory():
    """Bytes that each device holds at each stage, as a share of the whole model's."""
    start = held_bytes()
    model = nn.Sequential(*[nn.Linear(256, 256) for _ in range(2)])
    total = sum(parameter.nbytes for parameter in model.parameters())
    for module in (*model, model):
        fully_shard(module)
    optimizer = torch.optim.Adam(model.parameters())
    found = held_through_a_step(model, optimizer, lambda: torch.ones(4, 256), held_bytes)
    model.load_state_dict({name: torch.ones(each.shape) for name, each in model.state_dict().items()})
    found["loaded"] = held_bytes()
    return {stage: [(held[index] - start[index]) / total for index in range(4)] for stage, held in found.items()}


def temporary_bytes():
    """What one step's program needs on each device besides its arguments, as a share of the whole model's bytes."""
    model = nn.Sequential(*[nn.Linear(256, 256, bias=False) for _ in range(8)])
    for module in (*model, model):
        fully_shard(module)
    cache.drop_executables()
    model(torch.ones(4, 256)).square().sum().backward()
    torch.synchronize()
    (executable,) = cache.executables.values()
    return executable.allocated_bytes / sum(parameter.nbytes for parameter in model.parameters())


def extremes():
    rows = distribute_tensor(
        torch.tensor([[1, 1], [3, torch.nan], [-2, 0], [0, 5]]), init_device_mesh("cpu", (4,)), [Shard(0)]
    )
    return [rows.amax(0).full_tensor().tolist(), rows.amin(0).full_tensor().tolist()]


def refusals():
    mesh = init_device_mesh("cpu", (4,))
    return [
        failure(lambda: init_device_mesh("cpu", (8,))),
        failure(mesh.get_group),
        failure(distribute_tensor(torch.ones(4), mesh, [Shard(0)]).to_local),
        failure(lambda: fully_shard(nn.Linear(4, 4), offload_policy=CPUOffloadPolicy())),
    ]


class Normalized(nn.Module):
    def __init__(self, extra):
        super().__init__()
        self.first, self.norm, self.extra = nn.Linear(3, 4), nn.BatchNorm1d(4), extra
        self.log, self.total = [], torch.zeros((), device="cuda")

    def forward(self, x, scale):
        y = self.extra(self, self.norm(self.first(x))) * scale
        return {"y": y, "loss": y.pow(3).mean(), "nothing": None}


def logging(module, y):
    module.log.append(y.detach())
    return y


STASH = []


def stashing(module, y):
    STASH.append(y.detach())
    return y


def totalling(module, y):
    module.total.add_(y.detach().abs().sum().to(module.total.device))
    return y


EXTRAS = {
    "plain": lambda module, y: y,
    "uneven": lambda module, y: y,
    "reading": lambda module, y: y * y.max().item(),
    "logging": logging,
    "stashing": stashing,
    "totalling": totalling,
    "checkpointing": lambda module, y: checkpoint(torch.tanh, y, use_reentrant=False),
}


def data_parallel(name):
    """The results of DataParallel and of calls one after another, with counts of calls and of devices."""
    x, models = torch.randn(11 if name == "uneven" else 12, 3, device="cuda"), []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(Normalized(EXTRAS[name]).cuda())
    cache.drop_executables()
    with mock.patch.object(nn.functional, "batch_norm", wraps=nn.functional.batch_norm) as calls:
        output = nn.DataParallel(models[0])(x, scale=2)
    (output["loss"].sum() + output["y"][1].sum()).backward()
    found = summary(models[0], output["y"], output["loss"], models[0].state_dict())
    manner = calls.call_count, max((len(key[2].devices) for key in cache.executables if key[2]), default=1)
    outputs, state = [], None
    for share in x.chunk(4):
        outputs.append(models[1](share, 2))
        state = state or {key: value.clone() for key, value in models[1].state_dict().items()}
    losses = torch.stack([each["loss"] for each in outputs])
    (losses.sum() + outputs[0]["y"][1].sum()).backward()
    return found, summary(models[1], torch.cat([each["y"] for each in outputs]), losses, state), manner


def collected():
    """What the replicas added to a list that they were given."""

    class Collecting(nn.Module):
        def forward(self, x, found):
            found.append(x)
            return x

    nn.DataParallel(Collecting())(torch.arange(8, device="cuda"), found := [])
    return [each.tolist() for each in found]


def summary(model, y, losses, state):
    grads = {f"{name}.grad": parameter.grad for name, parameter in model.named_parameters()}
    tensors = {"y": y, "losses": losses, "total": model.total, **state, **grads}
    log = [each.tolist() for each in (*model.log, *STASH)]
    STASH.clear()
    return {name: tensor.tolist() for name, tensor in tensors.items()} | {"log": log}


if __name__ == "__main__":
    results = {"memory": memory(), "allocated": temporary_bytes(), "refusals": refusals(), "extremes": extremes()}
    results |= {name: RECIPES[name](Devices()) for name in CHOSEN}
    devices.gpus = functools.cache(jax.local_devices)
    results |= {name: data_parallel(name) for name in EXTRAS} | {"collected": collected()}
    Path(sys.argv[1], "0.pickle").write_bytes(pickle.dumps(results))
