"""One process with four devices, which saves what `fully_shard` spread over them and loads it spread another way."""

import pickle
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from checkpoint_states import plain
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from clorch._core.tensor.making import value_of

folder = Path(sys.argv[1])


def made(seed, **options):
    torch.manual_seed(seed)
    model = fully_shard(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 3)).double(), **options)
    return model, torch.optim.Adam(model.parameters(), 0.1)


def trained(model, optimizer):
    for _ in range(3):
        model(torch.eye(8).double()).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return plain(get_state_dict(model, optimizer))


first = made(0)
expected = trained(*first)
saving = dcp.async_save(dict(zip("mo", get_state_dict(*first), strict=True)), checkpoint_id=folder / "checkpoint")
found = {"went on": trained(*first)}
described = saving.result().state_dict_metadata
found["chunks"] = {key: [tuple(chunk.sizes) for chunk in described[key].chunks] for key in ("m.0.weight", "m.1.bias")}
grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
second = made(1, mesh=grid, shard_placement_fn=lambda parameter: Shard(parameter.ndim - 1))
dcp.load(state := dict(zip("mo", get_state_dict(*second), strict=True)), checkpoint_id=folder / "checkpoint")
found["held"] = [shard.data.shape for shard in value_of(second[0][0].weight).array().addressable_shards]
set_state_dict(*second, model_state_dict=state["m"], optim_state_dict=state["o"])
found |= {"is loaded": plain(get_state_dict(*second)) == expected, "resumed": trained(*second)}
tiles = {"tiles": distribute_tensor(torch.arange(24.0).view(4, 6), grid, [Shard(1), Shard(0)])}
described = dcp.save(tiles, checkpoint_id=folder / "tiles").state_dict_metadata
rows = {"tiles": distribute_tensor(torch.zeros(4, 6), grid, [Replicate(), Shard(0)])}
dcp.load(rows, checkpoint_id=folder / "tiles")
found["DTensor"] = [tuple(chunk.sizes) for chunk in described["tiles"].chunks], plain(rows) == plain(tiles)
(folder / "0.pickle").write_bytes(pickle.dumps(found))
