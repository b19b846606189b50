"""Trains a deep model on four simulated GPUs, and then pretends to. Under PyTorch it trains on the CPU alone."""

import functools

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, BATCH, STEPS = 16, 8, 3


class Block(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh() * 0.02


def prepared(layers, shard=lambda model: None, device="cpu"):
    torch.manual_seed(0)
    model = nn.Sequential(*[nn.Sequential(*[Block(WIDTH, WIDTH) for _ in range(4)]) for _ in range(layers)])
    shard(model.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(number):
        optimizer.zero_grad()
        loss = (model(torch.randn(BATCH, WIDTH).to(device)) * (number + 1)).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return model, step


def trained(model, step):
    losses = [step(number).item() for number in range(STEPS)]
    return losses, [parameter.detach().cpu().numpy() for parameter in model.parameters()]


def shard(model, **options):
    from torch.distributed.fsdp import fully_shard

    for module in (*model, model):
        fully_shard(module, **options)


def checkpointed(model, is_reentrant):
    for layer in model[1:]:  # A reentrant checkpoint needs an input that requires grad.
        layer.forward = functools.partial(checkpoint, layer.forward, use_reentrant=is_reentrant)
    shard(model)


def replicated(model):
    inner = nn.DataParallel(nn.Sequential(*model))
    model.forward = inner.forward


VARIANTS = {
    "checkpoints": functools.partial(checkpointed, is_reentrant=False),
    "reentrant checkpoints": functools.partial(checkpointed, is_reentrant=True),
    "kept gathered": functools.partial(shard, reshard_after_forward=False),
    "DataParallel": replicated,
    "several segments": shard,
}


def observe(layers):
    import gc

    import jax

    from clorch._runtime.ir import devices
    from conformance.accelerators.dry_run import dry_run

    model, step = prepared(layers, shard, "cuda")
    found = {"trained": trained(model, step)}
    last = devices.gpus()[-1]
    torch.synchronize()
    gc.collect()
    shards = [each for array in jax.live_arrays() for each in array.addressable_shards]
    buffers = {each.data.unsafe_buffer_pointer(): each.data.nbytes for each in shards if each.device == last}
    found["held"] = sum(buffers.values())
    with dry_run(devices.gpus()) as ledger:
        model, step = prepared(layers, shard, "cuda")
        for number in range(STEPS):
            ledger.begin()
            step(number)
        found["accounted"], found["peak"] = ledger.held[last], ledger.peaks[last]
        found["launches"] = [(id(compiled), compiled.collectives) for compiled, _ in ledger.launches]
    return found


def known_collectives():
    import jax
    import numpy as np

    from clorch._runtime.ir import devices
    from conformance.accelerators.collectives import collectives_in

    def exchange(part):
        gathered = jax.lax.all_gather(part, "rows", tiled=True)
        summed, _ = jax.lax.scan(lambda total, _: (jax.lax.psum(total * total, ("rows", "columns")), 0), part, length=5)
        return gathered, summed, jax.lax.psum_scatter(part, "columns", tiled=True)

    mesh = jax.sharding.Mesh(np.reshape(devices.gpus(), (2, 2)), ("rows", "columns"))
    split = jax.sharding.PartitionSpec(("rows", "columns"))
    function = jax.jit(jax.shard_map(exchange, mesh=mesh, in_specs=split, out_specs=split, check_vma=False))
    return collectives_in(function.lower(np.ones(400, np.float32)).compile().as_text(), 4)


if __name__ == "__main__":
    import pickle
    import sys
    from pathlib import Path

    folder, layers, *variant = sys.argv[1:]
    if variant:
        observed = trained(*prepared(int(layers), VARIANTS[variant[0]], "cuda"))
    else:
        observed = observe(int(layers)) | {"known": known_collectives()}
    Path(folder, "0.pickle").write_bytes(pickle.dumps(observed))
