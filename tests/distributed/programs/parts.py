"""What a rank reads of its own part of a DTensor, on PyTorch and on clorch. The numbers are small and whole."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor


def results():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    weight = distribute_tensor(torch.arange(12.0).view(6, 2), mesh, [Shard(0)])
    terms = [weight.norm(), weight.norm(torch.inf), weight.sum().detach(), weight.mean(), weight.max().float()]
    terms += [(weight > 10).any(), DTensor.from_local(torch.ones(()) + dist.get_rank(), mesh, [Partial()])]
    wholes = [weight.norm() ** 2, weight.sum() > 60, weight[5, 1], torch.stack([weight.norm()] * 2).norm()]
    return {
        "numbers": [[round(each.item(), 3), bool(each), each.to_local().round(decimals=2)] for each in terms[:5]],
        "more numbers": [round(float(each), 3) for each in (*terms[5:], *wholes)],
        "completed": [round(each.full_tensor().item(), 3) for each in terms],
        "made alike": [weight.new_ones(shape).to_local() for shape in ((6, 2), (6,))],
    }
