"""One of four ranks. After each step, a model that is divided in another way takes the run over."""

import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checkpoint_states import STAGES, made, step
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

folder = Path(sys.argv[1])
line, grid = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))


def parallel(model, mesh):
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


DIVISIONS = {
    "tensor": lambda model: parallel(model, line),
    "2-D": lambda model: fully_shard(parallel(model, grid["tensor"]), mesh=grid["data"]),
    "FSDP": lambda model: fully_shard(model, mesh=line),
    "DDP": torch.nn.parallel.DistributedDataParallel,
}


def state_of(run, **options):
    return dict(zip(("model", "optimizer"), get_state_dict(*run, options=StateDictOptions(**options)), strict=True))


def hand_over(old, new, way):
    is_whole = way in ("whole", "broadcast")
    if is_whole:
        state = state_of(old, full_state_dict=True, cpu_offload=way == "broadcast")
    else:
        dcp.save(state_of(old, flatten_optimizer_state_dict=way == "flat"), checkpoint_id=folder / "run")
        state = state_of(new, flatten_optimizer_state_dict=way == "flat")
        if way == "no optimizer":
            state |= dcp.load_sharded_optimizer_state_dict(
                state["model"], "optimizer", dcp.FileSystemReader(folder / "run")
            )
        dcp.load({"model": state["model"]} if way == "no optimizer" else state, checkpoint_id=folder / "run")
    options = StateDictOptions(full_state_dict=is_whole, broadcast_from_rank0=way == "broadcast")
    set_state_dict(*new, model_state_dict=state["model"], optim_state_dict=state["optimizer"], options=options)


run = made(torch, 0, DIVISIONS["2-D"])
losses = [step(torch, *run)]
for seed, (division, way) in enumerate(STAGES, 1):
    hand_over(run, run := made(torch, seed, DIVISIONS[division]), way)
    losses.append(step(torch, *run))
weights = {name: value.tolist() for name, value in state_of(run, full_state_dict=True)["model"].items()}
(folder / f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps((losses, weights)))
