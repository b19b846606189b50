"""`FOLDER DIMENSIONS NAMES...` saves the named results, on a mesh of two or of 2 by 2 ranks or local devices."""

import functools
import gc
import os
import pickle
import sys
from pathlib import Path

import llama
import styles
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh


def traffic(mesh):
    """For two recipes, the kind and the bytes of each collective of a forward and a backward pass."""
    from clorch.distributed._traffic import counted

    found = {}
    for name in ("columns and rows", "sequence"):
        model = llama.made(llama.RECIPES[name], mesh)
        with counted() as collectives:
            llama.backward(model, 0, mesh)
        found[name] = [(each.kind, each.nbytes) for each in collectives]
    return found


def memory(mesh):
    """The bytes that this rank holds after a step, with the gradients and without."""
    from sharded_ranks import held_bytes

    gc.collect()
    gc.freeze()  # What exists already is left out of the count.
    model = llama.made(llama.Recipe(sequence=True, sharded_loss=True), mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    llama.backward(model, 0, mesh)
    optimizer.step()
    with_gradients = held_bytes()
    optimizer.zero_grad()
    return with_gradients, held_bytes()


def parts(mesh):
    """On local devices: the shape of a device's part of a column's weight and of a row's."""
    mlp = llama.made(llama.RECIPES["from meta"], mesh).layers[0].mlp
    return [each.weight._own_part().jax().addressable_shards[0].data.shape for each in (mlp.w1, mlp.w2)]


JOBS = {name: functools.partial(llama.trained, recipe) for name, recipe in llama.RECIPES.items()}
JOBS |= styles.OBSERVATIONS | {"traffic": traffic, "memory": memory, "parts": parts}

if __name__ == "__main__":
    folder, dimensions, names = sys.argv[1], sys.argv[2].split(), sys.argv[3:]
    mesh = init_device_mesh("cpu", (2,) * len(dimensions), mesh_dim_names=tuple(dimensions))
    results = {name: JOBS[name](mesh) for name in names}
    Path(folder, f"{os.environ.get('RANK', 0)}.pickle").write_bytes(pickle.dumps(results))
    if dist.is_initialized():
        dist.destroy_process_group()
