"""Trains in several ways. As a script each rank takes a share of the batch, and as a module one process takes all."""

import contextlib
import copy
import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from clorch._runtime.execute import hot
from clorch.distributed import _programs

STEPS, ROWS = 7, 16


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.never = nn.Linear(6, 2), nn.Linear(6, 2), nn.Linear(6, 2)

    def forward(self, x, side):
        return getattr(self, side)(x)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.offset = nn.Embedding(6, 2, sparse=True), nn.Parameter(torch.ones(()))

    def forward(self, keys):
        return self.offset * 2 if keys is None else self.table(keys).square().sum()


def network(middle=nn.Identity, width=24):
    return nn.Sequential(nn.Linear(6, width, bias=middle is nn.Identity), middle(width), nn.Tanh(), nn.Linear(width, 2))


def wrapped(make, **options):
    torch.manual_seed(dist.get_rank() if dist.is_initialized() else 0)  # Only the broadcast makes the ranks agree.
    if not dist.is_initialized():
        return make()
    return DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(make()), **options)


def batches(is_uneven=False):
    """This process's rows. Summed errors times the weight average to the whole batch's mean."""
    generator = torch.Generator().manual_seed(1)
    for step in range(STEPS):
        x, y = torch.randn(ROWS, 6, generator=generator), torch.randn(ROWS, 2, generator=generator)
        if not dist.is_initialized():
            yield x, y, 1 / ROWS
            continue
        border = (0, 5, 5, 5, 5, 11, 9)[step] if is_uneven else ROWS // 2
        rows = slice(border, None) if dist.get_rank() else slice(border)
        yield x[rows], y[rows], 2 / ROWS


def state(model):
    return {name.removeprefix("module."): value.tolist() for name, value in model.state_dict().items()}


def with_a_curious_rank():
    model = wrapped(lambda: network(width=4096))  # Wide enough for the update to be compiled.
    optimizer = torch.optim.AdamW(model.parameters(), 0.001, eps=1e-4)
    kept = []
    is_curious = not dist.is_initialized() or dist.get_rank() == 1
    for step, (x, y, weight) in enumerate(batches()):
        optimizer.zero_grad()
        loss = (model(x) - y).square().sum() * weight
        if is_curious and step % 2:
            loss.item()
        loss.backward()
        # What a rank has read decides which of its programs are compiled. Here the two ranks decide differently.
        with torch.executor("cold" if is_curious else "hot") if dist.is_initialized() else contextlib.nullcontext():
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            if is_curious:
                norm.item(), next(model.parameters()).grad.tolist()
                kept.append(next(model.parameters()).detach().clone())
            optimizer.step()
    return state(model)


def with_batch_norm_and_uneven_batches():
    model = wrapped(lambda: network(nn.BatchNorm1d))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for x, y, weight in batches(is_uneven=True):
        optimizer.zero_grad(set_to_none=False)
        ((model.train()(x) - y).square().sum() * weight).backward()
        optimizer.step()
        if not dist.is_initialized() or dist.get_rank() == 0:
            with torch.no_grad():
                getattr(model, "module", model).eval()(torch.ones(3, 6)).tolist()
    return state(model)


def with_accumulation_and_a_manual_update():
    model = copy.deepcopy(wrapped(network))
    for step, (x, y, weight) in enumerate(batches()):
        with model.no_sync() if dist.is_initialized() and step % 2 else contextlib.nullcontext():
            ((model(x) - y).square().sum() * weight).backward()
        if not step % 2:
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad
            model.zero_grad()
    return state(model)


def with_unused_parameters():
    model = wrapped(Branches, find_unused_parameters=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)
    for x, y, weight in batches():
        optimizer.zero_grad()
        if dist.is_initialized():
            output = model(x, side=("left", "right")[dist.get_rank()])
        else:
            output = torch.cat([model(x[: ROWS // 2], "left"), model(x[ROWS // 2 :], "right")])
        ((output - y).square().sum() * weight).backward()
        optimizer.step()
    return state(model)


def with_a_closure():
    model = wrapped(network)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for x, y, weight in batches():
        optimizer.zero_grad()
        optimizer.step(lambda x=x, y=y, weight=weight: ((model(x) - y).square().sum() * weight).backward())
    return state(model)


def with_a_sparse_gradient_on_one_rank():
    model = wrapped(Lookup, find_unused_parameters=True)
    optimizer = torch.optim.SparseAdam([each for each in model.parameters() if each.ndim], 0.1)
    for step in range(3):
        model.zero_grad()
        if dist.is_initialized():
            model(torch.tensor([step, 4]) if dist.get_rank() else None).backward()
        else:
            (model(torch.tensor([step, 4])) / 2).backward()
        optimizer.step()
    return state(model)


def with_sparse_gradients_on_every_rank(hook=None):
    model = wrapped(Lookup, find_unused_parameters=True)
    if hook and dist.is_initialized():
        model.register_comm_hook(None, hook)
    optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
    for step in range(3):
        model.zero_grad()
        keys = [torch.tensor([step, 4, 4]), torch.tensor([4, 5])]
        (model(keys[dist.get_rank()]) if dist.is_initialized() else sum(map(model, keys)) / 2).backward()
        optimizer.step()
    return state(model)


def with_sparse_gradients_and_a_hook():
    return with_sparse_gradients_on_every_rank(default_hooks.allreduce_hook)


def with_a_scaler_and_one_overflow(autocast=False):
    model = wrapped(network)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
    for step, (x, y, weight) in enumerate(batches()):
        overflows = step == 3 and (not dist.is_initialized() or dist.get_rank() == 1)
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=autocast):
            loss = (model(x) - y).square().sum() * (1e38 if overflows else weight)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
    return state(model) | {"scale": scaler.get_scale()}


def with_autocast():
    return with_a_scaler_and_one_overflow(autocast=True)


RECIPES = {name: recipe for name, recipe in list(globals().items()) if name.startswith("with_")}


def refusals():
    model = wrapped(Branches)
    model(torch.ones(1, 6), "left").sum().backward()
    calls = [lambda: model(torch.ones(1, 6), "left"), lambda: wrapped(lambda: nn.Linear(2, 2 + dist.get_rank()))]
    calls.append(lambda: dist.all_reduce(torch.ones(2 + dist.get_rank())))
    for call in calls:
        try:
            call()
        except RuntimeError as error:
            yield str(error)


def uneven_parts():
    """PyTorch has these on NCCL only."""
    rank, gathered, reduced = dist.get_rank(), [torch.zeros(1), torch.zeros(3)], torch.zeros(1 + 2 * dist.get_rank())
    dist.all_gather(gathered, torch.arange(1.0 + 2 * rank) + 5 + rank)
    dist.reduce_scatter(reduced, [part * (1 + rank) for part in gathered])
    return [part.tolist() for part in (*gathered, reduced)]


def compiled_updates():
    """For each step, its number of collectives and the sizes of the compiled programs in its update."""
    model = wrapped(lambda: network(width=4096))
    optimizer, sizes = torch.optim.RMSprop(model.parameters(), 0.001), []  # It has no compiled loop.
    for _ in range(2):
        with mock.patch.object(_programs, "run", wraps=_programs.run) as collective:
            model(torch.ones(1, 6)).sum().backward()
        with mock.patch.object(hot, "prepare", wraps=hot.prepare) as prepare:
            optimizer.step()
        sizes.append((collective.call_count, [len(call.args[0].steps) for call in prepare.call_args_list]))
    return sizes


if __name__ == "__main__":
    from sockets import listening_addresses

    with torch.executor("hot"):  # This starts JAX's backend before the job is joined.
        early = torch.arange(4.0).exp2() * (int(os.environ["RANK"]) + 1)
    pending = early + 1
    dist.init_process_group("gloo")
    with torch.executor("hot"):
        early = early + pending
    dist.all_reduce(early)
    seen = {name: recipe() for name, recipe in RECIPES.items()}
    seen |= {"early": early.tolist(), "refusals": list(refusals()), "listening": listening_addresses()}
    seen |= {"uneven": uneven_parts(), "compiled": compiled_updates(), "arguments": sys.argv[1:-1]}
    seen["environment"] = [os.environ[name] for name in ("RANK", "LOCAL_RANK", "GROUP_RANK", "WORLD_SIZE")]
    Path(sys.argv[-1], f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(seen))
    dist.destroy_process_group()
