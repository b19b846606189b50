"""The ways in which `train.py` divides its work between ranks. Each takes a model, and gives the one to train."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def mesh_for(model):
    return init_device_mesh(next(model.parameters()).device.type, (torch.distributed.get_world_size(),))


def fsdp(model):
    mesh = mesh_for(model)
    for block in getattr(model, "blocks", model.children()):
        if list(block.parameters()):
            fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model):
    mesh = mesh_for(model)
    if isinstance(model, nn.Sequential):
        return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    for block in model.blocks:
        # A rank's rows of the fused layer must be the queries, keys and values of its own heads.
        for parameter in block.qkv.parameters():
            parameter.data = parameter.data.unflatten(0, (3, mesh.size(), -1)).transpose(0, 1).flatten(0, 2)
        block.heads //= mesh.size()
        block.width //= mesh.size()
    columns = dict.fromkeys(["blocks.*.qkv", "blocks.*.mlp.0"], ColwiseParallel())
    rows = dict.fromkeys(["blocks.*.proj", "blocks.*.mlp.2"], RowwiseParallel())
    return parallelize_module(model, mesh, columns | rows)


def clip_mixed_(parameters, max_norm):
    """`clip_grad_norm_` takes plain tensors or DTensors, and a tensor-parallel model has both."""
    plain, divided = [], []
    for parameter in parameters:
        (divided if isinstance(parameter, DTensor) else plain).append(parameter)
    plain_norm, divided_norm = (nn.utils.get_total_norm([each.grad for each in kind]) for kind in (plain, divided))
    norm = torch.hypot(plain_norm, divided_norm.full_tensor())
    for kind in (plain, divided):
        nn.utils.clip_grads_with_norm_(kind, max_norm, norm)
