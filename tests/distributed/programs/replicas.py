"""Uneven inputs and communication hooks, on PyTorch and on clorch. The numbers are small and whole."""

import contextlib

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.distributed.algorithms.join import Join, Joinable, JoinHook
from torch.nn.parallel import DistributedDataParallel


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(2, 1)
        nn.init.ones_(self.weight), nn.init.zeros_(self.bias)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.total += x.sum()
        return super().forward(x)


class Tally(Joinable, JoinHook):
    """Counts the iterations of all ranks."""

    join_device = torch.device("cpu")
    join_process_group = property(lambda self: dist.group.WORLD)

    def __init__(self):
        super().__init__()
        self.count, self.was_last = 0, None

    def join_hook(self, **kwargs):
        return self

    def main_hook(self, own=0):
        running = torch.tensor(own)
        dist.all_reduce(running)
        self.count += running.item()

    def post_hook(self, is_last_joiner):
        self.was_last = is_last_joiner


def rounded(tensors):
    return [tensor.detach().double().round(decimals=3) for tensor in tensors]


def with_uneven_inputs(hook=None, accumulates=False, **options):
    """Rank 1 goes on longest, and rank 0 stops first."""
    model, tally, rank = DistributedDataParallel(Counting()), Tally(), dist.get_rank()
    if hook:
        model.register_comm_hook(None, hook)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    try:
        with model.join(**options) if options else Join([model, tally]):
            for step in range((2, 6, 4)[rank]):
                is_local = accumulates and not step % 2
                with model.no_sync() if is_local else contextlib.nullcontext():
                    (model(torch.tensor([[1.0 + rank, step]])) * 6).sum().backward()
                if not is_local:
                    optimizer.step()
                    optimizer.zero_grad()
                if not options:
                    Join.notify_join_context(tally)
                    tally.main_hook(1)
    except RuntimeError:
        return rounded(model.parameters())
    return [*rounded(model.state_dict().values()), tally.count, tally.was_last]


def with_hook(hook):
    model = DistributedDataParallel(Counting())
    model.register_comm_hook(None, hook)
    # Both half types round the first number, and sums of the results are exact.
    model(torch.tensor([[6 * (1 + 2**-13), 6.0 * dist.get_rank()]])).mul(1024).sum().backward()
    return rounded(parameter.grad for parameter in model.parameters())


def buffers_seen():
    """Each rank's own buffer after a step, and after calls that do and do not take rank 0's."""
    model, x, seen = DistributedDataParallel(Counting()), torch.ones(1, 2) + dist.get_rank(), []
    for is_training, has_grad in [(True, True), (False, False), (False, False), (False, True), (True, False)] * 2:
        with torch.set_grad_enabled(has_grad):
            output = model.train(is_training)(x)
        if has_grad:
            output.sum().backward()
        seen.append(model.module.total.item())
    model(x).sum().backward()
    model.broadcast_buffers = False
    return [*seen, model(x).item(), model.module.total.item()]


def with_a_later_pass_under_no_sync():
    model, x = DistributedDataParallel(nn.Linear(2, 1)), torch.ones(1, 2) + 6 * dist.get_rank()
    first = model(x)
    with model.no_sync():
        second = model(x)
    (first + second).sum().backward()
    return rounded([model.module.weight.grad])


def bfloat16_hook(state, bucket):
    """PyTorch registers the hook of that name only for a GPU, though gloo can run it."""
    return default_hooks.bf16_compress_hook(state, bucket)


def doubling_hook(state, bucket):
    assert (bucket.index(), bucket.is_last()) == (0, True)
    assert [each.shape for each in bucket.gradients()] == [each.shape for each in bucket.parameters()]
    bucket.gradients()[0].mul_(2)
    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])


def results():
    hooks = [default_hooks.allreduce_hook, default_hooks.fp16_compress_hook, bfloat16_hook]
    hooks += [default_hooks.fp16_compress_wrapper(hooks[0]), debugging_hooks.noop_hook, doubling_hook]
    return {
        "hooks": [with_hook(hook) for hook in hooks],
        "buffers": buffers_seen(),
        "no_sync": with_a_later_pass_under_no_sync(),
        "join": with_uneven_inputs(),
        "join, accumulating": with_uneven_inputs(accumulates=True, enable=True),
        "join, mean of the running": with_uneven_inputs(divide_by_initial_world_size=False),
        "join, hook": with_uneven_inputs(bfloat16_hook, enable=True),
        "join, throwing": with_uneven_inputs(throw_on_early_termination=True),
    }
