"""One of two ranks. Each check uses DTensors with some other part of the library, and its outcome is saved."""

import contextlib
import copy
import io
import os
import pickle
import sys
import time
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.tensor as dt
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication, local_map
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

CHECKS = {}
WHOLE = torch.arange(20.0).view(5, 4).sin()


def check(function):
    CHECKS[function.__name__] = function


def divided(placement=None, whole=WHOLE, grad=True):
    return distribute_tensor(whole.clone(), mesh, [placement or Shard(0)], src_data_rank=None).requires_grad_(grad)


@contextlib.contextmanager
def sending(*expected):
    """Each is the kind of a collective, and the bytes that this rank hands to it."""
    from clorch.distributed._traffic import counted

    with counted() as transfers:
        yield
    assert [*map(tuple, transfers)] == [*expected]


def assert_gradient_as_whole(function):
    ours, theirs = divided(whole=WHOLE.double()), WHOLE.double().requires_grad_()
    function(ours).square().sum().backward()
    function(theirs).square().sum().backward()
    assert_close(ours.grad.full_tensor(), theirs.grad)


@check
def each_move_is_one_collective_of_one_part():
    square = torch.arange(64.0).view(8, 8)
    rows, terms = divided(whole=square, grad=False), DTensor.from_local(square * (1 + rank), mesh, [Partial()])
    with sending(("all_to_all", 128), ("all_gather", 128), ("reduce_scatter", 256), ("all_reduce", 256)):
        columns, whole = (rows.redistribute(placements=[each]) for each in (Shard(1), Replicate()))
        summed_rows, summed = (terms.redistribute(placements=[each]) for each in (Shard(0), Replicate()))
    with sending():
        assert_close(whole.redistribute(placements=[Shard(1)]).to_local(), columns.to_local())
    assert_close(columns.to_local(), square.chunk(2, 1)[rank])
    assert_close(summed_rows.to_local(), 3 * square.chunk(2)[rank])
    assert_close(summed.to_local(), 3 * square)
    assert rows.to_local().untyped_storage().nbytes() == columns.to_local().untyped_storage().nbytes() == 128


@check
def partial_gradients_add_up_before_they_travel():
    x, weights = WHOLE.clone().requires_grad_(), [divided(whole=torch.eye(4) * scale) for scale in (1, 2, 3)]
    shared = DTensor.from_local(x, mesh).double().float()
    with sending(("all_reduce", 80)):
        sum(F.linear(shared, each) for each in weights).to_local().sum().backward()
    assert_close(x.grad, torch.full((5, 4), 6.0))


@check
def a_replicated_parameter_keeps_a_partial_gradient_and_trains():
    ours, theirs = nn.Parameter(divided(Replicate(), WHOLE[0])), nn.Parameter(WHOLE[0].clone())
    for weight, x in ((ours, divided(grad=False)), (theirs, WHOLE)):
        optimizer = torch.optim.Adam([weight], 0.1)
        for clip in (nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_):
            optimizer.zero_grad()
            for _ in range(2):
                (x * weight).square().sum().backward()
            clip([weight], 3.0)
            optimizer.step()
    assert ours.grad.placements == (Partial(),)
    assert_close([ours.full_tensor(), ours.grad.full_tensor()], [theirs, theirs.grad])


@check
def gradient_placements_are_honoured():
    weight = divided(Replicate())
    (weight.to_local(grad_placements=[Partial()]) * (1 + rank)).sum().backward()
    assert_close(weight.grad.full_tensor(), torch.full((5, 4), 3.0))
    weight = divided()
    (weight.full_tensor(grad_placements=[Partial()]) * (1 + rank)).sum().backward()
    assert_close(weight.grad.full_tensor(), torch.full((5, 4), 3.0))
    term = torch.ones(2, requires_grad=True)
    DTensor.from_local(term, mesh, [Partial()]).full_tensor().square().sum().backward()
    assert term.grad.tolist() == [4, 4]


@check
def a_move_may_travel_in_another_dtype():
    weight = divided()
    with sending(("all_gather", 24), ("reduce_scatter", 192)):
        whole = weight.redistribute(mesh, [Replicate()], forward_dtype=torch.bfloat16, backward_dtype=torch.float64)
        whole.to_local(grad_placements=[Partial()]).sum().backward()
    assert (whole.dtype, weight.grad.dtype, weight.grad.to_local()[0, 0]) == (torch.bfloat16, torch.float32, 2)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, square := x * x)
        return square * x, square, x

    @staticmethod
    def backward(ctx, *grads):
        x, square = ctx.saved_tensors
        return 3 * square * grads[0] + 2 * x * grads[1] + grads[2]


@check
def custom_functions():
    assert_gradient_as_whole(lambda x: sum(Cube.apply(x * 2)))
    assert_gradient_as_whole(lambda x: Cube.apply(x)[0])
    assert_gradient_as_whole(lambda x: checkpoint(lambda y: Cube.apply(y.t())[1], x[1:], use_reentrant=False))
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        assert_gradient_as_whole(lambda x: Cube.apply(x.sin())[0])


@check
def checkpoints():
    for is_reentrant in (False, True):
        assert_gradient_as_whole(lambda x: checkpoint(lambda y: (y.t() @ y).sin(), x * 2, use_reentrant=is_reentrant))  # noqa: B023


@check
def hooks():
    def hooked(x):
        module, y = nn.Tanh(), x * 2
        module.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * outputs[0],))
        y.register_hook(lambda grad: grad + grad.sum())
        y.retain_grad()
        kept.append(y)
        return module(y)

    kept = []
    assert_gradient_as_whole(hooked)
    assert_close(kept[0].grad.full_tensor(), kept[1].grad)


@check
def saved_tensors_are_guarded():
    y = divided().exp()
    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified"):
        y.sum().backward()
    for write in (lambda x: x.add_(1), lambda x: x.t().add_(1), lambda x: x[0].add_(1)):
        with pytest.raises(RuntimeError, match="leaf"):
            write(leaf := divided())
        assert_close(leaf.full_tensor(), WHOLE)
    with pytest.raises(RuntimeError, match="scalar"):
        divided(whole=torch.ones(2)).exp().backward()


@check
def autocast_and_inference_mode():
    with torch.autocast("cpu"):
        ours, theirs = (F.linear(x.bfloat16(), x) for x in (divided(), WHOLE))
    assert_close(ours.full_tensor(), theirs)
    with torch.inference_mode():
        y = divided(grad=False) * 2
        y[1] += 1
        y.t()[2].zero_()
    assert y.full_tensor()[1].tolist() == (WHOLE[1] * 2 + 1).index_fill(0, torch.tensor(2), 0).tolist()


@check
def random_numbers_are_those_of_one_device():
    def drawn(x, randn):
        torch.manual_seed(1)
        filled = [nn.init.kaiming_uniform_(x.clone()), x.clone().normal_(), nn.init.trunc_normal_(x.clone())]
        return [*filled, F.dropout(x, 0.3), nn.Dropout(inplace=True)(x.clone()), torch.rand_like(x), randn(5, 4)]

    ours = drawn(divided(grad=False), lambda *size: dt.randn(*size, device_mesh=mesh, placements=[Shard(1)]))
    assert_close([each.full_tensor() for each in ours], drawn(WHOLE, torch.randn))


@check
def factories():
    with mesh:
        made = [
            dt.ones(5, 2, placements=[Shard(0)]),
            dt.full((5, 2), 1.0, placements=[Partial()]),
            dt.zeros((5, 2)) + 1,
        ]
    assert [each.to_local().shape for each in made] == [(3 - rank, 2), (5, 2), (5, 2)]
    assert_close([each.full_tensor() for each in made], [torch.ones(5, 2)] * 3)


@check
def copies_and_files_keep_every_placement():
    for tensor in (divided(), divided(grad=False).sum(0), divided(grad=False).norm(), nn.Parameter(divided(Shard(1)))):
        torch.save([tensor], file := io.BytesIO())
        file.seek(0)
        for twin in (*torch.load(file), copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
            assert (type(twin), twin.placements) == (type(tensor), tensor.placements)
            assert_close(twin.full_tensor(), tensor.full_tensor())
    assert pickle.loads(pickle.dumps(mesh)) == mesh


@check
def strides_are_the_wholes():
    turned = divided(grad=False).t()
    assert (turned.stride(), turned.is_contiguous(), turned.contiguous().stride()) == ((1, 4), False, (5, 1))
    with pytest.raises(RuntimeError, match="reshape"):
        turned.view(-1)


@check
def foreach_ops_and_outputs():
    xs, out = [divided(grad=False), divided(Shard(1), grad=False)], divided(grad=False)
    with sending():
        torch._foreach_mul_(xs, 2)
        norms = torch._foreach_norm(xs)
        torch.add(xs[0], 1, out=out)
    assert_close([each.full_tensor() for each in (*norms, out)], [2 * WHOLE.norm()] * 2 + [2 * WHOLE + 1])
    assert torch.equal(*xs) and not torch.allclose(xs[0], out)


@check
def plain_tensors_mix_only_when_asked():
    with pytest.raises(RuntimeError, match="both a DTensor and a plain tensor"):
        divided() + WHOLE
    with implicit_replication():
        assert_gradient_as_whole(lambda x: x * WHOLE)
    doubled = local_map(lambda x, factor: x * factor, [Shard(1)], ([Shard(1)], None), redistribute_inputs=True)
    assert_gradient_as_whole(lambda x: doubled(x, 2))


@check
def modules_are_replicated_by_default():
    torch.manual_seed(rank)
    module = distribute_module(
        nn.Linear(4, 2),
        mesh,
        input_fn=lambda module, inputs, mesh: DTensor.from_local(inputs[0], mesh, [Shard(0)]),
        output_fn=lambda module, output, mesh: output.full_tensor(),
    )
    torch.manual_seed(0)
    assert_close(module(WHOLE[2 * rank : 2 * rank + 2]), nn.Linear(4, 2)(WHOLE[:4]))


@check
def bad_calls_raise_on_every_rank():
    labels = divided(Replicate(), torch.tensor([0, 5]), grad=False)
    with pytest.raises(RuntimeError, match="sizes 5 and 6"):
        divided() + divided(whole=torch.ones(6, 4))
    with pytest.raises(IndexError):
        F.embedding(labels, divided())
    with pytest.raises(IndexError):
        F.cross_entropy(divided(Shard(1), torch.ones(2, 4)), labels)
    with pytest.raises(RuntimeError, match="no new Partial"):
        divided().redistribute(placements=[Partial()])
    with pytest.raises(RuntimeError, match="in place"):
        divided(grad=False).sum(0).relu_()
    with pytest.raises(dist.DistBackendError, match=r"rank 0: the making of a mesh of shape \(1, 2\)"):
        init_device_mesh("cpu", (1 + rank, 2 - rank))
    with pytest.raises(dist.DistBackendError, match=r"rank 1: the move of a DTensor of shape \[5, 4\] from S\(1\)"):
        divided(Shard(rank)).full_tensor()
    assert_close(divided().full_tensor(), WHOLE)


@check
def meshes_flatten_and_join():
    grid = init_device_mesh("cpu", (1, 2, 1), mesh_dim_names=("a", "b", "c"))
    flat = grid["a", "b"]._flatten("data")
    assert (flat.size(), flat.get_local_rank(), flat.get_group().size()) == (2, rank, 2)
    assert grid["data"] == flat and grid["data", "c"].shape == (2, 1)
    with pytest.raises(AssertionError, match="slices of one"):
        fully_shard(distribute_module(nn.Linear(2, 2), grid["c"]), mesh=mesh)


class Watched(nn.Linear):
    """Notes which collectives had started when its forward and its backward pass began."""

    def forward(self, x):
        self.log.append("".join(each.kind[4] for each in self.transfers))
        y = super().forward(x)
        y.register_hook(lambda grad: self.log.append("".join(each.kind[4] for each in self.transfers)))
        return y


def watched_step(wrap):
    """A gathering is g, a reduction to parts c, and one to all ranks r."""
    from clorch.distributed._traffic import counted

    torch.manual_seed(0)
    model = nn.Sequential(*[Watched(4, 4) for _ in range(4)])
    plain, wrapped = copy.deepcopy(model), wrap(model)
    for _ in range(2):
        with counted() as Watched.transfers:
            Watched.log = log = []
            wrapped.zero_grad()
            wrapped(WHOLE[rank]).sum().backward()
    Watched.log = []
    (plain(WHOLE[:2]).sum() / 2).backward()
    grads = [each.grad.full_tensor() if isinstance(each, DTensor) else each.grad for each in model.parameters()]
    assert_close(grads, [each.grad for each in plain.parameters()])
    return log


@check
def fsdp_gathers_one_module_ahead():
    log = watched_step(lambda model: [fully_shard(each, mesh=mesh) for each in (*model, model)][-1])
    assert log == ["gg", "ggg", "gggg", "gggg", *["gggg" + each for each in ("gg", "ggcg", "ggcgcg", "ggcgcgc")]], log


@check
def buckets_leave_during_the_backward_pass():
    log = watched_step(lambda model: nn.parallel.DistributedDataParallel(model, bucket_cap_mb=80 / 2**20))
    assert log[4:] == ["", "r", "rr", "rrr"], log


@check
def a_gradient_that_changes_after_its_bucket_left_is_averaged_again():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1e-6)
    model[1].weight.register_post_accumulate_grad_hook(lambda weight: weight.grad.data.fill_(rank) is None or None)
    wrapped(WHOLE).sum().backward()
    assert_close(model[1].weight.grad, torch.full((4, 4), 0.5))


@check
def an_asynchronous_collective_does_not_wait_for_the_others():
    tensor, signal = torch.ones(3), Path(sys.argv[1], "launched")
    while rank == 1 and not signal.exists():
        time.sleep(0.01)
    try:
        work = dist.all_reduce(tensor, async_op=True)
        assert rank == 1 or not work.is_completed()
    finally:
        signal.touch()
    assert work.wait() and work.is_completed() and tensor.tolist() == [2] * 3


def outcome(function):
    try:
        function()
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    mesh, rank = init_device_mesh("cpu", (2,)), int(os.environ["RANK"])
    Path(sys.argv[1], f"{rank}.pickle").write_bytes(
        pickle.dumps({name: outcome(each) for name, each in CHECKS.items()})
    )
