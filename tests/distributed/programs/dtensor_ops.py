"""`dtensor_ops.py FOLDER MESH COUNT` runs ops on DTensors and on whole tensors, under either library.

Each case runs with the placements that it names, and with COUNT random others.
"""

import itertools
import os
import pickle
import random
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor


def written(x, change):
    copy = x * 1
    change(copy)
    return copy


def seen_after(x, view, change):
    copy = x * 1
    seen = view(copy)
    change(copy)
    return seen * 1


def assigned(x, key, value):
    copy = x * 1
    copy[key] = value
    return copy


def rotated(x):
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * pairs).flatten(-2)


# An operand is "SHAPE PLACEMENT [KIND]". A number shards that dimension, and the kind `i<N` makes indices below N.
# These need no gathering of an operand.
STAYING = {
    "x * y + x.sin()": ("5,6 0", "6 R"),
    "x - y": ("4,6 P", "4,6 R"),
    "x / y": ("4,6 P", "6 R"),
    "x + y": ("4,6 P", "4,6 1"),
    "x + 1": ("4,6 P",),
    "-x * 2": ("4,6 P",),
    "F.silu(x) * F.gelu(y)": ("5,6 1", "5,6 1"),
    "torch.where(x > 0, x, y).clamp(-1, 1)": ("5,6 0", "1,6 R"),
    "x.masked_fill(y > 0, 2.0)": ("4,5 1", "4,5 R"),
    "x.double().float()": ("4,6 P",),
    "x.clone()": ("4,6 P",),
    "x @ y": ("5,6 1", "6,3 0"),
    "x @ y.t()": ("2,5,6 1", "3,6 R"),
    "torch.mm(x, y)": ("5,6 R", "6,3 1"),
    "torch.bmm(x, y)": ("3,4,5 0", "3,5,2 0"),
    "torch.dot(x, y)": ("5 0", "5 0"),
    "torch.addmm(z, x, y, beta=2)": ("4,5 1", "5,3 0", "3 R"),
    "F.linear(x, y, z)": ("2,4,6 R", "5,6 0", "5 0"),
    "F.linear(x, y, bias=z)": ("2,4,5 2", "6,5 1", "6 R"),
    "torch.einsum('bij,bkj->bik', x, y)": ("2,3,4 2", "2,5,4 2"),
    "torch.einsum('...ij,jk', x, y)": ("3,2,4 0", "4,5 R"),
    "F.conv1d(x, y, z)": ("4,4,5 R", "4,4,2 R", "4 R"),
    "x.sum()": ("5,6 0",),
    "x.sum(1)": ("5,6 0",),
    "x.sum(0, keepdim=True)": ("5,6 1",),
    "x.sum(-1)": ("5,6 P",),
    "x.mean()": ("4,6 0",),
    "x.mean(0)": ("5,6 0",),
    "x.mean(-1) * y": ("4,6 1", "4 R"),
    "x.var(0)": ("5,6 0",),
    "torch.std_mean(x, 1, False)": ("5,6 1",),
    "x.amax(0)": ("4,6 0",),
    "x.round().max()": ("4,6 0",),
    "x.min(1)": ("4,6 1",),
    "x.round().argmax(-1)": ("4,6 1",),
    "x.logsumexp(1)": ("4,6 1",),
    "x.norm()": ("5,6 0",),
    "x.norm(3, dim=0)": ("5,6 0",),
    "torch.linalg.vector_norm(x, float('inf'))": ("4,6 0",),
    "F.normalize(x)": ("4,5 1",),
    "(x > 0).any(0) & (x < 1).all(0)": ("5,6 0",),
    "x.softmax(-1)": ("5,6 0",),
    "F.log_softmax(x, dim=1)": ("5,6 0",),
    "F.layer_norm(x, (6,), y, z)": ("2,5,6 1", "6 R", "6 R"),
    "F.rms_norm(x, (6,), y)": ("2,5,6 1", "6 R"),
    "F.scaled_dot_product_attention(x, y, z, is_causal=True)": ("2,4,3,2 1",) * 3,
    "F.scaled_dot_product_attention(x, y, y, enable_gqa=True)": ("2,8,3,2 1", "2,4,3,2 1"),
    "F.scaled_dot_product_attention(x, y, y, z)": ("2,2,4,2 2", "2,2,3,2 R", "4,3 R"),
    "F.embedding(x, y, 5)": ("3,4 R i<7", "7,5 0"),
    "F.embedding(x, y)": ("3,4 R i<7", "7,5 1"),
    "F.embedding(x, y) * 2": ("3,4 0 i<7", "7,5 R"),
    "F.cross_entropy(x, y, ignore_index=1)": ("6,5 0", "6 0 i<5"),
    "F.cross_entropy(x, y, z.detach().exp(), label_smoothing=0.2, ignore_index=2)": ("6,7 1", "6 R i<7", "7 R"),
    "F.cross_entropy(x, y, reduction='none')": ("2,7,3 1", "2,3 R i<7"),
    "F.cross_entropy(x, y.softmax(1), reduction='sum')": ("4,7 1", "4,7 R"),
    "F.nll_loss(x, y)": ("4,7 1", "4 R i<7"),
    "F.mse_loss(x, y)": ("4,6 0", "4,6 0"),
    "F.binary_cross_entropy_with_logits(x, y.sigmoid(), reduction='sum')": ("5,6 0", "5,6 R"),
    "x.gather(1, y)": ("4,7 1", "4,1 R i<7"),
    "x[y]": ("4,6 1", "3 R i<4"),
    "x.index_select(1, y)": ("4,6 0", "3 R i<6"),
    "torch.cat([x, y], 1)": ("5,6 0", "5,2 R"),
    "torch.stack([x, y])": ("5,6 1", "5,6 1"),
    "x.t()": ("5,6 0",),
    "x.permute(2, 0, 1).contiguous().view(6, -1)": ("2,3,6 2",),
    "x.view(2, 3, 4, 2).transpose(1, 2)": ("2,3,8 2",),
    "x.flatten(0, 1)": ("4,3,2 0",),
    "x.reshape(3, 2, 5)": ("6,5 1",),
    "x.view(-1)": ("4,6 P",),
    "x[:, None].expand(4, 2, 3).reshape(8, 3)": ("4,3 0",),
    "x.unsqueeze(0).squeeze()": ("3,4 0",),
    "x[..., 1::2]": ("5,6 0",),
    "x[1]": ("5,6 1",),
    "x.chunk(2, -1)": ("5,6 0",),
    "x.unbind(0)": ("2,5 1",),
    "x.repeat_interleave(2, 0).repeat(1, 2)": ("4,3 0",),
    "x.cumsum(1).flip(1).roll(1, 1)": ("5,6 0",),
    "x.topk(2)": ("5,6 0",),
    "F.pad(x, (1, 2))": ("5,6 0",),
    "seen_after(x, lambda t: t.t().reshape(-1), lambda t: t.mul_(2))": ("3,2 1",),
    "rotated(x)": ("3,4 0",),
    "written(x, lambda t: t.mul_(y).add_(t))": ("5,6 0", "6 R"),
    "written(x, lambda t: t.t()[1:3].mul_(y))": ("5,6 0", "5 R"),
    "seen_after(x, torch.t, lambda t: t.mul_(y))": ("5,6 0", "5,6 0"),
    "assigned(x, (slice(None), 2), y)": ("5,6 0", "5 0"),
}
# These do.
GATHERING = {
    "x.softmax(0)": ("5,6 0",),
    "x + y.t()": ("4,6 0", "6,4 0"),
    "x[1:3]": ("5,6 0",),
    "x.reshape(-1)": ("5,6 1",),
    "written(x, lambda t: t[1:3].t()[2].mul_(y))": ("5,6 0", "2 R"),
    "written(x, lambda t: t.diagonal().mul_(y))": ("5,6 0", "5 R"),
    "seen_after(x, lambda t: t[3], lambda t: t.mul_(y))": ("5,6 0", "5,6 0"),
    "assigned(x, 1, y)": ("5,6 0", "6 0"),
    "x[y > 0] * x[y[0, 0].long() * 0].sum()": ("5,6 0", "5,6 0"),
    "x.round().mode().indices * x.median(0).values[:5]": ("5,6 0",),
    "written(x.detach(), lambda t: F.embedding(y, t, max_norm=1.0))": ("5,6 0", "3 R i<5"),
    "x.tril()": ("5,6 0",),
    "torch.cat([x, y])": ("5,6 0", "2,6 0"),
    "written(x, lambda t: t.cumsum_(0))": ("5,6 0",),
    "torch.linalg.inv(x @ x.t() + 1)": ("2,6 0",),
    "x.sort(0)": ("5,6 0",),
}
CASES = STAYING | GATHERING


def whole_of(text, generator):
    shape, _, *kind = text.split()
    shape = [*map(int, shape.split(","))]
    if kind:
        return torch.randint(int(kind[0][2:]), shape, generator=generator)
    return torch.randn(shape, generator=generator)


def placement_of(letter):
    return {"R": Replicate(), "P": Partial(), "A": Partial("avg")}.get(letter) or Shard(int(letter))


def placed(whole, mesh, letters):
    """The terms of a Partial differ from rank to rank."""
    placements = [*map(placement_of, letters)]
    kept = [Replicate() if each.is_partial() else each for each in placements]
    part = distribute_tensor(whole, mesh, kept, src_data_rank=None).to_local() if dist.is_initialized() else whole
    for dim, each in enumerate(placements if dist.is_initialized() else ()):
        if each.is_partial():
            count = mesh.size(dim)
            part = (part / count if each.reduce_op == "sum" else part) + (
                mesh.get_local_rank(dim) - (count - 1) / 2
            ) / 4
    return DTensor.from_local(part, mesh, placements, shape=whole.shape, stride=whole.stride())


def evaluated(case, operands):
    result = eval(case, globals() | {"F": F} | dict(zip("xyz", operands, strict=False)))
    return [result] if isinstance(result, torch.Tensor) else [*result]


def plain(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def with_gradients(case, operands, is_second):
    """The results, and the gradients of a loss that weighs their elements unequally."""
    leaves = [each.requires_grad_() for each in operands if each.is_floating_point()]
    results = evaluated(case, operands)
    wholes = [*map(plain, results)]
    terms = [(each * torch.arange(each.numel()).view(each.shape).cos()).sum() for each in wholes if each.requires_grad]
    grads = torch.autograd.grad(sum(terms), leaves, create_graph=is_second, allow_unused=True) if terms else []
    grads = [plain(each) for each in grads if each is not None]
    if is_second and (terms := [each.square().sum() for each in grads if each.requires_grad]):
        again = torch.autograd.grad(sum(terms), leaves, allow_unused=True)
        grads += [
            torch.zeros(leaf.shape) if each is None else plain(each) for leaf, each in zip(leaves, again, strict=True)
        ]
    elif is_second:
        grads += [torch.zeros(leaf.shape) for leaf in leaves]
    return [each.numpy(force=True).copy() for each in wholes + grads]


def wholes_of(case):
    generator = torch.Generator().manual_seed(0)
    return [whole_of(text, generator) for text in CASES[case]]


def choices_of(case, mesh, count):
    """For each operand, a letter for each dimension of the mesh."""
    named = [text.split()[1] for text in CASES[case]]
    options = [["R", *map(str, range(x.ndim)), *"PA" * x.is_floating_point()] for x in wholes_of(case)]
    draw = random.Random(case)
    others = [[[draw.choice(own) for _ in range(mesh.ndim)] for own in options] for _ in range(count)]
    return [[[*"R" * (mesh.ndim - 1), letter] for letter in named], *others]


def observed(case, mesh, letters, is_second):
    operands = [placed(whole, mesh, own) for whole, own in zip(wholes_of(case), letters, strict=True)]
    try:
        return with_gradients(case, operands, is_second)
    except RuntimeError as error:
        return str(error)


def placements(case, mesh):
    """Of the results, for the placements that the case names."""
    operands = [placed(x, mesh, own) for x, own in zip(wholes_of(case), choices_of(case, mesh, 0)[0], strict=True)]
    return [str(each.placements[-1]) for each in evaluated(case, operands)]


def gathered_bytes(case, mesh):
    from clorch.distributed._traffic import counted

    operands = [placed(x, mesh, own) for x, own in zip(wholes_of(case), choices_of(case, mesh, 0)[0], strict=True)]
    leaves = [x.requires_grad_() for x in operands if x.is_floating_point() and x.placements[-1].is_shard()]
    with counted() as transfers:
        results = [each for each in evaluated(case, operands) if each.requires_grad]
        if results:
            torch.autograd.grad(results, leaves, [*map(torch.ones_like, results)], allow_unused=True)
    return sum(each.nbytes for each in transfers if each.kind in ("all_gather", "all_to_all"))


def run(mesh, count):
    return {
        case: {
            "values": {
                (str(letters), is_second): observed(case, mesh, letters, is_second)
                for letters, is_second in zip(choices_of(case, mesh, count), itertools.cycle([False, True]))
            },
            "placements": placements(case, mesh),
            "gathered": gathered_bytes(case, mesh),
        }
        for case in CASES
    }


if __name__ == "__main__":
    found = run(init_device_mesh("cpu", [*map(int, sys.argv[2].split("x"))]), int(sys.argv[3]))
    Path(sys.argv[1], f"{os.environ.get('RANK', 0)}.pickle").write_bytes(pickle.dumps(found))
