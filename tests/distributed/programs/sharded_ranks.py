"""One of four ranks. It runs the recipes under FSDP, and saves their results and what else it observed."""

import gc
import io
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from sharded_recipes import RECIPES, Model, Setting, failure, held_through_a_step, loss_of, made, train, weights
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict import set_model_state_dict as set_model
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor


class Ranks(Setting):
    def __init__(self):
        self.line = init_device_mesh("cpu", (4,))
        self.grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        self.rank, self.size = dist.get_rank(), 4

    def shard(self, model, replicas=1, **options):
        for module in (*model.blocks, model):
            fully_shard(module, mesh=self.grid if replicas > 1 else self.line, **options)
        return model

    def synced(self, model, is_on):
        model.set_requires_gradient_sync(is_on)


def meshes(setting):
    grid, row = setting.grid, setting.grid["shard"]
    return {
        "printed": [repr(grid), repr(grid["replicate"])],
        "place": (tuple(grid.get_coordinate()), grid.get_local_rank("shard"), row.mesh.tolist()),
        "groups": [dist.get_process_group_ranks(group) for group in grid.get_all_groups()],
        "rebuilt": DeviceMesh.from_group(row.get_group(), "cpu").mesh.tolist(),
    }


def tensors(setting):
    own = torch.arange(15.0).view(5, 3) + 100 * setting.rank
    rows = distribute_tensor(own, setting.line, [Shard(0)])
    tiles = distribute_tensor(own, setting.grid, [Shard(0), Shard(1)])
    file = io.BytesIO()
    torch.save(rows, file)
    file.seek(0)
    return {
        "rows": (tuple(rows.shape), rows.to_local().tolist(), (rows * 2 + rows).placements == (Shard(0),)),
        "tiles": (tiles.to_local().tolist(), tiles.full_tensor().tolist()),
        "columns": rows.redistribute(placements=[Shard(1)]).to_local().tolist(),
        "joined": DTensor.from_local(own[:1], setting.line, [Shard(0)]).full_tensor().tolist(),
        "summed": DTensor.from_local(own[0], setting.line, [Partial()]).full_tensor().tolist(),
        "product": (rows.t() @ rows).redistribute(placements=[Replicate()]).to_local().tolist(),
        "loaded": torch.load(file).full_tensor().tolist(),
    }


def unknown_parts(setting):
    """Parts that may not be PyTorch's, and views along and across the parts while their tensor changes."""
    weight = distribute_tensor(torch.arange(12.0).view(4, 3), setting.line, [Shard(0)])
    reads = [weight.diag().to_local, weight.t().reshape(-1).to_local, (weight.diag() * 2).to_local]
    found = {"reads": [*map(failure, reads)], "collective": failure(lambda: dist.all_reduce(weight.sum())), "seen": []}
    looked_at = weight.diag()
    found["looked at"] = looked_at.placements == (Replicate(),), looked_at.to_local().tolist()
    column, row, copy = weight.t()[1], weight[2], weight.t().reshape(-1)
    for change in (weight.zero_, lambda: weight.data.add_(1), lambda: weight.to_local().add_(1)):
        change()
        found["seen"].append((column.full_tensor().tolist(), row.detach().full_tensor().tolist()))
    column.mul_(3)
    row.add_(10)
    return found | {"written": [each.full_tensor().tolist() for each in (column, row, weight, copy)]}


def mixed_precision(setting):
    policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    model = setting.shard(made(), mp_policy=policy)
    with torch.no_grad():
        logits = model(setting.batch(0)[0]).logits
    model.reshard()
    return train(setting, model, steps=[0]), str(logits.dtype), str(model.head.weight.grad.dtype)


def whole_states(setting):
    """Rank 0 alone gets the state, and hands it to a model with another mesh that starts on the meta device."""
    model = setting.shard(made())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    train(setting, model, optimizer)
    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    states = get_state_dict(torch.compile(model), optimizer, options=options)
    with torch.device("meta"):
        model = setting.shard(Model(), replicas=2)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model(model, states[0], options=options)
    optimizer = torch.optim.Adam(model.parameters())
    set_state_dict(model, optimizer, model_state_dict=states[0], optim_state_dict=states[1], options=options)
    return train(setting, model, optimizer, [2]), [*states[0]], [*states[1].get("state", ())]


def lists_and_methods(setting):
    model = made()
    fully_shard([model.embedding, model.head], mesh=setting.line)
    setting.shard(model)
    block = model.blocks[0]
    register_fsdp_forward_method(block, "widen")
    kinds = isinstance(block, FSDPModule), isinstance(block.down, DTensor), isinstance(block.down, nn.Parameter)
    return block.widen(torch.eye(8)).tolist(), train(setting, model), kinds


def used_by_one_rank(setting):
    class Choosing(nn.ParameterList):
        def forward(self, index):
            return self[index].sum()

        __call__ = nn.Module.__call__  # A ParameterList refuses to be called.

    model = fully_shard(Choosing([torch.ones(4) for _ in range(3)]), mesh=setting.line)
    model(min(setting.rank, 1)).backward()
    return [None if each.grad is None else each.grad.full_tensor().tolist() for each in model]


def delayed_replicas(setting):
    layer, grads = fully_shard(nn.Linear(1, 2, bias=False), mesh=setting.grid), []
    layer.set_gradient_divide_factor(2)
    for is_last in (False, True):
        layer.set_requires_all_reduce(is_last)
        layer(torch.tensor([setting.rank + 1.0])).sum().backward()
        grads.append(layer.weight.grad if layer.weight.grad is None else layer.weight.grad.to_local().item())
    return grads


def held_bytes():
    """All that this process keeps in arrays, whoever refers to it."""
    from clorch._runtime.memory.value import Value

    torch.synchronize()
    gc.collect()
    arrays = [value.data for value in gc.get_objects() if type(value) is Value and value.data is not None]
    owners = [array if getattr(getattr(array, "base", None), "nbytes", 0) == 0 else array.base for array in arrays]
    return sum({id(owner): owner.nbytes for owner in owners}.values())


class Wide(nn.Linear):
    def forward(self, x):
        return super().forward(x) @ self.weight.t()


def memory(setting):
    """Bytes held at each stage, as a share of the whole model's."""
    gc.collect()
    gc.freeze()  # What exists already is left out of the count.
    model = nn.Sequential(*[Wide(128, 128) for _ in range(4)])
    total = sum(parameter.nbytes for parameter in model.parameters())
    for module in (*model, model):
        fully_shard(module, mesh=setting.line)
    optimizer = torch.optim.Adam(model.parameters())
    found = held_through_a_step(model, optimizer, lambda: torch.ones(1, 128), held_bytes)
    model.set_reshard_after_forward(False)
    _live_loss = model(torch.ones(1, 128)).sum()
    found["not resharded"] = held_bytes()
    return {stage: nbytes / total for stage, nbytes in found.items()}


def refusals(setting):
    model, tied, mesh = setting.shard(made()), made(), setting.line
    fully_shard(tied.head, mesh=mesh)
    with torch.device("meta"):
        empty = setting.shard(Model())
    found = {
        "twice": failure(lambda: fully_shard(model, mesh=mesh)),
        "tied": failure(lambda: fully_shard(tied, mesh=mesh)),
        "list": failure(lambda: fully_shard(made().blocks, mesh=mesh)),
        "divisor": failure(lambda: fully_shard(made(), mesh=mesh, reshard_after_forward=3)),
        "meta": failure(lambda: loss_of(setting, empty, 0)),
        "inner": failure(lambda: model.head(torch.ones(8))),
        "size": failure(lambda: init_device_mesh("cpu", (5,))),
        "name": failure(lambda: setting.grid["tensor"]),
        "order": failure(lambda: model.blocks[setting.rank % 2].unshard()),
        "input": failure(lambda: model.blocks[0](torch.ones(3))),
    }
    return found, weights(model) == weights(made())


OBSERVATIONS = (meshes, tensors, unknown_parts, mixed_precision, whole_states, lists_and_methods, used_by_one_rank)
OBSERVATIONS += (delayed_replicas, memory, refusals)

if __name__ == "__main__":
    ranks = Ranks()
    jobs = RECIPES | {job.__name__: job for job in OBSERVATIONS}
    results = {name: job(ranks) for name, job in jobs.items()}
    Path(sys.argv[1], f"{ranks.rank}.pickle").write_bytes(pickle.dumps(results))
