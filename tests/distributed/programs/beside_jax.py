"""`beside_jax.py FOLDER` joins a job in a process that has JAX code of its own, and saves what each saw."""

import os
import pickle
import sys
from datetime import timedelta
from pathlib import Path

import jax
import jax.numpy as jnp
import torch
import torch.distributed as dist
from sockets import listening_addresses

from clorch._runtime.ir import devices
from clorch.distributed import _job

rank, patience = int(os.environ["RANK"]), timedelta(seconds=120)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_checks", True)
traces = []


@jax.jit
def doubled(x):
    traces.append(None)
    return 2 * x


mesh = jax.make_mesh((2,), ("rows",))
array = jax.device_put(jnp.arange(4.0), jax.NamedSharding(mesh, jax.P("rows")))
compiled, tensor = doubled.lower(array).compile(), torch.from_jax(jnp.ones(2) + rank)


def what_jax_sees():
    fresh = jax.device_put(jnp.ones(4), array.sharding)
    return {
        "results": [doubled(array).tolist(), compiled(fresh).tolist(), (array + fresh).tolist(), len(traces)],
        "devices": [*map(id, jax.devices())],
        "processes": (jax.process_index(), jax.process_count(), jax.distributed.is_initialized()),
        "settings": {name: repr(value) for name, value in jax.config.values.items()},
        "environment": dict(os.environ),
    }


def on_a_gpu(backend):
    """JAX's CPU device stands in for a GPU, and the job's CPU client for its client with NCCL."""
    devices.gpus, _job.clients.gpu = lambda: jax.devices()[:1], _job.clients.cpu
    group, results = dist.new_group(backend=backend), []
    for dtype in (torch.float64, torch.bfloat16, torch.int64):
        with torch.executor("hot"):
            x = torch.arange(3, device="cuda", dtype=dtype) * (rank + 1)
            for _ in range(3):
                dist.all_reduce(x.add_(1), group=group)
        results.append((x.device.type, x.tolist()))
    return results, group._meet("a look", x.device).by_nccl


views = [what_jax_sees()]
dist.init_process_group("gloo", timeout=patience)
dist.all_reduce(tensor)
views.append(what_jax_sees())
seen = {"sum": tensor.tolist(), "listening": listening_addresses()}
dist.destroy_process_group()
views.append(what_jax_sees())
dist.init_process_group("gloo", timeout=patience)
seen |= {"views": views, "gloo": on_a_gpu("gloo"), "nccl": on_a_gpu("nccl")}
dist.destroy_process_group()
dist.init_process_group("gloo", rank=0, world_size=1)
seen["alone"] = dist.get_world_size()
Path(sys.argv[1], f"{rank}.pickle").write_bytes(pickle.dumps(seen))
