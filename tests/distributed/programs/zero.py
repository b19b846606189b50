"""Training with `ZeroRedundancyOptimizer` under DDP. With no process group, the same with a plain optimizer."""

import copy
import gc
import pickle
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

Adam, SGD = torch.optim.Adam, torch.optim.SGD


def made():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
    model[0].weight.data = model[0].weight.data.t().contiguous().t()
    return model


def replicated(model):
    return DistributedDataParallel(model) if dist.is_initialized() else model


def optimizer_for(params, kind, **options):
    if dist.is_initialized():
        return ZeroRedundancyOptimizer(params, kind, **options)
    options.pop("parameters_as_bucket_view", None)
    return kind(params, **options)


def loss_of(model, step):
    batch = torch.randn(6, 4, generator=torch.Generator().manual_seed(step))
    return (
        model(batch.chunk(dist.get_world_size())[dist.get_rank()] if dist.is_initialized() else batch).square().mean()
    )


def train(model, optimizer, steps=range(2), schedule=None):
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, step).backward()
        optimizer.step()
        if schedule:
            schedule.step()
    return [parameter.tolist() for parameter in model.parameters()]


def whole_state(optimizer, to=0):
    """A copy on every rank."""
    if not dist.is_initialized():
        return copy.deepcopy(optimizer.state_dict())
    optimizer.consolidate_state_dict(to)
    found = [optimizer.state_dict() if dist.get_rank() == to else None]
    dist.broadcast_object_list(found, to)
    return copy.deepcopy(found[0])


def with_groups_and_a_schedule():
    model = made()
    groups = [{"params": [*model[0].parameters()], "weight_decay": 0.5}, {"params": model[2].bias, "lr": 0.3}]
    optimizer = optimizer_for(groups, torch.optim.AdamW, lr=0.1, parameters_as_bucket_view=True)
    schedule, wrapped = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), replicated(model)
    train(wrapped, optimizer, schedule=schedule)
    model.zero_grad()
    optimizer.add_param_group({"params": [model[2].weight], "betas": (0.5, 0.6)})
    return train(wrapped, optimizer, [2, 3])


def with_a_closure():
    model = replicated(made())
    optimizer, losses = optimizer_for(model.parameters(), SGD, lr=0.1, momentum=0.9), []

    def closure():
        optimizer.zero_grad()
        losses.append(loss_of(model, len(losses)))
        losses[-1].backward()
        return losses[-1]

    assert all(optimizer.step(closure) is losses[-1] for _ in range(2))
    return train(model, optimizer, [])


def with_an_overflow():
    model, scaler = replicated(made()), torch.amp.GradScaler("cpu")
    optimizer = optimizer_for(model.parameters(), SGD, lr=0.1, momentum=0.9)
    for step, factor in enumerate([torch.inf, 1]):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, step) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return [*train(model, optimizer, []), scaler.get_scale()]


def resumed_by_a_plain_optimizer_and_back():
    model = replicated(made())
    first, plain = optimizer_for(model.parameters(), Adam, lr=0.1), Adam(model.parameters())
    train(model, first)
    state = whole_state(first, to=1)
    assert list(state["state"]) == state["param_groups"][0]["params"] == [0, 1, 2, 3]
    plain.load_state_dict(state)
    train(model, plain, [2])
    last = optimizer_for(model.parameters(), Adam)
    last.load_state_dict(copy.deepcopy(plain.state_dict()))
    return train(model, last, [3]) + [each["exp_avg"].tolist() for each in whole_state(last)["state"].values()]


def with_uneven_inputs():
    """The gradient is constant, so a rank that has finished still holds the right one."""
    torch.manual_seed(0)
    model = replicated(nn.Linear(4, 2))
    optimizer = optimizer_for(model.parameters(), SGD, lr=0.1, momentum=0.9)

    def run(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.arange(4.0)).sum().backward()
            optimizer.step()

    if dist.is_initialized():
        with Join([model, optimizer], divide_by_initial_world_size=False):
            run(3 if dist.get_rank() == 1 else 1)
    else:
        run(3)
    return train(model, optimizer, [])


RECIPES = {
    recipe.__name__: recipe
    for recipe in (
        with_groups_and_a_schedule,
        with_a_closure,
        with_an_overflow,
        resumed_by_a_plain_optimizer_and_back,
        with_uneven_inputs,
    )
}


def ones(*sizes, dtype=None):
    parameters = [nn.Parameter(torch.ones(size, dtype=dtype)) for size in sizes]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    return parameters


def shares():
    optimizer = ZeroRedundancyOptimizer([{"params": ones(1, 5, 3, 3, 9, 2)}, {"params": ones(7, 1, 1)}], Adam)
    optimizer.add_param_group({"params": ones(4)})
    return [[len(parameter) for parameter in group["params"]] for group in optimizer.optim.param_groups]


def joined_alone():
    parameters = ones(2, 3)
    optimizer = ZeroRedundancyOptimizer(parameters, SGD, lr=1)
    with Join([optimizer]):
        for _ in range(3 if dist.get_rank() == 1 else 1):
            optimizer.step()
    return [parameter.tolist() for parameter in parameters]


def in_a_group():
    """Of all ranks but the first, which has nothing to do."""
    group = dist.new_group(list(range(1, dist.get_world_size())))
    if dist.get_rank() == 0:
        return None
    parameters = ones(2, 3)
    optimizer = ZeroRedundancyOptimizer(parameters, SGD, group, lr=1, momentum=0.5)
    optimizer.step()
    optimizer.consolidate_state_dict()
    return [each.tolist() for each in parameters], list(optimizer.state_dict()["state"]) if optimizer.rank == 0 else []


def memory():
    """The bytes that two steps add, over those of the parameters."""
    from sharded_ranks import held_bytes as held

    gc.collect()
    gc.freeze()  # What exists already is left out of the count.
    parameters = ones(*[200_000] * 6, *[20_000] * 6)
    for parameter in parameters:
        parameter.data, parameter.grad = torch.rand_like(parameter), torch.rand_like(parameter)
    before, optimizer = held(), ZeroRedundancyOptimizer(parameters, Adam)
    optimizer.step()
    optimizer.step()
    stepped = held()
    state = whole_state(optimizer, to=0)
    loaded = ZeroRedundancyOptimizer(parameters, Adam)
    loaded.load_state_dict(state)
    del state, optimizer
    return [(each - before) / sum(parameter.nbytes for parameter in parameters) for each in (stepped, held())]


def collectives():
    """How many a step takes, and its result: with one bucket, with two dtypes, and with small buckets."""
    from clorch.distributed.optim import _sharing

    found, size = [], dist.get_world_size()
    for parameters, limit in [
        (ones(*[4] * 12), 1000),
        (ones(4) + ones(4, dtype=torch.half), 1000),
        (ones(*[4] * 12), 32),
    ]:
        with (
            mock.patch.object(_sharing, "BUCKET_BYTES", limit),
            mock.patch.object(_sharing, "all_gather", wraps=_sharing.all_gather) as collective,
        ):
            ZeroRedundancyOptimizer(parameters, SGD, lr=size).step()
        found.append((collective.call_count, {each for parameter in parameters for each in parameter.tolist()}))
    return found


def failure(function):
    try:
        function()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def refusals():
    optimizer, other = ZeroRedundancyOptimizer(ones(1, 2), Adam), Adam(ones(1))
    return {
        "tensor": failure(lambda: ZeroRedundancyOptimizer(torch.ones(2), Adam)),
        "empty": failure(lambda: ZeroRedundancyOptimizer([], Adam)),
        "group": failure(lambda: ZeroRedundancyOptimizer([{"lr": 1}], Adam)),
        "sparse": failure(lambda: ZeroRedundancyOptimizer([*ones(1), torch.ones(2).to_sparse()], Adam)),
        "overlap": failure(lambda: ZeroRedundancyOptimizer(ones(1), Adam, overlap_with_ddp=True)),
        "unconsolidated": failure(optimizer.state_dict),
        "no such rank": failure(lambda: optimizer.consolidate_state_dict(9)),
        "different ranks": failure(lambda: optimizer.consolidate_state_dict(dist.get_rank())),
        "different sizes": failure(ZeroRedundancyOptimizer(ones(9, 1 + dist.get_rank()), Adam).step),
        "other state": failure(lambda: optimizer.load_state_dict(other.state_dict())),
    }


if __name__ == "__main__":
    dist.init_process_group("gloo")
    jobs = [*RECIPES.values(), shares, in_a_group]
    jobs += [joined_alone, memory, collectives, refusals] if hasattr(torch, "executor") else []
    results = {job.__name__: job() for job in jobs}
    Path(sys.argv[1], f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(results))
    dist.destroy_process_group()
